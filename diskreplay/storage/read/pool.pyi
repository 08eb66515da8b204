from typing import Any

import numpy as np
from numpy.typing import NDArray

def recycled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...
def release_if_idle() -> None: ...
