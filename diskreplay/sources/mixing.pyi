from typing import Any

import numpy as np
from numpy.typing import NDArray

from diskreplay.batch import Batch
from diskreplay.sampling.mass import Mass
from diskreplay.sources.common_keys import CommonKeys
from diskreplay.sources.members import Members

class Mixer:
    def __init__(self, members: Members, relabels: bool) -> None: ...
    def keys(self) -> CommonKeys: ...
    def get(self, method: str, ids: NDArray[np.int64], rest: tuple[int, ...], options: dict[str, Any]) -> Batch: ...
    def draw(
        self, method: str, n: int, rest: tuple[int, ...], options: dict[str, Any], shares: tuple[float, ...] | None
    ) -> Batch: ...

def joined(masses: list[Mass]) -> Mass: ...
