"""Which episodes and fields to take from a store."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from diskreplay import ArgumentError, Buffer, Episode, FieldError, Leaf, NotFoundError, leaves
from diskreplay.formats.options import check_count, names_of, option


@dataclass(frozen=True, kw_only=True)
class EpisodeFilter:
    """The episodes that meet every condition given. Bounds are inclusive.

    Attributes:
        complete: Only episodes that are there from their start to their termination or truncation.
        min_return: The return is the undiscounted sum of all reward fields.
        min_length: In transitions.
        indices: Only these positions in `buffer.episodes()`, counted from 0.
        exclude: Not these positions.
    """

    complete: bool = False
    min_return: float | None = None
    max_return: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    indices: range | Collection[int] | None = None
    exclude: Collection[int] = ()

    def __post_init__(self) -> None:
        check_count("min_length", self.min_length, 0)
        check_count("max_length", self.max_length, 0)
        for name in ("min_return", "max_return"):
            bound = getattr(self, name)
            if bound is not None and (not isinstance(bound, Real) or math.isnan(bound)):
                raise ArgumentError(f"{option(name)} must be a number, not {bound!r}")
        for positions in (() if self.indices is None else self.indices, self.exclude):
            if not isinstance(positions, Collection) or not all(map(_is_integer, _extremes(positions))):
                raise ArgumentError(f"episodes are chosen by a range or a list of integers, not by {positions!r}")

    def select(self, buffer: Buffer) -> Iterator[tuple[int, Episode]]:
        """Each chosen episode with its index, oldest first. An index that does not exist raises NotFoundError now."""
        if named := [*_extremes(() if self.indices is None else self.indices), *_extremes(self.exclude)]:
            count = buffer.summary().episodes
            if absent := [index for index in named if not 0 <= index < count]:
                held = f"episodes 0 to {count - 1}" if count else "no episodes"
                raise NotFoundError(f"there is no episode {absent[0]}: {buffer.path} has {held}")
        fields = buffer.fields
        if self._bounds_return and fields and all(leaf.field.role != "reward" for leaf in leaves(fields)):
            raise ArgumentError(f"episodes cannot be chosen by return: {buffer.path} has no reward field")
        wanted, unwanted = None if self.indices is None else _lookup(self.indices), _lookup(self.exclude)
        return (
            (index, episode)
            for index, episode in enumerate(buffer.episodes())
            if (wanted is None or index in wanted) and index not in unwanted and self._accepts(episode)
        )

    @property
    def _bounds_return(self) -> bool:
        return self.min_return is not None or self.max_return is not None

    def _accepts(self, episode: Episode) -> bool:
        if (self.complete and not episode.complete) or not _within(len(episode), self.min_length, self.max_length):
            return False
        return not self._bounds_return or _within(
            sum(float(np.sum(value)) for value in episode.returns.values()), self.min_return, self.max_return
        )


def _within(value: float, least: float | None, most: float | None) -> bool:
    return (least is None or value >= least) and (most is None or value <= most)


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _extremes(positions: Collection[int]) -> list[int]:
    """What must be checked: the two ends of a range, or all of anything else."""
    return [*positions[:1], *positions[-1:]] if isinstance(positions, range) else list(positions)


def _lookup(positions: Collection[int]) -> Collection[int]:
    return positions if isinstance(positions, range) else set(positions)


def choose_fields(stored: list[Leaf], keep: Iterable[str] | None, drop: Iterable[str]) -> list[Leaf]:
    """A name stands for a field, or for all that are nested under it."""
    kept = set(stored) if keep is None else _named(stored, keep)
    kept -= _named(stored, drop)
    if stored and not kept:
        raise FieldError(f"no field is left; there are {[leaf.name for leaf in stored]}")
    return [leaf for leaf in stored if leaf in kept]


def _named(stored: list[Leaf], names: Iterable[str]) -> set[Leaf]:
    found: set[Leaf] = set()
    for name in names_of(names):
        matches = [leaf for leaf in stored if f"{leaf.name}/".startswith(f"{name}/")]
        if not matches:
            raise FieldError(
                f"no field is named {name!r}; there are {[leaf.name for leaf in stored]}. "
                "The two flags and an observation's next value come by themselves"
            )
        found.update(matches)
    return found
