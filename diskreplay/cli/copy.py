"""`diskreplay copy`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from typer import Argument, Option

import diskreplay
from diskreplay import ArgumentError
from diskreplay.cli import options
from diskreplay.cli.output import progress_bar
from diskreplay.cli.reports import print_report
from diskreplay.formats import copy_stores

Number = TypeVar("Number", int, float)


def run(
    sources: Annotated[list[Path], Argument(metavar="STORE...", help="The stores to copy, in order.")],
    destination: Annotated[Path, Argument(metavar="DEST", help="The new store's folder.")],
    capacity: Annotated[str, Option(metavar="N|none|keep", help="`keep` is the sum of the stores'.")] = "keep",
    alpha: Annotated[str, Option(metavar="X|none|keep", help="`none` turns priorities off.")] = "keep",
    codec: Annotated[
        Literal["lz4", "zstd", "none", "keep"], Option(help="For observations and other large values.")
    ] = "keep",
    fields: options.Fields = None,
    drop_fields: Annotated[list[str] | None, Option(metavar="A,B", help="Not these fields.")] = None,
    complete: options.Complete = False,
    min_return: options.MinReturn = None,
    max_return: options.MaxReturn = None,
    min_length: options.MinLength = None,
    max_length: options.MaxLength = None,
    indices: options.Indices = None,
    exclude: options.Exclude = None,
    checkpoint: options.Checkpoint = None,
    as_json: options.Json = False,
) -> None:
    """Merge, resize, recompress or filter into a new store.

    The filters and --checkpoint apply to each STORE by itself.
    """
    episodes = options.episode_filter(complete, min_return, max_return, min_length, max_length, indices, exclude)
    with ExitStack() as stack, progress_bar("Copying") as progress:
        report = copy_stores(
            [stack.enter_context(diskreplay.open(path, readonly=True, checkpoint=checkpoint)) for path in sources],
            destination,
            capacity=_setting("--capacity", capacity, int),
            alpha=_setting("--alpha", alpha, float),
            codec=None if codec == "none" else codec,
            fields=options.names(fields),
            drop_fields=options.names(drop_fields) or (),
            episodes=episodes,
            progress=progress,
        )
    print_report("Copied", report, as_json)


def _setting(option: str, text: str, parse: Callable[[str], Number]) -> Number | Literal["keep"] | None:
    if text == "keep":
        return "keep"
    try:
        return None if text == "none" else parse(text)
    except ValueError:
        kind = "an integer" if parse is int else "a number"
        raise ArgumentError(f"{option} takes {kind}, `none` or `keep`, not {text!r}") from None
