"""Walks forward along streams: n-step windows and episodes.

A batch moves one step at a time together, so that its cache misses and disk reads overlap.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite, isinf, pow
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from diskreplay.errors import ArgumentError, FieldError

from diskreplay.storage.format.layout cimport (
    ENDED, FIRST, RAW, TERMINATED, TRUNCATED, Column, Layout, Reward, Row, read_reward,
)
from diskreplay.storage.system.machine cimport prefetch
from diskreplay.storage.system.mapping cimport Request, send
from diskreplay.storage.read.pool cimport new_vector, shaped_like
from diskreplay.storage.read.view cimport (
    Place, Places, View, begins_episode, flags_of, forward, new_places, note_walked, prefetch_value, rewards_of,
)

cnp.import_array()

cdef enum:
    POWERS = 64  # of gamma, that are computed ahead
    GROUP = 16  # windows, whose observations are asked for together

cdef struct Cursor:
    Place place
    Place next  # where the next step probably is; its row is NULL if there is no guess
    int64_t start  # the window's first id
    int64_t row, taken, limit

cdef struct Walk:
    # What every step needs of the windows and the layout, where the compiler can see that it does not change.
    const Reward* parts
    int64_t numbers, row_size
    double* sums
    const double* powers
    const double* gammas
    int64_t known, fields
    Place* ends
    int64_t* steps
    bint to_end
    bint is_plain  # one reward number, in cached rows that nothing beside the chunks overrules


cdef Places copy_of(Places places):
    cdef Places copy = new_places(places.count)
    memcpy(copy.at, places.at, places.count * sizeof(Place))
    return copy


cdef void expect_all(View view, Place* places, int64_t* moving, int64_t count, int direction) noexcept nogil:
    cdef Request pending = Request(0, 0)
    cdef int64_t index
    for index in range(count):
        if view.cold or (<Row*>places[moving[index]].row).back != 1:  # the processor fetches neighbours by itself
            view.expect(&places[moving[index]], direction, &pending)
    send(&pending)


@cython.final
cdef class Windows:
    """The n-step windows of a batch. Several threads may each work on a stretch of them."""

    def __cinit__(self, View view not None, Places starts not None, cnp.ndarray ids not None):
        """Windows of one step. `starts` has yet to be filled in. The arrays have the shape of `ids`."""
        self.view, self.starts, self.ends, self.ids, self.most = view, starts, starts, ids, 1
        self.terminated, self.truncated = shaped_like(ids, cnp.NPY_BOOL), shaped_like(ids, cnp.NPY_BOOL)
        self.is_first, self.mask = shaped_like(ids, cnp.NPY_BOOL), shaped_like(ids, cnp.NPY_BOOL)
        self.steps = shaped_like(ids, cnp.NPY_INT64)

    cdef int sum_rewards(self, int64_t most, cnp.ndarray limits, cnp.ndarray gammas, bint to_end) except -1:
        """Have `walk` fill `sums` with the discounted reward numbers of one window after another.

        `limits`, if given, replaces `most` for each place. With `to_end` the rewards run on to the end of the episode.
        """
        cdef int64_t number, fields = cnp.PyArray_SIZE(gammas)
        self.most, self.limits, self.gammas, self.to_end, self.fields = most, limits, gammas, to_end, fields
        self.ends, self.known = new_places(self.starts.count), POWERS if to_end else min(most, <int64_t>POWERS)
        self.sums = new_vector(self.starts.count * self.view.layout.reward_count, cnp.NPY_FLOAT64)
        self.powers = new_vector(self.known * fields, cnp.NPY_FLOAT64)
        for number in range(fields, self.known * fields):
            (<double*>self.powers.data)[number] = pow((<double*>gammas.data)[number % fields], number // fields)
        return 0

    cdef int64_t limit(self, int64_t row) noexcept nogil:
        return self.most if self.limits is None else (<int64_t*>self.limits.data)[row]

    cdef int walk(self, int64_t start, int64_t stop) except -1 nogil:
        cdef int64_t row, index, active = 0, count
        cdef const Column* observation = worth_fetching(self.view)
        cdef Walk walk = Walk(
            self.view.layout.rewards, self.view.layout.reward_count, self.view.layout.row_size, <double*>self.sums.data,
            <double*>self.powers.data, <double*>self.gammas.data, self.known, self.fields, self.ends.at,
            <int64_t*>self.steps.data, self.to_end, False,
        )
        walk.is_plain = walk.numbers == 1 and not (self.view.cold or self.view.has_ends or self.view.has_new_rewards)
        cdef Cursor* cursors = <Cursor*>malloc((stop - start + 1) * sizeof(Cursor))
        if cursors == NULL:
            raise MemoryError
        try:
            for row in range(start, stop):
                cursors[active].place, cursors[active].row = self.starts.at[row], row
                cursors[active].start, cursors[active].limit = self.starts.at[row].id, self.limit(row)
                active += begin(self.view, &walk, &cursors[active])
                if observation != NULL and (row - start) % GROUP == GROUP - 1:
                    for index in range(row + 1 - GROUP, row + 1):
                        prefetch_value(self.view, &self.starts.at[index], observation, False)
                    for index in range(row + 1 - GROUP, row + 1):
                        prefetch_value(self.view, &self.ends.at[index], observation, True)
            while active:
                expect_next(self.view, cursors, active)
                count, active = active, 0
                for index in range(count):
                    if take_step(self.view, &walk, &cursors[index]) and go_on(self.view, &walk, &cursors[index]):
                        if active != index:
                            cursors[active] = cursors[index]
                        active += 1
        finally:
            free(cursors)
        return 0

    cdef void note_outcomes(self, int64_t start, int64_t stop) noexcept nogil:
        cdef char* terminals = self.terminated.data
        cdef char* truncations = self.truncated.data
        cdef char* firsts = self.is_first.data
        cdef char* reals = self.mask.data
        cdef int64_t* lengths = <int64_t*>self.steps.data if self.sums is None else NULL
        cdef const int64_t* given = <int64_t*>self.ids.data
        cdef const Place* first = self.starts.at
        cdef const Place* last = self.ends.at
        cdef int64_t index
        cdef uint32_t flags
        for index in range(start, stop):
            flags = 0 if last[index].row == NULL else flags_of(self.view, &last[index])
            terminals[index], truncations[index] = flags & TERMINATED != 0, flags & TRUNCATED != 0
            reals[index], firsts[index] = given[index] >= 0, given[index] >= 0 and begins_episode(&first[index]) != 0
            if lengths != NULL:
                lengths[index] = last[index].row != NULL


cdef const Column* worth_fetching(View view) noexcept nogil:
    """With one stream a walk seldom waits for memory, which can fetch a plain observation meanwhile."""
    cdef const Column* column = view.layout.main_observation
    if view.cold or view.stride > 1 or column == NULL or column.kind != RAW:
        return NULL
    return column


cdef bint refuse_unfinished(int64_t id) except -1 with gil:
    raise ArgumentError(f"id {id} has no return to go: its episode has not finished")


cdef bint refuse_overflow(int64_t id) except -1 with gil:
    raise FieldError(f"the sum of rewards from id {id} is too large for float64")


cdef inline bint begin(View view, const Walk* walk, Cursor* cursor) except -1 nogil:
    """Take a window's first step, and go on. Returns whether another is due."""
    cdef int64_t number
    cdef double* sums = walk.sums + cursor.row * walk.numbers
    cdef const uint8_t* rewards
    cursor.taken = cursor.place.row != NULL
    note_end(walk, cursor)
    if not cursor.taken:
        memset(sums, 0, walk.numbers * sizeof(double))
        return False
    rewards = rewards_of(view, &cursor.place)
    for number in range(walk.numbers):
        sums[number] = read_reward(rewards, &walk.parts[number])
    if walk.is_plain and (<Row*>cursor.place.row).forward == 1:
        run_along(view, walk, cursor)
    return go_on(view, walk, cursor)


cdef inline void run_along(View view, const Walk* walk, Cursor* cursor) noexcept nogil:
    """A shortcut for the second step on, while rows are adjacent. It leaves anything unusual to `go_on`."""
    cdef uint8_t* row = cursor.place.row
    cdef int64_t taken = 1, chunk = cursor.place.chunk
    cdef int64_t end = min(view.head, view.firsts[chunk + 1], view.firsts[chunk] + view.mapped[chunk].row_count)
    cdef int64_t most = min(cursor.limit, walk.known, end - cursor.start)
    cdef double total = walk.sums[cursor.row], further
    cdef const double* powers = walk.powers + walk.parts.field
    cdef const Row* following
    while taken < most and (<Row*>row).forward == 1 and not (<Row*>row).marks & ENDED:
        following = <Row*>(row + walk.row_size)
        further = total + read_reward(<uint8_t*>following, walk.parts) * powers[taken * walk.fields]
        if following.back != 1 or following.marks & FIRST or not isfinite(further):
            break
        row, total, taken = <uint8_t*>following, further, taken + 1
    walk.sums[cursor.row], cursor.taken = total, taken
    cursor.place.id, cursor.place.row = cursor.start + taken - 1, row
    note_end(walk, cursor)


cdef inline bint go_on(View view, const Walk* walk, Cursor* cursor) except -1 nogil:
    """Take the steps whose rows are cached and adjacent. Returns whether another is due."""
    while (cursor.taken < cursor.limit or walk.to_end) and not flags_of(view, &cursor.place) & ENDED:
        guess_next(view, walk, cursor)
        if view.cold or cursor.next.id != cursor.place.id + 1:
            return True
        if not take_step(view, walk, cursor):
            break
    return False


cdef inline void guess_next(View view, const Walk* walk, Cursor* cursor) noexcept nogil:
    """Where `forward` would look first, so that a step needs only its new row."""
    cdef const Row* row = <Row*>cursor.place.row
    cdef int64_t chunk = cursor.place.chunk + (row.forward == 0), id = cursor.place.id + (row.forward or row.back)
    cdef int64_t index = id - view.firsts[chunk]
    cursor.next.id, cursor.next.chunk, cursor.next.row = id, chunk, NULL
    if index >= 0 and id < min(view.head, view.firsts[chunk + 1]) and index < view.mapped[chunk].row_count:
        cursor.next.row = view.mapped[chunk].rows + index * walk.row_size


cdef inline bint take_step(View view, const Walk* walk, Cursor* cursor) except -1 nogil:
    """If this returns False, the cursor is of no more use."""
    cdef int64_t number, field
    cdef double* sums = walk.sums + cursor.row * walk.numbers
    cdef double term
    cdef bint has_moved = cursor.next.row != NULL and (<Row*>cursor.next.row).back == cursor.next.id - cursor.place.id
    if has_moved:
        cursor.place.id, cursor.place.row, cursor.place.chunk = cursor.next.id, cursor.next.row, cursor.next.chunk
    if not (has_moved or forward(view, &cursor.place)) or begins_episode(&cursor.place):
        return refuse_unfinished(cursor.start) if walk.to_end else False
    cdef const uint8_t* rewards = rewards_of(view, &cursor.place)
    for number in range(walk.numbers):
        field = walk.parts[number].field
        term = read_reward(rewards, &walk.parts[number]) * (
            walk.powers[cursor.taken * walk.fields + field] if cursor.taken < walk.known
            else pow(walk.gammas[field], cursor.taken)
        )
        if isinf(sums[number] + term) and isfinite(sums[number]) and isfinite(term):
            refuse_overflow(cursor.start)
        sums[number] += term
    cursor.taken += 1
    if cursor.taken <= cursor.limit:
        note_end(walk, cursor)
    return True


cdef inline void note_end(const Walk* walk, const Cursor* cursor) noexcept nogil:
    # Member by member: a copy of the whole would wait for the stores that have just set them.
    cdef Place* end = &walk.ends[cursor.row]
    end.id, end.row, end.chunk = cursor.place.id, cursor.place.row, cursor.place.chunk
    walk.steps[cursor.row] = cursor.taken


cdef void expect_next(View view, const Cursor* cursors, int64_t count) noexcept nogil:
    """The processor looks up several pages at once only if their prefetches follow each other closely."""
    cdef int64_t index, last = view.layout.row_size - 1
    cdef Request pending = Request(0, 0)
    for index in range(count):
        prefetch(cursors[index].next.row)
        prefetch(cursors[index].next.row + last)
    for index in range(count if view.cold else 0):
        view.expect(&cursors[index].place, 1, &pending)
    send(&pending)


def put_rewards(cnp.ndarray target not None, cnp.ndarray sums not None, int64_t start, int64_t stop, int64_t numbers):
    """Round the reward numbers from `start` to `stop` of each window into a field's array.

    Returns the first window with a sum that is too large for the field, or -1.
    """
    cdef int64_t row, number, index = 0, rows = cnp.PyArray_SIZE(sums) // max(numbers, 1)
    if cnp.PyArray_TYPE(target) != cnp.NPY_FLOAT32:
        exact = sums.reshape(rows, numbers)[:, start:stop]
        with np.errstate(over="ignore"):
            target[...] = exact.reshape((<object>target).shape)
        if cnp.PyArray_TYPE(target) == cnp.NPY_FLOAT64:
            return -1
        too_large = (np.isinf(target).reshape(exact.shape) & np.isfinite(exact)).any(1)
        return too_large.argmax() if too_large.any() else -1
    for row in range(rows):
        for number in range(start, stop):
            (<float*>target.data)[index] = (<double*>sums.data)[row * numbers + number]
            if isinf((<float*>target.data)[index]) and isfinite((<double*>sums.data)[row * numbers + number]):
                return row
            index += 1
    return -1


def discounts(cnp.ndarray steps not None, cnp.ndarray terminated not None, double gamma):
    cdef cnp.ndarray discount = shaped_like(steps, cnp.NPY_FLOAT32)
    cdef int64_t index, count, known = 1
    cdef float power = gamma
    for index in range(cnp.PyArray_SIZE(steps)):
        count = (<int64_t*>steps.data)[index]
        if count != known:
            known, power = count, pow(gamma, count) if count else 0
        (<float*>discount.data)[index] = 0 if terminated.data[index] else power
    return discount


def episode_from(View view not None, int64_t id):
    """From this step on: an episode's ids, its summed rewards, its last row's marks, and whether its stream goes on."""
    cdef Layout layout = view.layout
    cdef cnp.ndarray sums = np.zeros(layout.reward_count)
    cdef int64_t length = 0, number
    cdef const uint8_t* current
    cdef Place start, place
    view.find(&start, id)
    with nogil:
        place = start
        while True:
            length += 1
            note_walked(view, length)
            current = rewards_of(view, &place)
            for number in range(layout.reward_count):
                (<double*>sums.data)[number] += read_reward(current, &layout.rewards[number])
            if not advance(view, &place):
                break
    ids = range(id, id + length) if place.id == id + length - 1 else listed_ids(view, start, length)
    cdef uint32_t marks = (<Row*>place.row).marks | flags_of(view, &place)
    return ids, sums, marks, not marks & ENDED and forward(view, &place) == 1


cdef cnp.ndarray listed_ids(View view, Place place, int64_t length):
    cdef cnp.ndarray ids = new_vector(length, cnp.NPY_INT64)
    cdef int64_t index
    with nogil:
        for index in range(length):
            if index:
                advance(view, &place)
                note_walked(view, index)
            (<int64_t*>ids.data)[index] = place.id
    return ids
