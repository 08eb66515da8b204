"""Passes over consecutive rows: their headers, their checksums, and the totals that summaries are made of."""

import numpy as np

cimport numpy as cnp
from libc.math cimport isnan
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from diskreplay.errors import DamagedStoreError

from diskreplay.storage.format.layout cimport (
    ENDED, FIRST, INLINE, JUMP_BYTES, MARK_CUT, MARK_DISCARDED, MASS_OFFSET, MORE, RAW, TERMINATED, TRUNCATED,
    WITH_ADDED, Column, Layout, Ref, Row, read_ref, read_reward,
)
from diskreplay.storage.system.machine cimport prefetch
from diskreplay.storage.system.mapping cimport Request, request, send
from diskreplay.storage.read.checking cimport Checker, matches_checksum, start_checking, stop_checking
from diskreplay.storage.read.pool cimport new_vector
from diskreplay.storage.read.view cimport (
    Place, Places, View, flags_of, next_in_episode, note_walked, previous_in_episode, rewards_of,
)

cnp.import_array()

HEADER = np.dtype({
    "names": ["checksum", "forward", "back", "flags", "marks"],
    "formats": ["<u4", "<u4", "<u4", "u1", "<u4"],
    "offsets": [0, 4, 8, 12, 12],
})
TERMINATED_FLAG, TRUNCATED_FLAG, FIRST_FLAG, MORE_FLAG = TERMINATED, TRUNCATED, FIRST, MORE
WITH_ADDED_FLAG, CUT_MARK, DISCARDED_MARK = WITH_ADDED, MARK_CUT, MARK_DISCARDED


cpdef int read_ahead(View view, int64_t start, int64_t end, bint with_data=False) except -1:
    """Chunks are mapped for random reads, so a pass must ask for its pages."""
    cdef Request pending = Request(0, 0)
    cdef Place place, last
    while start < end:
        view.find(&place, start)
        view.find(&last, min(end, view.firsts[place.chunk + 1]) - 1)
        with nogil:
            request(&pending, place.row, last.row - place.row + view.layout.row_size)
            if with_data:
                request(&pending, view.mapped[place.chunk].data, view.mapped[place.chunk].data_size)
            send(&pending)
        start = last.id + 1
    return 0


def headers(View view not None, int64_t start, int64_t end):
    cdef cnp.ndarray found = np.empty(end - start, HEADER)
    cdef Place place
    cdef int64_t id
    if end - start > 64:
        read_ahead(view, start, end)
    with nogil:
        for id in range(start, end):
            view.find(&place, id)
            memcpy(found.data + (id - start) * sizeof(Row), place.row, sizeof(Row))
    return found


def first_masses(View view not None, cnp.ndarray ids not None):
    """The masses that the rows were added with."""
    cdef Places places = view.locate(ids)
    cdef cnp.ndarray found = new_vector(places.count, cnp.NPY_FLOAT64)
    cdef int64_t index
    for index in range(places.count):
        memcpy(found.data + index * 8, places.at[index].row + MASS_OFFSET, 8)
    return found


def episode_past_chunk(View view not None, int64_t id):
    """The first id that this step's episode has in a later chunk, or None."""
    cdef Place place
    view.find(&place, id)
    cdef int64_t chunk = place.chunk
    while not flags_of(view, &place) & ENDED and next_in_episode(view, &place):
        if place.chunk != chunk:
            return place.id
    return None


def data_end(View view not None, int64_t start, int64_t end):
    """How much of their data file these rows refer to."""
    cdef int64_t id, index, following, used = 0, head_size
    cdef Column* column
    cdef Place place
    cdef Ref ref
    read_ahead(view, start, end)
    for id in range(start, end):
        view.find(&place, id)
        for index in range(view.layout.count):
            column = &view.layout.columns[index]
            for following in range((column.kind != INLINE) + column.observed):
                ref = read_ref(place.row, column, following)
                head_size = ref.count * column.frame_size
                if column.kind == RAW:
                    used = max(used, ref.start + head_size, ref.other + column.size - head_size)
                else:
                    used = max(used, ref.other + <int64_t>JUMP_BYTES)
    return used


def sound_rows(View view not None, int64_t start, int64_t end, bint stop_early=False):
    """Which rows, with all the values that they refer to, match their checksums."""
    cdef cnp.ndarray sound = np.zeros(end - start, bool)
    cdef Checker checker
    cdef Place place
    cdef int64_t id
    try:
        start_checking(&checker, view)
        for id in range(start, end):
            try:
                view.find(&place, id)
            except DamagedStoreError:
                break  # and so are the rows behind it
            try:
                sound.data[id - start] = (<Row*>place.row).checksum != 0 and matches_checksum(&checker, view, &place)
            except DamagedStoreError:
                pass
            if not sound.data[id - start]:
                if stop_early:
                    break
                stop_checking(&checker)  # what it remembers of this row's frames must not count against the next
                start_checking(&checker, view)
    finally:
        stop_checking(&checker)
    return sound


cdef inline void expect_earlier(View view, const Place* place) noexcept nogil:
    """Streams mostly take turns in a fixed order, so a walk back can start fetching the row of eight steps before."""
    cdef int64_t id = place.id - 8 * <int64_t>(<Row*>place.row).back, chunk
    if id >= view.first:
        chunk = view.chunk_of(id)
        if id - view.firsts[chunk] < view.mapped[chunk].row_count:
            prefetch(view.mapped[chunk].rows + (id - view.firsts[chunk]) * view.layout.row_size)
            prefetch(view.mapped[chunk].rows + (id - view.firsts[chunk] + 1) * view.layout.row_size - 1)


def totals(View view not None, int64_t start, int64_t end, cnp.ndarray hidden=None):
    """Counts of these rows' episodes, and the sums, return sums, least and greatest returns of each reward number.

    An episode is complete if it ends here and its start is live. The totals hold until `oldest` is evicted.
    Rows for which `hidden` is true are left out.
    """
    cdef Layout layout = view.layout
    cdef int64_t numbers = layout.reward_count, id, number, length, back, oldest = start
    cdef int64_t episodes = 0, terminated = 0, truncated = 0, complete = 0, complete_steps = 0
    cdef cnp.ndarray table = np.zeros((5, numbers))
    table[2], table[3] = np.inf, -np.inf
    cdef double* sums = <double*>table.data
    cdef double* returns = sums + numbers
    cdef double* least = sums + 2 * numbers
    cdef double* greatest = sums + 3 * numbers
    cdef double* running = sums + 4 * numbers
    cdef const char* skipped = NULL if hidden is None else hidden.data
    cdef const uint8_t* rewards
    cdef Place place
    read_ahead(view, start, end)
    with nogil:
        for id in range(start, end):
            if skipped != NULL and skipped[id - start]:
                continue
            view.find(&place, id)
            rewards = rewards_of(view, &place)
            back = (<Row*>place.row).back
            if flags_of(view, &place) & FIRST or id - back < view.first:
                episodes += 1
            else:
                oldest = min(oldest, id - back)
            for number in range(numbers):
                running[number] = read_reward(rewards, &layout.rewards[number])
                sums[number] += running[number]
            if not flags_of(view, &place) & ENDED:
                continue
            terminated += flags_of(view, &place) & TERMINATED
            truncated += flags_of(view, &place) & ENDED == TRUNCATED
            length = 1
            while previous_in_episode(view, &place):
                if flags_of(view, &place) & ENDED:
                    view.damaged(&place, False)
                length += 1
                expect_earlier(view, &place)
                note_walked(view, length)
                rewards = rewards_of(view, &place)
                for number in range(numbers):
                    running[number] += read_reward(rewards, &layout.rewards[number])
            if flags_of(view, &place) & FIRST:
                complete, complete_steps, oldest = complete + 1, complete_steps + length, min(oldest, place.id)
                for number in range(numbers):
                    returns[number] += running[number]
                    if isnan(running[number]) or running[number] < least[number]:
                        least[number] = running[number]
                    if isnan(running[number]) or running[number] > greatest[number]:
                        greatest[number] = running[number]
    return episodes, terminated, truncated, complete, complete_steps, oldest, table[:4].tobytes()
