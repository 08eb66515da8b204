"""Makes a mixture's batches, by shares or as if one store held everything.

It is compiled because, for a small batch, this would take longer in Python than the sources take to read.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, pow
from libc.stdint cimport int64_t

from diskreplay.errors import ArgumentError, FieldError, NotEnoughDataError
from diskreplay.sampling.mass import Mass
from diskreplay.sources import allotment, checks
from diskreplay.sources.common_keys import FLAGS, CommonKeys
from diskreplay.sources.weaving import Weaver, groups_of

cnp.import_array()

cdef double DEFAULT_BETA = 0.4
cdef frozenset ABOUT_KEYS = frozenset(["fields", "offsets", "decode"])

cdef struct Whole:
    double total, least, drawable
    int64_t count
    bint exact


@cython.final
cdef class Mixer:
    """`method` names the sources' method, and `rest` has its arguments after the first."""

    cdef object members, common
    cdef bint relabels

    def __init__(self, members, bint relabels):
        self.members, self.relabels = members, relabels
        self.common = CommonKeys([source.fields for source in members.sources])

    cpdef keys(self):
        """A source's fields appear with its first transition, and `add_field` adds to them."""
        if (declared := [source.fields for source in self.members.sources]) != self.common.declared:
            self.common = CommonKeys(declared)
        return self.common

    def get(self, str method, ids, tuple rest, dict options not None):
        common, out = self.keys(), options.pop("out", None)
        chosen, each = common.choose(options, self.members.have_mass)
        weaver, shares = self.members.split(ids)
        parts = self.members.read(method, rest, each, [None if share is None else share[0] for share in shares])
        batch = self.weave(common, chosen, options, weaver, parts, groups_of(parts), None, None)
        return (batch if ids.ndim == 1 else batch[np.arange(ids.size).reshape(ids.shape)]).into(out)

    def draw(self, str method, n, tuple rest not None, dict options not None, shares):
        if options.get("among") is not None:
            raise ArgumentError("among= holds the ids of one store, and a mixture has several: mix subsets instead")
        members, common, out = self.members, self.common, options.pop("out", None)
        n = n if type(n) is int and n > 0 else checks.count("n", n, 1)
        # Asking for the fields is slow. Sources that give all their keys, and the same ones, show a new field anyway.
        cdef bint takes_all = common.are_alike and ABOUT_KEYS.isdisjoint(options)
        takes_all = takes_all and type(options.get("gamma", 0.0)) is float  # a dict has to name each source's rewards
        if takes_all:
            chosen, each = common.all, [options] * len(members.sources)
        else:
            common = self.keys()
            chosen, each = common.choose(options, members.have_mass)
        if shares is None:
            draw = partial(members.read, method, rest, each)
            weaver, parts, odds, factors = draw_as_one_store(members, n, rest[0] if rest else None, options, draw)
        else:
            weaver = allotment.without_lot(shares, n) or allotment.by_lot(shares, n, members.random())
            parts, odds, factors = members.read(method, rest, each, weaver.counts), shares, None
        groups = groups_of(parts)
        if takes_all and not all_have(parts, groups, len(chosen.paths) + len(FLAGS)):
            now = self.keys()
            if all([name in part for part in parts if part is not None for name in now.all.paths]):
                common, chosen = now, now.all  # else a field came just after a source was read
        batch = self.weave(common, chosen, options, weaver, parts, groups, odds, factors)
        return batch if out is None else batch.into(out)

    cdef weave(self, common, chosen, dict options, weaver, parts, groups, odds, factors):
        try:
            if common.recast:
                parts = common.in_first_dtypes(parts, chosen)
                groups = groups_of(parts)
            batch = weaver.batch(parts, groups, chosen.paths, chosen.reward_keys, odds, factors, self.relabels)
        except KeyError as error:
            raise FieldError(f"a source gave a batch without {error}, which its fields promise") from None
        except ValueError as error:
            raise FieldError(str(error)) from None
        if isinstance(batch.discount, dict) and isinstance(gamma := options.get("gamma"), Mapping):
            batch.discount = {key: batch.discount[key] for key in gamma}
        return batch


def joined(list masses not None):
    cdef Whole whole = add_up(masses)
    return Mass(whole.total, whole.least, whole.drawable, whole.count, whole.exact)


cdef bint all_have(list parts, list groups, int64_t keys) except -1:
    cdef Py_ssize_t index
    for index in range(len(parts)):
        if parts[index] is not None and count_keys(groups[index]) != keys:
            return False
    return True


cdef int64_t count_keys(dict group) except -1:
    cdef int64_t count = 0
    for value in group.values():
        count += count_keys(value) if type(value) is dict else 1
    return count


cdef tuple draw_as_one_store(members, n, length, dict options, draw):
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
