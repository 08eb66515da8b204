cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from diskreplay.storage.format.layout cimport ENDED
from diskreplay.storage.read.view cimport Place, Places, View, flags_of, next_in_episode


@cython.final
cdef class Windows:
    cdef View view
    cdef Places starts, ends
    cdef cnp.ndarray ids, steps, terminated, truncated, is_first, mask
    # The rest is set only if rewards are summed.
    cdef cnp.ndarray sums, limits, gammas, powers
    cdef int64_t most, fields, known
    cdef bint to_end

    cdef int sum_rewards(self, int64_t most, cnp.ndarray limits, cnp.ndarray gammas, bint to_end) except -1
    cdef int64_t limit(self, int64_t row) noexcept nogil
    cdef int walk(self, int64_t start, int64_t stop) except -1 nogil
    cdef void note_outcomes(self, int64_t start, int64_t stop) noexcept nogil


cdef Places copy_of(Places places)
cdef void expect_all(View view, Place* places, int64_t* moving, int64_t count, int direction) noexcept nogil


cdef inline int advance(View view, Place* place) except -1 nogil:
    return 0 if flags_of(view, place) & ENDED else next_in_episode(view, place)
