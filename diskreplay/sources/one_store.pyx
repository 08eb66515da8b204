"""Draws from several sources as if one store held everything. In Python it would take longer than the reads do."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, pow
from libc.stdint cimport int64_t

from diskreplay.errors import NotEnoughDataError
from diskreplay.sampling.mass import Mass
from diskreplay.sources import allotment, checks
from diskreplay.sources.weaving import Weaver

cnp.import_array()

cdef double DEFAULT_BETA = 0.4

cdef struct Whole:
    double total, least, drawable
    int64_t count
    bint exact


def joined(list masses not None):
    cdef Whole whole = add_up(masses)
    return Mass(whole.total, whole.least, whole.drawable, whole.count, whole.exact)


def draw_as_one_store(members, n, length, dict options not None, draw):
    """`draw` reads the given number of rows from each source.

    Returns a weaver, each source's batch, and what its `probabilities` and its `weights` have to be multiplied by.
    """
    cdef list masses, parts
    condition = condition_of(length, options)
    if options.get("replace", True):
        masses, weaver, parts = with_replacement(members, n, condition, draw)
    else:
        masses, weaver, parts = without_replacement(members, n, condition, draw)
    cdef Whole whole = add_up(masses)
    cdef double beta = float(options.get("beta", DEFAULT_BETA))
    factors = [weight_factor(whole.least, masses[index], parts[index], beta) for index in range(len(parts))]
    if (largest := max(factors)) > 1:  # A least mass has fallen meanwhile.
        factors = [factor / largest for factor in factors]
    return weaver, parts, [<double>mass.total / whole.total for mass in masses], factors


cdef Whole add_up(list masses) except *:
    cdef Whole whole = Whole(0, INFINITY, 0, 0, True)
    cdef double total
    for mass in masses:
        total = mass.total
        whole.total += total
        whole.least = min(whole.least, <double>mass.least) if total else whole.least
        whole.drawable += <double>mass.drawable
        whole.count += <int64_t>mass.count
        whole.exact = whole.exact and mass.exact
    if whole.least == INFINITY:
        whole.least = 1
    return whole


cdef double weight_factor(double least, mass, part, double beta) except -1:
    """Priorities may have changed since `mass` was measured, so weights follow the odds that the draw really had."""
    cdef cnp.ndarray array
    cdef const float* weights
    cdef int64_t row, heaviest = 0
    cdef bint is_uniform
    if part is None:
        return 0
    if part.probabilities is not None and part.weights is not None:
        array = cnp.PyArray_FROM_OTF(part.weights, cnp.NPY_FLOAT32, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_FORCECAST)
        weights, is_uniform = <float*>array.data, mass.least == 1 and mass.drawable == mass.count
        for row in range(cnp.PyArray_SIZE(array)):
            is_uniform &= weights[row] == 1
        for row in range(0 if is_uniform else cnp.PyArray_SIZE(array)):
            heaviest = row if weights[row] > weights[heaviest] else heaviest
        if not is_uniform and cnp.PyArray_SIZE(array) and weights[heaviest] > 0:
            return pow(least / (mass.total * float(part.probabilities[heaviest])), beta) / weights[heaviest]
    return pow(least / mass.least, beta)


cdef dict condition_of(length, dict options):
    """What a draw with these options asks of a row, as the options of `mass`."""
    condition = {name: options[name] for name in ("prioritized", "finished") if name in options}
    if options.get("returns_to_go"):
        condition["finished"] = True
    if length is not None and (options.get("boundary") == "full" or options.get("full")):
        before = checks.count("burn_in", options.get("burn_in", 0), 0)
        condition |= {"before": before, "after": length - 1, "cross": options.get("boundary") == "cross"}
    return condition


cdef int check_enough(Whole whole, n, bint replace) except -1:
    if whole.drawable <= 0 or whole.count < (1 if replace else n):
        request = n if replace else f"{n} without replacement"
        count = whole.count if whole.drawable > 0 else 0
        raise NotEnoughDataError(f"cannot draw {request}: the sources hold {count} transitions that this draw can give")
    return 0


cdef tuple with_replacement(members, n, dict condition, draw):
    masses, random, labels = members.masses(condition), members.random(), None
    cdef Whole whole = add_up(masses)
    check_enough(whole, n, True)
    if not whole.exact:
        labels = allotment.by_trials(masses, n, random, members.try_draws, condition)
        if labels is None:
            masses = members.masses(condition | {"exact": True})
            check_enough(add_up(masses), n, True)
    weaver = Weaver(by_mass(masses, random.random(n)) if labels is None else labels, len(masses))
    return masses, weaver, draw(weaver.counts)


cdef cnp.ndarray by_mass(list masses, cnp.ndarray lots):
    """For each lot from 0 up to 1, a source, in proportion to the sources' drawable masses."""
    cdef cnp.npy_intp row, label, left, half, size = cnp.PyArray_SIZE(lots), count = len(masses)
    cdef cnp.ndarray labels = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)
    cdef cnp.ndarray table = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT64, 0)
    cdef double* edges = <double*>table.data
    cdef double total = 0
    for label in range(count):
        total += <double>masses[label].drawable
        edges[label] = total
    for label in range(count):
        edges[label] /= total
    for row in range(size):
        label, left = 0, count
        while left > 1:  # with no branch on the lot, which could not be predicted
            half = left // 2
            label += half * (edges[label + half - 1] <= (<double*>lots.data)[row])
            left -= half
        (<int64_t*>labels.data)[row] = label
    return labels


cdef tuple without_replacement(members, n, dict condition, draw):
    # Exact counts may take a scan. The quick ones do, unless they include rows of mass 0 that turn out to be needed.
    masses = members.masses(condition)
    if add_up(masses).exact:
        try:
            return draw_distinct(masses, n, members.random(), draw)
        except NotEnoughDataError:
            pass
    return draw_distinct(members.masses(condition | {"exact": True}), n, members.random(), draw)


cdef tuple draw_distinct(list masses, n, random, draw):
    check_enough(add_up(masses), n, False)
    if all([mass.drawable == mass.count and (mass.least == 1 or not mass.count) for mass in masses]):
        weaver = Weaver(allotment.without_replacement([mass.count for mass in masses], n, random), len(masses))
        return masses, weaver, draw(weaver.counts)
    counts = [min(mass.count, n) if mass.drawable > 0 else 0 for mass in masses]
    if sum(counts) < n:
        raise NotEnoughDataError(f"cannot draw {n} without replacement: too few transitions have a mass above 0")
    parts = draw(counts)
    drawn = [
        np.ones(count) if part is None or part.probabilities is None else part.probabilities * mass.total
        for count, part, mass in zip(counts, parts, masses)
    ]
    weaver = Weaver(allotment.by_race(masses, drawn, n, random), len(masses))
    return masses, weaver, [part[:count] if count else None for part, count in zip(parts, weaver.counts)]
