"""Drawing ahead on two threads. No Ray is started."""

import itertools
import threading

import pytest

from diskreplay import Batch

Lanes = pytest.importorskip("diskreplay.integrations.ray.lanes").Lanes


@pytest.mark.parametrize(
    ("depth", "is_repeatable", "threads"), [(0, False, 1), (1, False, 1), (2, False, 2), (5, False, 2), (5, True, 1)]
)
def test_no_more_than_depth_is_drawn_ahead(depth, is_repeatable, threads):
    numbers = itertools.count()

    def start():
        return (Batch({"number": number, "thread": threading.get_ident()}) for number in numbers)

    with Lanes(start, depth, is_repeatable) as lanes:
        taken = [next(lanes) for _ in range(20)]
    assert len({batch["number"] for batch in taken}) == 20 <= next(numbers) <= 20 + depth
    assert len({batch["thread"] for batch in taken}) == threads
    with pytest.raises(ValueError, match="closed"):
        next(lanes)


def test_an_error_in_one_lane_ends_both():
    sizes = iter([5, 1])

    def start():
        yield from [Batch()] * next(sizes)
        raise OSError("the disk is gone")

    lanes = Lanes(start, 2, False)
    assert len([next(lanes) for _ in range(3)]) == 3
    for _ in range(2):
        with pytest.raises(OSError, match="the disk is gone"):
            next(lanes)
