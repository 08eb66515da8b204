"""Calls to one shard's actor, with a timeout that outlasts a restart."""

from __future__ import annotations

import os
import pickle
import time
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle
from ray.exceptions import GetTimeoutError, RayError

from diskreplay import DiskReplayError

if TYPE_CHECKING:
    from diskreplay.integrations.ray.roster import Roster

NAMESPACE = "diskreplay"
RETRY_SECONDS = 0.1


class ShardUnavailableError(DiskReplayError, TimeoutError):
    """A shard did not answer in time, or has been shut down.

    Attributes:
        shard: Its index.
    """

    shard: int


def require_ray() -> None:
    """Ray's own calls would start a new cluster in a process that has joined none."""
    if not ray.is_initialized():
        raise RuntimeError("a ShardedBuffer needs Ray: call ray.init() first, or use it in a Ray task or actor")


def find_actor(name: str) -> Any:
    require_ray()
    try:
        return ray.get_actor(name, NAMESPACE)
    except ValueError:
        return None


class Link:
    """
    Attributes:
        node: The labels of the node that has the shard's disk.
        is_missing: Whether the last call failed for want of an answer.
        priority: The shard's default priority, as it last told.
    """

    def __init__(self, roster: Roster, index: int, path: str, node: dict[str, str], actor: Any = None) -> None:
        self.roster, self.index, self.path, self.node = roster, index, path, node
        self.name, self._actor, self._process = roster.actor_name(index), actor, os.getpid()
        self.is_missing, self.priority = False, 0.0
        self._probe: Any = None
        self._probed = 0.0

    def submit(self, method: str, *given: Any) -> Any:
        if os.getpid() != self._process:
            raise RuntimeError("Ray does not work after a fork, so use a ShardedBuffer with num_workers=0")
        require_ray()
        if self._actor is None:
            self._actor = find_actor(self.name) or self.check_exists()
        # Ray passes bytes on as they are, and takes much longer over any other value.
        return self._actor.call.remote(cloudpickle.dumps((method, self.roster.priority, given)))

    def receive(self, sent: Any, timeout: float) -> Any:
        """The shard's own errors are raised as they are, and Ray's as a `RayError`."""
        require_ray()
        value, error, self.priority = pickle.loads(ray.get(sent, timeout=timeout))
        self.is_missing = False
        self.roster.priority = max(self.roster.priority, self.priority)
        if error is not None:
            vars(error).setdefault("__notes__", []).append(f"It happened in {self}.")
            raise error
        return value

    def call(self, method: str, *given: Any, patient: bool = True, timeout: float | None = None) -> Reply:
        """A `patient` call is sent again until the shard is back, so it must do no harm to run it twice."""
        return Reply(self, (method, *given), patient, self.roster.timeout if timeout is None else timeout)

    def check_exists(self) -> Any:
        if (actor := find_actor(self.name)) is None:
            raise self.unavailable("is shut down: the handle that made the buffer was closed, or its process ended")
        return actor

    def look_for_return(self) -> None:
        """Ask a missing shard now and then, without waiting for its answer."""
        if (probe := self._probe) is not None:
            try:
                self.receive(probe, 0)
            except GetTimeoutError:
                return
            except (RayError, OSError, ValueError):  # It is still down, or its disk is out of reach.
                pass
            self._probe = None
        if self.is_missing and time.monotonic() > self._probed + RETRY_SECONDS:
            self._probe, self._probed = self.submit("count"), time.monotonic()

    def unavailable(self, problem: str) -> ShardUnavailableError:
        error = ShardUnavailableError(f"{self} {problem}")
        error.shard, self.is_missing = self.index, True
        return error

    def __str__(self) -> str:
        return f"shard {self.index} ({self.path} on the node {self.node})"


class Reply:
    """A call that is on its way."""

    def __init__(self, link: Link, request: tuple[Any, ...], patient: bool, timeout: float) -> None:
        self._link, self._request, self._patient, self._timeout = link, request, patient, timeout
        self._deadline, self._sent = time.monotonic() + timeout, link.submit(*request)

    def result(self) -> Any:
        link = self._link
        while True:
            try:
                # A reply that has come is fetched even if others have used up the time.
                return link.receive(self._sent, max(self._deadline - time.monotonic(), 1))
            except RayError as error:
                link.check_exists()
                if not self._patient and not isinstance(error, GetTimeoutError):
                    raise link.unavailable("is down") from error
                if time.monotonic() >= self._deadline:
                    raise link.unavailable(f"did not answer within {self._timeout:g} s") from error
            time.sleep(RETRY_SECONDS)
            self._sent = link.submit(*self._request)
