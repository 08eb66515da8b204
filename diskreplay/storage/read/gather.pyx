"""Copies the values of a batch out of chunks and into arrays."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

import numpy as np

from diskreplay.errors import ArgumentError
from diskreplay.storage.format.values import blank, from_blob

from diskreplay.storage.columns.overlays cimport apply_updates, expect_updates
from diskreplay.storage.format.layout cimport BLOB, CODED, IMAGES, INLINE, RAW, Ref, read_ref, reorder
from diskreplay.storage.read.frames cimport nothing_decoded, read_blob, read_frames
from diskreplay.storage.read.images cimport decode_images, read_files
from diskreplay.storage.read.pool cimport new_array
from diskreplay.storage.read.view cimport Mapped, Place, may_be_updated, prefetch_value
from diskreplay.storage.system.machine cimport copy_small, prefetch, read32
from diskreplay.storage.system.mapping cimport Request, request, send

cnp.import_array()

cdef enum:
    AHEAD = 12  # rows whose values are on their way from memory
    SHORT_VALUE = 1024  # bytes; the processor does not fetch the rest of a value this short by itself
    BURST = 256  # short values whose pages are looked up together
    RECORDS_GUESS = 16384

cdef uint8_t ZEROS[SHORT_VALUE]  # what padding is copied from


@cython.final
cdef class Selection:
    """The values that a read wants. Each entry is a column's index, and whether it wants its own and its next value.

    A read calls `prepare`. Then it calls `expect`, `copy` and `update` for each stretch of its places, perhaps on
    several threads, and lastly `finish`. Own values come from `starts`, and next values from `ends`.
    """

    def __cinit__(self, Layout layout not None, entries, bint check):
        cdef Entry entry
        cdef Target* target
        self.layout, self.entries = layout, [Entry(layout, *given) for given in entries]
        self.targets = <Target*>PyMem_Calloc(len(layout.leaves) + 1, sizeof(Target))
        self.columns = <int*>PyMem_Calloc(len(self.entries) + 1, sizeof(int))
        if self.targets == NULL or self.columns == NULL:
            raise MemoryError
        for entry in self.entries:
            self.columns[self.count], target = entry.index, &self.targets[entry.index]
            self.count += 1
            target.wanted, target.start = entry.wanted, nothing_decoded(entry.column)
            if entry.column.kind not in (BLOB, IMAGES):
                self.row_bytes += entry.column.size * (entry.wanted[0] + entry.wanted[1])
            if check and entry.column.kind in (RAW, CODED):
                target.is_left_to_checker = entry.column.planes == 1 and not is_short(entry.column)

    def __dealloc__(self):
        PyMem_Free(self.targets)
        PyMem_Free(self.columns)

    cdef list prepare(self, cnp.ndarray ids, list out, bint decode):
        """The arrays to fill, in the entries' order and led by the axes of `ids`. None stands for a list."""
        cdef Entry entry
        cdef list results = []
        cdef uint8_t* data
        cdef int side
        for entry in self.entries:
            for side in range(2):
                if entry.wanted[side]:
                    array = entry.target(ids, None if out is None else out[len(results)], side, decode)
                    results.append(array)
                    data = NULL if array is None else <uint8_t*>cnp.PyArray_DATA(array)
                    self.targets[entry.index].arrays[side] = data
        return results

    cdef void expect(self, View view, Places starts, int64_t start, int64_t stop) noexcept nogil:
        """Updated values are found by id, so they can be on their way together with the rows."""
        cdef int index
        for index in range(self.count if view.has_updates else 0):
            if may_be_updated(view, self.columns[index]):
                expect_updates(view, starts.at + start, stop - start, self.columns[index])

    cdef int copy(self, View view, Places starts, Places ends, int64_t start, int64_t stop) except -1 nogil:
        cdef const Place* places[2]
        cdef const Column* column
        cdef Target* target
        cdef int index
        places[0], places[1] = starts.at, ends.at
        for index in range(self.count if view.cold else 0):
            column, target = &self.layout.columns[self.columns[index]], &self.targets[self.columns[index]]
            if column.kind != INLINE:
                request_values(view, places, column, target.wanted, start, stop)
        for index in range(self.count):
            column, target = &self.layout.columns[self.columns[index]], &self.targets[self.columns[index]]
            if column.kind == INLINE:
                copy_inline(starts.at, column, target.arrays[0], start, stop)
            elif is_short(column):
                copy_short(view, places, column, target, start, stop)
            elif column.kind in (RAW, CODED):
                copy_frames(view, places, column, target, start, stop)
        return 0

    cdef int update(self, View view, Places starts, int64_t start, int64_t stop) except -1 nogil:
        cdef const Column* column
        cdef uint8_t* array
        cdef int index
        for index in range(self.count if view.has_updates else 0):
            column, array = &self.layout.columns[self.columns[index]], self.targets[self.columns[index]].arrays[0]
            if may_be_updated(view, self.columns[index]) and array != NULL:
                apply_updates(view, starts.at + start, stop - start, self.columns[index], array + start * column.size)
        return 0

    cdef int finish(self, View view, Places starts, Places ends, cnp.ndarray ids, list results, bint decode) except -1:
        """What needs the GIL: lists and JPEG files."""
        cdef int side, index = 0
        cdef Entry entry
        for entry in self.entries:
            for side in range(2):
                if entry.wanted[side] and entry.gives_lists(decode):
                    results[index] = entry.read_blobs(view, ends if side else starts, ids, side)
                index += entry.wanted[side]
            if entry.column.kind == IMAGES and decode:
                decode_images(view, starts, ends, entry.column, self.targets[entry.index].arrays)
        return 0


@cython.final
cdef class Entry:
    cdef Column* column
    cdef int index
    cdef bint wanted[2]
    cdef object leaf
    cdef cnp.dtype dtype
    cdef int axes
    cdef cnp.npy_intp shape[16]

    def __cinit__(self, Layout layout, int index, bint own, bint following):
        self.index, self.column, self.leaf = index, &layout.columns[index], layout.leaves[index]
        self.wanted[0], self.wanted[1] = own, following
        if self.column.kind != BLOB:
            self.dtype, self.axes = self.leaf.field.dtype, len(self.leaf.field.shape)
            for axis, length in enumerate(self.leaf.field.shape):
                self.shape[axis] = length

    cdef str name(self, bint following):
        return "/".join(self.leaf.next_path if following else self.leaf.path)

    cdef bint gives_lists(self, bint decode) noexcept:
        return self.column.kind == BLOB or (self.column.kind == IMAGES and not decode)

    cdef object target(self, cnp.ndarray ids, given, bint following, bint decode):
        cdef cnp.npy_intp shape[96]
        cdef int leading = cnp.PyArray_NDIM(ids), axes = leading + self.axes
        if self.gives_lists(decode):
            if not (given is None or isinstance(given, list) or leading == 0):
                raise ArgumentError(f"out[{self.name(following)!r}] must be a list, not {type(given).__name__}")
            return None
        memcpy(shape, cnp.PyArray_DIMS(ids), leading * sizeof(cnp.npy_intp))
        memcpy(shape + leading, self.shape, self.axes * sizeof(cnp.npy_intp))
        if given is None:
            return new_array(axes, shape, self.dtype)
        if not (
            isinstance(given, cnp.ndarray) and cnp.PyArray_ISCARRAY(given) and cnp.PyArray_NDIM(given) == axes
            and cnp.PyArray_CompareLists(cnp.PyArray_DIMS(given), shape, axes) and given.dtype == self.dtype
        ):
            found = f"{given.dtype} {given.shape}" if isinstance(given, cnp.ndarray) else type(given).__name__
            raise ArgumentError(
                f"out[{self.name(following)!r}] must be a writable, contiguous "
                f"NumPy array of {self.dtype} {(<object>ids).shape + self.leaf.field.shape}, not {found}"
            )
        return given

    cdef object read_blobs(self, View view, Places places, cnp.ndarray ids, bint following):
        cdef int64_t index
        field = self.leaf.field
        if self.column.kind == IMAGES:
            return read_files(view, places, self.column, following, field.stack_axis is not None, ids)
        found = np.empty(places.count, object)
        for index in range(places.count):
            if places.at[index].row == NULL:
                found[index] = blank(field)
                continue
            blob = read_blob(view, &places.at[index], self.column, following)
            try:
                found[index] = from_blob(blob, field)
            except (ValueError, OverflowError, RecursionError):
                view.damaged(&places.at[index], True)
        return found.reshape((<object>ids).shape).tolist()


cdef inline bint is_short(const Column* column) noexcept nogil:
    return column.kind == RAW and column.frames == 1 and column.size <= SHORT_VALUE


cdef void copy_inline(
    const Place* places, const Column* column, uint8_t* target, int64_t start, int64_t stop
) noexcept nogil:
    cdef int64_t index, size = column.size, offset = column.offset
    for index in range(start, stop):
        if places[index].row == NULL:
            memset(target + index * size, 0, size)
        elif column.fill != NULL:
            copy_small(target + index * size, column.fill, size)
        else:
            copy_small(target + index * size, places[index].row + offset, size)


cdef int copy_short(
    View view, const Place** places, const Column* column, const Target* target, int64_t start, int64_t stop
) except -1 nogil:
    """Vectors, whose time is all in waiting for memory. Both what is read and what is written are fetched ahead."""
    cdef const uint8_t* sources[2][BURST]
    cdef int64_t index, side, count, size = column.size
    cdef uint8_t* own = target.arrays[0]
    cdef uint8_t* following = target.arrays[1]
    while start < stop:
        count = min(stop - start, <int64_t>BURST)
        for side in range(2):
            if target.wanted[side]:
                find_short(view, places[side] + start, count, column, side, sources[side])
        # The processor looks up several pages at once only if their prefetches follow each other closely.
        for index in range(count):
            if own != NULL:
                prefetch(sources[0][index])
            if following != NULL:
                prefetch(sources[1][index] + size - 1)
        for index in range(-AHEAD, count):
            if own != NULL:
                copy_one_fetch_another(own + start * size, sources[0], index, count, size)
            if following != NULL:
                copy_one_fetch_another(following + start * size, sources[1], index, count, size)
        start += count
    return 0


cdef int find_short(
    View view, const Place* places, int64_t count, const Column* column, bint following, const uint8_t** sources
) except -1 nogil:
    cdef int64_t index, at, size = column.size, offset = column.offset + following * column.ref_size
    cdef const Mapped* chunk
    for index in range(count):
        sources[index] = ZEROS
        if places[index].row != NULL:
            chunk, at = view.mapped[places[index].chunk], read32(places[index].row + offset)
            if at + size > chunk.data_size:
                view.damaged(&places[index], True)
            sources[index] = chunk.data + at
    return 0


cdef inline void copy_one_fetch_another(
    uint8_t* target, const uint8_t** sources, int64_t index, int64_t count, int64_t size
) noexcept nogil:
    if index + AHEAD < count:
        prefetch_lines(sources[index + AHEAD], size)
        prefetch_lines(target + (index + AHEAD) * size, size)
    if index >= 0:
        memcpy(target + index * size, sources[index], size)


cdef inline void prefetch_lines(const uint8_t* start, int64_t size) noexcept nogil:
    cdef uintptr_t line = <uintptr_t>start & ~63
    while line < <uintptr_t>start + size:
        prefetch(<void*>line)
        line += 64


cdef int copy_frames(
    View view, const Place** places, const Column* column, const Target* target, int64_t start, int64_t stop
) except -1 nogil:
    cdef int64_t index, side, size = column.size, turn = 0
    cdef Decoded last = target.start
    cdef const Place* place
    cdef uint8_t* value
    cdef uint8_t* spare = <uint8_t*>malloc(2 * size) if column.planes > 1 else NULL
    if column.planes > 1 and spare == NULL:
        raise MemoryError
    try:
        for index in range(start - AHEAD, stop):
            for side in range(2):
                if target.arrays[side] == NULL:
                    continue
                if index + AHEAD < stop:
                    prefetch_value(view, places[side] + index + AHEAD, column, side)
                if index < start:
                    continue
                place, value = places[side] + index, target.arrays[side] + index * size
                if place.row == NULL:
                    memset(value, 0, size)
                elif target.is_left_to_checker:
                    pass
                elif spare == NULL:
                    read_frames(view, place, column, side, value, &last)
                else:
                    turn = size - turn
                    read_frames(view, place, column, side, spare + turn, &last)
                    reorder(value, spare + turn, column, False)
    finally:
        free(spare)
    return 0


cdef void request_values(
    View view, const Place** places, const Column* column, const bint* wanted, int64_t start, int64_t stop
) noexcept nogil:
    """Ask the disk for everything at once, so that it works on many reads at a time."""
    cdef Request pending = Request(0, 0), second = Request(0, 0)
    cdef int64_t index, side, head_size, tail_start, tail_size
    cdef const Place* place
    cdef const Mapped* chunk
    cdef Ref ref
    for index in range(start, stop):
        for side in range(2):
            place = places[side] + index
            if place.row == NULL or not wanted[side]:
                continue
            chunk, ref = view.mapped[place.chunk], read_ref(place.row, column, side)
            if column.kind == RAW:
                head_size = min(<int64_t>ref.count, column.frames) * column.frame_size
                tail_start, tail_size = ref.other, column.size - head_size
            else:
                head_size, tail_size = <int64_t>ref.other - ref.start, 0
                if column.kind == IMAGES and column.frames > 1:
                    head_size = 4  # the files of a stack lie apart, and are asked for as they are found
                elif column.kind != BLOB and head_size > 2 * RECORDS_GUESS + column.size:  # in several extents
                    head_size = tail_size = RECORDS_GUESS
                    tail_start = ref.other - tail_size
            if 0 < head_size <= chunk.data_size - ref.start:
                request(&pending, chunk.data + ref.start, head_size)
            if tail_size > 0 and tail_start + tail_size <= chunk.data_size:
                request(&second, chunk.data + tail_start, tail_size)
    send(&pending)
    send(&second)
