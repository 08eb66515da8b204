from importlib import metadata

import pytest
from torchrl import collectors

IS_OLDEST = metadata.version("torchrl").startswith("0.10.")
Collector = collectors.SyncDataCollector if IS_OLDEST else collectors.Collector
WEIGHT = "_weight" if IS_OLDEST else "priority_weight"
not_in_oldest = pytest.mark.skipif(IS_OLDEST, reason="TorchRL 0.10 lacks this option")
