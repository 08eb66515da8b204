"""Everything that touches the store: the training loop, checkpoints, and actor processes."""

from __future__ import annotations

import copy
import itertools
import os
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch
from rich.progress import Progress

import diskreplay
from tools.agent.dqn import Learner, Player, Settings

REPORTS = 20
UPDATES_PER_BROADCAST = 10


class Run:
    def __init__(self, settings: Settings, path: Path) -> None:
        torch.set_num_threads(settings.threads)
        torch.manual_seed(settings.seed)
        self.settings, self.player = settings, Player(settings, [settings.seed])
        self.learner = Learner(settings, self.player.new_network())
        self.stop_signal, self.store_seconds = 0, 0.0

        fields, task = self.player.fields(), {"env": settings.env}
        diskreplay.create(
            path, capacity=settings.capacity, fields=fields, alpha=0.5, metadata=task, exist_ok=True
        ).close()
        # `create` resumes with fresh draws. With `open`, a kill before the first checkpoint changes none.
        self.buffer = buffer = diskreplay.open(path, seed=settings.seed)
        if buffer.metadata != task or (len(buffer) and not buffer.checkpoints()):
            raise SystemExit(f"{path} holds another run, with metadata {buffer.metadata}; choose another folder")
        if buffer.checkpoints():
            state = torch.load(buffer.restore().files["agent.pt"], map_location="cpu")
            self.learner.load_state_dict(state["learner"])
            self.player.load_state_dict(state["player"])
            print(f"resumed at step {self.step}", flush=True)
        else:
            self.checkpoint()

    @property
    def step(self) -> int:
        """Ids count every add, by any process, and `restore` rewinds them."""
        return self.buffer.ids.stop

    def checkpoint(self) -> None:
        state = {"learner": self.learner.state_dict(), "player": self.player.state_dict()}
        self.buffer.checkpoint(f"step-{self.step}", files={"agent.pt": lambda file: torch.save(state, file)}, keep=2)

    def train(self) -> None:
        """Until the last step, SIGTERM or Ctrl-C. Each ends with a checkpoint."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: setattr(self, "stop_signal", received))
        settings, self.store_seconds = self.settings, 0.0
        began = saved = time.monotonic()
        reported = self.step * REPORTS // settings.steps
        with Progress(*Progress.get_default_columns(), "{task.completed}/{task.total}", transient=True) as progress:
            bar = progress.add_task(settings.env, total=settings.steps, completed=self.step)
            for _ in self._with_actors() if settings.actors else self._alone():
                step = self.step
                progress.update(bar, completed=step)
                if step * REPORTS // settings.steps > reported:
                    reported = step * REPORTS // settings.steps
                    print(f"step {step}, update {self.learner.updates}: {self._recent_score()}", flush=True)
                if time.monotonic() - saved >= settings.checkpoint_seconds:
                    with self._in_store():
                        self.checkpoint()
                    saved = time.monotonic()
        with self._in_store():
            self.checkpoint()
        seconds, waits = time.monotonic() - began, " or waiting for actors" if settings.actors else ""
        print(f"saved step {self.step} after {seconds:.1f} s, {self.store_seconds / seconds:.2%} in the store{waits}")

    def _goes_on(self) -> bool:
        return not self.stop_signal and self.step < self.settings.steps

    def _alone(self) -> Iterator[None]:
        """Yields wherever a checkpoint may be taken."""
        while self._goes_on():
            transition = self.player.play(self.learner.online, self.step)
            with self._in_store():
                step = self.buffer.add(transition) + 1
            if step >= self.settings.warmup and step % self.settings.steps_per_update == 0:
                self._update()
            yield

    def _with_actors(self) -> Iterator[None]:
        settings, buffer = self.settings, self.buffer
        # Read without a lock, which an actor that is killed could leave held.
        shared = copy.deepcopy(self.learner.online).cpu().share_memory()
        buffer.limit_rate(settings.batch_size / settings.steps_per_update, tolerance=16 * settings.batch_size)

        def start(index: int) -> BaseProcess:
            context = torch.multiprocessing.get_context("spawn")
            actor = context.Process(target=_act, args=(settings, buffer, shared, index, os.getpid()), daemon=True)
            actor.start()
            print(f"actor {index} is process {actor.pid}", flush=True)
            return actor

        actors = [start(index) for index in range(settings.actors)]
        while self._goes_on():
            for index, actor in enumerate(actors):
                status = actor.exitcode or 0
                if status > 0:
                    raise SystemExit(f"actor {index} failed with the error above")
                if status < 0:  # killed by a signal
                    actors[index] = start(index)
            if len(buffer) < settings.warmup:
                with suppress(TimeoutError):
                    buffer.wait_for(settings.warmup, timeout=0.1)
            else:
                self._update()
                if self.learner.updates % UPDATES_PER_BROADCAST == 0:
                    shared.load_state_dict(self.learner.online.state_dict())
            yield
        for actor in actors:
            actor.kill()  # every add that returned is safe
            actor.join()

    def _update(self) -> None:
        settings = self.settings
        beta = 0.4 + 0.6 * self.step / settings.steps
        with self._in_store():
            batch = self.buffer.sample(settings.batch_size, n_step=settings.n_step, gamma=settings.gamma, beta=beta)
        priorities = self.learner.learn(batch.to_torch(settings.device)).cpu()
        with self._in_store():
            self.buffer.update_priorities(batch.ids, priorities)

    def _recent_score(self) -> str:
        with self._in_store():
            complete = (episode for episode in self.buffer.episodes(reverse=True) if episode.complete)
            scores = [episode.returns["score"] for episode in itertools.islice(complete, 10)]
        return f"mean score {statistics.mean(scores):.1f} in {len(scores)} episodes" if scores else "no episode yet"

    @contextmanager
    def _in_store(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.store_seconds += time.perf_counter() - began


def _act(settings: Settings, buffer: diskreplay.Buffer, network: torch.nn.Module, index: int, learner_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    player = Player(settings, [settings.seed, index, buffer.ids.stop])
    # An actor that outlived its learner would block the next run's `restore`.
    while os.getppid() == learner_pid and (step := buffer.ids.stop) < settings.steps:
        buffer.add(player.play(network, step))
