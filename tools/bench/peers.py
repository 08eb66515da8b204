"""The other buffers, each set up for its best case."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.data import Step


def cpprb_buffer(kind: str, capacity: int, step: Step, **options: Any) -> Any:
    """Frames are faster with `next_of="obs"`, and small vectors without. Its shared buffers lack that option."""
    import cpprb

    stored = {key: np.asarray(value) for key, value in cpprb_step(step).items()}
    if "next_of" in options:
        del stored["next_obs"]
    fields = {key: {"shape": value.shape or 1, "dtype": value.dtype} for key, value in stored.items()}
    return getattr(cpprb, kind)(capacity, fields, **options)


def cpprb_step(step: Step) -> Step:
    return {key: step[key] for key in ("obs", "next_obs", "action", "reward", "terminated")}


def sb3_buffer(capacity: int, step: Step) -> Any:
    import torch
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    torch.set_num_threads(1)
    obs, action = step["obs"], step["action"]
    actions: Any = spaces.Box(0, 1, action.shape, action.dtype) if action.shape else spaces.Discrete(9)
    observations = spaces.Box(0, 255, obs.shape, obs.dtype)
    return ReplayBuffer(
        capacity, observations, actions, "cpu", optimize_memory_usage=True, handle_timeout_termination=False
    )


def sb3_step(step: Step) -> tuple[Any, ...]:
    return *(np.asarray(step[key])[None] for key in ("obs", "next_obs", "action", "reward", "terminated")), [{}]


def torchrl_buffer(capacity: int, folder: Path) -> Any:
    import torch
    from torchrl.data import LazyMemmapStorage, ReplayBuffer

    torch.set_num_threads(1)
    return ReplayBuffer(storage=LazyMemmapStorage(capacity, scratch_dir=folder))


def torchrl_extend(buffer: Any, steps: Step) -> None:
    import torch
    from tensordict import TensorDict

    buffer.extend(TensorDict({key: torch.tensor(value) for key, value in steps.items()}, [len(steps["reward"])]))
