"""Checks on options. Messages spell an option for Python and for the command line."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from diskreplay import ArgumentError

Location = str | os.PathLike[str]
Progress = Callable[[int, int | None], None]


def option(name: str) -> str:
    return f"{name}= (--{name.replace('_', '-')})"


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if value not in tuple(choices):
        raise ArgumentError(f"{option(name)} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: Any, least: int) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least):
        raise ArgumentError(f"{option(name)} must be an integer of at least {least}, not {value!r}")


def names_of(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def full_path(path: Location) -> Path:
    if not os.fspath(path):
        raise ArgumentError("the path is empty")
    return Path(os.path.realpath(os.path.expanduser(path)))
