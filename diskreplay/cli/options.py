"""Arguments that several commands take."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from diskreplay import ArgumentError

if TYPE_CHECKING:
    from diskreplay.formats import EpisodeFilter

_MOST_LISTED = 10_000_000

Store = Annotated[Path, Argument(metavar="STORE", help="The store's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Checkpoint = Annotated[str | None, Option(metavar="NAME", help="Read this checkpoint instead of the live store.")]
Fields = Annotated[list[str] | None, Option(metavar="A,B", help="Only these fields.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there.")]

Complete = Annotated[bool, Option("--complete", help="Only episodes that are there from start to end.")]
MinReturn = Annotated[float | None, Option(metavar="X", help="Only episodes whose rewards sum to at least this.")]
MaxReturn = Annotated[float | None, Option(metavar="X", help="Only episodes whose rewards sum to at most this.")]
MinLength = Annotated[int | None, Option(metavar="N", help="Only episodes of at least this many steps.")]
MaxLength = Annotated[int | None, Option(metavar="N", help="Only episodes of at most this many steps.")]
Indices = Annotated[list[str] | None, Option(metavar="LIST", help="Only these episodes, such as 3,7,10:20.")]
Exclude = Annotated[list[str] | None, Option(metavar="LIST", help="Not these episodes.")]


def episode_filter(
    complete: bool,
    min_return: float | None,
    max_return: float | None,
    min_length: int | None,
    max_length: int | None,
    indices: list[str] | None,
    exclude: list[str] | None,
) -> EpisodeFilter:
    from diskreplay.formats import EpisodeFilter

    return EpisodeFilter(
        complete=complete,
        min_return=min_return,
        max_return=max_return,
        min_length=min_length,
        max_length=max_length,
        indices=numbers("--indices", indices),
        exclude=numbers("--exclude", exclude) or (),
    )


def numbers(option: str, given: list[str] | None) -> Collection[int] | None:
    """Numbers and START:STOP ranges. As in Python, STOP is left out."""
    if given is None:
        return None
    ranges = []
    for part in ",".join(given).split(","):
        if not (match := re.fullmatch(r"([0-9]{1,18})(?::([0-9]{1,18}))?", part.strip())):
            raise ArgumentError(f"{option} takes numbers from 0 and ranges, such as 3,7,10:20, not {part!r}")
        ranges.append(range(int(match[1]), int(match[2] or int(match[1]) + 1)))
        if not ranges[-1]:
            raise ArgumentError(f"{option} {part} is empty: START:STOP ends just before STOP")
    if len(ranges) == 1:
        return ranges[0]
    if sum(map(len, ranges)) > _MOST_LISTED:
        raise ArgumentError(f"{option} lists more than {_MOST_LISTED:,} numbers; only a single range may be longer")
    return [number for part in ranges for number in part]


def names(given: list[str] | None) -> list[str] | None:
    """An option may be repeated, and may hold several names. One with a comma in it is quoted, as in CSV."""
    return None if given is None else [name for text in given for name in _split(text)]


def _split(text: str) -> list[str]:
    return next(csv.reader([text])) if "," in text else [text]
