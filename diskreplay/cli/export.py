"""`diskreplay export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import diskreplay
from diskreplay.cli import options
from diskreplay.cli.output import progress_bar
from diskreplay.cli.reports import print_report
from diskreplay.formats import export_dataset


def run(
    store: options.Store,
    destination: Annotated[
        Path,
        Argument(
            metavar="DEST",
            help="For minari, a folder such as root/pong/random-v0; for d4rl, a file; for zarr, a folder or a .zip.",
        ),
    ],
    format: Annotated[Literal["minari", "d4rl", "zarr"], Option(help="The dataset's format.")],
    fields: options.Fields = None,
    complete: options.Complete = False,
    min_return: options.MinReturn = None,
    max_return: options.MaxReturn = None,
    min_length: options.MinLength = None,
    max_length: options.MaxLength = None,
    indices: options.Indices = None,
    exclude: options.Exclude = None,
    action: Annotated[
        str | None, Option(metavar="FIELD", help="For minari and d4rl: the action, if not `action` or `actions`.")
    ] = None,
    dataset_id: Annotated[str | None, Option(metavar="ID", help="For minari. By default DEST tells.")] = None,
    overwrite: options.Overwrite = False,
    checkpoint: options.Checkpoint = None,
    as_json: options.Json = False,
) -> None:
    """Write a snapshot of a store as an offline dataset."""
    episodes = options.episode_filter(complete, min_return, max_return, min_length, max_length, indices, exclude)
    with diskreplay.open(store, readonly=True, checkpoint=checkpoint) as buffer, progress_bar("Exporting") as progress:
        report = export_dataset(
            buffer,
            destination,
            format=format,
            fields=options.names(fields),
            episodes=episodes,
            action=action,
            dataset_id=dataset_id,
            overwrite=overwrite,
            progress=progress,
        )
    print_report("Exported", report, as_json)
