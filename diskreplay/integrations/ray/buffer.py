"""`ShardedBuffer`. It checks arguments and delegates."""

from __future__ import annotations

import atexit
import math
import numbers
import os
import reprlib
import secrets
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diskreplay import ArgumentError, Batch, Fields, Mass, NotFoundError, Positions, Summary, leaves
from diskreplay.integrations._values import check_count, nested
from diskreplay.integrations.ray import checkpoints, summaries
from diskreplay.integrations.ray import ids as sharded_ids
from diskreplay.integrations.ray.adding.writer import Writer
from diskreplay.integrations.ray.checkpoints import ShardedCheckpoint
from diskreplay.integrations.ray.ids import Ids
from diskreplay.integrations.ray.lanes import Lanes
from diskreplay.integrations.ray.pacing import Pacer
from diskreplay.integrations.ray.reading import Reader, from_mixture, to_mixture, with_own_ids
from diskreplay.integrations.ray.receipts import RECEIPT
from diskreplay.integrations.ray.roster import Node, Roster

if TYPE_CHECKING:
    from typing_extensions import Self

_POLL_SECONDS = 0.02


class ShardedBuffer:
    """One store for each shard, each served by a Ray actor on the node that has its disk. It reads as one store.

    Join a cluster with `ray.init` first. The handle pickles to any Ray task or actor. The shards run until the handle
    that made them is closed, or its process ends. Their stores stay, and the same call resumes them.

    Args:
        paths: The folder of each shard, on its node.
        capacity: Of each shard. It and `fields`, `alpha`, `epsilon` and `seed` are as for `diskreplay.create`.
        nodes: For each shard, a dict of labels that only its node has, or a node id. By default, all are on this node.
            A node that restarts gets a new id, so only labels bring a shard back then.
        timeout: For how many seconds a call waits for a shard, before it raises `ShardUnavailableError`.
        skip_missing: While a shard is down, draw from the others, and drop the priorities for its rows.
    """

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        *,
        capacity: int | None = None,
        fields: Fields | None = None,
        alpha: float | None = None,
        nodes: Sequence[Mapping[str, str] | str | None] | None = None,
        epsilon: float = 1e-6,
        seed: int | None = None,
        timeout: float = 60.0,
        skip_missing: bool = False,
    ) -> None:
        folders = _listed("paths", paths)
        places: list[Node] = [None] * len(folders) if nodes is None else _listed("nodes", nodes)
        if len(places) != len(folders):
            raise ArgumentError(f"there are {len(folders)} paths but {len(places)} nodes: each shard needs one of each")
        if seed is not None:
            check_count("seed", seed)
        declared = None if fields is None else nested({leaf.path: leaf.field for leaf in leaves(fields)})
        if RECEIPT in (declared or ()):
            raise ArgumentError(f"the field {RECEIPT!r} is the shards' own: leave it out")
        settings = {"capacity": capacity, "fields": declared, "alpha": alpha, "epsilon": epsilon}
        roster = Roster(secrets.token_hex(8), settings, _positive("timeout", timeout))
        self._seed = None if seed is None else int(seed)
        roster.start(folders, places, self._seed)
        self._connect(roster, bool(skip_missing), is_maker=True)

    def _connect(self, roster: Roster, skips: bool, is_maker: bool) -> None:
        self._roster, self._is_maker, self._process = roster, is_maker, os.getpid()
        self._random = np.random.default_rng(self._seed)
        self._writer: Writer | None = Writer(roster, 0 if is_maker else secrets.randbits(30))
        self._reader = Reader(roster, self._random, skips)
        self._hasty_reader = Reader(roster, self._random, skips, waits=False)
        self._pacers: list[Pacer] = []
        # A finalizer may run in any thread, even in one that closing has to wait for.
        self._finalizer = weakref.finalize(self, _close_in_a_thread, self._writer, self._pacers, self._process)
        self._finalizer.atexit = False
        _open_handles.add(self)

    def __getstate__(self) -> dict[str, Any]:
        self._open_writer()
        roster, places = self._roster, [(link.path, link.node) for link in self._roster.links]
        state = {"uid": roster.uid, "settings": roster.settings, "timeout": roster.timeout, "places": places}
        return {"roster": state, "skip_missing": self._reader.skips}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._seed = None
        self._connect(Roster(**state["roster"]), state["skip_missing"], is_maker=False)

    def __repr__(self) -> str:
        return f"<ShardedBuffer of {len(self._roster.links)} shards{', closed' * (self._writer is None)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        """Flush this handle's adds, and cut its open episodes. The handle that made the buffer also ends the shards."""
        writer, self._writer = self._writer, None
        if writer is not None and self._finalizer.detach() and self._process == os.getpid():
            with ExitStack() as endings:
                if self._is_maker:
                    endings.callback(self._roster.end)
                _close(writer, self._pacers)

    def add_shard(self, path: str | os.PathLike[str], *, node: Mapping[str, str] | str | None = None) -> int:
        """Create or resume one more shard, and return its index. Other handles find it within a second.

        Only the handle that made the buffer can, since an actor ends with the process that started it.
        """
        self._open_writer()
        if not self._is_maker:
            raise ArgumentError("only the handle that made the buffer can add a shard, and this is a copy of it")
        self._roster.fields()
        self._roster.start([path], [node], self._seed)
        self._reader.spread_priority()
        return len(self._roster.links) - 1

    @property
    def paths(self) -> tuple[str, ...]:
        """The folder of each shard, on its node."""
        return tuple(link.path for link in self._roster.current(at_once=True))

    @property
    def missing(self) -> tuple[int, ...]:
        """The shards that were down when this handle last called them."""
        return tuple(link.index for link in self._roster.links if link.is_missing)

    @property
    def fields(self) -> dict[str, Any] | None:
        return self._roster.fields()

    @property
    def random(self) -> np.random.Generator:
        """The handle's random state, which decides how many rows each shard gives."""
        return self._random

    def add(self, step: Mapping[str, Any], /, *, env: int = 0, priority: float | None = None) -> int:
        """As `Buffer.add`. Bad input is refused at once, wherever the stream's shard is.

        For a shard on this node, the step is stored when the call returns. For any other it is sent in the background,
        and is acknowledged once `flush`, `checkpoint` or `close` has returned. The call then gives a negative ticket,
        which this handle takes wherever it takes an id.
        """
        return (self._writer or self._open_writer()).add(step, env, priority)

    def add_batch(
        self, steps: Mapping[str, Any], /, *, envs: Iterable[int] | None = None, priority: ArrayLike | None = None
    ) -> Ids:
        """As `Buffer.add_batch`, and see `add`."""
        return self._open_writer().add_many("add_batch", steps, {"envs": envs, "priority": priority})

    def extend(
        self,
        steps: Mapping[str, Any],
        /,
        *,
        env: int = 0,
        envs: Iterable[int] | None = None,
        priority: ArrayLike | None = None,
    ) -> Ids:
        """As `Buffer.extend`, and see `add`."""
        return self._open_writer().add_many("extend", steps, {"env": env, "envs": envs, "priority": priority})

    def cut(self, envs: Iterable[int] | None = None) -> None:
        """As `Buffer.cut`. A stream that goes on afterwards may get a shard that has been added since."""
        self._open_writer().cut(envs)

    def label(self, id: int, /, **labels: Any) -> None:
        """As `Buffer.label`."""
        shard, inner = self.locate(id)
        if shard.shape or shard < 0:
            raise (ArgumentError if shard.shape else NotFoundError)(f"label takes one live id, not {reprlib.repr(id)}")
        if (store := self._open_writer().local_store(int(shard))) is not None:
            store.label(int(inner), **labels)
        else:
            self._roster.links[shard].call("forward", "label", (int(inner),), labels).result()

    def flush(self) -> None:
        """Wait until every add of this handle is on its shard's disk, where it survives even a power loss."""
        self._open_writer().flush()

    def __len__(self) -> int:
        return self._caught_up().count()

    def sample(self, n: int, **options: Any) -> Batch:
        """As `Buffer.sample` of one store that holds everything. `batch.source` is each row's shard."""
        return self._draw(self._caught_up(), "sample", (n,), options)

    def sample_sequences(self, n: int, length: int, **options: Any) -> Batch:
        """As `Buffer.sample_sequences` of one store that holds everything."""
        return self._draw(self._caught_up(), "sample_sequences", (n, length), options)

    def prefetch(self, n: int, *, depth: int = 2, max_age: float = 1.0, **options: Any) -> Iterator[Batch]:
        """Batches without end, which threads draw while you train. `close` or drop the iterator to stop it.

        Args:
            depth: How many batches are drawn ahead, and so do not reflect the latest priorities.
            max_age: A shard sends its mass with its rows, which saves a round trip. One that has given no rows for so
                many seconds is asked. The weights make up for a mass that was out of date.
            options: Those of `sample`, or with `length`, of `sample_sequences`.
        """
        if options.get("out") is not None:
            raise ArgumentError("prefetch takes no out=: each batch would overwrite one that is still in use")
        self._caught_up()
        max_age, length = _positive("max_age", max_age), options.pop("length", None)
        method, given = ("sample", (n,)) if length is None else ("sample_sequences", (n, length))

        def batches() -> Iterator[Batch]:
            reader = Reader(self._roster, self._random, self._reader.skips, max_age)
            while True:
                yield self._draw(reader, method, given, dict(options))

        return Lanes(batches, depth, is_repeatable=self._seed is not None)

    def get(self, ids: ArrayLike, **options: Any) -> Batch:
        """As `Buffer.get`."""
        mixture, wanted = self._for_mixture(ids)
        return with_own_ids(mixture.get(wanted, **options), mixture)

    def get_sequences(self, ids: ArrayLike, length: int, **options: Any) -> Batch:
        """As `Buffer.get_sequences`."""
        wanted, mixture = self._for_mixture(ids)[1], self._among(self._reader, options).mixture()
        return with_own_ids(mixture.get_sequences(wanted, length, **options), mixture)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike, *, wait: bool = True) -> int:
        """As `Buffer.update_priorities`.

        Args:
            wait: With False, return at once, with the number of ids. A shard that is down misses these priorities,
                and an error from a shard is raised by a later call.
        """
        reader = self._reader if wait else self._hasty_reader
        mixture, wanted = self._for_mixture(ids, reader, evicted_ok=True)
        count: int = mixture.update_priorities(wanted, priorities)
        if wait:
            reader.spread_priority()
        return count

    def priorities(self, ids: ArrayLike) -> Any:
        """As `Buffer.priorities`."""
        mixture, wanted = self._for_mixture(ids)
        return mixture.priorities(wanted)

    def positions(self, ids: ArrayLike) -> Positions:
        """As `Buffer.positions`."""
        mixture, wanted = self._for_mixture(ids)
        found: Positions = mixture.positions(wanted)
        return found._replace(first=from_mixture(found.first, mixture))

    def shift(self, ids: ArrayLike, steps: ArrayLike, *, clamp: bool = False) -> Any:
        """As `Buffer.shift`."""
        mixture, wanted = self._for_mixture(ids)
        return from_mixture(mixture.shift(wanted, steps, clamp=clamp), mixture)

    def locate(self, ids: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each id or ticket, the index of its shard and its id in that shard's store."""
        wanted = self._resolved(ids, evicted_ok=False)
        return sharded_ids.split(wanted, len(self._roster.links))

    def mass(self, **condition: Any) -> Mass:
        """As `Buffer.mass`, so that a `Mixture` can weigh this buffer against others."""
        reader = self._among(self._caught_up(), condition)
        return Mass(*reader.over_the_living(lambda mixture: mixture.mass(**condition)))

    def try_draws(self, n: int, **condition: Any) -> int:
        """As `Buffer.try_draws`."""
        reader = self._among(self._caught_up(), condition)
        return int(reader.over_the_living(lambda mixture: mixture.try_draws(n, **condition)))

    def summary(self) -> Summary:
        """As `Buffer.summary`, over all shards. Each shard's actor is among the `writers`."""
        self._caught_up()
        return summaries.joined(self._roster.ask_all("forward", "summary", (), {}))

    def wait_for(self, n: int, *, timeout: float | None = None) -> None:
        """Block until the shards together hold n transitions. Raises TimeoutError after `timeout` seconds."""
        check_count("n", n)
        if n > (room := (self._roster.settings["capacity"] or math.inf) * len(self.paths)):
            raise ArgumentError(f"n must be at most {room}, which is all that the shards can hold, not {n}")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout and _positive("timeout", timeout))
        with ExitStack() as endings:
            for pacer in self._pacers:
                endings.enter_context(pacer.freeing_adders())
            while (stored := len(self)) < n:
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"after {timeout} s the buffer holds {stored} of the {n} transitions waited for")
                time.sleep(_POLL_SECONDS)

    def limit_rate(self, samples_per_insert: float | None, *, tolerance: float = 1024) -> None:
        """Hold back adding or sampling, whichever runs more than `tolerance` draws ahead over all shards.

        Call it in one learner. It binds all handles until this one lifts it with None, closes or dies. The adds of a
        handle that also draws are counted, but never held back or waited for.
        """
        rate = None if samples_per_insert is None else _positive("samples_per_insert", samples_per_insert)
        slack = tolerance and _positive("tolerance", tolerance)
        self._open_writer().stop_pacing()
        while self._pacers:
            self._pacers.pop().close()
        if rate is not None:
            self._pacers.append(Pacer(self._roster, rate, slack or 0))

    def checkpoint(
        self, name: str, *, files: Mapping[str, Any] | None = None, keep: int | None = None
    ) -> ShardedCheckpoint:
        """As `Buffer.checkpoint`. It is listed only once every shard has finished its part. `files` go to the first.

        It holds every add that was acknowledged before the call. Other handles go on adding meanwhile.
        """
        if keep is not None:
            check_count("keep", keep, 1)
        self._open_writer().deliver(flush=True)
        return checkpoints.take(self._roster, self._random, name, files or {}, keep)

    def restore(self, name: str | None = None) -> ShardedCheckpoint:
        """Return every shard to a checkpoint, by default the latest. One that was added after it is emptied.

        Open episodes are cut. While other handles that have added are open, it raises StoreBusyError instead.
        """
        self._open_writer().finish()
        return checkpoints.restore(self._roster, self._random, name)

    def checkpoints(self) -> list[ShardedCheckpoint]:
        """Those that every shard finished, in the order that they were taken."""
        self._open_writer()
        return checkpoints.describe_all(self._roster)

    def delete_checkpoint(self, name: str) -> None:
        """As `Buffer.delete_checkpoint`."""
        self._open_writer()
        checkpoints.delete(self._roster, name)

    def _open_writer(self) -> Writer:
        if self._writer is None:
            raise ValueError("the buffer is closed")
        return self._writer

    def _caught_up(self) -> Reader:
        """A handle reads its own adds."""
        self._open_writer().deliver(patient=not self._reader.skips)
        return self._reader

    def _draw(self, reader: Reader, method: str, given: tuple[int, ...], options: dict[str, Any]) -> Batch:
        self._open_writer().stop_pacing()
        return self._among(reader, options).draw(method, given, options)

    def _among(self, reader: Reader, options: dict[str, Any]) -> Reader:
        among = options.pop("among", None)
        if isinstance(among, range):
            raise ArgumentError("the ids of a ShardedBuffer do not count up, so among= takes an array and no range")
        return reader if among is None else reader.among(self._resolved(among, evicted_ok=True))

    def _resolved(self, ids: ArrayLike, evicted_ok: bool) -> Ids:
        wanted = self._open_writer().resolve(sharded_ids.checked(ids), evicted_ok=evicted_ok)
        if (wanted[wanted >= 0] % sharded_ids.MOST_SHARDS >= len(self._roster.links)).any():
            self._roster.current(at_once=True)  # Another handle may have drawn it from a new shard.
        return wanted

    def _for_mixture(self, ids: ArrayLike, reader: Reader | None = None, evicted_ok: bool = False) -> tuple[Any, Any]:
        wanted, mixture = self._resolved(ids, evicted_ok), (reader or self._caught_up()).mixture()
        return mixture, to_mixture(wanted, mixture)


def _listed(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable) or not (found := list(given)):
        raise ArgumentError(f"{name} must be a list with an item for each shard, not {reprlib.repr(given)}")
    return found


def _positive(name: str, given: Any) -> float:
    if not (isinstance(given, numbers.Real) and 0 < float(given) <= 1e15):
        raise ArgumentError(f"{name} must be a number above 0, not {reprlib.repr(given)}")
    return float(given)


def _close(writer: Writer, pacers: list[Pacer]) -> None:
    try:
        while pacers:
            pacers.pop().close()
        writer.finish()
    finally:
        writer.abandon()


def _close_unasked(close: Any, *given: Any) -> None:
    try:
        close(*given)
    except Exception as error:
        warnings.warn(f"a ShardedBuffer that was left open could not deliver its adds: {error}", stacklevel=1)


def _close_in_a_thread(writer: Writer, pacers: list[Pacer], process: int) -> None:
    if process == os.getpid():
        threading.Thread(target=_close_unasked, args=(_close, writer, pacers), name="diskreplay-closing").start()


def _close_all() -> None:
    """Copies come first, while the shards still run. Ray's own exit handler is older, and so runs later."""
    for handle in sorted(_open_handles, key=lambda handle: handle._is_maker):
        _close_unasked(handle.close)


_open_handles: weakref.WeakSet[ShardedBuffer] = weakref.WeakSet()
atexit.register(_close_all)
