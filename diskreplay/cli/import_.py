"""`diskreplay import`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from diskreplay.cli import options
from diskreplay.cli.output import progress_bar
from diskreplay.cli.reports import print_report
from diskreplay.formats import import_dataset


def run(
    source: Annotated[Path, Argument(metavar="SOURCE", help="The dataset's file or folder.")],
    store: Annotated[Path, Argument(metavar="STORE", help="The new store's folder.")],
    format: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="minari, d4rl, zarr, robomimic, d3rlpy, ogbench or dqn-replay. By default the content tells.",
        ),
    ] = None,
    capacity: Annotated[
        int | None, Option(metavar="N", help="By default no limit, or with --alpha the dataset's size.")
    ] = None,
    alpha: Annotated[float | None, Option(metavar="X", help="Turn priorities on.")] = None,
    codec: Annotated[Literal["lz4", "zstd", "none"], Option(help="For observations and other large values.")] = "none",
    frame_stack: Annotated[int | None, Option(metavar="N", help="Make obs a stack of this many frames.")] = None,
    episode_length: Annotated[
        int | None, Option(metavar="N", help="For D4RL and DQN Replay: the step limit that truncates an episode.")
    ] = None,
    ends: Annotated[
        Literal["terminated", "truncated"] | None, Option(help="For zarr and robomimic: how every episode ends.")
    ] = None,
    shards: Annotated[list[str] | None, Option(metavar="LIST", help="For DQN Replay: only these, such as 0:5.")] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="A,B", help="Arrays, groups and attributes of the dataset to leave out.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Make a new store from an offline dataset."""
    with progress_bar("Importing") as progress:
        report = import_dataset(
            source,
            store,
            format=format,
            capacity=capacity,
            alpha=alpha,
            codec=None if codec == "none" else codec,
            frame_stack=frame_stack,
            episode_length=episode_length,
            ends=ends,
            shards=options.numbers("--shards", shards),
            skip=options.names(skip) or (),
            progress=progress,
        )
    print_report("Imported", report, as_json)
