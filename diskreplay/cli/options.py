"""Arguments that several commands take, and the parsers of their values."""

from __future__ import annotations

import csv
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from diskreplay import ArgumentError

if TYPE_CHECKING:
    from diskreplay.formats import EpisodeFilter

_MOST_LISTED = 10_000_000


def add_store(parser: ArgumentParser) -> None:
    parser.add_argument("store", type=path, metavar="STORE", help="the store's folder")


def add_checkpoint(parser: ArgumentParser) -> None:
    parser.add_argument("--checkpoint", metavar="NAME", help="read this checkpoint instead of the live store")


def add_names(parser: ArgumentParser, option: str = "--fields", help: str = "only these fields") -> None:
    parser.add_argument(option, type=_names, action="extend", metavar="A,B", help=help)


def add_numbers(parser: ArgumentParser, option: str, help: str) -> None:
    """Pass its value through `listed`."""
    parser.add_argument(option, type=_ranges, action="extend", metavar="LIST", help=help)


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace what is there")


def add_picture(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("-o", "--output", type=path, metavar="FILE", help=help)
    add_overwrite(parser)


def add_episode_filter(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--complete", action="store_true", help="only episodes that are there from start to end")
    add("--min-return", type=float, metavar="X", help="only episodes whose rewards sum to at least this")
    add("--max-return", type=float, metavar="X", help="only episodes whose rewards sum to at most this")
    add("--min-length", type=int, metavar="N", help="only episodes of at least this many steps")
    add("--max-length", type=int, metavar="N", help="only episodes of at most this many steps")
    add_numbers(parser, "--indices", "only these episodes, such as 3,7,10:20 (20 is left out)")
    add_numbers(parser, "--exclude", "not these episodes")


def episode_filter(given: Namespace) -> EpisodeFilter:
    from diskreplay.formats import EpisodeFilter

    return EpisodeFilter(
        complete=given.complete,
        min_return=given.min_return,
        max_return=given.max_return,
        min_length=given.min_length,
        max_length=given.max_length,
        indices=listed(given.indices),
        exclude=listed(given.exclude) or (),
    )


def listed(ranges: list[range] | None) -> Collection[int] | None:
    if ranges is None:
        return None
    if len(ranges) == 1:
        return ranges[0]
    if sum(map(len, ranges)) > _MOST_LISTED:
        raise ArgumentError(f"a list may have at most {_MOST_LISTED:,} numbers, unless it is a single range")
    return [number for part in ranges for number in part]


def path(text: str) -> Path:
    if not text:  # an unset shell variable must not stand for the working folder
        raise ArgumentTypeError("the path is empty")
    return Path(text)


def positive(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text) or not int(text):
        raise ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def _ranges(text: str) -> list[range]:
    """Numbers and START:STOP ranges. As in Python, STOP is left out."""
    ranges = []
    for part in text.split(","):
        if not (match := re.fullmatch("([0-9]{1,18})(?::([0-9]{1,18}))?", part.strip())):
            raise ArgumentTypeError(f"expected numbers from 0 and ranges, such as 3,7,10:20, not {part!r}")
        ranges.append(range(int(match[1]), int(match[2] or int(match[1]) + 1)))
        if not ranges[-1]:
            raise ArgumentTypeError(f"{part} is empty: START:STOP ends just before STOP")
    return ranges


def _names(text: str) -> list[str]:
    """A name with a comma in it is quoted, as in CSV."""
    return next(csv.reader([text])) if "," in text and text.isprintable() else [text]
