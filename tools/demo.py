"""Record real Atari play, kill the recorder, resume it, check that nothing was lost, and sample."""

from __future__ import annotations

import argparse
import multiprocessing
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ale_py
import numpy as np
import xxhash

import diskreplay
from diskreplay import Field

ENVS = 8
BATCH_SIZE = 32
SAMPLING_SECONDS = 2
FIELDS = {
    "obs": Field((4, 84, 84), "uint8", role="observation", stack_axis=0, codec="lz4"),
    "action": Field((), "int64"),
    "reward": Field((), "float32", role="reward"),
}


def digests(steps: Mapping[str, Any]) -> list[int]:
    """One for each row, of all its bytes."""
    columns = [steps[key] for key in sorted(steps)]
    return [xxhash.xxh3_64_intdigest(b"".join(value.tobytes() for value in row)) for row in zip(*columns, strict=True)]


def record(path: Path, game: str, seed: int, acknowledge: Connection) -> None:
    """Plays at random for ever, and never saves or closes. Reports each transition once its add has returned."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    envs = ale_py.AtariVectorEnv(game, ENVS, reward_clipping=False)
    envs.action_space.seed(seed)
    buffer = diskreplay.create(path, capacity=1_000_000, fields=FIELDS, exist_ok=True)
    obs, _ = envs.reset(seed=seed * ENVS)
    playing = np.arange(ENVS)
    while True:
        action = envs.action_space.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        steps = {"obs": obs, "action": action, "reward": reward.astype(np.float32), "next_obs": next_obs}
        steps = {
            key: rows[playing] for key, rows in (steps | {"terminated": terminated, "truncated": truncated}).items()
        }
        ids = buffer.add_batch(steps, envs=playing)
        acknowledge.send(dict(zip(ids.tolist(), digests(steps), strict=True)))
        # The step after an episode's end only resets that environment, and is no transition.
        obs, playing = next_obs, np.flatnonzero(~(terminated | truncated))


def record_and_kill(path: Path, game: str, seed: int, count: int) -> dict[int, int]:
    """The digest of every transition that the recorder acknowledged, by id."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    recorder = context.Process(target=record, args=(path, game, seed, sender), daemon=True)
    recorder.start()
    sender.close()
    acknowledged: dict[int, int] = {}
    with suppress(EOFError):
        while True:
            acknowledged |= receiver.recv()
            if len(acknowledged) >= count:
                recorder.kill()
    recorder.join()
    if recorder.exitcode != -signal.SIGKILL or len(acknowledged) < count:
        raise SystemExit(f"the recorder ended early, with status {recorder.exitcode}")
    print(f"  ids {min(acknowledged):,} to {max(acknowledged):,} were acknowledged; then it got SIGKILL")
    return acknowledged


def count_lost(buffer: diskreplay.Buffer, acknowledged: dict[int, int]) -> int:
    """How many transitions are missing, or differ in any byte."""
    stored: dict[int, int] = {}
    for batch in buffer.epoch(256):
        stored.update(zip(batch.ids.tolist(), digests(batch), strict=True))
    return sum(stored.get(id) != digest for id, digest in acknowledged.items())


def batches_per_second(buffer: diskreplay.Buffer) -> float:
    began, batches = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SAMPLING_SECONDS:
        buffer.sample(BATCH_SIZE, n_step=3)
        batches += 1
    return batches / elapsed


def report(buffer: diskreplay.Buffer) -> None:
    summary = buffer.summary()
    score = f", mean score {summary.returns['reward'].mean:.0f}" if summary.complete else ""
    print(f"Stored    {summary.transitions:,} transitions of 4x84x84 pixels")
    print(f"Episodes  {summary.complete} complete{score}; {summary.unfinished} cut by the kills")
    print(
        f"Size      {summary.disk_bytes / 1e6:,.1f} MB on disk, {summary.raw_bytes / 1e6:,.0f} MB as plain obs and "
        f"next_obs arrays ({summary.raw_bytes / summary.disk_bytes:.0f} times as much)"
    )
    rate = batches_per_second(buffer)
    print(f"Sampling  {rate:,.0f} batches of {BATCH_SIZE} a second, with 3-step returns ({1e6 / rate:,.0f} us each)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, default=Path(time.strftime("runs/demo-%Y%m%d-%H%M%S")))
    parser.add_argument("--game", default="ms_pacman", help="a ROM of ale-py, such as pong")
    parser.add_argument("--steps", type=int, default=12_000, help="transitions to record before each of two kills")
    options = parser.parse_args()
    if options.game not in ale_py.roms.get_all_rom_ids():
        parser.error(f"no game is named {options.game!r}; there are {', '.join(ale_py.roms.get_all_rom_ids())}")
    if not 1 <= options.steps <= 400_000:
        parser.error(f"--steps must be from 1 to 400,000, so that nothing is evicted, not {options.steps}")
    if options.path.exists():
        parser.error(f"{options.path} exists; name a new folder")

    print(f"Recording {options.game} from {ENVS} environments into {options.path}", flush=True)
    acknowledged = record_and_kill(options.path, options.game, 0, options.steps)
    print("Resuming in a new process", flush=True)
    resumed = record_and_kill(options.path, options.game, 1, options.steps)
    with diskreplay.open(options.path) as buffer:
        total = len(acknowledged) + len(resumed)
        if lost := count_lost(buffer, acknowledged) + count_lost(buffer, resumed):
            raise SystemExit(f"{lost:,} of the {total:,} acknowledged transitions were lost or changed")
        print(f"Checked   all {total:,} acknowledged transitions are there, byte for byte")
        report(buffer)


if __name__ == "__main__":
    main()
