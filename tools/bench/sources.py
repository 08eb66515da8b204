"""What hindsight goals and mixtures cost, beside a plain sample of the same store."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import diskreplay
from diskreplay import Buffer, Field, Hindsight, Mixture
from tools.bench.data import SMALL_FIELDS, small_block
from tools.bench.harness import Works, compare, show_figures, timed
from tools.bench.speed import SMALL
from tools.bench.targets import Target, show_targets

ENVS, BATCH = 16, 256
CALLS, ROUNDS = 50, 61  # short rounds, so that neighbours meet the same noise
LENGTHS = (1000, 50, 10_000)
GOAL_SIZES = {"observation": 11, "achieved_goal": 3, "desired_goal": 3}
GOAL_FIELDS = SMALL_FIELDS | {
    "obs": {name: Field((size,), "float32", role="observation") for name, size in GOAL_SIZES.items()}
}
PLAIN, HINDSIGHT = "plain sample, episodes of {:,}, µs", "Hindsight, episodes of {:,}, µs"
ONE, HALVES, AS_ONE = "plain sample, µs", "Mixture of two, in halves, µs", "Mixture of two, as one store, µs"


def compute_reward(reached: Any, goals: Any, batch: Any) -> Any:
    """That of the Fetch tasks."""
    return -(np.linalg.norm(reached - goals, axis=-1) > 0.05).astype(np.float32)


def _goal_steps(length: int) -> Any:
    """A step of each environment, for as long as it takes to fill the store. Their episodes end at different times."""
    rng, place = np.random.default_rng(0), np.arange(ENVS) * length // ENVS
    observations = [{name: rng.random((ENVS, size), np.float32) for name, size in GOAL_SIZES.items()} for _ in range(7)]
    rest = {"action": rng.random((ENVS, 6), np.float32), "reward": np.full(ENVS, -1, np.float32)}
    for t in range(SMALL // ENVS):
        flags = {"terminated": np.zeros(ENVS, bool), "truncated": (place + t) % length == length - 1}
        yield {"obs": observations[t % 7], "next_obs": observations[(t + 1) % 7], **rest, **flags}


def _ours_hindsight(folder: Path) -> Works:
    works = {}
    for length in LENGTHS:
        buffer = diskreplay.create(folder / f"goals-{length}", capacity=SMALL, fields=GOAL_FIELDS, seed=0)
        for steps in _goal_steps(length):
            buffer.add_batch(steps)
        buffer.flush()
        works[PLAIN.format(length)] = timed(partial(buffer.sample, BATCH), CALLS, buffer.path)
        works[HINDSIGHT.format(length)] = timed(partial(Hindsight(buffer, compute_reward).sample, BATCH), CALLS)
    return works


class _RewardOnly:
    """All that SB3's buffer asks of its environments, without the cost of a `VecEnv`."""

    def env_method(self, name: str, *given: Any, indices: list[int]) -> list[Any]:
        return [compute_reward(*given)]


def _sb3_hindsight() -> Works:
    import torch
    from gymnasium import spaces
    from stable_baselines3 import HerReplayBuffer

    torch.set_num_threads(1)
    observations = spaces.Dict({name: spaces.Box(0, 1, (size,)) for name, size in GOAL_SIZES.items()})
    env: Any = _RewardOnly()
    buffer = HerReplayBuffer(SMALL, observations, spaces.Box(0, 1, (6,)), env, "cpu", ENVS)
    for steps in _goal_steps(LENGTHS[0]):
        buffer.add(steps["obs"], steps["next_obs"], steps["action"], steps["reward"], steps["truncated"], [{}] * ENVS)
    return {HINDSIGHT.format(LENGTHS[0]): timed(partial(buffer.sample, BATCH), CALLS // 10)}


def _ours_mixture(folder: Path) -> Works:
    def filled(name: str, count: int) -> Buffer:
        buffer, block = diskreplay.create(folder / name, capacity=count, fields=SMALL_FIELDS, seed=0), small_block()
        for _ in range(count // len(block["reward"])):
            buffer.extend(block)
        buffer.flush()
        return buffer

    whole, halves = filled("whole", SMALL), [filled(f"halves/{name}", SMALL // 2) for name in "ab"]
    return {
        ONE: timed(partial(whole.sample, BATCH), 3 * CALLS, whole.path),
        HALVES: timed(partial(Mixture(halves, shares=[0.5, 0.5]).sample, BATCH), 3 * CALLS, folder / "halves"),
        AS_ONE: timed(partial(Mixture(halves).sample, BATCH), 3 * CALLS),
    }


def hindsight(folder: Path, play_file: Path) -> None:
    """Hindsight goals for batches of 256, from 1 million small transitions of 16 environments."""
    figures = compare({"diskreplay": partial(_ours_hindsight, folder), "SB3": _sb3_hindsight}, ROUNDS)
    show_figures(figures)
    usual, short, long = ((HINDSIGHT.format(length), "diskreplay") for length in LENGTHS)
    targets = [
        Target(usual, (PLAIN.format(LENGTHS[0]), "diskreplay"), 5.0),
        Target(usual, (usual[0], "SB3"), 1 / 3),
        Target(short, long, 1.5),
        Target(long, short, 1.5),
    ]
    show_targets(figures, targets)


def mixture(folder: Path, play_file: Path) -> None:
    """Batches of 256 from two stores of half a million small transitions, and from one that holds a million."""
    figures = compare({"diskreplay": partial(_ours_mixture, folder)}, ROUNDS)
    show_figures(figures)
    show_targets(figures, [Target((work, "diskreplay"), (ONE, "diskreplay"), 2.0) for work in (HALVES, AS_ONE)])
