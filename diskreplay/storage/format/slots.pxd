cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t

from diskreplay.storage.system.machine cimport copy_small, fence, load, load32

cdef enum:
    HEADER = 64
    VALUE_OFFSET = 20

# Each name is the index of a 64-bit word in the header of a file of marks or of values.
cpdef enum HeaderWord:
    MAGIC = 0
    CHANGES = 1  # counts what was written to the file
    USED = 2  # bytes of marks, or slots of values
    DURABLE_CHANGES = 3
    DURABLE_USED = 4
    FREE_SLOT = 5  # the slot that the next value goes to, or 0 for a new one
    COMPACTED = 6  # the size of a file of marks when it last held nothing outdated
    ROWS = 7  # that the table of a file of values has room for

cdef struct Slot:
    int64_t version  # the file's count of changes when this was written; 0 while it is being written
    uint32_t row
    uint32_t fallback  # the slot with the row's newest durable value before this one, or 0
    uint32_t checksum


@cython.final
cdef class Slots:
    cdef readonly object files
    cdef cnp.ndarray values, table_array
    cdef int64_t* header
    cdef uint32_t* table
    cdef int64_t rows, room, value_size, slot_size

    cpdef int measure(self) except -1
    cdef Slot* slot(self, int64_t number) except NULL nogil
    cdef bint read(self, int64_t row, uint8_t* target) except -1 nogil
    cdef bint is_sound(self, int64_t row) except -1
    cdef bint needs_new_slot(self, int64_t row) except -1
    cdef int write(self, int64_t row, const uint8_t* value) except -1
    cdef int damaged(self) except -1 nogil


cdef inline uint32_t current(Slots slots, int64_t row) noexcept nogil:
    return load32(&slots.table[row]) if row < slots.rows else 0


cdef inline Slot* mapped_slot(Slots slots, int64_t number) noexcept nogil:
    if not 0 < number <= slots.room:
        return NULL
    return <Slot*>(<uint8_t*>slots.header + HEADER + (number - 1) * slots.slot_size)


cdef inline bint read_if_steady(Slots slots, int64_t row, uint32_t number, uint8_t* target) noexcept nogil:
    """One attempt to copy the row's value from this slot. The target may be changed even if it fails."""
    cdef Slot* slot = mapped_slot(slots, number)
    if slot == NULL:
        return False
    cdef int64_t version = load(&slot.version)
    if version <= 0 or slot.row != row:
        return False
    copy_small(target, <uint8_t*>slot + VALUE_OFFSET, slots.value_size)
    fence()
    return current(slots, row) == number and load(&slot.version) == version
