"""How much there is to draw from, for sources that draw from several buffers as if they were one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diskreplay.sampling.draws.candidates import Candidates
from diskreplay.sampling.draws.independent import MOST_PROPOSALS, IndependentRule
from diskreplay.sampling.id_set import blocks_of
from diskreplay.sampling.random_numbers import Random


class Mass(NamedTuple):
    """How much a source has to draw from. In a uniform draw, each transition has a mass of 1.

    Attributes:
        total: The mass of the whole buffer. A batch's `probabilities` are its rows' masses over this.
        least: The buffer's least mass above 0. A batch's `weights` are `(least / mass) ** beta`.
        drawable: The mass of the transitions that the draw can return.
        count: How many transitions that is. In a prioritized draw, those of mass 0 are left out only if it was
            asked to be exact.
        exact: If false, `drawable` and `count` include transitions that the draw would reject. `try_draws` then tells
            how often it does.
    """

    total: float
    least: float
    drawable: float
    count: int  # type: ignore[assignment]  # it hides the method of tuples
    exact: bool


def measure(candidates: Candidates, exact: bool) -> Mass:
    tree, stored = candidates.tree, candidates.stored
    if tree is None:
        count = candidates.all().count() if exact and candidates.conditions else candidates.pool_size()
        return tuple.__new__(Mass, (float(stored), 1.0, float(count), count, exact or not candidates.conditions))
    total, least = tree.extremes()
    if not exact:
        return Mass(total, least, total, stored, not candidates.describe())
    drawable, count = 0.0, 0
    for masses in map(tree.masses, blocks_of(candidates.all())):
        drawable, count = drawable + float(masses.sum()), count + int(np.count_nonzero(masses))
    return Mass(total, least, drawable, count, True)


def try_draws(candidates: Candidates, rule: IndependentRule, random: Random, count: int) -> int:
    sizes = (min(MOST_PROPOSALS, count - done) for done in range(0, count, MOST_PROPOSALS))
    return sum(int(candidates.admit(rule.propose(candidates, random, size)).sum()) for size in sizes)
