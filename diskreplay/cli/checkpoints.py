"""`diskreplay checkpoints`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

import diskreplay
from diskreplay import ArgumentError, Checkpoint, NotFoundError
from diskreplay.cli import options
from diskreplay.cli.output import print_json, print_table, say
from diskreplay.cli.text import NOTHING, counted, id_range, number, size


def run(
    store: options.Store,
    action: Annotated[Literal["list", "restore", "delete"], Argument(metavar="[list|restore|delete]")] = "list",
    name: Annotated[str | None, Argument(metavar="[NAME]", help="`restore` takes the latest by default.")] = None,
    as_json: options.Json = False,
) -> None:
    """List, restore or delete checkpoints.

    Restoring drops whatever was added since, unless a later checkpoint holds it.
    """
    if action == "list" and name is not None:
        raise ArgumentError("`list` takes no name; `diskreplay info STORE --checkpoint NAME` describes one checkpoint")
    if action == "delete" and name is None:
        raise ArgumentError("`delete` needs the name of a checkpoint")
    with diskreplay.open(store, readonly=True) as buffer:
        checkpoints = buffer.checkpoints()
    if action != "list":
        _change(store, action, _find(checkpoints, name), as_json)
    elif as_json:
        print_json(checkpoints)
    elif checkpoints:
        print_checkpoints(checkpoints)
    else:
        say("The store has no checkpoints.")


def print_checkpoints(checkpoints: list[Checkpoint]) -> None:
    rows = (
        (
            checkpoint.name,
            f"{checkpoint.time.astimezone():%Y-%m-%d %H:%M:%S}",
            number(len(checkpoint.ids)),
            size(checkpoint.disk_bytes),
            ", ".join(checkpoint.files) or NOTHING,
        )
        for checkpoint in checkpoints
    )
    print_table(rows, ("checkpoint", "taken", "transitions", "own disk", "files"), right=(1, 2, 3))


def _find(checkpoints: list[Checkpoint], name: str | None) -> Checkpoint:
    """Before the store is opened to write, so that a mistyped name changes no byte."""
    for checkpoint in reversed(checkpoints):
        if name in (None, checkpoint.name):
            return checkpoint
    if not checkpoints:
        raise NotFoundError("the store has no checkpoints")
    raise NotFoundError(f"no checkpoint is named {name!r}; there are {[known.name for known in checkpoints]}")


def _change(store: Path, action: str, checkpoint: Checkpoint, as_json: bool) -> None:
    with diskreplay.open(store) as buffer:
        if action == "restore":
            checkpoint = buffer.restore(checkpoint.name)
            held = f"{counted(len(checkpoint.ids), 'transition')}, ids {id_range(checkpoint.ids)}"
            outcome = f"Restored {checkpoint.name}: the store holds {held}."
        else:
            buffer.delete_checkpoint(checkpoint.name)
            outcome = f"Deleted {checkpoint.name}, which frees {size(checkpoint.disk_bytes)}."
    if as_json:
        print_json(checkpoint)
    else:
        say(outcome)
