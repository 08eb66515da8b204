"""Stores that are larger than memory."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import resource
import time
from array import array
from pathlib import Path
from typing import Any

import numpy as np

import diskreplay
from tools.bench.data import FRAME_BYTES, Play, atari_fields
from tools.bench.harness import disk_bytes, drop_from_cache, in_fresh_process, process_figure, seconds, show

MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
SOAK_BYTES = MEMORY * 3 // 2
SOAK_MINUTES = 4
SOAK_ADDS_PER_SECOND = 5000
WHOLE_RUN = 50_000_000

Rows = list[tuple[Any, ...]]

_SPAWN = multiprocessing.get_context("spawn")


def _check(batch: diskreplay.Batch, play: Play) -> None:
    """One stream repeats the recording, so an id tells what its transition must hold."""
    for key, expected in play.at(batch.ids).items():
        if not np.array_equal(batch[key], expected):
            raise AssertionError(f"wrong {key} among the ids {batch.ids}")


def _keep_writing(path: Path, play_file: Path, per_second: float) -> None:
    steps, buffer = Play(play_file).steps(), diskreplay.open(path)
    start, first = time.monotonic(), buffer.ids.stop
    for id in itertools.count(first):
        buffer.add(steps[id % len(steps)])
        if id % 100 == 0:
            time.sleep(max(0, start + (id - first) / per_second - time.monotonic()))


def _sample_for(buffer: diskreplay.Buffer, play: Play, duration: float, prioritized: bool) -> array[float]:
    """µs for each batch. Every value is checked, outside the timing."""
    times, end, rng = array("d"), time.monotonic() + duration, np.random.default_rng()
    while time.monotonic() < end:
        priorities, start = rng.random(32), time.perf_counter()
        batch = buffer.sample(32)
        if prioritized:
            buffer.update_priorities(batch.ids, priorities)
        times.append((time.perf_counter() - start) * 1e6)
        _check(batch, play)
    return times


def _megabytes(key: str) -> float:
    return process_figure("status", key) / 1024


def _measure_soak(path: Path, play_file: Path) -> Rows:
    play, rows = Play(play_file), []
    before = _megabytes("RssAnon")
    with diskreplay.open(path) as buffer:
        for elapsed in range(30, 60 * SOAK_MINUTES + 1, 30):
            read = process_figure("io", "read_bytes")
            times = _sample_for(buffer, play, 30, False)
            read_per_batch = (process_figure("io", "read_bytes") - read) / len(times) / 1e3
            speed = len(times), *np.percentile(times, [50, 99]), read_per_batch
            memory = _megabytes("RssAnon") - before, _megabytes("VmPTE")
            rows.append((elapsed, *speed, *memory, buffer.ids.start, disk_bytes(path) / 1e9))
    return rows


def soak(folder: Path, play_file: Path) -> None:
    """An uncompressed store of 1.5 times the machine's memory, sampled for minutes while a writer evicts."""
    path, capacity = folder / "store", SOAK_BYTES // FRAME_BYTES + 1
    with diskreplay.create(path, capacity=capacity, fields=atari_fields(None)) as buffer:
        Play(play_file).fill(buffer, capacity)
    writer = _SPAWN.Process(target=_keep_writing, args=(path, play_file, SOAK_ADDS_PER_SECOND))
    writer.start()
    try:
        rows = in_fresh_process(_measure_soak, path, play_file)
    finally:
        writer.kill()
        writer.join()
    print(f"{capacity:,} transitions, on a machine with {MEMORY / 1e9:.1f} GB of memory")
    speed = "batches checked", "p50, µs", "p99, µs", "KB read a batch"
    show(["s", *speed, "private MB", "page tables, MB", "evicted", "GB on disk"], rows)


def _measure_whole_run(path: Path, play_file: Path) -> Rows:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    play = Play(play_file)
    before, start = _megabytes("RssAnon"), time.perf_counter()
    with diskreplay.open(path) as buffer:
        rows: Rows = [("open after a kill, s", time.perf_counter() - start)]
        rows.append(("first prioritized batch, which rebuilds the tree, s", seconds(lambda: buffer.sample(32))))
        for label in ("first 30 s", "next 30 s"):
            p50, p99 = np.percentile(_sample_for(buffer, play, 30, True), [50, 99])
            rows += [(f"sample and update 32, {label}, p50, µs", p50), ("the same, p99, µs", p99)]
        rows += [("private MB", _megabytes("RssAnon") - before), ("page tables, MB", _megabytes("VmPTE"))]
        rows.append(("summary, s", seconds(buffer.summary)))
        shared = sum(file.stat().st_size for file in path.iterdir() if file.is_file())
        rows += [("bytes of index and tree a transition", shared / len(buffer)), ("GB on disk", disk_bytes(path) / 1e9)]
        buffer.flush()
        rows.append(("checkpoint once flushed, s", seconds(lambda: buffer.checkpoint("whole"))))
        rows.append(("restore, s", seconds(buffer.restore)))
        _check(buffer.sample(256), play)
    rows.append(("open after a close, s", seconds(lambda: diskreplay.open(path))))
    drop_from_cache(path)
    rows.append(("the same with nothing cached, s", seconds(lambda: diskreplay.open(path))))
    return rows


def fifty_million(folder: Path, play_file: Path) -> None:
    """A whole run of 50 million Atari transitions, with LZ4 and priorities, read under `ulimit -n 256`."""
    play, path = Play(play_file), folder / "store"
    with diskreplay.create(path, capacity=WHOLE_RUN, alpha=0.6, fields=atari_fields("lz4")) as buffer:
        play.fill(buffer, WHOLE_RUN // 50)
        buffer.flush()
        rows: Rows = [("checkpoint of the first million, s", seconds(lambda: buffer.checkpoint("1M")))]
        buffer.delete_checkpoint("1M")
        steps = itertools.islice(itertools.cycle(play.steps()), len(buffer) % len(play), None)
        start = time.perf_counter()
        for step in itertools.islice(steps, WHOLE_RUN - len(buffer)):
            buffer.add(step)
        rows.append(("filling, s", time.perf_counter() - start))
    writer = _SPAWN.Process(target=_keep_writing, args=(path, play_file, 1e9))
    writer.start()
    with diskreplay.open(path, readonly=True) as watcher:
        while watcher.ids.start < 100_000 and writer.is_alive():
            time.sleep(0.05)
    writer.kill()
    writer.join()
    show(["", ""], rows + in_fresh_process(_measure_whole_run, path, play_file))
