"""Reads and writes the updated values of a batch of ids, across the chunks of a view."""

import numpy as np

cimport numpy as cnp
from cpython.ref cimport PyObject

from diskreplay.storage.format.slots cimport HeaderWord, Slots, current, mapped_slot, read_if_steady
from diskreplay.storage.read.view cimport slots_of
from diskreplay.storage.system.machine cimport prefetch
from diskreplay.storage.system.mapping cimport Request, request, send

cnp.import_array()

cdef enum:
    BURST = 256  # places whose pages are looked up together


cdef void expect_updates(View view, const Place* places, int64_t count, int column) noexcept nogil:
    """Start fetching the places' entries in the table, and then their slots."""
    cdef const uint8_t* addresses[BURST]
    cdef PyObject* files[BURST]
    cdef int64_t rows[BURST]
    cdef int64_t index, found, size = 0, done = 0
    cdef Request pending = Request(0, 0)
    while done < count:
        found = 0
        while done < count and found < BURST:
            files[found] = NULL if places[done].row == NULL else slots_of(view, places[done].chunk, column)
            if files[found] != NULL:
                rows[found] = places[done].id - view.firsts[places[done].chunk]
                addresses[found] = <uint8_t*>((<Slots>files[found]).table + rows[found])
                size = (<Slots>files[found]).slot_size
                found += 1
            done += 1
        # The processor looks up several pages at once only if their prefetches follow each other closely.
        for index in range(found):
            prefetch(addresses[index])
        for index in range(found):
            addresses[index] = <uint8_t*>mapped_slot(<Slots>files[index], current(<Slots>files[index], rows[index]))
        for index in range(found):
            prefetch(addresses[index])
            prefetch(addresses[index] + min(size - 1, 64))
        for index in range(found if view.cold else 0):
            if addresses[index] != NULL:
                request(&pending, addresses[index], size)
    send(&pending)


cdef int apply_updates(View view, const Place* places, int64_t count, int column, uint8_t* target) except -1 nogil:
    """Put each place's updated value, if it has one, over the value that is in the target."""
    cdef int64_t index, row, size = view.layout.columns[column].size
    cdef PyObject* slots
    for index in range(count):
        slots = NULL if places[index].row == NULL else slots_of(view, places[index].chunk, column)
        if slots != NULL:
            row = places[index].id - view.firsts[places[index].chunk]
            if not read_if_steady(<Slots>slots, row, current(<Slots>slots, row), target + index * size):
                (<Slots>slots).read(row, target + index * size)
    return 0


def shortfalls(View view not None, cnp.ndarray ids not None, int column):
    """For each chunk whose files are too small to take these ids' values: its index, and the rows and slots needed."""
    cdef int64_t index, chunk, row, id
    cdef cnp.ndarray table = np.zeros(2 * view.count, np.int64)
    cdef int64_t* rows = <int64_t*>table.data
    cdef int64_t* fresh = rows + view.count
    cdef PyObject* slots
    for index in range(cnp.PyArray_SIZE(ids)):
        id = (<int64_t*>ids.data)[index]
        if id >= view.first:
            chunk = view.chunk_of(id)
            row, slots = id - view.firsts[chunk], slots_of(view, chunk, column)
            if slots != NULL and (<Slots>slots).header == NULL:
                (<Slots>slots).measure()
            rows[chunk] = max(rows[chunk], row + 1)
            fresh[chunk] += slots == NULL or (<Slots>slots).needs_new_slot(row)
    found = []
    for chunk in range(view.count):
        if rows[chunk]:
            slots, needed = slots_of(view, chunk, column), min(fresh[chunk], rows[chunk]) + 1
            if slots != NULL:
                needed += (<Slots>slots).header[<int>HeaderWord.USED]
            if slots == NULL or rows[chunk] > (<Slots>slots).rows or needed > (<Slots>slots).room:
                found.append((chunk, rows[chunk], needed))
    return found


def write_values(View view not None, cnp.ndarray ids not None, dict arrays):
    """Write contiguous arrays, given by column, for the ids that are live. Returns how many those are."""
    cdef int64_t index, chunk, id, size, count = 0
    cdef cnp.ndarray array
    cdef PyObject* slots
    cdef int column
    for column, array in arrays.items():
        size, count = view.layout.columns[column].size, 0
        for index in range(cnp.PyArray_SIZE(ids)):
            id = (<int64_t*>ids.data)[index]
            if id >= view.first:
                chunk = view.chunk_of(id)
                slots = slots_of(view, chunk, column)
                assert slots != NULL
                (<Slots>slots).write(id - view.firsts[chunk], <uint8_t*>array.data + index * size)
                count += 1
    return count
