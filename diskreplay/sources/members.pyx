"""Passes calls on to the sources of a mixture. It is compiled because every draw, however small, goes through it."""

from functools import partial

import numpy as np

cimport cython

from diskreplay.errors import ArgumentError, NotEnoughDataError, NotFoundError, ReadOnlyError
from diskreplay.sources.source import MEMBERS, OwnRandom, mass_of, require
from diskreplay.sources.weaving import Weaver


@cython.final
cdef class Members:
    cdef readonly tuple sources
    cdef readonly list have_mass
    cdef object with_random, own_random

    def __init__(self, tuple sources not None):
        for source in sources:
            require(source, MEMBERS, "a mixture")
        self.sources, self.have_mass = sources, [hasattr(source, "mass") for source in sources]
        self.with_random = ([source for source in sources if hasattr(source, "random")] or [None])[0]
        self.own_random = OwnRandom()

    def random(self):
        return self.own_random.get() if self.with_random is None else self.with_random.random

    def read(self, str method, tuple rest, list options not None, list rows not None):
        """A batch from each source, of a number of rows or of an array of ids. For 0 or None, it gives None."""
        arguments = [None if given is None or (type(given) is int and not given) else (given, *rest) for given in rows]
        return self.ask(method, arguments, options)

    def split(self, ids, *beside):
        """How to put answers back in order, and for each source its own ids and its part of the arrays beside them.

        A source with none of the ids gets None. If there are no ids, the first gets empty arrays, to give the form.
        """
        inner, labels = np.divmod(ids.ravel(), len(self.sources))
        if ids.size and ids.min() < 0:
            raise NotFoundError(f"id {ids.min()} is not live: no id is negative")
        weaver, order = Weaver(labels, len(self.sources)), np.argsort(labels, kind="stable")
        arrays, shares, start = [array.ravel()[order] for array in (inner, *beside)], [], 0
        for count in weaver.counts:
            is_asked = count or not (ids.size or shares)
            shares.append(tuple([array[start : start + count] for array in arrays]) if is_asked else None)
            start += count
        return weaver, shares

    def route(self, str method, ids, *beside, **options):
        """Call a method of each source that has one of these ids."""
        weaver, shares = self.split(ids, *beside)
        return weaver, self.ask(method, shares, [options] * len(shares))

    def masses(self, dict condition not None):
        cdef Py_ssize_t count = len(self.sources)
        if all(self.have_mass):
            return self.ask("mass", [()] * count, [condition] * count)
        return self.ask(mass_of, [(condition,)] * count, [{}] * count)

    def try_draws(self, list counts not None, list masses not None, dict condition not None):
        doubtful = [(count,) if count and not mass.exact else None for count, mass in zip(counts, masses)]
        passed = self.ask("try_draws", doubtful, [condition] * len(counts))
        return [count if found is None else found for count, found in zip(counts, passed)]

    def update_priorities(self, ids, priorities):
        if ids.shape != priorities.shape:
            raise ArgumentError(f"ids have shape {ids.shape}, but priorities have shape {priorities.shape}")
        real, no_options = ids != -1, [{}] * len(self.sources)
        shares = self.split(ids[real], priorities[real])[1]
        self.ask(check_added, shares, no_options)
        return sum(filter(None, self.ask(partial(update, self.sources), shares, no_options)))

    cdef list ask(self, call, list arguments, list options):
        """What each source answers, or None if its arguments are None. All are asked before any future is waited for.

        `call` is the name of a method, or a function that takes the source first.
        """
        cdef list answers = [None] * len(self.sources)
        cdef Py_ssize_t index = 0
        if not len(answers) == len(arguments) == len(options):
            raise ValueError(f"each of the {len(answers)} sources needs its arguments and its options")
        try:
            for index in range(len(answers)):
                if arguments[index] is not None:
                    source = self.sources[index]
                    bound = method_of(source, call) if type(call) is str else partial(call, source)
                    answers[index] = bound(*arguments[index], **options[index])
            for index in range(len(answers)):
                if hasattr(answers[index], "result"):
                    answers[index] = answers[index].result()
        except (NotEnoughDataError, NotFoundError) as error:
            raise type(error)(f"source {index}: {error}") from None
        return answers


cpdef method_of(source, str name):
    method = getattr(source, name, None)
    if method is None:
        require(source, (name,), f"a mixture's {name}")
    return method


def check_added(source, ids, priorities):
    """Or the sources before the one that refuses an id would have been changed already."""
    if ids.size and isinstance(live := getattr(source, "ids", None), range) and ids.max() >= live.stop:
        raise NotFoundError(f"id {ids.max()} has never been added: the next id is {live.stop}")


def update(sources, source, ids, priorities):
    try:
        return source.update_priorities(ids, priorities)
    except (ArgumentError, ReadOnlyError):
        if takes_priorities(source) or not any(map(takes_priorities, sources)):
            raise
        return 0


def takes_priorities(source):
    try:
        source.update_priorities(np.empty(0, np.int64), np.empty(0))
    except (ArgumentError, ReadOnlyError):
        return False
    return True
