"""Weaves the rows of several batches into one, or new rows into a batch."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from diskreplay.batch import Batch

from diskreplay.storage.read.pool cimport new_array

cnp.import_array()

cdef enum:
    SHORT_ROW = 128  # bytes; a call to memcpy costs more than moving so few

cdef cnp.dtype INT64 = np.dtype(np.int64), FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef tuple PLAIN_ATTRIBUTES = ("steps", "discount", "mask", "is_first", "padded")
cdef dict FLAG_PATHS = {flag: (flag,) for flag in ("terminated", "truncated")}


@cython.final
cdef class Weaver:
    """Row i of a result is the next unused row of `parts[labels[i]]`. A part with no rows may be None."""

    cdef cnp.ndarray labels
    cdef int64_t size, parts
    cdef int64_t* starts  # for each part and one more: where its rows begin in `places`
    cdef int64_t* places  # in the result, of the rows of one part after another
    cdef readonly list counts

    def __cinit__(self, labels, int64_t parts):
        self.labels = cnp.PyArray_FROM_OTF(labels, cnp.NPY_INT64, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY)
        self.size, self.parts = cnp.PyArray_SIZE(self.labels), parts
        self.starts = <int64_t*>calloc(parts + 2 + self.size, sizeof(int64_t))
        if self.starts == NULL:
            raise MemoryError
        self.places = self.starts + parts + 2
        cdef const int64_t* given = <int64_t*>self.labels.data
        cdef int64_t row, index
        for row in range(self.size):
            if not 0 <= given[row] < parts:
                raise ValueError(f"label {given[row]} is not one of {parts} parts")
            self.starts[given[row] + 2] += 1
        self.counts = [self.starts[index + 2] for index in range(parts)]
        for index in range(parts):
            self.starts[index + 2] += self.starts[index + 1]
        for row in range(self.size):
            self.places[self.starts[given[row] + 1]] = row
            self.starts[given[row] + 1] += 1

    def __dealloc__(self):
        free(self.starts)

    def batch(
        self, list parts not None, list groups not None, dict paths not None, tuple reward_keys, odds, factors,
        bint relabels,
    ):
        """One batch, with the keys that `paths` names and says where to put.

        Args:
            groups: What `groups_of` gives for the parts.
            odds: What each part's `probabilities` are multiplied by, or None to leave those out.
            factors: The same for its weights, or None for 1.
            relabels: Give `relabelled` even if no part has it.
        """
        cdef list found
        cdef dict values = {}
        self.put_keys(values, parts, groups, paths)
        try:
            self.put_keys(values, parts, groups, FLAG_PATHS)
        except KeyError:  # A source of the user's own need not have flags.
            values.pop("terminated", None)
        batch = Batch(values)  # keywords would cost more than the lines below
        batch.source, batch.reward_keys = cnp.PyArray_NewCopy(self.labels, cnp.NPY_CORDER), reward_keys
        for name in PLAIN_ATTRIBUTES:
            if found := attribute_of_all(parts, name):
                setattr(batch, name, self.values(found))
        if found := attribute_of_all(parts, "ids"):
            batch.ids = self.ids(found)
        if odds is not None and (found := attribute_of_all(parts, "probabilities")):
            batch.probabilities = self.scaled(found, odds, FLOAT64)
        batch.weights = self.scaled(self.attribute_or(1, "weights", parts), factors, FLOAT32)
        if found := attribute_of_all(parts, "step_weights"):
            batch.step_weights = self.scaled(found, factors, FLOAT32)
        if relabels or [part for part in parts if part is not None and part.relabelled is not None]:
            batch.relabelled = self.rows(self.attribute_or(False, "relabelled", parts), None)
        return batch

    cpdef cnp.ndarray rows(self, list parts, cnp.dtype dtype):
        """The parts are cast to `dtype`, or if that is None to the first one's. Rows that differ raise ValueError."""
        cdef cnp.npy_intp shape[64]
        cdef cnp.ndarray array, result = None
        cdef int64_t index, count, width = 0
        if len(parts) != self.parts:
            raise ValueError(f"there are {len(parts)} parts, not {self.parts}")
        for index in range(self.parts):
            part, count = parts[index], self.starts[index + 1] - self.starts[index]
            if part is None and not count:
                continue
            if not (type(part) is cnp.ndarray and cnp.PyArray_ISCARRAY_RO(part) and (<cnp.ndarray>part).descr is dtype):
                part = np.asarray(part, dtype, order="C")
            array = <cnp.ndarray>part
            if result is None:
                if cnp.PyArray_TYPE(array) == cnp.NPY_OBJECT or cnp.PyArray_ISFLEXIBLE(array):
                    break
                memcpy(shape, array.shape, array.ndim * sizeof(cnp.npy_intp))
                dtype, shape[0] = array.descr, self.size
                result = new_array(max(array.ndim, 1), shape, dtype)
                width = cnp.PyArray_ITEMSIZE(array) * cnp.PyArray_MultiplyList(shape + 1, result.ndim - 1)
            if not (
                array.ndim == result.ndim and array.shape[0] == count
                and cnp.PyArray_CompareLists(array.shape + 1, shape + 1, array.ndim - 1)
            ):
                raise ValueError(
                    f"source {index} gave the shape {part.shape}, not {(count, *(<object>result).shape[1:])}"
                )
            scatter(result.data, array.data, self.places + self.starts[index], count, width)
        if result is None:
            raise ValueError("the sources gave no arrays of numbers")
        return result

    cpdef cnp.ndarray ids(self, list parts):
        """Each id becomes `id * len(parts) + label`, and -1 stays."""
        cdef cnp.ndarray result = self.rows(parts, INT64)
        cdef int64_t* ids = <int64_t*>result.data
        cdef const int64_t* labels = <int64_t*>self.labels.data
        cdef int64_t row, column, count = self.parts, width = cnp.PyArray_SIZE(result) // max(self.size, 1)
        for column in range(width):
            for row in range(self.size):
                if ids[row * width + column] >= 0:
                    ids[row * width + column] = ids[row * width + column] * count + labels[row]
        return result

    cdef int put_keys(self, dict values, list parts, list groups, dict paths) except -1:
        cdef dict group
        cdef tuple path
        cdef int64_t index
        for name, path in paths.items():
            group = values
            for index in range(len(path) - 1):
                group = group.setdefault(path[index], {})
            try:
                group[path[len(path) - 1]] = self.values(
                    [member(parts[index], groups[index], name, path) for index in range(len(parts))]
                )
            except KeyError:
                raise KeyError(name) from None
            except ValueError as error:
                raise ValueError(f"key {name!r} cannot be mixed: {error}") from None
        return 0

    cdef values(self, list parts):
        """Arrays, lists, or dicts of those, of which the keys that all have are kept."""
        first = None
        for first in parts:
            if first is not None:
                break
        if isinstance(first, cnp.ndarray):
            return self.rows(parts, (<cnp.ndarray>first).descr)
        if isinstance(first, list):
            return self.items(parts)
        if not isinstance(first, dict):
            return self.rows(parts, None)
        return {
            key: self.values([None if part is None else part[key] for part in parts])
            for key in first
            if not [part for part in parts if part is not None and key not in part]
        }

    cdef list items(self, list parts):
        """The same for lists."""
        cursors = [iter(part or ()) for part in parts]
        if [len(part or ()) for part in parts] != self.counts:
            raise ValueError(f"the sources gave lists of the lengths {[len(part or ()) for part in parts]}")
        return [next(cursors[label]) for label in self.labels.tolist()]

    cdef cnp.ndarray scaled(self, list parts, factors, cnp.dtype dtype):
        """`rows` as float32 or float64, with each part multiplied by its factor, if there are any."""
        cdef cnp.ndarray result = self.rows(parts, dtype)
        cdef int64_t index, row, column, width = cnp.PyArray_SIZE(result) // max(self.size, 1)
        cdef double factor
        for index in range(0 if factors is None else self.parts):
            factor = factors[index]
            for column in range(0 if factor == 1 else width):
                for row in range(self.starts[index], self.starts[index + 1]):
                    if dtype is FLOAT32:
                        (<float*>result.data)[self.places[row] * width + column] *= factor
                    else:
                        (<double*>result.data)[self.places[row] * width + column] *= factor
        return result

    cdef list attribute_or(self, default, str name, list parts):
        cdef list found = [None if part is None else getattr(part, name) for part in parts]
        cdef int64_t index
        for index in range(self.parts):
            if found[index] is None and parts[index] is not None:
                found[index] = np.full(self.counts[index], default)
        return found


cpdef list attribute_of_all(list parts, str name):
    """This attribute of each part, or an empty list if one of them lacks it."""
    cdef list found = []
    for part in parts:
        value = None if part is None else getattr(part, name)
        if value is None and part is not None:
            return []
        found.append(value)
    return found


def put_rows(rows, array, new):
    """`array[rows] = new`, for arrays that share no memory. NumPy takes several times as long over short rows."""
    cdef cnp.ndarray places, whole, given
    cdef int64_t row, count
    cdef bint fits = type(rows) is cnp.ndarray and type(array) is cnp.ndarray and type(new) is cnp.ndarray
    if fits:
        places, whole, given, count = rows, array, new, cnp.PyArray_SIZE(rows)
        fits = (
            places.descr is INT64 and places.ndim == 1 and cnp.PyArray_ISCARRAY_RO(places)
            and given.descr is whole.descr and cnp.PyArray_ISNUMBER(whole) and given.ndim == whole.ndim > 0
            and cnp.PyArray_ISCARRAY(whole) and cnp.PyArray_ISCARRAY_RO(given) and given.shape[0] == count
            and cnp.PyArray_CompareLists(given.shape + 1, whole.shape + 1, whole.ndim - 1)
        )
        for row in range(count if fits else 0):
            fits &= 0 <= (<int64_t*>places.data)[row] < whole.shape[0]
    if fits:
        scatter(whole.data, given.data, <int64_t*>places.data, count, cnp.PyArray_NBYTES(given) // max(count, 1))
    else:
        array[rows] = new


def groups_of(list parts not None):
    """The nested dicts of each part that is a plain `Batch`, and an empty one for any other."""
    return [dict(part.items()) if type(part) is Batch else {} for part in parts]


cdef member(part, value, name, tuple path):
    """`part[name]`. Going through its dicts, which begin at `value`, is several times quicker."""
    for key in path:
        value = (<dict>value).get(key) if type(value) is dict else None
    return part[name] if value is None and part is not None else value


cdef void scatter(char* target, const char* source, const int64_t* places, int64_t count, int64_t width) noexcept:
    cdef int64_t row, at
    # With a constant width, the compiler turns each copy into one instruction.
    if width == 1:
        copy_rows(target, source, places, count, 1)
    elif width == 4:
        copy_rows(target, source, places, count, 4)
    elif width == 8:
        copy_rows(target, source, places, count, 8)
    elif 16 <= width <= SHORT_ROW:
        for row in range(count):
            for at in range(0, width - 16, 16):
                memcpy(target + places[row] * width + at, source + row * width + at, 16)
            memcpy(target + (places[row] + 1) * width - 16, source + (row + 1) * width - 16, 16)
    elif width < 1024:
        copy_rows(target, source, places, count, width)
    else:
        with nogil:
            copy_rows(target, source, places, count, width)


cdef inline void copy_rows(
    char* target, const char* source, const int64_t* places, int64_t count, int64_t width
) noexcept nogil:
    cdef int64_t row
    for row in range(count):
        memcpy(target + places[row] * width, source + row * width, width)
