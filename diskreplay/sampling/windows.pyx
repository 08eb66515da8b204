"""Walks along streams: n-step windows, sequences and episodes.

A batch moves one step at a time together, so that its cache misses and disk reads overlap.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport pow
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from diskreplay.errors import ArgumentError

from diskreplay.storage.layout cimport ENDED, FIRST, TERMINATED, TRUNCATED, Layout, Row, read_reward
from diskreplay.storage.mapping cimport Request, send
from diskreplay.storage.pool cimport new_vector, shaped_like
from diskreplay.storage.view cimport Place, Places, View, flags_of, new_places, next_in_episode, previous_in_episode

cnp.import_array()


cdef Places copy_of(Places places):
    cdef Places copy = new_places(places.count)
    memcpy(copy.at, places.at, places.count * sizeof(Place))
    return copy


cdef inline int advance(View view, Place* place) except -1 nogil:
    return 0 if flags_of(place) & ENDED else next_in_episode(view, place)


cdef void expect_all(View view, Place* places, int64_t* moving, int64_t count, int direction) noexcept nogil:
    cdef Request pending = Request(0, 0)
    cdef int64_t index
    for index in range(count):
        view.expect(&places[moving[index]], direction, &pending)
    send(&pending)


def n_step(View view not None, Places starts not None, cnp.ndarray limits, cnp.ndarray gammas, bint to_end):
    """The last place of each window, its length, and its discounted rewards as [places, reward numbers].

    `limits` has one entry, or one for each place. With `to_end` the rewards run on to the end of the episode.
    """
    cdef Layout layout = view.layout
    cdef Places ends = copy_of(starts), cursors = copy_of(starts) if to_end else ends
    cdef int64_t count = starts.count, numbers = layout.reward_count, index, row, number, kept, active = 0, taken = 1
    cdef int64_t stride = cnp.PyArray_SIZE(limits) > 1
    cdef cnp.ndarray steps = new_vector(count, cnp.NPY_INT64), rows = new_vector(count, cnp.NPY_INT64)
    cdef cnp.ndarray rewards = np.empty((count, numbers)), scales = new_vector(numbers, cnp.NPY_FLOAT64)
    cdef int64_t* moving = <int64_t*>rows.data
    cdef int64_t* limit = <int64_t*>limits.data
    cdef double* sums = <double*>rewards.data
    cdef double* scale = <double*>scales.data
    cdef Place* place
    with nogil:
        for row in range(count):
            place = &starts.at[row]
            (<int64_t*>steps.data)[row] = place.row != NULL
            for number in range(numbers):
                sums[row * numbers + number] = 0 if place.row == NULL else read_reward(place.row, &layout.rewards[number])
            if place.row != NULL and (to_end or limit[row * stride] > 1):
                moving[active] = row
                active += 1
        while active:
            expect_all(view, cursors.at, moving, active, 1)
            for number in range(numbers):
                scale[number] = pow((<double*>gammas.data)[layout.rewards[number].field], taken)
            taken, kept = taken + 1, 0
            for index in range(active):
                row = moving[index]
                place = &cursors.at[row]
                if not advance(view, place):
                    continue
                for number in range(numbers):
                    sums[row * numbers + number] += scale[number] * read_reward(place.row, &layout.rewards[number])
                if taken <= limit[row * stride]:
                    ends.at[row], (<int64_t*>steps.data)[row] = place[0], taken
                if to_end or taken < limit[row * stride]:
                    moving[kept] = row
                    kept += 1
            active = kept
    if to_end:
        for row in range(count):
            if cursors.at[row].row != NULL and not flags_of(&cursors.at[row]) & ENDED:
                raise ArgumentError(f"id {starts.at[row].id} has no return to go: its episode has not finished")
    return ends, steps, rewards


def outcomes(Places starts not None, Places ends not None, cnp.ndarray ids not None):
    """terminated, truncated, is_first, mask and one step for each place, in the shape of `ids`."""
    cdef cnp.ndarray terminated = shaped_like(ids, cnp.NPY_BOOL), truncated = shaped_like(ids, cnp.NPY_BOOL)
    cdef cnp.ndarray is_first = shaped_like(ids, cnp.NPY_BOOL), mask = shaped_like(ids, cnp.NPY_BOOL)
    cdef cnp.ndarray steps = shaped_like(ids, cnp.NPY_INT64)
    cdef int64_t index
    cdef uint32_t flags
    cdef bint real, present
    for index in range(starts.count):
        real, present = (<int64_t*>ids.data)[index] >= 0, ends.at[index].row != NULL
        flags = flags_of(&ends.at[index]) if present else 0
        terminated.data[index], truncated.data[index] = flags & TERMINATED != 0, flags & TRUNCATED != 0
        mask.data[index], is_first.data[index] = real, real and flags_of(&starts.at[index]) & FIRST != 0
        (<int64_t*>steps.data)[index] = present
    return terminated, truncated, is_first, mask, steps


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


def sequences(View view not None, cnp.ndarray anchors not None, int64_t before, int64_t length, bint cross, bint edge):
    """The ids of `before` steps ahead of each anchor and `length` from it, and the ids to read at those places."""
    cdef Places places = view.locate(anchors), cursors
    cdef int64_t width = before + length, count = places.count, direction, active, kept, index, row, column
    cdef cnp.ndarray ids = np.full((*(<object>anchors).shape, width), -1, np.int64), rows = new_vector(count, cnp.NPY_INT64)
    cdef cnp.ndarray sources = ids.copy() if edge else ids
    cdef int64_t* moving = <int64_t*>rows.data
    cdef int64_t* table = <int64_t*>ids.data
    cdef int64_t* source = <int64_t*>sources.data
    cdef Place* place
    cdef bint moved
    for direction in (-1, 1):
        cursors = copy_of(places)
        with nogil:
            for row in range(count):
                moving[row], table[row * width + before] = row, places.at[row].id
            active, column = count, before + direction
            while active and 0 <= column < width:
                expect_all(view, cursors.at, moving, active, direction)
                kept = 0
                for index in range(active):
                    row = moving[index]
                    place = &cursors.at[row]
                    if direction > 0:
                        moved = view.forward(place) if cross else advance(view, place)
                    else:
                        moved = view.backward(place) if cross else previous_in_episode(view, place)
                    if moved:
                        table[row * width + column], moving[kept] = place.id, row
                        kept += 1
                active, column = kept, column + direction
            if edge:
                for row in range(count):
                    for column in range(0 if direction < 0 else before, before if direction < 0 else width):
                        index = row * width + column
                        source[index] = table[index] if table[index] >= 0 else cursors.at[row].id
    return ids, sources


def which_fit(View view not None, cnp.ndarray ids not None, int64_t before, int64_t after, bint finished, int64_t budget):
    """Which ids have this many steps of their episode around them, and if asked a finished episode.

    Returns None rather than walk more than `budget` steps.
    """
    cdef Places places = view.locate(ids)
    cdef cnp.ndarray fit = shaped_like(ids, cnp.NPY_BOOL)
    cdef int64_t index, behind, ahead
    cdef Place place
    with nogil:
        for index in range(places.count):
            place, behind, ahead = places.at[index], 0, 0
            while behind < before and previous_in_episode(view, &place):
                behind += 1
            place = places.at[index]
            while behind == before and (finished or ahead < after) and advance(view, &place):
                ahead += 1
            fit.data[index] = behind == before and ahead >= after and (not finished or flags_of(&place) & ENDED != 0)
            budget -= behind + ahead
            if budget < 0:
                break
    return fit if budget >= 0 else None


def all_that_fit(View view not None, int64_t before, int64_t after, bint finished):
    """`which_fit` for every live id, in two passes over the rows."""
    cdef int64_t count = view.head - view.first, index, back
    cdef cnp.ndarray fit = np.ones(count, bool), ended = np.zeros(count, bool), counts = np.zeros(count, np.uint32)
    cdef uint32_t* steps = <uint32_t*>counts.data
    cdef uint8_t* fits = <uint8_t*>fit.data
    cdef uint8_t* ends = <uint8_t*>ended.data
    cdef Place place
    with nogil:
        for index in range(count):
            view.find(&place, view.first + index)
            back = (<Row*>place.row).back
            if 0 < back <= index and not flags_of(&place) & FIRST:
                steps[index] = min(steps[index - back] + 1LL, before)
            fits[index] = steps[index] >= before
    counts[:] = 0
    with nogil:
        for index in range(count - 1, -1, -1):
            view.find(&place, view.first + index)
            back = (<Row*>place.row).back
            ends[index] |= flags_of(&place) & ENDED != 0
            if 0 < back <= index and not flags_of(&place) & FIRST:
                steps[index - back], ends[index - back] = min(steps[index] + 1LL, after), ends[index]
            if steps[index] < after or (finished and ends[index] == 0):
                fits[index] = 0
    return fit


def episode_from(View view not None, int64_t id):
    """An episode's ids and summed rewards from this step on, the marks of its last row, and whether its stream goes on."""
    cdef Layout layout = view.layout
    cdef cnp.ndarray sums = np.zeros(layout.reward_count), ids
    cdef int64_t length = 0, index, number
    cdef Place start, place
    view.find(&start, id)
    with nogil:
        place = start
        while True:
            length += 1
            for number in range(layout.reward_count):
                (<double*>sums.data)[number] += read_reward(place.row, &layout.rewards[number])
            if not advance(view, &place):
                break
    ids, place = new_vector(length, cnp.NPY_INT64), start
    with nogil:
        for index in range(length):
            if index:
                advance(view, &place)
            (<int64_t*>ids.data)[index] = place.id
    cdef uint32_t marks = (<Row*>place.row).marks
    return ids, sums, marks, not marks & ENDED and view.forward(&place) == 1
