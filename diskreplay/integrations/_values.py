"""Small things that several integrations need, and that need no framework."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Key: TypeAlias = tuple[str, ...]
Values: TypeAlias = dict[Key, Any]

_SMALLEST_IMAGE_SIDE = 32


def is_image(shape: Sequence[int]) -> bool:
    return sum(length >= _SMALLEST_IMAGE_SIDE for length in shape) >= 2


def codec_for(shape: Sequence[int]) -> str | None:
    return "lz4" if is_image(shape) else None


def nested(values: Values) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in values.items():
        group = root
        for name in key[:-1]:
            group = group.setdefault(name, {})
        group[key[-1]] = value
    return root


def flat(group: Mapping[str, Any], prefix: Key = ()) -> Values:
    values: Values = {}
    for name, value in group.items():
        values |= flat(value, (*prefix, name)) if isinstance(value, Mapping) else {(*prefix, name): value}
    return values


def next_key(key: Key) -> Key:
    return (f"next_{key[0]}", *key[1:])
