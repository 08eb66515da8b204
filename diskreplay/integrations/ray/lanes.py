"""Draws ahead on two threads, so that one batch is unpacked while the shards work on the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from diskreplay import Batch
from diskreplay.integrations._prefetching import Prefetcher
from diskreplay.integrations._values import check_count

if TYPE_CHECKING:
    from typing_extensions import Self


class Lanes(Iterator[Batch]):
    """Takes batches in turn from iterators that `start` makes. Together they are `depth` batches ahead.

    Two would take the shards' random numbers in an order that varies, so a repeatable run gets one.
    """

    def __init__(self, start: Callable[[], Iterator[Batch]], depth: int, is_repeatable: bool) -> None:
        check_count("depth", depth)
        depths = [depth] if depth < 2 or is_repeatable else [depth - depth // 2, depth // 2]
        self._lanes = deque(Prefetcher(start(), lambda batch: lambda: batch, ahead) for ahead in depths)

    def __next__(self) -> Batch:
        try:
            batch = next(self._lanes[0])
        except Exception:
            self.close()  # The failed lane stays in front, and raises its error again.
            raise
        self._lanes.rotate()
        return batch

    def close(self) -> None:
        """Stop drawing, and drop what was drawn ahead."""
        for lane in self._lanes:
            lane.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
