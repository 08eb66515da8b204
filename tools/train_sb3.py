"""Shows that Stable-Baselines3 learns from a store: DQN on CartPole, then SAC on Pendulum.

Run `python -m tools.train_sb3`. It fails if a mean return stays below its task's bar.
"""

from __future__ import annotations

import sys
import tempfile
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from diskreplay.integrations.sb3 import DiskReplayBuffer

EPISODES = 20

DQN_SETTINGS = {
    "learning_rate": 2e-3,
    "batch_size": 64,
    "train_freq": 256,
    "gradient_steps": 128,
    "target_update_interval": 10,
    "learning_starts": 1000,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
SAC_SETTINGS = {"learning_rate": 2e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}


def learns(algorithm: type[DQN | SAC], task: str, steps: int, bar: float, settings: dict[str, Any]) -> bool:
    with tempfile.TemporaryDirectory() as path:
        buffer_settings = {"path": path, "n_steps": 3, "gamma": 0.99}
        model = algorithm(
            "MlpPolicy",
            task,
            replay_buffer_class=DiskReplayBuffer,
            replay_buffer_kwargs=buffer_settings,
            seed=0,
            **settings,
        )
        before = mean_return(model, task)
        after = mean_return(model.learn(steps), task)
        assert isinstance(model.replay_buffer, DiskReplayBuffer)
        model.replay_buffer.close()
    print(f"{algorithm.__name__} on {task}: {before:.0f} untrained, {after:.0f} after {steps:,} steps (bar {bar})")
    return after >= bar


def mean_return(model: DQN | SAC, task: str) -> float:
    return float(np.mean(evaluate_policy(model, make_vec_env(task, seed=1), EPISODES)[0]))


def main() -> None:
    torch.set_num_threads(1)
    results = [
        learns(DQN, "CartPole-v1", 40_000, 195, DQN_SETTINGS),
        learns(SAC, "Pendulum-v1", 6_000, -250, SAC_SETTINGS),
    ]
    sys.exit(0 if all(results) else "a return is below its bar")


if __name__ == "__main__":
    main()
