"""A small Ape-X on CartPole: an actor and a shard on each of two nodes, and one learner.

Run `python -m tools.apex`. Early in the run one node is killed, and later it comes back. The command fails unless the
shard still has its data then, and the agent goes on to reach the bar.
"""

from __future__ import annotations

import copy
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import diskreplay
from diskreplay import Field
from tools.local_cluster import LocalCluster, isolated_main

EPSILONS = {"a": 0.3, "b": 0.05}  # of the actor on each node
FIELDS = {
    "obs": Field((4,), "float32", role="observation"),
    "action": Field((), "int64"),
    "reward": Field((), "float32", role="reward"),
}
GAMMA, N_STEP, BATCH, SAMPLES_PER_INSERT = 0.99, 5, 256, 16
LOSS_AT, RETURN_AT, MOST_UPDATES = 250, 750, 20_000
EPISODES, BAR = 10, 475


def q_values(weights: list[Any], obs: Any) -> Any:
    """The learner's network in NumPy, so that the actors need no PyTorch."""
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        obs = np.maximum(obs @ matrix.T + bias, 0)
    return obs @ weights[-2].T + weights[-1]


class Actor:
    def __init__(self, buffer: Any, epsilon: float) -> None:
        self.buffer, self.epsilon, self.random = buffer, epsilon, np.random.default_rng()
        self.env = gymnasium.make("CartPole-v1")
        self.obs = self.env.reset()[0]

    def act(self, weights: list[Any], steps: int) -> None:
        for _ in range(steps):
            values = q_values(weights, self.obs)
            action = int(self.random.integers(2) if self.random.random() < self.epsilon else values.argmax())
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            error = float(reward) + GAMMA * (not terminated) * q_values(weights, next_obs).max() - values[action]
            step = {"obs": self.obs, "action": action, "reward": reward, "next_obs": next_obs}
            self.buffer.add(step | {"terminated": terminated, "truncated": truncated}, priority=abs(error))
            self.obs = self.env.reset()[0] if terminated or truncated else next_obs


class Learner:
    def __init__(self) -> None:
        import torch
        from torch import nn

        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.online = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
        self.target, self.optimizer = copy.deepcopy(self.online), torch.optim.Adam(self.online.parameters(), 1e-3)

    def weights(self) -> list[Any]:
        return [parameter.detach().numpy().copy() for parameter in self.online.parameters()]

    def update(self, batch: diskreplay.Batch) -> Any:
        """One step of double Q-learning. Returns the new priorities."""
        import torch

        with torch.no_grad():
            best = self.online(batch["next_obs"]).argmax(1, keepdim=True)
            goal = batch["reward"] + batch.discount * self.target(batch["next_obs"]).gather(1, best)[:, 0]
            for old, new in zip(self.target.parameters(), self.online.parameters(), strict=True):
                old.lerp_(new, 0.02)
        values = self.online(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
        self.optimizer.zero_grad()
        (batch.weights * torch.nn.functional.huber_loss(values, goal, reduction="none")).mean().backward()
        self.optimizer.step()
        return (goal - values).abs()


def mean_return(weights: list[Any]) -> float:
    env, total = gymnasium.make("CartPole-v1"), 0.0
    for episode in range(EPISODES):
        obs, ended = env.reset(seed=episode)[0], False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(int(q_values(weights, obs).argmax()))
            total, ended = total + float(reward), terminated or truncated
    return total / EPISODES


def keep_acting(actor: Any, learner: Learner, over: threading.Event) -> None:
    import ray

    while not over.is_set():
        try:
            ray.get(actor.act.remote(learner.weights(), 200))
        except ray.exceptions.RayActorError:  # Its node is down, and Ray restarts it when that is back.
            over.wait(0.5)


def learn(cluster: LocalCluster, buffer: Any, learner: Learner) -> bool:
    held, is_back = None, False
    buffer.wait_for(2000)
    with buffer.prefetch(BATCH, n_step=N_STEP, gamma=GAMMA) as batches:
        for update, batch in zip(range(1, MOST_UPDATES + 1), batches, strict=False):
            buffer.update_priorities(batch.ids, learner.update(batch.to_torch()), wait=False)
            if update == LOSS_AT:
                held = buffer.sample(1000, prioritized=False)
                cluster.kill_node("b")
                print(f"update {update:,}: node b is killed")
            elif update == RETURN_AT:
                cluster.start_node("b")
            elif update > RETURN_AT and held is not None and not is_back and (is_back := batch.source.any()):
                assert np.array_equal(buffer.get(held.ids)["obs"], held["obs"]), "the shard came back without its data"
                print(f"update {update:,}: its shard is back, with its data")
            if update % 100 == 0:
                score = mean_return(learner.weights())
                print(f"update {update:,}: return {score:.0f}, {len(buffer):,} transitions within reach", flush=True)
                if is_back and score >= BAR:
                    return True
    return False


def main() -> None:
    import ray

    from diskreplay.integrations.ray import ShardedBuffer

    learner, over = Learner(), threading.Event()
    with tempfile.TemporaryDirectory() as folder, LocalCluster(*EPSILONS) as cluster, ThreadPoolExecutor() as threads:
        paths, nodes = [Path(folder, name) for name in EPSILONS], [cluster.selector(name) for name in EPSILONS]
        with ShardedBuffer(paths, capacity=100_000, fields=FIELDS, alpha=0.6, nodes=nodes, skip_missing=True) as buffer:
            buffer.limit_rate(SAMPLES_PER_INSERT, tolerance=16 * BATCH)
            remote: Any = ray.remote(Actor)
            actors = [
                remote.options(num_cpus=0, max_restarts=-1, label_selector=node).remote(buffer, epsilon)
                for node, epsilon in zip(nodes, EPSILONS.values(), strict=True)
            ]
            acting = [threads.submit(keep_acting, actor, learner, over) for actor in actors]
            try:
                has_learned = learn(cluster, buffer, learner)
            finally:
                over.set()
                for actor in actors:
                    ray.kill(actor)
            for work in acting:
                work.result()
    sys.exit(0 if has_learned else f"the return stayed below {BAR}")


if __name__ == "__main__":
    isolated_main("tools.apex", main)
