"""Takes rows of a batch's values. For a few, NumPy's indexing costs several times as much as moving the bytes."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cnp.import_array()

cdef enum:
    LARGE = 1 << 16  # bytes; NumPy moves so many as quickly, and lets other threads run meanwhile


cpdef take_rows(rows, value):
    """Of an array, a tensor, a list with an item for each row, or nested dicts of those."""
    cdef cnp.npy_intp shape[64]
    cdef cnp.ndarray array, taken
    if can_move(rows, value):
        array = <cnp.ndarray>value
        memcpy(shape, array.shape, array.ndim * sizeof(cnp.npy_intp))
        shape[0] = cnp.PyArray_SIZE(rows)
        taken = cnp.PyArray_EMPTY(array.ndim, shape, cnp.PyArray_TYPE(array), 0)
        move(taken.data, array, rows)
        return taken
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: take_rows(rows, member) for key, member in value.items()}
    if type(value) is type(rows) is np.ndarray and rows.dtype.kind == "i" and value.ndim > 1:
        return value.take(rows, 0)  # several times quicker than indexing
    if isinstance(value, (np.ndarray, list)) and not isinstance(rows, (slice, int, np.ndarray)):
        # NumPy would take a tensor of one element for a single index.
        rows = np.asarray(rows.cpu() if hasattr(rows, "cpu") else rows)
    if not isinstance(value, list) or isinstance(rows, (slice, int)):
        return value[rows]
    items = np.fromiter(value, object, len(value))
    return items[rows].tolist() if rows.ndim else items[rows]


cdef bint can_move(rows, value) noexcept:
    """Whether these are plain arrays, and the rows are few and lie inside."""
    cdef cnp.ndarray indices, array
    cdef int64_t index, count
    cdef bint inside = True
    if not (type(rows) is cnp.ndarray and type(value) is cnp.ndarray):
        return False
    indices, array = <cnp.ndarray>rows, <cnp.ndarray>value
    if not (indices.ndim == 1 and cnp.PyArray_TYPE(indices) == cnp.NPY_INT64 and cnp.PyArray_ISCARRAY_RO(indices)):
        return False
    if not (array.ndim and cnp.PyArray_ISNUMBER(array) and cnp.PyArray_ISCARRAY_RO(array)):
        return False
    count = indices.shape[0]
    if <double>count * row_bytes(array) >= LARGE:
        return False
    for index in range(count):
        inside &= <size_t>(<int64_t*>indices.data)[index] < <size_t>array.shape[0]
    return inside


cdef inline int64_t row_bytes(cnp.ndarray array) noexcept:
    return cnp.PyArray_ITEMSIZE(array) * cnp.PyArray_MultiplyList(array.shape + 1, array.ndim - 1)


cdef void move(char* target, cnp.ndarray array, cnp.ndarray rows) noexcept:
    cdef int64_t width = row_bytes(array)
    # With a constant width, the compiler turns each copy into one instruction.
    if width == 1:
        gather(target, array.data, <int64_t*>rows.data, rows.shape[0], 1)
    elif width == 4:
        gather(target, array.data, <int64_t*>rows.data, rows.shape[0], 4)
    elif width == 8:
        gather(target, array.data, <int64_t*>rows.data, rows.shape[0], 8)
    else:
        gather(target, array.data, <int64_t*>rows.data, rows.shape[0], width)


cdef inline void gather(char* target, const char* source, const int64_t* rows, int64_t count, int64_t width) noexcept:
    cdef int64_t index
    for index in range(count):
        memcpy(target + index * width, source + rows[index] * width, width)
