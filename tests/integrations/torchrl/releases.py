import pytest
import torchrl
from torchrl import collectors

IS_OLDEST = torchrl.__version__.startswith("0.10.")
Collector = collectors.SyncDataCollector if IS_OLDEST else collectors.Collector
WEIGHT = "_weight" if IS_OLDEST else "priority_weight"
not_in_oldest = pytest.mark.skipif(IS_OLDEST, reason="TorchRL 0.10 lacks this option")
