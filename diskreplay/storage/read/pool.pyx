"""Memory for batches. Fresh pages cost more in faults than filling them does, so large arrays are recycled.

A block comes back when the last array that looks at it is gone, so the caller owns a batch as long as it likes.
"""

import time

import numpy as np

cimport cython
from cpython.ref cimport Py_INCREF, PyTypeObject
from libc.stdint cimport int64_t, uintptr_t

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, object)

cnp.import_array()

cdef enum:
    SMALLEST_BLOCK = 1 << 16
    SHELF_BYTES = 8 << 20
    SHELF_BLOCKS = 4  # an observation and its next value, for this batch and the one before
    SHELVES = 16
    IDLE_SECONDS = 3

cdef dict shelves = {}
cdef bint used = False
cdef double last_used = 0


@cython.no_gc
cdef class Shelf:
    """The free blocks of one size."""

    cdef list free
    cdef int64_t requests, room


@cython.no_gc
cdef class Block:
    cdef cnp.ndarray memory
    cdef Shelf shelf

    def __dealloc__(self):
        # A size that was asked for by just one call is not worth keeping.
        if self.shelf is not None and self.shelf.requests > 2 and len(self.shelf.free) < self.shelf.room:
            self.shelf.free.append(self.memory)


cdef cnp.ndarray new_array(int axes, cnp.npy_intp* shape, cnp.dtype dtype):
    global used
    cdef double size = dtype.itemsize
    cdef int axis
    for axis in range(axes):
        size *= shape[axis]
    if not SMALLEST_BLOCK <= size < 1e15:
        Py_INCREF(dtype)
        return PyArray_NewFromDescr(&PyArray_Type, dtype, axes, shape, NULL, NULL, 0, None)

    size = rounded_up(<int64_t>size)
    cdef Shelf shelf = shelves.get(size)
    if shelf is None:
        if len(shelves) >= SHELVES:
            discard(next(iter(shelves)))
        shelf = shelves[size] = Shelf()
        shelf.free, shelf.room = [], max(<int64_t>SHELF_BLOCKS, <int64_t>(SHELF_BYTES / size))
    shelf.requests += 1
    used = True
    cdef Block block = Block.__new__(Block)
    block.memory = shelf.free.pop() if shelf.free else new_vector(<int64_t>size + 64, cnp.NPY_UINT8)
    block.shelf = shelf
    Py_INCREF(dtype)
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, axes, shape, NULL, <void*>((<uintptr_t>block.memory.data + 63) & ~63),
        cnp.NPY_ARRAY_CARRAY, None,
    )
    cnp.set_array_base(array, block)
    return array


def recycled(shape, dtype):
    """`np.empty`, for numbers."""
    cdef cnp.ndarray lengths = np.array(shape, np.intp, ndmin=1)
    return new_array(len(lengths), <cnp.npy_intp*>lengths.data, np.dtype(dtype))


cdef int64_t rounded_up(int64_t size) noexcept:
    """By up to a quarter, so that a mixture's parts, whose sizes vary, share blocks."""
    cdef int64_t step = SMALLEST_BLOCK // 4
    while 8 * step < size:
        step *= 2
    return (size + step - 1) // step * step


cdef discard(size):
    cdef Shelf shelf = shelves.pop(size, None)
    if shelf is not None:
        shelf.room, shelf.free = 0, []


def release_if_idle():
    """Call now and then: frees the blocks of a process that has stopped sampling."""
    global used, last_used
    if used:
        used, last_used = False, time.monotonic()
    elif time.monotonic() - last_used > IDLE_SECONDS:
        for size in list(shelves):
            discard(size)
