"""How adding scales with writer processes."""

from __future__ import annotations

import multiprocessing
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import diskreplay
from tools.bench import peers
from tools.bench.data import Play, atari_fields
from tools.bench.harness import show
from tools.bench.speed import ATARI, adding

_FORK = multiprocessing.get_context("fork")


def _rate(
    add: Callable[[Any], object], finish: Callable[[], object], steps: list[Any], count: int, writers: int
) -> float:
    """Adds a second of all the writers together."""
    barrier = _FORK.Barrier(writers + 1)

    def write() -> None:
        adding(add, steps, len(steps), finish)()
        barrier.wait()
        adding(add, steps, count, finish)()
        barrier.wait()

    processes = [_FORK.Process(target=write) for _ in range(writers)]
    for process in processes:
        process.start()
    barrier.wait(600)
    start = time.perf_counter()
    barrier.wait(600)
    seconds = time.perf_counter() - start
    for process in processes:
        process.join()
    return writers * count / seconds


def run(folder: Path, play_file: Path) -> None:
    """One and two writer processes on prioritized Atari stores, beside cpprb's MPPrioritizedReplayBuffer."""
    steps = Play(play_file).steps()
    contenders = {}
    for codec, count in (("lz4", 150_000), (None, 50_000)):
        ours = diskreplay.create(
            folder / f"{codec}", capacity=10 * ATARI if codec else ATARI, alpha=0.6, fields=atari_fields(codec)
        )
        contenders[f"diskreplay {codec or ''}"] = partial(_rate, ours.add, ours.flush, steps, count)
    theirs = peers.cpprb_buffer("MPPrioritizedReplayBuffer", ATARI // 5, steps[0], ctx=_FORK)
    their_steps = [peers.cpprb_step(step) for step in steps]
    contenders["cpprb"] = partial(_rate, lambda step: theirs.add(**step), lambda: None, their_steps, 10_000)
    rounds = [{name: (rate(1), rate(2)) for name, rate in contenders.items()} for _ in range(5)]
    rows = []
    for name in contenders:
        one, two = (statistics.median(rates[name][index] for rates in rounds) for index in (0, 1))
        rows.append([name, one, two, two / one])
    show(["adds a second", "one writer", "two writers", "ratio (must reach 1.5)"], rows)
