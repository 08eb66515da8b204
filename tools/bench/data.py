"""What the benchmarks store: real Ms. Pac-Man play, and random vectors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import diskreplay
from diskreplay import Field

FRAME_BYTES = 84 * 84
RECORDED_STEPS = 10_000

Step = dict[str, Any]


def atari_fields(codec: str | None) -> dict[str, Field]:
    return {
        "obs": Field((4, 84, 84), "uint8", role="observation", stack_axis=0, codec=codec),
        "action": Field((), "int64"),
        "reward": Field((), "float32", role="reward"),
    }


SMALL_FIELDS = {
    "obs": Field((17,), "float32", role="observation"),
    "action": Field((6,), "float32"),
    "reward": Field((), "float32", role="reward"),
}


def record_play(file: Path) -> None:
    """Whole episodes of random play, as frames: each episode has its four first frames and then one a step."""
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    env = gymnasium.make_vec("ALE/MsPacman-v5", 1)
    env.action_space.seed(0)
    frames: list[NDArray[np.uint8]] = list(env.reset(seed=0)[0][0].copy())
    actions, rewards, ends = [], [], [0]
    while ends[-1] < RECORDED_STEPS:
        action = env.action_space.sample()
        obs, reward, terminated, truncated, _ = env.step(action)
        frames.append(obs[0, -1].copy())
        actions.append(action[0])
        rewards.append(reward[0])
        if terminated[0] or truncated[0]:
            ends.append(len(actions))
            frames.extend(env.step(action)[0][0].copy())
    np.savez(file, frames=frames, actions=np.array(actions, np.int64), rewards=np.array(rewards, np.float32), ends=ends)


class Play:
    def __init__(self, file: Path) -> None:
        with np.load(file) as saved:
            self.frames, self.actions, self.rewards, ends = (saved[k] for k in ("frames", "actions", "rewards", "ends"))
        self.stacks = np.moveaxis(sliding_window_view(self.frames, 4, 0), -1, 1)
        self.starts = np.arange(ends[-1]) + 4 * np.searchsorted(ends[1:], np.arange(ends[-1]), "right")
        self.last = np.isin(np.arange(ends[-1]), ends - 1)

    def __len__(self) -> int:
        return len(self.starts)

    def at(self, index: Any) -> Step:
        """One step or an array of them. The recording repeats for ever."""
        index = index % len(self)
        return {
            "obs": self.stacks[self.starts[index]],
            "next_obs": self.stacks[self.starts[index] + 1],
            "action": self.actions[index],
            "reward": self.rewards[index],
            "terminated": self.last[index],
            "truncated": self.last[index] & False,
        }

    def steps(self) -> list[Step]:
        return [self.at(index) for index in range(len(self))]

    def fill(self, buffer: diskreplay.Buffer, count: int, envs: int = 1) -> None:
        if envs == 1:
            for step in itertools.islice(itertools.cycle(self.steps()), count):
                buffer.add(step)
            return
        offsets = np.arange(envs) * (len(self) // envs)
        for time in range(count // envs):
            buffer.add_batch(self.at(offsets + time))


def small_block(count: int = 100_000) -> Step:
    """Episodes of 1,000 steps."""
    rng = np.random.default_rng(0)
    obs = rng.random((count // 1000, 1001, 17), np.float32)
    return {
        "obs": obs[:, :-1].reshape(count, 17),
        "next_obs": obs[:, 1:].reshape(count, 17),
        "action": rng.random((count, 6), np.float32),
        "reward": rng.random(count, np.float32),
        "terminated": np.arange(count) % 1000 == 999,
        "truncated": np.zeros(count, bool),
    }


def rows_of(block: Step, count: int) -> Iterator[Step]:
    return ({key: values[row] for key, values in block.items()} for row in range(count))
