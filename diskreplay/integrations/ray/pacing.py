"""The samples-per-insert limit over all shards.

A thread of the learner's handle adds up what they have stored and given, and grants each a part of what is allowed.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from diskreplay.integrations.ray.gate import NO_LIMIT, Grant, Traffic
from diskreplay.integrations.ray.links import Link, Reply, ShardUnavailableError
from diskreplay.integrations.ray.roster import Roster

_ROUND_SECONDS = 0.02
_LEASE_SECONDS = 10
_PATIENCE_SECONDS = 4.0  # less than a grant lasts, so that one silent shard does not lift the others' limit


class Pacer:
    def __init__(self, roster: Roster, samples_per_insert: float, tolerance: float) -> None:
        self._roster, self._rate, self._tolerance = roster, samples_per_insert, tolerance
        self._frees_adders = False
        self._owed = 0.0  # draws
        self._traffic: dict[int, Traffic] = {}
        self._drawn: dict[int, int] = {}
        self._stop = threading.Event()
        self._round({})
        self._round(self._grants())
        self._thread = threading.Thread(target=self._run, name="diskreplay-pacer", daemon=True)
        self._thread.start()

    @contextmanager
    def freeing_adders(self) -> Iterator[None]:
        """Or the limit would hold back the adds that the learner waits for."""
        self._frees_adders = True
        try:
            yield
        finally:
            self._frees_adders = False

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        with suppress(RuntimeError):  # Ray has been shut down.
            while not self._stop.wait(_ROUND_SECONDS):
                self._round(self._grants())
            self._round({})

    def _round(self, grants: dict[int, Grant]) -> None:
        replies = {link.index: _send(link, grants.get(link.index, Grant())) for link in self._roster.current()}
        for index, reply in replies.items():
            new: Traffic | None = None
            with suppress(ShardUnavailableError, OSError, ValueError):  # Its store is out of reach, or closed.
                new = None if reply is None else reply.result()
            if new is None:
                if index in self._traffic:
                    self._traffic[index] = self._traffic[index]._replace(has_adders=False)
                continue
            # A restart or a restore sets a count back.
            old, self._traffic[index] = self._traffic.get(index, new), new
            drawn = max(new.drawn - old.drawn, 0)
            self._owed += self._rate * max(new.added - old.added, 0) - drawn
            self._drawn[index] = self._drawn.get(index, 1) + drawn

    def _grants(self) -> dict[int, Grant]:
        adders, drawn = sum(traffic.has_adders for traffic in self._traffic.values()), sum(self._drawn.values())
        # A side that comes later does not have to make up for the time that it was away.
        if not adders:
            self._owed = max(self._owed, -self._tolerance)
        if frees_adders := self._frees_adders:
            self._owed = min(self._owed, self._tolerance)
        adds, draws = (self._tolerance - self._owed) / self._rate, self._tolerance + self._owed
        return {
            index: Grant(
                NO_LIMIT
                if frees_adders
                else _limit(traffic.added, adds if traffic.has_adders else -1, 1 / max(adders, 1)),
                _limit(traffic.drawn, draws, self._drawn[index] / drawn) if adders else NO_LIMIT,
                _LEASE_SECONDS,
            )
            for index, traffic in self._traffic.items()
        }


def _send(link: Link, grant: Grant) -> Reply | None:
    """Nothing goes to a shard that is down, since waiting for it in every round would hold up the others' grants."""
    with suppress(ShardUnavailableError):
        link.look_for_return()
        if not link.is_missing:
            return link.call("pace", grant, patient=False, timeout=_PATIENCE_SECONDS)
    return None


def _limit(done: int, allowed: float, share: float) -> int:
    return min(done + math.floor(min(allowed * share, NO_LIMIT)) + 1, NO_LIMIT) if allowed >= 0 else done
