"""What shards on Ray cost, beside a plain store and TorchRL's `RayReplayBuffer`. All nodes are on this machine."""

from __future__ import annotations

import pickle
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import diskreplay
from tools.bench import peers
from tools.bench.data import Play, atari_fields
from tools.bench.harness import PEER_ENVIRONMENT, show, show_figures, timed
from tools.bench.speed import ATARI_ADD, adding
from tools.bench.targets import Target, show_targets
from tools.local_cluster import LocalCluster, run_isolated, why_not_isolated

STORED, ALPHA, ROUNDS = 20_000, 0.6, 5
CALLS = {32: 60, 512: 24}  # for each size of batch; enough that starting to prefetch is a small part of a round
BATCH, AHEAD = "batch of {} and its update, µs", "the same {}, drawn ahead, µs"
PLAIN_ADD = "the same without a codec, µs"

Works = dict[tuple[str, str], Callable[[], float]]


def _medians(works: Works) -> dict[tuple[str, str], float]:
    rounds = [{key: work() for key, work in works.items()} for _ in range(ROUNDS)]
    return {key: statistics.median(figures[key] for figures in rounds) for key in works}


def _adds(folder: Path, play: Play, cluster: LocalCluster, stack: ExitStack) -> Works:
    from diskreplay.integrations.ray import ShardedBuffer

    works, steps = {}, play.steps()
    for work, codec in ((ATARI_ADD, "lz4"), (PLAIN_ADD, None)):
        settings: Any = {"capacity": STORED, "fields": atari_fields(codec), "alpha": ALPHA}
        buffers: dict[str, Any] = {
            "plain store": diskreplay.create(folder / f"plain-{codec}", **settings),
            "shard on this node": ShardedBuffer([folder / f"near-{codec}"], **settings),
        }
        if codec:
            buffers["shard on another"] = ShardedBuffer([folder / "far"], nodes=[cluster.selector("a")], **settings)
        for name, buffer in buffers.items():
            works[work, name] = adding(stack.enter_context(buffer).add, steps, 10_000, buffer.flush)
    return works


def _ours(buffer: Any, size: int) -> Works:
    priorities = np.random.default_rng(0).random(size)

    def ahead() -> float:
        with buffer.prefetch(size) as batches:
            return timed(lambda: buffer.update_priorities(next(batches).ids, priorities, wait=False), CALLS[size])()

    in_turn = timed(lambda: buffer.update_priorities(buffer.sample(size).ids, priorities), CALLS[size])
    return {(BATCH.format(size), "2 shards"): in_turn, (AHEAD.format(size), "2 shards"): ahead}


class _TorchRlLearner:
    """An actor on the head node, so that it can have the allocator's settings that suit it, as other peers do.

    Its sum trees load only with one release of PyTorch. So it draws uniformly and ignores the updates that it is sent,
    which can only make it faster.
    """

    def __init__(self, play_file: Path, node: dict[str, str]) -> None:
        import torch
        from torchrl.data import LazyTensorStorage, RayReplayBuffer

        torch.set_num_threads(1)
        self._priorities, play = torch.rand(max(CALLS)), Play(play_file)
        self._buffer = RayReplayBuffer(
            storage=partial(LazyTensorStorage, STORED),
            remote_config={"num_cpus": 0, "label_selector": node},
            ray_init_config={},
        )
        for start in range(0, STORED, 500):
            peers.torchrl_extend(self._buffer, play.at(np.arange(start, start + 500)))

    def in_turn(self, size: int) -> float:
        return timed(lambda: self._update(self._draw(size)), CALLS[size])()

    def ahead(self, size: int) -> float:
        """Its client has no prefetching, so it gets a thread for that, and waits for no update either."""
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as updater:
            coming = [reader.submit(self._draw, size) for _ in range(2)]

            def step() -> None:
                updater.submit(self._update, coming.pop(0).result())
                coming.append(reader.submit(self._draw, size))

            return timed(step, CALLS[size])()

    def _draw(self, size: int) -> Any:
        return self._buffer.sample(size, return_info=True)[1]["index"]

    def _update(self, index: Any) -> None:
        self._buffer.update_priority(index, self._priorities[: len(index)])


def _torchrl(play_file: Path, cluster: LocalCluster) -> Works:
    import ray

    from tools.bench import shards  # An actor's class must come from a module that its process can import.

    learners: Any = ray.remote(shards._TorchRlLearner)
    where = {"label_selector": cluster.selector("head"), "runtime_env": {"env_vars": PEER_ENVIRONMENT}}
    learner = learners.options(num_cpus=0, **where).remote(play_file, cluster.selector("a"))
    ray.get(learner.in_turn.remote(32))
    return {
        (work.format(size), "TorchRL"): partial(
            lambda name, size: ray.get(getattr(learner, name).remote(size)), name, size
        )
        for size in CALLS
        for work, name in ((BATCH, "in_turn"), (AHEAD, "ahead"))
    }


def _costs(buffer: Any, paths: list[Path]) -> Mapping[str, float]:
    """What the manual's estimates for larger clusters rest on."""
    from diskreplay.integrations.ray import packing

    def cpu(call: Callable[[], object], times: int) -> float:
        start = time.process_time()
        for _ in range(times):
            call()
        return (time.process_time() - start) / times * 1e6

    with diskreplay.open(paths[0], readonly=True) as store:
        read = partial(packing.read, store.sample, store.fields, (256,), {})
        on_shard, size = cpu(read, 20) / 256, len(pickle.dumps(read())) / 256
    return {
        "learner's CPU for one call to a shard, µs": cpu(buffer.mass, 300) / len(paths),
        "learner's CPU for one Atari row, µs": cpu(partial(buffer.sample, 512), 20) / 512,
        "shard's CPU for one Atari row, µs": on_shard,
        "bytes sent for one Atari row": size,
    }


def _measure(folder: Path, play_file: Path) -> None:
    from diskreplay.integrations.ray import ShardedBuffer

    play = Play(play_file)
    with LocalCluster("a", "b") as cluster:
        with ExitStack() as stack:
            show_figures(figures := _medians(_adds(folder, play, cluster, stack)))
        targets = [Target((work, "shard on this node"), (work, "plain store"), 1.25) for work in (ATARI_ADD, PLAIN_ADD)]

        paths, nodes = [folder / name for name in "ab"], [cluster.selector(name) for name in "ab"]
        settings: Any = {"capacity": STORED // 2, "fields": atari_fields("lz4"), "alpha": ALPHA}
        for path in paths:
            with diskreplay.create(path, **settings) as store:
                play.fill(store, STORED // 2)
        with ShardedBuffer(paths, nodes=nodes, **settings) as buffer:
            works = _torchrl(play_file, cluster)
            for size in CALLS:
                works |= _ours(buffer, size)
            show_figures(batches := _medians(works))
            show(["", ""], _costs(buffer, paths).items())
        targets += [Target((work, name), (work, "TorchRL"), 0.5) for work, name in batches if name != "TorchRL"]
        show_targets(figures | batches, targets)


def run(folder: Path, play_file: Path) -> None:
    """Shards on Ray: Atari adds beside a plain store, and prioritized batches beside TorchRL's `RayReplayBuffer`."""
    if reason := why_not_isolated():
        print(f"skipped: {reason}")
    else:
        run_isolated("-m", __name__, str(folder), str(play_file), check=True)


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), Path(sys.argv[2]))
