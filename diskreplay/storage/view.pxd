cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from diskreplay.storage.layout cimport FIRST, Layout, Row
from diskreplay.storage.mapping cimport Mapping, Request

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

cdef struct Place:
    int64_t id
    uint8_t* row  # NULL for a place with no step
    int64_t chunk


cdef class Chunk:
    cdef Mapped mapped
    cdef Mapping rows, data
    cdef readonly object files


cdef class Places:
    cdef Place* at
    cdef readonly int64_t count


cdef class View:
    cdef readonly Layout layout
    cdef readonly list chunks
    cdef Mapped** mapped
    cdef int64_t* firsts  # one more than there are chunks
    cdef int64_t count
    cdef double chunks_per_id
    cdef public int64_t first, head
    cdef public bint cold

    cdef int64_t chunk_of(self, int64_t id) noexcept nogil
    cdef int map_chunk(self, int64_t index, int64_t id) except -1 nogil
    cdef int find(self, Place* place, int64_t id) except -1 nogil
    cdef int forward(self, Place* place) except -1 nogil
    cdef int backward(self, Place* place) except -1 nogil
    cdef void expect(self, const Place* place, int direction, Request* pending) noexcept nogil
    cdef int64_t entry_after(self, int64_t index, int64_t id) except -2 nogil
    cdef int index_entries(self, int64_t index) except -1 nogil
    cdef int damaged(self, const Place* place, bint in_data) except -1 nogil
    cpdef Places locate(self, cnp.ndarray ids, bint padded=*)


cdef Places new_places(int64_t count)


cdef inline uint32_t flags_of(const Place* place) noexcept nogil:
    return (<Row*>place.row).marks & 0xFF


cdef inline int next_in_episode(View view, Place* place) except -1 nogil:
    cdef Place following = place[0]
    if not view.forward(&following) or flags_of(&following) & FIRST:
        return 0
    place[0] = following
    return 1


cdef inline int previous_in_episode(View view, Place* place) except -1 nogil:
    return 0 if flags_of(place) & FIRST else view.backward(place)
