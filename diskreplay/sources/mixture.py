"""Several sources, read as one."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diskreplay.batch import Batch
from diskreplay.errors import ArgumentError
from diskreplay.handle.episode_calls import Positions
from diskreplay.sampling.id_set import IdSet
from diskreplay.sampling.mass import Mass
from diskreplay.sources import allotment, checks
from diskreplay.sources.hindsight import Hindsight
from diskreplay.sources.members import Members, method_of
from diskreplay.sources.mixing import Mixer, joined
from diskreplay.sources.source import Source, missing
from diskreplay.sources.weaving import attribute_of_all

_BLOCK = 1 << 16


class Mixture:
    """A source whose batches hold rows of several others, such as demonstrations and the agent's own play.

    It gives the keys that all its sources have, in the first one's dtypes. `batch.source` is each row's index in
    `sources`. Its ids are its own: pass them to its methods, or to `locate` to learn the sources' ids.

    Args:
        sources: Buffers, subsets, other mixtures, or any other `Source`. A source on another machine may answer a
            call with a future; the mixture asks all its sources before it waits for any.
        shares: The part of each batch that each source gives, in any unit. The rows are interleaved, so a slice of a
            batch has those parts too, and remainders go by lot. Each row has its own source's `weights`.

            With None, draws, `probabilities` and `weights` are those of one store that holds everything. A
            transition of a source without priorities then has the mass 1.
    """

    def __init__(self, sources: Iterable[Source], *, shares: Sequence[float] | None = None) -> None:
        if isinstance(sources, Mapping | str) or not isinstance(sources, Iterable) or not (found := tuple(sources)):
            raise ArgumentError(f"sources must be a list of one or more sources, not {reprlib.repr(sources)}")
        self._members = Members(found)
        self._relabels: bool = any(
            isinstance(source, Hindsight) or (isinstance(source, Mixture) and source._relabels) for source in found
        )
        self._mixer = Mixer(self._members, self._relabels)
        self.shares = shares

    @property
    def sources(self) -> tuple[Source, ...]:
        return self._members.sources

    @property
    def shares(self) -> Sequence[float] | None:
        """The shares, scaled to add up to 1. Assign to it to change them, also from or to None."""
        return self._shares

    @shares.setter
    def shares(self, shares: Sequence[float] | None) -> None:
        self._shares = None if shares is None else allotment.checked_shares(shares, len(self.sources))

    @property
    def fields(self) -> dict[str, Any] | None:
        """The fields that all sources have."""
        return self._mixer.keys().fields()

    @property
    def random(self) -> np.random.Generator:
        """The random state of the first source that has one, so that its seed and checkpoints cover the mixture."""
        return self._members.random()

    def __len__(self) -> int:
        return sum(len(source) for source in self.sources)

    def __repr__(self) -> str:
        return f"Mixture({list(self.sources)}, shares={self._shares})"

    def __getattr__(self, name: str) -> NoReturn:
        raise missing(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {"sources": self.sources, "shares": self._shares}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Mixture.__init__(self, **state)

    def sample(self, n: int, **options: Any) -> Batch:
        """Draw n transitions, with the options of `Buffer.sample`, which go to each source."""
        return self._mixer.draw("sample", n, (), options, self._shares)

    def sample_sequences(self, n: int, length: int, **options: Any) -> Batch:
        """Draw n sequences, with the options of `Buffer.sample_sequences`. Each comes from one source."""
        return self._mixer.draw("sample_sequences", n, (checks.count("length", length, 1),), options, self._shares)

    def get(self, ids: ArrayLike, **options: Any) -> Batch:
        """As `Buffer.get`."""
        return self._mixer.get("get", checks.id_array(ids), (), options)

    def get_sequences(self, ids: ArrayLike, length: int, **options: Any) -> Batch:
        """As `Buffer.get_sequences`."""
        return self._mixer.get("get_sequences", checks.id_array(ids), (length,), options)

    def locate(self, ids: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each of the mixture's ids, the index of its source and its id there. Both are -1 for the id -1."""
        given = checks.id_array(ids)
        inner, index = np.divmod(given, len(self.sources))
        return np.where(given < 0, -1, index), np.where(given < 0, given, inner)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """As `Buffer.update_priorities`. The rows of a source that has no priorities, or is read-only, are skipped."""
        return self._members.update_priorities(checks.id_array(ids), checks.priority_array(priorities))

    def priorities(self, ids: ArrayLike) -> NDArray[np.float64]:
        """As `Buffer.priorities`."""
        wanted = checks.id_array(ids)
        weaver, parts = self._members.route("priorities", wanted)
        return weaver.rows(parts, None).reshape(wanted.shape)

    def positions(self, ids: ArrayLike) -> Positions:
        """As `Buffer.positions`."""
        wanted = checks.id_array(ids)
        weaver, parts = self._members.route("positions", wanted)
        first = weaver.ids(attribute_of_all(parts, "first"))
        rest = (weaver.rows(attribute_of_all(parts, name), None) for name in ("before", "after", "ended"))
        return Positions(*(array.reshape(wanted.shape) for array in (first, *rest)))

    def shift(self, ids: ArrayLike, steps: ArrayLike, *, clamp: bool = False) -> NDArray[np.int64]:
        """As `Buffer.shift`."""
        wanted, moves = checks.broadcast(ids=checks.id_array(ids), steps=checks.numbers("steps", steps, "iu"))
        weaver, parts = self._members.route("shift", wanted, moves, clamp=clamp)
        return weaver.ids(parts).reshape(wanted.shape)

    def drawable(self, *, finished: bool = False) -> IdSet:
        """As `Buffer.drawable`, over all sources, whatever their shares."""
        found = IdSet()
        for index, source in enumerate(self.sources):
            inner = method_of(source, "drawable")(finished=finished)
            for start in range(0, len(inner), _BLOCK):
                found.add(inner[start : start + _BLOCK] * len(self.sources) + index)
        return found

    def mass(self, **condition: Any) -> Mass:
        """As `Buffer.mass`, over all sources, whatever their shares."""
        return joined(self._members.masses(condition))

    def try_draws(self, n: int, **condition: Any) -> int:
        """As `Buffer.try_draws`."""
        masses = self._members.masses(condition)
        odds = np.array([mass.drawable for mass in masses])
        counts = self.random.multinomial(n, odds / odds.sum()).tolist() if odds.any() else [0] * len(masses)
        return sum(self._members.try_draws(counts, masses, condition))
