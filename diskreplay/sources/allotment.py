"""Decides which source gives each row of a batch. The results are labels: for each row, the index of its source."""

from __future__ import annotations

import functools
import itertools
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diskreplay.errors import ArgumentError
from diskreplay.sampling.mass import Mass
from diskreplay.sources import checks
from diskreplay.sources.weaving import Weaver

Labels = NDArray[np.int64]
TryDraws = Callable[[list[int], list[Mass], dict[str, Any]], list[int]]

_TRIAL_ROUNDS = 4


def checked_shares(shares: Any, sources: int) -> tuple[float, ...]:
    given = checks.numbers("shares", shares).astype(np.float64)
    if given.shape != (sources,):
        raise ArgumentError(f"shares must be {sources} numbers, one for each source, not {reprlib.repr(shares)}")
    if not (np.isfinite(given) & (given >= 0)).all():
        raise ArgumentError(f"shares must be finite and not negative, unlike {reprlib.repr(given.tolist())}")
    if not given.any():
        raise ArgumentError("shares are all zero, so no source could give a row")
    given /= given.max()
    return tuple((given / given.sum()).tolist())


@functools.lru_cache(16)
def without_lot(shares: tuple[float, ...], n: int) -> Weaver | None:
    """Each source gets its share of n, if all those are whole numbers."""
    edges = _edges(shares, n)
    return _interleaved(n, *map(int, edges)) if all(edge.is_integer() for edge in edges) else None


def by_lot(shares: tuple[float, ...], n: int, random: np.random.Generator) -> Weaver:
    """Each source gets its share of n, rounded up or down by one lot, so that on average it gets exactly its share."""
    lot = random.random()
    return _interleaved(n, *[int(edge + lot) for edge in _edges(shares, n)])


@functools.lru_cache(16)
def _edges(shares: tuple[float, ...], n: int) -> list[float]:
    # Rounding keeps 0.1 + 0.2 of 10 rows at 3, and the last edge at n.
    return [float(f"{edge * n:.13g}") for edge in itertools.accumulate(shares)]


@functools.lru_cache(16)
def _interleaved(n: int, *ends: int) -> Weaver:
    """Each source's rows are spread evenly over the batch. `ends` counts them, together with those before."""
    counts = np.diff(np.minimum([0, *ends], n))
    places = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    return Weaver(np.repeat(np.arange(len(counts)), counts)[np.argsort(places, kind="stable")], len(counts))


def by_trials(
    masses: list[Mass], n: int, random: np.random.Generator, try_draws: TryDraws, condition: dict[str, Any]
) -> Labels | None:
    """Sources in proportion to their drawable masses, where only an upper limit of each is known.

    Candidates are allotted by those limits. The ones that pass then come from each source in proportion to its true
    drawable mass. Returns None if too few pass.
    """
    odds = np.array([mass.drawable for mass in masses])
    passed = np.zeros(len(masses), np.int64)
    for attempt in range(_TRIAL_ROUNDS):
        counts = random.multinomial((n * 5 // 4 + 8) * 6**attempt, odds / odds.sum()).tolist()
        passed += try_draws(counts, masses, condition)
        if passed.sum() >= n:
            return without_replacement(passed, n, random)
    return None


def without_replacement(counts: Any, n: int, random: np.random.Generator) -> Labels:
    """The sources of n different rows, all equally likely, where the sources hold these numbers of rows."""
    ends = np.cumsum(counts)
    return ends.searchsorted(random.choice(ends[-1], n, replace=False), "right")


def by_race(
    masses: Sequence[Mass], drawn: Sequence[NDArray[np.float64]], n: int, random: np.random.Generator
) -> Labels:
    """The sources of n different rows that are drawn by priority, given the masses of each source's own first draws.

    Let every row arrive after an exponential time, at the rate of its mass: the order of arrival is then a draw without
    replacement. Each source has already put its rows in order, so only the times between them are left to draw.
    """
    times = []
    for mass, own in zip(masses, drawn, strict=True):
        waiting = max(mass.drawable - own.sum(), 0) * (len(own) < mass.count) + own[::-1].cumsum()[::-1]
        times.append((random.exponential(size=len(own)) / waiting).cumsum())
    labels = np.repeat(np.arange(len(masses)), [len(own) for own in drawn])
    return labels[np.argsort(np.concatenate(times), kind="stable")[:n]]
