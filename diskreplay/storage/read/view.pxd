cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from diskreplay.storage.format.layout cimport FIRST, Column, Layout, Row
from diskreplay.storage.system.machine cimport prefetch, read32
from diskreplay.storage.system.mapping cimport Mapping, Request

cdef struct Mapped:
    uint8_t* rows  # NULL until the files are mapped
    int64_t row_count  # how many rows the file has room for
    uint8_t* data
    int64_t data_size
    # Entries are the rows whose stream comes from an earlier chunk. They are indexed here by their predecessor's id.
    int64_t reach  # no entry has an older predecessor
    int64_t entries_end  # no entry lies at or past this row
    int64_t scanned
    int32_t* entries
    int64_t entry_count
    int64_t entry_mask
    const uint8_t* ends  # two flags a row, for ends that were given after the fact; or NULL
    PyObject** slots  # by column, the Slots of its updated values or NULL; itself NULL if the chunk has none

cdef struct Place:
    int64_t id
    uint8_t* row  # NULL for a place with no step
    int64_t chunk


cdef class Chunk:
    cdef Mapped mapped
    cdef Mapping rows, data
    cdef readonly object files
    cdef object ends
    cdef dict slots


cdef class Places:
    cdef Place* at
    cdef readonly int64_t count


@cython.final
cdef class View:
    cdef readonly Layout layout
    cdef readonly list chunks
    cdef Mapped** mapped
    cdef int64_t* firsts  # one more than there are chunks
    cdef int64_t count
    cdef double chunks_per_id
    cdef int64_t stride  # the distance to a stream's next row, as last seen
    cdef public int64_t first, head
    cdef public bint cold  # whether rows and values should be asked of the disk before they are read
    cdef public bint waits_for_disk  # whether the last read was seen to do so
    # What lies beside the chunks. A ColumnReader sets these.
    cdef public object episodes
    cdef public bint has_marks, has_discards, has_ends, has_updates, has_new_rewards
    cdef public uint64_t updated_columns  # a bit for each, modulo 64
    cdef uint8_t* extended_row

    cdef int64_t chunk_of(self, int64_t id) noexcept nogil
    cdef int map_chunk(self, int64_t index, int64_t id) except -1 nogil
    cdef int find(self, Place* place, int64_t id) except -1 nogil
    cdef int forward_to_later_chunk(self, Place* place) except -1 nogil
    cdef int backward(self, Place* place) except -1 nogil
    cdef int find_all(
        self, Place* places, const int64_t* ids, int64_t count, bint padded, int64_t steps
    ) except -1 nogil
    cdef void request_rows(self, const Place* places, int64_t count, int64_t steps) noexcept nogil
    cdef int request_around(self, Places places, int64_t before, int64_t after) except -1 nogil
    cdef void expect(self, const Place* place, int direction, Request* pending) noexcept nogil
    cdef int64_t entry_after(self, int64_t index, int64_t id) except -2 nogil
    cdef int index_entries(self, int64_t index) except -1 nogil
    cdef int damaged(self, const Place* place, bint in_data) except -1 nogil
    cdef int check_live(self, int64_t id) except -1
    cdef const uint8_t* new_rewards(self, const Place* place) except NULL nogil
    cpdef Places locate(self, cnp.ndarray ids, bint padded=*)


cdef Places new_places(int64_t count)


cdef inline bint begins_episode(const Place* place) noexcept nogil:
    return (<Row*>place.row).marks & FIRST


cdef inline uint32_t flags_of(View view, const Place* place) noexcept nogil:
    cdef uint32_t flags = (<Row*>place.row).marks & 0xFF
    cdef int64_t row
    if view.has_ends and view.mapped[place.chunk].ends != NULL:
        row = place.id - view.firsts[place.chunk]
        flags |= view.mapped[place.chunk].ends[row >> 2] >> 2 * (row & 3) & 3
    return flags


cdef inline PyObject* slots_of(View view, int64_t chunk, int column) noexcept nogil:
    return NULL if view.mapped[chunk].slots == NULL else view.mapped[chunk].slots[column]


cdef inline bint may_be_updated(View view, int column) noexcept nogil:
    return view.updated_columns >> column % 64 & 1


cdef inline const uint8_t* rewards_of(View view, const Place* place) except NULL nogil:
    """A row that has the step's current rewards at their offsets. It is good until the next call."""
    return view.new_rewards(place) if view.has_new_rewards else place.row


cdef inline int forward(View view, Place* place) except -1 nogil:
    """Move to the stream's next row, if it has one."""
    cdef int64_t distance = (<Row*>place.row).forward, id = place.id + distance, index = place.chunk
    cdef uint8_t* row = place.row + distance * view.layout.row_size
    if distance and id < view.head and id < view.firsts[index + 1]:
        if id - view.firsts[index] >= view.mapped[index].row_count:
            view.map_chunk(index, id)
        # A writer that died before committing leaves a link to a row that another stream then took.
        if (<Row*>row).back == distance:
            place.id, place.row = id, row
            return 1
    return view.forward_to_later_chunk(place)


cdef inline int next_in_episode(View view, Place* place) except -1 nogil:
    cdef Place following = place[0]
    if not forward(view, &following) or begins_episode(&following):
        return 0
    place[0] = following
    return 1


cdef inline int previous_in_episode(View view, Place* place) except -1 nogil:
    return 0 if begins_episode(place) else view.backward(place)


cdef inline int note_walked(View view, int64_t steps) except -1 nogil:
    """Keeps a walk along a very long episode from holding all its rows as resident memory."""
    if steps % (1 << 18) == 0:
        with gil:
            view.unmap_rows()
    return 0


cdef inline void prefetch_value(View view, const Place* place, const Column* column, bint following) noexcept nogil:
    """The start of a value in the data file. The processor fetches the rest of a long one by itself."""
    cdef const uint8_t* start
    if place.row != NULL:
        start = view.mapped[place.chunk].data + read32(place.row + column.offset + following * column.ref_size)
        prefetch(start)
        if column.size > 80:
            prefetch(start + 64)
        prefetch(start + min(column.size - 1, 128))
