"""Chooses, casts and renames fields, and changes their roles."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import diskreplay
from diskreplay import ArgumentError, Buffer, DiskReplayError, Field, FieldError, Leaf
from diskreplay.formats.options import names_of, one_of, option, pairs_of
from diskreplay.formats.pipeline.blocks import Block
from diskreplay.formats.pipeline.import_job import Dataset
from diskreplay.formats.refusals import refuse
from diskreplay.formats.values import Key, is_under, nested, next_key

Fields = dict[Key, Field]


def fields_of(buffer: Buffer) -> Fields:
    return {leaf.path: leaf.field for leaf in diskreplay.leaves(buffer.fields)} if buffer.fields else {}


def choose_fields(stored: list[Leaf], keep: Iterable[str] | None, drop: Iterable[str]) -> list[Leaf]:
    kept = set(stored) if keep is None else _named(stored, keep)
    kept -= _named(stored, drop)
    if stored and not kept:
        raise FieldError(f"no field is left; there are {[leaf.name for leaf in stored]}")
    return [leaf for leaf in stored if leaf in kept]


def _named(stored: list[Leaf], names: Iterable[str]) -> set[Leaf]:
    found: set[Leaf] = set()
    for name in names_of(names):
        if not (matches := [leaf for leaf in stored if is_under(leaf.name, name)]):
            raise FieldError(
                f"no field is named {name!r}; there are {[leaf.name for leaf in stored]}. "
                "The two flags and an observation's next value come by themselves"
            )
        found.update(matches)
    return found


class Changes:
    """The options `cast`, `rename` and `roles`. The first and the last take a field's old name or its new one."""

    def __init__(self, cast: Any, rename: Any, roles: Any) -> None:
        choices = ("step", "observation", "reward")
        self._given: dict[str, dict[str, Any]] = {
            "cast": {name: _number_type(dtype) for name, dtype in pairs_of("cast", cast).items()},
            "rename": {name: _new_key(new) for name, new in pairs_of("rename", rename).items()},
            "roles": {name: one_of("roles", role, choices) for name, role in pairs_of("roles", roles).items()},
        }
        self._unused = {(kind, name) for kind, pairs in self._given.items() for name in pairs}
        self._seen: dict[str, None] = {}

    def plan(self, fields: Fields) -> Conversion:
        targets, casts = {}, {}
        for key, field in fields.items():
            name, new_key = "/".join(key), key
            self._seen[name] = None
            if (group := self._match("rename", name)) is not None:
                depth = next(depth for depth in range(1, len(key) + 1) if is_under("/".join(key[:depth]), group))
                new_key = (*self._given["rename"][group], *key[depth:])
            dtype, role = (self._value(kind, name, "/".join(new_key)) for kind in ("cast", "roles"))
            targets[key] = Leaf(new_key, _changed(name, field, dtype, role or field.role))
            if dtype is not None or str(targets[key].field.dtype) != str(field.dtype):
                casts[key] = np.dtype(targets[key].field.dtype)
        if self._given["rename"] or self._given["roles"]:
            _check_names(list(targets.values()))
        return Conversion(fields, targets, casts)

    def check_used(self) -> None:
        """Call it once every source has its plan, as a name need only be in one of them."""
        for kind, name in sorted(self._unused):
            raise FieldError(f"{option(kind)} names {name!r}, but the fields are {list(self._seen)}")

    def _match(self, kind: str, *names: str) -> str | None:
        """The narrowest of the names given that stands for this field."""
        matches = [given for given in self._given[kind] if any(is_under(name, given) for name in names)]
        self._unused -= {(kind, given) for given in matches}
        return max(matches, key=len, default=None)

    def _value(self, kind: str, *names: str) -> Any:
        given = self._match(kind, *names)
        return None if given is None else self._given[kind][given]


def _number_type(dtype: Any) -> Any:
    try:
        parsed = Field((), dtype.strip().lower() if isinstance(dtype, str) and len(dtype) > 2 else dtype).dtype
    except FieldError:
        parsed = str
    if not isinstance(parsed, np.dtype):
        raise ArgumentError(f"{option('cast')} takes number types, such as uint8 or float32, not {dtype!r}")
    return parsed


def _new_key(name: Any) -> Key:
    if not isinstance(name, str) or not all(name.split("/")):
        raise ArgumentError(f"{option('rename')} takes names such as action or obs/image, not {name!r}")
    return tuple(name.split("/"))


def _changed(name: str, field: Field, dtype: Any, role: str) -> Field:
    if dtype is not None and not isinstance(field.dtype, np.dtype):
        raise FieldError(f"{option('cast')} takes only numbers, and field {name!r} is {field}")
    is_whole = isinstance(field.dtype, np.dtype) and field.dtype.kind in "biu"
    dtype = dtype or (np.float64 if role == "reward" and is_whole else field.dtype)
    try:
        if role == "reward":
            return Field(field.shape, dtype, role=role)
        if field.codec == "jpeg" and dtype != field.dtype:
            return Field(field.shape, dtype, role=role, stack_axis=field.stack_axis, codec="lz4")
        return dataclasses.replace(field, dtype=dtype, role=role)
    except FieldError as error:
        raise FieldError(f"field {name!r} cannot be changed so: {error}") from None


def _check_names(leaves: list[Leaf]) -> None:
    keys = sorted(leaf.path for leaf in leaves)
    for key, following in itertools.pairwise(keys):
        if following[: len(key)] == key:
            raise FieldError(f"with {option('rename')}, two fields would be at {'/'.join(key)!r}")
    if leaves:
        diskreplay.leaves(nested({leaf.path: leaf.field for leaf in leaves}))


@dataclasses.dataclass(frozen=True)
class Conversion:
    """What becomes of each field of one source."""

    before: Fields
    targets: dict[Key, Leaf]
    casts: dict[Key, np.dtype[Any]]

    @property
    def fields(self) -> Fields:
        return {leaf.path: leaf.field for leaf in self.targets.values()}

    def with_role_changed(self, *, to_observation: bool) -> list[Key]:
        """The fields that gain a next value, or those that lose it."""
        roles = {key: (field.role, self.targets[key].field.role) for key, field in self.before.items()}
        return [key for key, (old, new) in roles.items() if old != new and (old, new)[to_observation] == "observation"]

    def apply(self, block: Block) -> Block:
        values = {}
        for key, leaf in self.targets.items():
            moves = [(key, leaf.path)]
            if leaf.next_path and next_key(key) in block.values and next_key(key) not in self.targets:
                moves.append((next_key(key), leaf.next_path))
            for old, new in moves:
                values[new] = self.cast(key, block.values[old])
        return dataclasses.replace(block, values=values)

    def cast(self, key: Key, values: Any) -> Any:
        return _cast(key, values, self.casts[key]) if key in self.casts else values

    def of_dataset(self, dataset: Dataset) -> Dataset:
        late = [self.targets[key] for key in dataset.on_arrival if key in self.targets]
        return dataclasses.replace(
            dataset,
            fields=self.fields,
            blocks=map(self.apply, dataset.blocks),
            on_arrival=[leaf.path for leaf in late if not leaf.next_path],
        )


def _cast(key: Key, values: Any, dtype: np.dtype[Any]) -> Any:
    """A narrower float rounds. Any other change of a value is refused."""
    if isinstance(values, list):
        return [value if isinstance(value, bytes) else _cast(key, value, dtype) for value in values]
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        if str(values.dtype) == "bfloat16":  # which NumPy does not take for a float
            values = values.astype(np.float32)
        cast: NDArray[Any] = (values if dtype.kind == "c" else values.real).astype(dtype)
        if dtype.kind not in "biu":
            lost = (np.isinf(cast) & ~np.isinf(values)) | ((values.imag != 0) & (dtype.kind != "c"))
        else:
            lost = (cast != values) | (cast.astype(values.dtype) != values)
    if lost.any():
        raise FieldError(f"{option('cast')}: {'/'.join(key)!r} holds {values[lost][0]}, which {dtype} cannot")
    return cast


def check_agreement(first: Fields, other: Fields, places: tuple[object, object], remedy: str) -> None:
    """Codecs and stacks may differ, because they are only how values are kept."""
    for key in first | other:
        ours, theirs = first.get(key), other.get(key)
        if not ours or not theirs or _meaning(ours) != _meaning(theirs):
            raise FieldError(
                f"field {'/'.join(key)!r} is {ours or 'absent'} in {places[0]} but {theirs or 'absent'} in "
                f"{places[1]}; make them agree with {option(remedy)}, {option('rename')}, {option('cast')} or "
                f"{option('roles')}"
            )


def _meaning(field: Field) -> tuple[Any, ...]:
    return field.shape, str(field.dtype), field.role


class TooNarrowError(DiskReplayError):
    """A later episode or source has a wider type than the first, so the import must start again with that."""

    def __init__(self, key: Key, dtype: np.dtype[Any]) -> None:
        self.key, self.dtype = key, dtype


def conformed(dataset: Dataset, dtypes: Mapping[Key, Any]) -> Dataset:
    """Gives all numbers their field's type, or that in `dtypes`. No value is rounded."""
    fields = dict(dataset.fields)
    for key in fields.keys() & dtypes.keys():
        if (
            all(isinstance(dtype, np.dtype) for dtype in (fields[key].dtype, dtypes[key]))
            and fields[key].codec != "jpeg"
        ):
            fields[key] = dataclasses.replace(fields[key], dtype=dtypes[key])
    owners = {next_key(key): key for key in fields if fields[key].role == "observation"} | {key: key for key in fields}

    def blocks() -> Iterator[Block]:
        for block in dataset.blocks:
            for key, values in block.values.items():
                dtype = fields[owners[key]].dtype
                if isinstance(values, np.ndarray) and isinstance(dtype, np.dtype) and values.dtype != dtype:
                    if not np.can_cast(values.dtype, dtype):
                        raise TooNarrowError(owners[key], np.promote_types(values.dtype, dtype))
                    block.values[key] = converted = values.astype(dtype)
                    if values.dtype.kind in "iu" and not np.array_equal(converted.astype(values.dtype), values):
                        raise refuse("/".join(key), f"holds integers that {dtype} would round")
            yield block

    return dataclasses.replace(dataset, fields=fields, blocks=blocks())
