from collections.abc import Callable, Sequence
from typing import Any

from diskreplay.sampling.mass import Mass
from diskreplay.sources.members import Members
from diskreplay.sources.weaving import Weaver

def joined(masses: list[Mass]) -> Mass: ...
def draw_as_one_store(
    members: Members, n: int, length: int | None, options: dict[str, Any], draw: Callable[[list[int]], list[Any]]
) -> tuple[Weaver, list[Any], Sequence[float], Sequence[float] | None]: ...
