"""Columns: arrays with one row a step, under the names that they will have in the store."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from diskreplay import Field, FormatError
from diskreplay.formats.containers.arrays import Array, Arrays
from diskreplay.formats.pipeline.blocks import BlockSize
from diskreplay.formats.pipeline.import_job import ImportJob
from diskreplay.formats.refusals import UnknownLayoutError, refuse
from diskreplay.formats.values import Key, next_key

Columns = dict[Key, Array]
Span = tuple[int, int, dict[Key, Any]]

# The names that D4RL began, and that many formats follow.
USUAL_NAMES = {"observations": "obs", "next_observations": "next_obs", "actions": "action", "rewards": "reward"}

_FLAGS = ("terminated", "truncated")


def require(arrays: Arrays, name: str) -> Array:
    """Takes the array out of `arrays`."""
    if (name,) not in arrays:
        raise UnknownLayoutError(f"there is no array {name!r}, only {sorted({key[0] for key in arrays})[:30]}")
    return arrays.pop((name,))


def count_rows(array: Array) -> int:
    if array.rows is None:
        raise FormatError(f"{array.name!r} must have a row for each step, but is a single value")
    return array.rows


def check_rows(array: Array, rows: int) -> None:
    if array.rows != rows:
        raise FormatError(f"{array.name!r} has shape {array.shape}, but the arrays beside it have {rows:,} rows")


def split_final_rows(arrays: Arrays, steps: int, groups: Collection[str]) -> Arrays:
    """In these groups, an array with a row more than the steps becomes an observation and its next value."""
    split: Arrays = {}
    for key, array in arrays.items():
        if array.rows == steps + 1 and key[0] in groups:
            split[key], split[next_key(key)] = array.shifted()
        else:
            split[key] = array
    return split


def to_columns(job: ImportJob, arrays: Arrays, rows: int, names: Mapping[str, str]) -> Columns:
    """Takes out of `arrays` those with a row for each step. Those in `names` must have that, and are renamed."""
    columns: Columns = {}
    for source, target in names.items():
        for key in [key for key in arrays if key[0] == source]:
            check_rows(arrays[key], rows)
            columns[(target, *key[1:])] = arrays.pop(key).squeezed() if target == "reward" else arrays.pop(key)
    for key in [key for key, array in arrays.items() if array.rows == rows and key[0] != "metadata"]:
        top = key[0]
        if top in _FLAGS or (top in USUAL_NAMES.values() and top.removeprefix("next_") in names.values()):
            top = f"source_{top}"
            job.notes.add(f"{key[0]!r} is a name that the store uses itself, so that array is named {top!r}.")
        if (top, *key[1:]) in columns:
            raise refuse(arrays[key].name, f"would be a second field named {top!r}")
        columns[(top, *key[1:])] = arrays.pop(key)
    return columns


def declare(columns: Columns, observed: Collection[str] = (), known: Collection[Key] = ()) -> dict[Key, Field]:
    """The observations are `obs`, the groups in `observed`, and any column that has a `next_` twin.

    The columns that are `known` to be fields are nobody's twin.
    """
    twins = {next_key(key): key for key in columns if next_key(key) in columns and next_key(key) not in known}
    fields = {}
    for key, array in columns.items():
        if key in twins:
            own = columns[twins[key]]
            if array.shape != own.shape:
                raise refuse(array.name, f"has shape {array.shape}, but {own.name!r} has {own.shape}")
        elif key[0] == "next_obs":
            raise refuse(array.name, "is the next value of no observation")
        else:
            is_observed = key[0] == "obs" or key[0] in observed or next_key(key) in twins
            fields[key] = array.field("observation" if is_observed else "reward" if key == ("reward",) else "step")
    return fields


class Table:
    """Reads sets of columns that are all like the first: a whole dataset, or each of its episodes."""

    def __init__(self, columns: Columns, fields: dict[Key, Field] | None = None) -> None:
        self.fields = declare(columns) if fields is None else fields
        self._forms = {key: _form(columns[key]) for key in self.fields}
        self._names = {key: columns[key].name for key in self.fields}
        self._twins = {next_key(key): key for key, field in self.fields.items() if field.role == "observation"}
        self._size = BlockSize([*self.fields.values(), *(self.fields[key] for key in self._twins.values())])

    def spans(self, columns: Columns, rows: int) -> Iterator[Span]:
        """The first row, the end and the values of each block."""
        self._check(columns)
        return read_spans({key: array.read for key, array in columns.items()}, self._size, rows)

    def _check(self, columns: Columns) -> None:
        for key in self.fields.keys() - columns.keys():
            raise refuse(self._names[key], "is missing from some episodes")
        for key, array in columns.items():
            own = self._twins.get(key, key)
            if own not in self._forms:
                raise refuse(array.name, "is missing from some episodes, or has another number of rows in them")
            if _form(array) != self._forms[own]:
                problem = f"is {array.dtype} of shape {array.shape}, which does not fit {self.fields[own]}"
                raise refuse(array.name, problem)


def read_spans(readers: Mapping[Key, Callable[[int, int], Any]], size: BlockSize, rows: int) -> Iterator[Span]:
    start = 0
    while start < rows:
        end = min(start + size.rows, rows)
        values = {key: read(start, end) for key, read in readers.items()}
        size.learn(values)
        yield start, end, values
        start = end


def _form(array: Array) -> tuple[Any, ...]:
    return array.shape[1:], array.dtype.kind in "biufc", array.codec
