"""Works on the nested dicts that a batch holds. A member is an array, a tensor, or a list with an item for each row."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from diskreplay.errors import ArgumentError


def locate(group: dict[str, Any], name: str) -> tuple[dict[str, Any], str] | None:
    """The dict and the key that a name such as "obs/camera" leads to. A key may hold slashes of its own."""
    if name in group:
        return group, name
    outer, _, rest = name.partition("/")
    if type(inner := group.get(outer)) is dict and rest in inner:
        return inner, rest
    slash = -1
    while (slash := name.find("/", slash + 1)) >= 0:
        inner = group.get(name[:slash])
        if isinstance(inner, dict) and (found := locate(inner, name[slash + 1 :])):
            return found
    return None


def named_members(group: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The members at any depth, in their order, by their full names."""
    members = {}
    for key, value in group.items():
        name = f"{prefix}{key}"
        members.update(named_members(value, f"{name}/") if isinstance(value, Mapping) else {name: value})
    return members


def convert_arrays(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: convert_arrays(member, convert) for key, member in value.items()}
    if isinstance(value, list):
        return [convert_arrays(member, convert) for member in value]
    return convert(value) if hasattr(value, "shape") else value


def join_arrays(arrays: Sequence[Any], axis: int) -> Any:
    """Concatenate with the library that the arrays belong to."""
    foreign = next((array for array in arrays if not isinstance(array, np.ndarray)), None)
    if foreign is None:
        return np.concatenate(arrays, axis)
    if (jax := sys.modules.get("jax")) and isinstance(foreign, jax.Array):
        return jax.numpy.concatenate(arrays, axis)
    import torch

    return torch.cat([torch.as_tensor(array, device=foreign.device) for array in arrays], axis)


def join_rows(values: Sequence[Any], name: str) -> Any:
    """The rows of one key of several batches, one batch after another."""
    if all(isinstance(value, dict) for value in values):
        prefix = f"{name}/" if name else ""
        for value in values:
            if odd := sorted(f"{prefix}{key}" for key in value.keys() ^ values[0].keys()):
                raise ArgumentError(f"the batches must have the same keys, but only some have {odd}")
        return {key: join_rows([value[key] for value in values], f"{prefix}{key}") for key in values[0]}
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    forms = list(dict.fromkeys(describe_rows(value) for value in values))
    if len(forms) > 1 or not getattr(values[0], "shape", ()):
        raise ArgumentError(f"the rows of {name!r} cannot be joined: it holds {' and '.join(forms)}")
    return join_arrays(values, 0)


def describe_rows(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a group" if isinstance(value, dict) else "text, JSON or ragged values"
    shape = tuple(getattr(value, "shape", ()))
    return f"rows of shape {shape[1:]}" if shape else "a single value, with no axis of rows"


def has_room(old: Any, new: Any) -> bool:
    """Whether `new` can be copied into the memory of `old`."""
    if isinstance(new, np.ndarray) and isinstance(old, np.ndarray):
        return (old.shape, old.dtype, old.flags.writeable) == (new.shape, new.dtype, True)
    return isinstance(old, list) and isinstance(new, list)


def refill(old: Any, new: Any) -> Any:
    """`new`, in the memory of `old` wherever that fits."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: refill(old.get(key), member) for key, member in new.items()}
    if old is new or not has_room(old, new):
        return new
    old[slice(None) if isinstance(old, list) else ...] = new
    return old
