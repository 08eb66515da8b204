"""Kills the actors and the nodes of a `ShardedBuffer` while it is added to, drawn from and checkpointed.

Run `python -m tools.torture.shards`. A broken promise ends it with a traceback.
"""

from __future__ import annotations

import argparse
import copy
import itertools
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import ray

import diskreplay
from diskreplay import Field
from diskreplay.integrations.ray import ShardedBuffer
from tools.local_cluster import LocalCluster, isolated_main

NODES = "ab"
FIELDS = {
    "number": Field((), "int64", role="observation"),
    "screen": Field((4, 64), "uint8", role="observation", stack_axis=0, codec="lz4"),
    "reward": Field((), "float32", role="reward"),
}
STREAM = 1 << 32  # A step's number is its stream's key times this, plus its place in the stream.
PATIENCE = 1800.0


def steps(numbers: Any) -> dict[str, Any]:
    def screen(at: Any) -> Any:
        return ((at[..., None, None] + np.arange(4)[:, None]) % 251 * np.arange(64)).astype(np.uint8)

    observations = {"number": numbers, "screen": screen(numbers)}
    following = {"next_number": numbers + 1, "next_screen": screen(numbers + 1)}
    flags = {"terminated": numbers % 37 == 0, "truncated": numbers < 0}
    return observations | following | flags | {"reward": (numbers % 101).astype(np.float32)}


def check_values(batch: Any) -> None:
    for key, expected in steps(batch["number"]).items():
        assert np.array_equal(batch[key], expected), f"a wrong value of {key}"


class LocalWriter:
    """An actor on a shard's node, which dies with it."""

    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    def write(self, key: int, count: int) -> None:
        for place in range(count):
            self._buffer.add(steps(np.array(key * STREAM + place)), env=key % 2)


class Run:
    """
    Attributes:
        acknowledged: For each stream's key, how many of its steps are.
    """

    def __init__(self, cluster: LocalCluster, folder: Path, shards: int, seed: int) -> None:
        self.cluster, self.seed, self.counts = cluster, seed, Counter[str]()
        self.paths = [folder / f"shard-{index}" for index in range(shards)]
        self.nodes, self.actor_kills = [NODES[index % len(NODES)] for index in range(shards)], [0] * shards
        nodes = [cluster.selector(node) for node in self.nodes]
        settings: Any = {"capacity": 20_000_000, "fields": FIELDS, "alpha": 0.6, "seed": seed, "timeout": PATIENCE}
        self.buffer = ShardedBuffer(self.paths, nodes=nodes, skip_missing=True, **settings)
        self.stores = [diskreplay.open(path, readonly=True) for path in self.paths]
        self.acknowledged: dict[int, int] = {}
        self.before_checkpoint: dict[str, dict[int, int]] = {}
        self.keys, self.over = itertools.count(1), threading.Event()

    def write_remotely(self, env: int) -> None:
        """One stream, so that a shard that is down holds up no other's writer."""
        random, key, done = np.random.default_rng([self.seed, env]), next(self.keys), 0
        with copy.copy(self.buffer) as own:
            own._writer._first_choice = 0  # type: ignore[union-attr]  # so that each shard has such a writer
            while not self.over.wait(0.1):
                numbers = key * STREAM + done + np.arange(random.choice([1, 1, 8, 40]))
                priority = None if random.random() < 0.5 else random.random()
                if len(numbers) == 1:
                    own.add(steps(numbers.reshape(())), env=env, priority=priority)
                else:
                    own.extend(steps(numbers), env=env, priority=priority)
                done += len(numbers)
                if random.random() < 0.05:
                    own.flush()
                    self.acknowledged[key] = done
        self.acknowledged[key] = done

    def write_locally(self) -> None:
        writers: Any = ray.remote(LocalWriter)
        writer = writers.options(num_cpus=0, max_restarts=-1, label_selector=self.cluster.selector("a")).remote(
            self.buffer
        )
        while not self.over.wait(0.2):
            with suppress(ray.exceptions.RayActorError):
                ray.get(writer.write.remote(key := next(self.keys), 20))
                self.acknowledged[key] = 20
                self.counts["adds through the mapping"] += 20
        ray.kill(writer)

    def draw(self) -> None:
        with copy.copy(self.buffer) as own:
            while not self.over.wait(0.1):
                with suppress(diskreplay.NotEnoughDataError):
                    check_values(batch := own.sample(32))
                    own.update_priorities(batch.ids, batch["reward"])
                    self.counts["batches drawn and checked"] += 1

    def take_checkpoints(self) -> None:
        with copy.copy(self.buffer) as own:
            for name in map(str, itertools.count()):
                self.before_checkpoint[name] = dict(self.acknowledged)
                own.checkpoint(name, files={"name": name.encode()}, keep=3)
                self.counts["checkpoints"] += 1
                self.before_checkpoint.pop(str(int(name) - 4), None)
                if self.over.wait(0.5):
                    return

    def actor_process(self, index: int) -> int | None:
        """It waits for the shard to be back, or for the run to be over."""
        actor = self.buffer._roster.links[index]._actor
        while not self.over.is_set():
            with suppress(ray.exceptions.RayActorError):
                return int(ray.get(actor.__ray_call__.remote(lambda shard: os.getpid())))
            time.sleep(0.1)
        return None

    def await_a_moment(self, index: int, random: np.random.Generator) -> None:
        """Often the one between a commit and its answer."""
        time.sleep(random.random() * 0.3)
        store, deadline = self.stores[index], time.monotonic() + 2 * (random.random() < 0.6)
        head = store.ids.stop
        while store.ids.stop == head and time.monotonic() < deadline:
            time.sleep(0.0002)

    def kill_actors(self, index: int, count: int) -> None:
        random = np.random.default_rng([self.seed, index, 0])
        while self.actor_kills[index] < count and (process := self.actor_process(index)):
            self.await_a_moment(index, random)
            with suppress(ProcessLookupError):  # Its node was killed first.
                os.kill(process, signal.SIGKILL)
                self.actor_kills[index] += 1

    def kill_nodes(self, count: int, actors: int, deadline: float, check: Callable[[], None]) -> None:
        """They are spread evenly among the kills of actors, which it waits for."""
        random = np.random.default_rng(self.seed)
        for done in range(count + 1):
            while sum(self.actor_kills) < actors * (done + 1) // (count + 1) and time.monotonic() < deadline:
                check()
                time.sleep(0.1)
            print(f"{sum(self.actor_kills)} actors and {done} nodes killed", file=sys.stderr, flush=True)
            if done == count or time.monotonic() > deadline:
                return
            self.await_a_moment(index := int(random.integers(len(self.nodes))), random)
            self.cluster.kill_node(self.nodes[index])
            self.cluster.start_node(self.nodes[index])
            self.counts["nodes killed"] += 1

    def check_stores(self, stores: list[diskreplay.Buffer], acknowledged: dict[int, int]) -> list[Any]:
        found, places = [], dict[int, int]()
        for store in stores:
            for batch in store.epoch(10_000):
                check_values(batch)
            found.append(numbers := store.get(store.ids, fields=["number"])["number"])
            for key, place in zip(*(part.tolist() for part in np.divmod(numbers, STREAM)), strict=True):
                assert place == places.get(key, 0), f"stream {key} has step {place} after {places.get(key, 0)} steps"
                places[key] = place + 1
        lost = {key: count - places.get(key, 0) for key, count in acknowledged.items() if places.get(key, 0) < count}
        assert not lost, f"streams lost so many acknowledged steps: {lost}"
        return found

    def check_the_end(self) -> None:
        self.counts["transitions, each stored once"] = sum(map(len, self.check_stores(self.stores, self.acknowledged)))
        self.counts["  of which acknowledged"] = sum(self.acknowledged.values())
        listed = self.buffer.checkpoints()
        assert listed and all(len(store.checkpoints()) == len(listed) for store in self.stores)
        for place, checkpoint in enumerate(listed):
            assert self.buffer.restore(checkpoint.name).files["name"].read_bytes() == checkpoint.name.encode()
            self.check_stores(self.stores, self.before_checkpoint[checkpoint.name])
            assert all(store.ids == store.checkpoints()[place].ids for store in self.stores)
            self.counts["checkpoints restored and checked"] += 1
        self.buffer.close()
        assert not any(diskreplay.verify(path) for path in self.paths)


def torture(folder: Path, options: argparse.Namespace) -> Counter[str]:
    shards, actors, deadline = options.shards, options.actor_kills, time.monotonic() + 60 * options.minutes
    with LocalCluster(*NODES) as cluster, ThreadPoolExecutor(2 * shards + 3) as threads:
        run = Run(cluster, folder, shards, options.seed)
        workers = [threads.submit(run.write_remotely, env) for env in range(shards)]
        workers += [threads.submit(run.kill_actors, index, (actors + index) // shards) for index in range(shards)]
        workers += [threads.submit(work) for work in (run.write_locally, run.draw, run.take_checkpoints)]

        def check() -> None:
            for worker in workers:
                if worker.done():
                    worker.result()

        try:
            run.kill_nodes(options.node_kills, actors, deadline, check)
        except BaseException:
            run.buffer.close()  # or the threads would wait for a node that never comes back
            raise
        finally:
            run.over.set()
        for worker in workers:
            worker.result()
        while any(len(store.summary().writers) > 1 for store in run.stores):  # the local writer, which is being ended
            time.sleep(0.1)
        run.counts["actors killed"] = sum(run.actor_kills)
        run.check_the_end()
        return run.counts


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.torture.shards", description=__doc__)
    parser.add_argument("--actor-kills", type=int, default=200)
    parser.add_argument("--node-kills", type=int, default=20)
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=math.inf, help="then stop killing, and check what there is")
    parser.add_argument("--seed", type=int, default=0)
    options, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        counts = torture(Path(folder), options)
    print(f"shards: passed in {time.monotonic() - start:.0f} s")
    print(*(f"{count:>12,}  {name}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    isolated_main("tools.torture.shards", main)
