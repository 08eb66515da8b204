"""The updated values of one field in one chunk: a file of slots, and a table that gives each row its current slot.

A value is written to a free slot and then entered in the table, so a kill leaves the old value or the new one. The slot
with a row's newest durable value is not reused until a later value is durable, so power loss finds one of the two.
"""

import numpy as np

cimport cython
from libc.string cimport memcpy

from diskreplay.storage.format.checksum cimport hash_bytes, mix
from diskreplay.storage.system.machine cimport fence, load, store, store32
from diskreplay.storage.system.mapping cimport Mapping
from diskreplay.storage.system.workers cimport need_to_be_alone

cnp.import_array()

cdef enum:
    ATTEMPTS = 100_000  # a read is repeated only if the row was updated during it

HEADER_BYTES = HEADER


def header_words(Mapping mapping not None):
    """The header as an array. It can be assigned to only if the mapping is writable."""
    cdef cnp.npy_intp count = HEADER // 8
    cdef cnp.ndarray words = cnp.PyArray_SimpleNewFromData(1, &count, cnp.NPY_INT64, mapping.start)
    cnp.set_array_base(words, mapping)
    return words


def slot_dtype(int64_t value_size):
    return np.dtype({
        "names": ["version", "row", "fallback"], "formats": ["<i8", "<u4", "<u4"], "offsets": [0, 8, 12],
        "itemsize": (VALUE_OFFSET + value_size + 7) // 8 * 8,
    })


cdef inline uint32_t checksum_of(int64_t version, int64_t row, const uint8_t* value, int64_t size) noexcept nogil:
    return <uint32_t>mix(mix(version, row), hash_bytes(value, size))


cdef inline bint matches_checksum(const Slot* slot, int64_t size) noexcept nogil:
    return slot.version > 0 and slot.checksum == checksum_of(slot.version, slot.row, <uint8_t*>slot + VALUE_OFFSET, size)


cdef inline bint is_outgrown(Slots slots, int64_t row) noexcept nogil:
    """Whether the table must be mapped again to see this row."""
    return slots.header == NULL or slots.rows <= row < load(&slots.header[<int>HeaderWord.ROWS])


def sound_slots(cnp.ndarray slots not None, int64_t value_size):
    """Which of these contiguous slots match their checksums."""
    cdef cnp.ndarray sound = np.empty(len(slots), bool)
    cdef int64_t index, count = len(slots), size = cnp.PyArray_ITEMSIZE(slots)
    with nogil:
        for index in range(count):
            sound.data[index] = matches_checksum(<Slot*>(slots.data + index * size), value_size)
    return sound


@cython.final
cdef class Slots:
    """`files.map()` gives the bytes of the file of slots and the table, as large as they are at that moment."""

    def __cinit__(self, files, int64_t value_size):
        self.files, self.value_size, self.slot_size = files, value_size, slot_dtype(value_size).itemsize

    cpdef int measure(self) except -1:
        need_to_be_alone()
        self.values, self.table_array = self.files.map()
        self.header, self.table = <int64_t*>self.values.data, <uint32_t*>self.table_array.data
        self.rows, self.room = len(self.table_array), (len(self.values) - HEADER) // self.slot_size
        return 0

    def expire(self):
        """The files may have been replaced."""
        self.header, self.rows, self.room = NULL, 0, 0

    cdef int damaged(self) except -1 nogil:
        with gil:
            raise self.files.damage("an updated value in it cannot be read")

    cdef Slot* slot(self, int64_t number) except NULL nogil:
        if number > self.room:
            with gil:
                self.measure()
        if not 0 < number <= self.room:
            self.damaged()
        return mapped_slot(self, number)

    cdef bint read(self, int64_t row, uint8_t* target) except -1 nogil:
        """Returns False, with the target as it was, if the row has not been updated."""
        cdef uint32_t number
        cdef int attempt
        if is_outgrown(self, row):
            with gil:
                self.measure()
        for attempt in range(ATTEMPTS):
            number = current(self, row)
            if number == 0:
                return False
            self.slot(number)  # which maps the file again if it has grown
            if read_if_steady(self, row, number, target):
                return True
        return self.damaged()

    def damaged_rows(self):
        """The rows whose current value does not match its checksum."""
        cdef int64_t row
        self.measure()
        return [row for row in range(self.rows) if not self.is_sound(row)]

    cdef bint is_sound(self, int64_t row) except -1:
        """Whether the row's updated value, if it has one, matches its checksum."""
        cdef int64_t version
        cdef uint32_t number
        cdef bint matches
        cdef Slot* slot
        if is_outgrown(self, row):
            self.measure()
        while True:
            number = current(self, row)
            if number > self.room:
                self.measure()
            if not 0 < number <= self.room:
                return number == 0
            slot = self.slot(number)
            version = load(&slot.version)
            matches = slot.row == row and matches_checksum(slot, self.value_size)
            fence()
            if matches or (current(self, row) == number and load(&slot.version) == version):
                return matches

    cdef bint needs_new_slot(self, int64_t row) except -1:
        """Whether writing this row leaves no slot free."""
        cdef uint32_t number = current(self, row)
        if number == 0:
            return True
        cdef Slot* slot = self.slot(number)
        return slot.fallback == 0 and slot.version <= self.header[<int>HeaderWord.DURABLE_CHANGES]

    cdef int write(self, int64_t row, const uint8_t* value) except -1:
        """The lock for changes must be held, and both files must have room. A kill at any point only wastes a slot."""
        cdef uint32_t old = current(self, row), fallback = 0, freed = 0
        cdef Slot* slot
        if row >= self.rows:
            self.damaged()
        if old:
            slot = self.slot(old)
            if slot.version <= self.header[<int>HeaderWord.DURABLE_CHANGES]:
                fallback, freed = old, slot.fallback
            else:
                fallback, freed = slot.fallback, old
        cdef int64_t number = self.header[<int>HeaderWord.FREE_SLOT] or self.header[<int>HeaderWord.USED] + 1
        cdef int64_t version = self.header[<int>HeaderWord.CHANGES] + 1
        slot = self.slot(number)
        store(&self.header[<int>HeaderWord.CHANGES], version)
        store(&self.header[<int>HeaderWord.ROWS], max(self.rows, self.header[<int>HeaderWord.ROWS]))
        store(&self.header[<int>HeaderWord.FREE_SLOT], 0)
        store(&self.header[<int>HeaderWord.USED], max(number, self.header[<int>HeaderWord.USED]))
        store(&slot.version, 0)
        fence()
        slot.row, slot.fallback = row, fallback
        memcpy(<uint8_t*>slot + VALUE_OFFSET, value, self.value_size)
        slot.checksum = checksum_of(version, row, <uint8_t*>slot + VALUE_OFFSET, self.value_size)
        store(&slot.version, version)
        store32(&self.table[row], number)
        store(&self.header[<int>HeaderWord.FREE_SLOT], freed)
        return 0
