from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diskreplay.batch import Batch

class Weaver:
    counts: list[int]
    def __init__(self, labels: ArrayLike, parts: int) -> None: ...
    def batch(
        self,
        parts: list[Any],
        paths: dict[str, tuple[str, ...]],
        reward_keys: tuple[str, ...],
        odds: Sequence[float] | None,
        factors: Sequence[float] | None,
        relabels: bool,
    ) -> Batch: ...
    def rows(self, parts: list[Any], dtype: np.dtype[Any] | None) -> NDArray[Any]: ...
    def ids(self, parts: list[Any]) -> NDArray[np.int64]: ...

def attribute_of_all(parts: list[Any], name: str) -> list[Any]: ...
def all_have_keys(parts: list[Any], count: int) -> bool: ...
def put_rows(rows: Any, array: Any, new: Any) -> None: ...
