"""The keys that several sources have in common."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diskreplay.errors import ArgumentError, FieldError
from diskreplay.fields import Field, Leaf, leaves
from diskreplay.sources.checks import is_within

FLAGS = ("terminated", "truncated")


class Chosen(NamedTuple):
    """The keys that a read gives, by their full names."""

    paths: dict[str, tuple[str, ...]]
    reward_keys: tuple[str, ...]

    @classmethod
    def of(cls, keys: dict[str, Leaf]) -> Chosen:
        rewards = tuple(name for name, leaf in keys.items() if leaf.field.role == "reward")
        return cls({name: leaf.path for name, leaf in keys.items()}, rewards)


def keys_of(found: Iterable[Leaf]) -> dict[str, Leaf]:
    """Each key of a batch but the flags, by its full name. An observation has two."""
    paths = [(path, leaf.field) for leaf in found for path in (leaf.path, leaf.next_path) if path]
    return {"/".join(path): Leaf(path, field) for path, field in paths}


def _put(group: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        group = group.setdefault(key, {})
    group[path[-1]] = value


def _common_field(name: str, by_source: dict[int, Field]) -> Field:
    (index, first), *others = by_source.items()
    for other_index, other in others:
        is_array = isinstance(first.dtype, np.dtype) and isinstance(other.dtype, np.dtype)
        if first.shape != other.shape:
            difference = "shapes"
        elif not is_array and (type(first.dtype), first.dtype) != (type(other.dtype), other.dtype):
            difference = "kinds of value"
        elif (first.role == "reward") != (other.role == "reward"):
            difference = "roles, so only one would be summed over n steps"
        else:
            continue
        raise FieldError(
            f"field {name!r} is {first} in source {index} and {other} in source {other_index}: they differ in their "
            f"{difference}"
        )
    if len({field.role for field in by_source.values()}) > 1:
        return Field(first.shape, first.dtype)
    return first


class CommonKeys:
    """The fields that all sources have. A source whose fields are not known yet is empty, and has no say."""

    def __init__(self, declared: list[dict[str, Any] | None]) -> None:
        self.declared = declared
        own = {index: {leaf.name: leaf for leaf in leaves(fields)} for index, fields in enumerate(declared) if fields}
        self._leaves = []
        for name, leaf in next(iter(own.values()), {}).items():
            if all(name in found for found in own.values()):
                field = _common_field(name, {index: found[name].field for index, found in own.items()})
                self._leaves.append(replace(leaf, field=field))
        if own and not self._leaves:
            raise FieldError(
                f"the sources have no field in common: they have {[list(found) for found in own.values()]}"
            )
        self._keys = keys_of(self._leaves)
        self._with_more = {index for index, found in own.items() if len(keys_of(found.values())) > len(self._keys)}
        self.are_alike = all(declared) and not self._with_more
        self._more_rewards = {
            index: [name for name, leaf in own[index].items() if leaf.field.role == "reward" and name not in self._keys]
            for index in self._with_more
        }
        all_keys = [keys_of(found.values()) for found in own.values()]
        versions = {name: [keys[name].field for keys in all_keys] for name in self._keys}
        self.recast = [name for name, found in versions.items() if len({field.dtype for field in found}) > 1]
        self._partly_jpeg = [
            name for name, found in versions.items() if len({field.codec == "jpeg" for field in found}) > 1
        ]
        self.all = Chosen.of(self._keys)
        self._chosen: dict[tuple[str, ...], Chosen] = {}

    def fields(self) -> dict[str, Any] | None:
        nested: dict[str, Any] = {}
        for leaf in self._leaves:
            _put(nested, leaf.path, leaf.field)
        return nested or None

    def choose(self, options: dict[str, Any], take_fields: list[bool]) -> tuple[Chosen, list[dict[str, Any]]]:
        """The keys that a read with these options gives, and each source's options. `fields` becomes a tuple.

        Args:
            take_fields: Which sources surely understand that option. One of the user's own need not.
        """
        chosen, each = self._asked_for(options), [options] * len(take_fields)
        if not options.get("decode", True) and (names := [name for name in self._partly_jpeg if name in chosen.paths]):
            raise ArgumentError(f"decode=False cannot give {names}, which only some of the sources hold as JPEG")
        for index in self._with_more:
            if take_fields[index] or "fields" in options:
                each[index] = self._narrowed(index, options)
        return chosen, each

    def _asked_for(self, options: dict[str, Any]) -> Chosen:
        fields, offsets = options.get("fields"), options.get("offsets")
        if fields is None and offsets is None:
            return self.all
        if offsets is not None and not isinstance(offsets, Mapping):
            raise ArgumentError(f"offsets must be a dict from keys to offsets, not {type(offsets).__name__}")
        if fields is not None:
            fields = options["fields"] = (fields,) if isinstance(fields, str) else tuple(fields)
        return self._named((*(fields or ()), *(offsets or ())))

    def _named(self, names: tuple[str, ...]) -> Chosen:
        if (chosen := self._chosen.get(names)) is None:
            for name in names:
                if self._keys and name not in FLAGS and not any(is_within(key, name) for key in self._keys):
                    raise FieldError(f"not every source has a field named {name!r}; all have {list(self._keys)}")
            named = {key: leaf for key, leaf in self._keys.items() if any(is_within(key, name) for name in names)}
            chosen = Chosen.of(named)
            if len(self._chosen) < 64:
                self._chosen[names] = chosen
        return chosen

    def _narrowed(self, index: int, options: dict[str, Any]) -> dict[str, Any]:
        """The options for a source with more fields than the others, so that it does not read those."""
        narrow, fields, gamma = dict(options), options.get("fields"), options.get("gamma")
        if fields is not None or options.get("offsets") is None:
            narrow["fields"] = tuple(self._keys if fields is None else self._named(fields).paths)
        if isinstance(gamma, Mapping):  # It has to name every reward field.
            more = self._more_rewards[index]
            narrow["gamma"] = {**gamma, **{name: 0.0 for name in more if gamma_of(name, gamma) is None}}
        return narrow

    def in_first_dtypes(self, parts: list[Any], chosen: Chosen) -> list[Any]:
        for name in filter(chosen.paths.__contains__, self.recast):
            dtype, parts = self._keys[name].field.dtype, [copy.copy(part) for part in parts]
            for part in filter(None, parts):
                part[name] = _recast(name, part[name], dtype)
        return parts


def _recast(name: str, value: Any, dtype: Any) -> Any:
    """As when a value is added to a store, floats may round and nothing else may change."""
    if isinstance(value, list):
        return [_recast(name, item, dtype) for item in value]
    if value is None or isinstance(value, bytes) or (value := np.asarray(value)).dtype == dtype:
        return value
    with np.errstate(all="ignore"):
        cast = (value.real if dtype.kind != "c" else value).astype(dtype)
        if dtype.kind in "biu" or (value.dtype.kind == "c" and dtype.kind != "c" and value.imag.any()):
            changed = cast != value
        else:
            changed = np.isinf(cast) & np.isfinite(value)
    if changed.any():
        raise ValueError(
            f"key {name!r} cannot be mixed: the first source's dtype is {dtype}, which cannot hold another's "
            f"{value[changed][0]}; put the source with the wider dtype first"
        )
    return cast


def gamma_of(name: str, gamma: Any) -> Any:
    """The discount that the option `gamma` gives a reward field, or None."""
    if not isinstance(gamma, Mapping):
        return gamma
    found = (gamma_of(name[len(key) + 1 :], value) for key, value in gamma.items() if is_within(name, key))
    return next((value for value in found if value is not None), None)
