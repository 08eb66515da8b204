# The checksum of one transition. It is computed inside the commit, where a call into Python would cost more than
# the whole of a small add. Every step is a bijection of the state, so no change to one word is lost on the way.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from diskreplay.storage.system.machine cimport prefetch, read64


cdef struct Lanes:
    uint64_t a, b, c, d


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept nogil:
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 32)


cdef inline uint64_t hash_bytes(const uint8_t* data, int64_t size) noexcept nogil:
    return hash_and_copy(data, size, NULL)


cdef inline uint64_t hash_and_copy(const uint8_t* data, int64_t size, uint8_t* copy) noexcept nogil:
    # A copy waits for memory, and hashing in the same loop takes little more time.
    cdef Lanes lanes = Lanes(1, 2, 3, 4)
    cdef int64_t at = 0
    while at + 32 <= size:
        lanes.a = mix(lanes.a, read64(data + at))
        lanes.b = mix(lanes.b, read64(data + at + 8))
        lanes.c = mix(lanes.c, read64(data + at + 16))
        lanes.d = mix(lanes.d, read64(data + at + 24))
        if copy != NULL:
            prefetch(data + at + 1024)
            prefetch(copy + at + 1024)
            memcpy(copy + at, data + at, 32)
        at += 32
    return finish_hash(lanes, data, size, copy)


cdef inline uint64_t finish_hash(Lanes lanes, const uint8_t* data, int64_t size, uint8_t* copy) noexcept nogil:
    # What is left after the last whole 32 bytes.
    cdef uint64_t rest = 0
    cdef int64_t at = size & ~<int64_t>31, index
    if copy != NULL:
        memcpy(copy + at, data + at, size - at)
    while at + 8 <= size:
        lanes.a = mix(lanes.a, read64(data + at))
        at += 8
    for index in range(size - at):
        rest |= <uint64_t>data[at + index] << (8 * index)
    return mix(mix(mix(mix(mix(size, lanes.a), lanes.b), lanes.c), lanes.d), rest)


cdef inline uint32_t row_checksum(const uint8_t* row, int64_t size, int64_t id, uint64_t content) noexcept nogil:
    # The first eight bytes are the checksum and the forward link, which is written later. Zero marks an unused row.
    cdef uint32_t folded = <uint32_t>mix(mix(content, id), hash_bytes(row + 8, size - 8))
    return folded if folded else 1
