"""Reads the shards as a `Mixture` without shares, in which each of them is one source."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from diskreplay import Batch, Mass, Mixture, NotEnoughDataError
from diskreplay.integrations.ray import ids as sharded_ids
from diskreplay.integrations.ray import packing
from diskreplay.integrations.ray.ids import MOST_SHARDS, Ids
from diskreplay.integrations.ray.links import RETRY_SECONDS, Link, Reply, ShardUnavailableError
from diskreplay.integrations.ray.roster import Roster
from diskreplay.integrations.ray.shard import ROUNDING

Result = TypeVar("Result")

_NO_MASS = Mass(0.0, 1.0, 0.0, 0, True)
_HELD_SECONDS = 0.005
_UNANSWERED = 8  # updates to one shard that nobody has waited for


class Later(NamedTuple):
    """What a mixture takes for a future."""

    result: Callable[[], Any]


class Reader:
    """
    Args:
        skips: Go on without the shards that are down.
        max_age: For how many seconds a shard's mass may be used again.
        waits: Wait until priorities are set.
        among: Draw only from these ids.
    """

    def __init__(
        self,
        roster: Roster,
        random: np.random.Generator,
        skips: bool,
        max_age: float = 0.0,
        waits: bool = True,
        among: Ids | None = None,
    ) -> None:
        self.roster, self.random, self.skips, self.max_age, self.waits = roster, random, skips, max_age, waits
        self._among = among
        self._mixture: Any = None

    def mixture(self) -> Any:
        links = self.roster.current()
        self.roster.fields()
        if self._mixture is None or len(self._mixture.sources) != len(links):
            known = () if self._mixture is None else self._mixture.sources
            new: list[Any] = [self._source(link) for link in links[len(known) :]]
            self._mixture = Mixture([*known, *new])
        return self._mixture

    def among(self, ids: Ids) -> Reader:
        return Reader(self.roster, self.random, self.skips, among=ids)

    def over_the_living(self, action: Callable[[Any], Result]) -> Result:
        """Run `action` on the mixture. Where shards may be skipped, run it again without one that fails."""
        deadline = time.monotonic() + self.roster.timeout
        while True:
            mixture = self.mixture()
            links = [source.link for source in mixture.sources]
            for link in links if self.skips else ():
                link.look_for_return()
            try:
                if not (self.skips and all(link.is_missing for link in links)):
                    return action(mixture)
                links[0].check_exists()
                raise links[0].unavailable(f"did not answer within {self.roster.timeout:g} s, and nor did any other")
            except ShardUnavailableError as error:
                if not self.skips or (
                    (is_alone := all(link.is_missing for link in links)) and time.monotonic() > deadline
                ):
                    raise
                links[error.shard].check_exists()
                time.sleep(RETRY_SECONDS * is_alone)
            except NotEnoughDataError:
                if not [source for source in mixture.sources if source.forget_mass()]:
                    raise

    def draw(self, method: str, given: tuple[int, ...], options: dict[str, Any]) -> Batch:
        out = options.pop("out", None)
        batch = self.over_the_living(lambda mixture: with_own_ids(getattr(mixture, method)(*given, **options), mixture))
        return packing.unpack(batch).into(out)

    def count(self) -> int:
        self.roster.current(at_once=True)
        return self.over_the_living(
            lambda mixture: sum(later.result() for later in [s.count() for s in mixture.sources])
        )

    def spread_priority(self) -> None:
        """Make the default priority the same everywhere, so that a new row gets the largest of all shards."""
        behind = [link for link in self.roster.links if link.priority * ROUNDING < self.roster.priority]
        for reply in [link.call("count", patient=False) for link in behind if not link.is_missing]:
            with suppress(ShardUnavailableError):
                reply.result()

    def _source(self, link: Link) -> ShardSource:
        if self._among is None:
            return ShardSource(self, link, {})
        inner, shards = np.divmod(self._among, MOST_SHARDS)
        return ShardSource(self, link, {"among": inner[(shards == link.index) & (inner >= 0)]})


def to_mixture(ids: Ids, mixture: Any) -> Any:
    shards, inner = sharded_ids.split(ids, count := len(mixture.sources))
    return np.where(ids == -1, -1, inner * count + shards)


def from_mixture(ids: Any, mixture: Any) -> Any:
    return sharded_ids.joined(*mixture.locate(ids))


def with_own_ids(batch: Batch, mixture: Any) -> Batch:
    batch.ids = from_mixture(batch.ids, mixture)
    return batch


class ShardSource:
    """One shard, as a source whose calls return at once."""

    def __init__(self, reader: Reader, link: Link, among: dict[str, Ids]) -> None:
        self.link, self.random, self._among = link, reader.random, among
        self._skips, self._max_age, self._waits = reader.skips, reader.max_age, reader.waits
        self._mass: tuple[dict[str, Any], Mass, float] | None = None
        self._is_reused = False
        self._updates: deque[Reply] = deque()

    @property
    def fields(self) -> Any:
        return self.link.roster.settings["fields"]

    def __len__(self) -> int:
        return int(self.count().result())

    def count(self) -> Later | Reply:
        return Later(int) if self._is_skipped() else self.link.call("count", patient=not self._skips)

    def sample(self, n: int, **options: Any) -> Any:
        return self._draw("sample", (n,), options)

    def sample_sequences(self, n: int, length: int, **options: Any) -> Any:
        return self._draw("sample_sequences", (n, length), options)

    def get(self, ids: Ids, **options: Any) -> Later:
        return self._get("get", (ids,), options)

    def get_sequences(self, ids: Ids, length: int, **options: Any) -> Later:
        return self._get("get_sequences", (ids, length), options)

    def mass(self, **condition: Any) -> Any:
        if self._is_skipped():
            return _NO_MASS
        if self._mass is not None:
            asked, mass, measured = self._mass
            if asked == condition and time.monotonic() < measured + self._max_age:
                self._is_reused = True
                return mass
        reply = self._forward("mass", (), condition | self._among)
        return Later(lambda: self._remember(condition, reply.result()))

    def forget_mass(self) -> bool:
        """Returns whether a draw had gone by an old one."""
        was_reused, self._is_reused, self._mass = self._is_reused, False, None
        return was_reused

    def try_draws(self, n: int, **condition: Any) -> Reply:
        return self._forward("try_draws", (n,), condition | self._among)

    def update_priorities(self, ids: Ids, priorities: Any) -> Any:
        if self._is_skipped():
            return 0
        if self._waits:
            reply = self._forward("update_priorities", (ids, priorities), {})
            return Later(lambda: self._unless_skipped(reply))
        while len(self._updates) >= _UNANSWERED:
            with suppress(ShardUnavailableError):
                self._updates.popleft().result()
        # Sent only once, since by the time of a restart it could overwrite newer priorities.
        self._updates.append(self.link.call("forward", "update_priorities", (ids, priorities), {}, patient=False))
        return len(ids)

    def priorities(self, ids: Ids) -> Reply:
        return self.link.call("forward", "priorities", (ids,), {})

    def positions(self, ids: Ids) -> Reply:
        return self.link.call("forward", "positions", (ids,), {})

    def shift(self, ids: Ids, steps: Ids, *, clamp: bool) -> Reply:
        return self.link.call("forward", "shift", (ids, steps), {"clamp": clamp})

    def _is_skipped(self) -> bool:
        return self._skips and self.link.is_missing

    def _unless_skipped(self, reply: Reply) -> Any:
        with suppress(*[ShardUnavailableError] * self._skips):
            return reply.result()
        return 0

    def _forward(self, method: str, given: tuple[Any, ...], options: dict[str, Any]) -> Reply:
        return self.link.call("forward", method, given, options, patient=not self._skips)

    def _remember(self, condition: dict[str, Any], mass: Mass) -> Mass:
        if self._max_age and not condition.get("exact"):
            self._mass = condition, mass, time.monotonic()
        return mass

    def _get(self, method: str, given: tuple[Any, ...], options: dict[str, Any]) -> Later:
        reply = self.link.call("get", method, given, options | self._among)
        return Later(lambda: packing.unpack(packing.decode_files(reply.result())))

    def _draw(self, method: str, given: tuple[int, ...], options: dict[str, Any]) -> Later:
        condition = None if self._mass is None else self._mass[0]

        def ask() -> Reply:
            return self.link.call("draw", method, given, options | self._among, condition, patient=not self._skips)

        def finish(reply: Reply) -> Batch:
            while (answer := reply.result()) is None:  # The rate limit holds it back.
                time.sleep(_HELD_SECONDS)
                reply = ask()
            if condition is not None:
                self._remember(condition, answer[1])
            return packing.decode_files(answer[0])

        first = ask()
        return Later(lambda: finish(first))
