"""The algorithm: its settings, a player that makes steps, and a learner that takes batches."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces, wrappers
from torch import nn

from diskreplay import Batch, Field


@dataclass(frozen=True)
class Settings:
    """Each is a command-line option. These defaults suit small tasks; `ATARI` has those for Atari."""

    env: str
    seed: int = 0
    steps: int = 60_000
    capacity: int = 100_000
    warmup: int = 1_000
    explore_steps: int = 10_000
    batch_size: int = 64
    steps_per_update: int = 2
    updates_per_target: int = 200
    learning_rate: float = 3e-4
    n_step: int = 3
    gamma: float = 0.99
    actors: int = 0
    checkpoint_seconds: float = 300.0
    threads: int = 1
    device: str = "cpu"


ATARI: dict[str, Any] = {
    "steps": 10_000_000,
    "capacity": 1_000_000,
    "warmup": 20_000,
    "explore_steps": 250_000,
    "batch_size": 32,
    "steps_per_update": 4,
    "updates_per_target": 2_000,
    "learning_rate": 6.25e-5,
}


def is_atari(name: str) -> bool:
    return name.startswith("ALE/")


class Player:
    """Plays epsilon-greedily. Its state is the episode's seed and actions, so no emulator has to be saved."""

    def __init__(self, settings: Settings, seed: list[int]) -> None:
        self._settings, self._rng, self._atari = settings, np.random.default_rng(seed), is_atari(settings.env)
        self._env: gymnasium.Env[Any, Any]
        if self._atari:
            game = gymnasium.make(f"ale_py:{settings.env}", frameskip=1)
            self._env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(game), 4)
        else:
            self._env = wrappers.FlattenObservation(gymnasium.make(settings.env))
        if not isinstance(actions := self._env.action_space, spaces.Discrete):
            raise SystemExit(f"DQN needs discrete actions, but {settings.env} has {actions}")
        self._action_count, self._first_action = int(actions.n), int(actions.start)
        self._begin_episode()

    def fields(self) -> dict[str, Field]:
        stack_axis, codec = (0, "lz4") if self._atari else (None, None)
        return {
            "obs": Field(self._obs.shape, self._obs.dtype, role="observation", stack_axis=stack_axis, codec=codec),
            "action": Field((), "int64"),
            "reward": Field((), "float32", role="reward"),  # clipped on Atari
            "score": Field((), "float32", role="reward"),
        }

    def new_network(self) -> nn.Module:
        if not self._atari:
            return nn.Sequential(
                nn.Linear(self._obs.size, 128), nn.ReLU(),
                nn.Linear(128, 128), nn.ReLU(),
                nn.Linear(128, self._action_count),
            )  # fmt: skip
        return nn.Sequential(
            _FromPixels(),
            nn.Conv2d(4, 32, 8, stride=4), nn.ReLU(),
            nn.Conv2d(32, 64, 4, stride=2), nn.ReLU(),
            nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(),
            nn.Linear(64 * 7 * 7, 512), nn.ReLU(),
            nn.Linear(512, self._action_count),
        )  # fmt: skip

    @torch.no_grad()
    def play(self, network: nn.Module, steps_so_far: int) -> dict[str, Any]:
        obs = self._obs
        if self._rng.random() < max(0.01, 1 - steps_so_far / self._settings.explore_steps):
            action = int(self._rng.integers(self._action_count))
        else:
            device = next(network.parameters()).device
            action = int(network(torch.as_tensor(obs[None], dtype=torch.float32, device=device)).argmax())
        return {"obs": obs, "action": action} | self._act(action)

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "seed": self._seed, "actions": self._actions}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._begin_episode(state["seed"])
        for action in state["actions"]:
            self._act(action)
        self._rng.bit_generator.state = state["rng"]

    def _act(self, action: int) -> dict[str, Any]:
        next_obs, score, terminated, truncated, _ = self._env.step(self._first_action + action)
        self._obs = next_obs
        self._actions.append(action)
        if terminated or truncated:
            self._begin_episode()
        rewards = {"reward": np.sign(float(score)) if self._atari else score, "score": score}
        return rewards | {"next_obs": next_obs, "terminated": terminated, "truncated": truncated}

    def _begin_episode(self, seed: int | None = None) -> None:
        self._seed = int(self._rng.integers(1 << 31)) if seed is None else seed
        self._actions: list[int] = []
        self._obs = self._env.reset(seed=self._seed)[0]


class _FromPixels(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels / 255


class Learner:
    def __init__(self, settings: Settings, network: nn.Module) -> None:
        self._settings, self.updates = settings, 0
        self.online = network.to(settings.device)
        self._target = copy.deepcopy(self.online)
        fused = torch.__version__ >= "2.4"  # older releases fuse only on a GPU
        self._optimizer = torch.optim.Adam(self.online.parameters(), settings.learning_rate, eps=1.5e-4, fused=fused)

    def learn(self, batch: Batch) -> torch.Tensor:
        """One gradient step on a batch of tensors. Returns the new priorities."""
        with torch.no_grad():
            next_obs = batch["next_obs"].float()
            best = self.online(next_obs).argmax(1, keepdim=True)
            target = batch["reward"] + batch.discount * self._target(next_obs).gather(1, best)[:, 0]
        value = self.online(batch["obs"].float()).gather(1, batch["action"][:, None])[:, 0]
        loss = (batch.weights * nn.functional.huber_loss(value, target, reduction="none")).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self.updates += 1
        if self.updates % self._settings.updates_per_target == 0:
            self._target.load_state_dict(self.online.state_dict())
        return torch.abs(target - value.detach())

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.updates = state["updates"]

    def _parts(self) -> dict[str, Any]:
        return {"online": self.online, "target": self._target, "optimizer": self._optimizer}
