"""One of each public object that release 1.0 could pickle. It uses only that release's interface.

Run as a script, it pickles each into the working directory, beside the stores that they refer to.
"""

from __future__ import annotations

import errno
import os
import pickle
import resource
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import diskreplay
from diskreplay import Field, formats

Specimens = Iterator[tuple[str, Any]]

FIELDS = {
    "obs": Field((2, 3), "int16", role="observation", stack_axis=0, codec="lz4"),
    "action": Field((), "int64"),
    "reward": Field((), "float32", role="reward"),
}


def observation(time: int) -> Any:
    return np.full((2, 3), [[time], [time + 1]], np.int16)


def transition(id: int) -> dict[str, Any]:
    flags = {"terminated": id == 4, "truncated": id == 9}
    return {"obs": observation(id), "next_obs": observation(id + 1), "action": id % 3, "reward": id / 2, **flags}


def raised(call: Callable[[], object]) -> BaseException:
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("the call raised nothing")


def core(stack: ExitStack) -> Specimens:
    with diskreplay.create("store", capacity=20, fields=FIELDS, alpha=0.5, seed=0) as buffer:
        for id in range(12):
            buffer.add(transition(id), priority=id + 1)
            if id == 6:
                yield "checkpoint", buffer.checkpoint("early", files={"model": b"weights"})
                buffer.restore("early")  # begins another chunk, so that a snapshot holds a seal and totals
    buffer = stack.enter_context(diskreplay.open("store", seed=3))
    yield "handle", buffer
    yield "readonly_handle", stack.enter_context(diskreplay.open("store", readonly=True))
    yield "snapshot", stack.enter_context(buffer.snapshot())
    yield "checkpoint_handle", stack.enter_context(diskreplay.open("store", checkpoint="early"))
    log = diskreplay.StateLog(buffer, env=5)
    log.add({"obs": observation(100), "action": 1})
    yield "state_log", log
    yield "batch", buffer.get([0, 3, 8], n_step=2, gamma=0.5)
    yield "sequences", buffer.get_sequences([3], 4)
    yield "episodes", list(buffer.episodes())
    yield "summary", buffer.summary()
    yield "fields", (FIELDS, Field((), str), Field((None,), "uint8"), diskreplay.leaves(FIELDS))
    yield "functions", [diskreplay.create, diskreplay.open, diskreplay.verify, diskreplay.repair, diskreplay.leaves]


def damage(stack: ExitStack) -> Specimens:
    with diskreplay.create("damaged", fields=FIELDS) as buffer:
        buffer.add(transition(0))
    for file in Path("damaged", "chunks").iterdir():
        file.unlink()
    yield "damage", diskreplay.verify("damaged")
    yield "repair_report", diskreplay.repair("damaged", "repaired")
    yield "missing_file", raised(lambda: stack.enter_context(diskreplay.open("damaged", readonly=True)).get([0]))
    shutil.rmtree("repaired")


def errors(stack: ExitStack) -> Specimens:
    plain = "ArgumentError CutWarning DiskReplayError FieldError FormatError NotEnoughDataError NotFoundError"
    found = [getattr(diskreplay, name)("why") for name in [*plain.split(), "ReadOnlyError", "StoreBusyError"]]
    yield "errors", [*found, diskreplay.DamagedStoreError(Path("store/manifest.json"), "is cut short")]
    with diskreplay.create("full", fields=FIELDS) as buffer:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            error = raised(lambda: buffer.add(transition(0)))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    yield "full_disk", type(error)(errno.ENOSPC, "no room", "full")  # the real one's message holds a whole path
    shutil.rmtree("full")


def reports(stack: ExitStack) -> Specimens:
    chosen = formats.EpisodeFilter(complete=True, min_return=6.0, indices=range(3), exclude=(2,))
    yield "episode_filter", chosen
    made: list[Any] = [
        formats.export_dataset("store", "exported.hdf5", format="d4rl", episodes=chosen),
        formats.import_dataset("exported.hdf5", "imported"),
        formats.copy_stores(["store"], "copied"),
    ]
    for report in made:
        vars(report)["destination"] = os.path.relpath(report.destination)
    yield "reports", made
    yield "format_functions", [formats.copy_stores, formats.export_dataset, formats.import_dataset]
    Path("exported.hdf5").unlink()
    shutil.rmtree("imported")
    shutil.rmtree("copied")


def frameworks(stack: ExitStack) -> Specimens:
    import gymnasium

    from diskreplay.integrations.gymnasium import Recorder, VectorRecorder, fields_for
    from diskreplay.integrations.sb3 import DiskReplayBuffer
    from diskreplay.integrations.torch import ReplayDataset

    reader = stack.enter_context(diskreplay.open("store", readonly=True, seed=0))
    yield "replay_dataset", ReplayDataset(reader, 4, batches=3, n_step=2)
    yield "torch_batch", reader.get([1, 2]).to_torch()

    env = gymnasium.make("CartPole-v1")
    recorded = stack.enter_context(diskreplay.create("recorded", fields=fields_for(env)))
    envs = gymnasium.vector.SyncVectorEnv([partial(gymnasium.make, "CartPole-v1")] * 2)
    recorders: list[Any] = [Recorder(env, recorded), VectorRecorder(envs, recorded, first_stream=1)]
    for recorder in recorders:
        recorder.reset(seed=0)
    yield "recorders", recorders

    sb3 = DiskReplayBuffer(50, env.observation_space, env.action_space, "cpu", path="sb3")
    stack.callback(sb3.close)
    for id in range(8):
        obs = np.full((1, 4), id, np.float32)
        sb3.add(obs, obs + 1, np.array([id % 2]), np.array([id]), np.array([False]), [{}])
        if id == 4:
            yield "sb3_buffer", sb3  # the store runs on past the save


KINDS = (core, damage, errors, reports, frameworks)


class PortablePickler(pickle.Pickler):
    """Writes paths relative to the working directory, so that the pickles work wherever they are unpacked."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path) and value.is_absolute():
            return type(value), value.relative_to(Path.cwd()).parts
        if isinstance(value, diskreplay.Buffer):
            load, (address, *seeds) = value.__reduce__()[:2]
            if isinstance(address, bytes):  # since release 1.1
                path, *rest = msgspec.msgpack.decode(address)
                return load, (msgspec.msgpack.encode([os.path.relpath(path), *rest]), *seeds)
        return NotImplemented


def write(*kinds: Callable[[ExitStack], Specimens]) -> None:
    with ExitStack() as stack:
        for kind in kinds:
            for name, value in kind(stack):
                with open(f"{name}.pickle", "wb") as file:
                    PortablePickler(file, protocol=4).dump(value)


if __name__ == "__main__":
    write(*KINDS)
