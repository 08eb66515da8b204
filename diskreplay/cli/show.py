"""`diskreplay show`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from diskreplay import ArgumentError, Buffer, Episode, Leaf, NotEnoughDataError, NotFoundError
from diskreplay.cli import options, reading
from diskreplay.cli.episodes import describe, ending
from diskreplay.cli.output import (
    GAP,
    cell_width,
    check_picture_path,
    print_json,
    print_table,
    save_picture,
    say,
    screen_width,
)
from diskreplay.cli.text import counted, id_range, number, printable, stored_value

_NUMBERS_OF_A_TRANSITION = 512
_NUMBERS_OF_A_STEP = 64
_STEPS_MEASURED = 100
_WIDEST_TABLE = 240
_DEFAULT_FRAMES = {".png": 24, ".gif": 500}


def run(
    store: options.Store,
    id_: Annotated[int | None, Argument(metavar="[ID]", help="A transition's id. By default the newest.")] = None,
    episode: Annotated[
        int | None, Option(metavar="INDEX", help="This episode of `diskreplay episodes`; -1 is the last.")
    ] = None,
    episode_of: Annotated[int | None, Option(metavar="ID", help="The episode that has this transition.")] = None,
    fields: options.Fields = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Draw the image fields: a .png sheet or a .gif.")
    ] = None,
    frames: Annotated[
        int | None, Option(metavar="N", min=1, help="Steps to draw, evenly spaced. [default: 24, or 500 in a GIF]")
    ] = None,
    fps: Annotated[int, Option(metavar="N", min=1, max=50, help="The speed of a GIF.")] = 15,
    overwrite: options.Overwrite = False,
    checkpoint: options.Checkpoint = None,
    as_json: options.Json = False,
) -> None:
    """One transition or episode, as values or as a picture."""
    if [id_, episode, episode_of].count(None) < 2:
        raise ArgumentError("give only one of ID, --episode and --episode-of")
    if output is not None:
        check_picture_path(output, list(_DEFAULT_FRAMES), overwrite)
    elif frames is not None:
        raise ArgumentError("--frames is for a picture, so it needs --output")
    with reading.open_moment(store, checkpoint) as buffer:
        if not buffer.ids:
            raise NotEnoughDataError(f"there is nothing to show: {buffer.path} is empty")
        leaves = reading.columns(buffer, options.names(fields))
        if episode is None and episode_of is None:
            record, ids = None, np.array([buffer.ids[-1] if id_ is None else _live(buffer, id_)])
        else:
            index, found = _containing(buffer, episode_of) if episode_of is not None else _at(buffer, episode or 0)
            record, ids = describe(index, found), found.ids
        if output is not None:
            from diskreplay.cli import pictures

            if record is None:
                title, story = f"transition {ids[0]}", pictures.of_transition(buffer, int(ids[0]), leaves)
            else:
                count = frames or _DEFAULT_FRAMES[output.suffix.lower()]
                title, story = _title(record), pictures.of_episode(buffer, ids, leaves, count)
            is_gif = output.suffix.lower() == ".gif"
            content = pictures.gif(story, fps) if is_gif else pictures.sheet(story, f"{buffer.path.name}, {title}")
            save_picture(output, content, overwrite)
            if as_json:
                print_json({"output": output, "fields": story.fields, "ids": story.ids})
            else:
                say(f"Wrote {output}: {', '.join(story.fields)} of {title}")
        elif as_json:
            transitions = _transitions(buffer, ids, leaves)
            print_json(next(transitions) if record is None else record | {"transitions": transitions})
        elif record is None:
            _print_transition(next(_transitions(buffer, ids, leaves)), leaves)
        else:
            say(_title(record))
            _print_steps(buffer, ids, leaves, fields is None)


def _live(buffer: Buffer, id_: int) -> int:
    if id_ not in buffer.ids:
        raise NotFoundError(f"there is no transition {id_}: the live ids are {id_range(buffer.ids)}")
    return id_


def _at(buffer: Buffer, index: int) -> tuple[int, Episode]:
    count = buffer.summary().episodes
    if not -count <= index < count:
        raise NotFoundError(f"there is no episode {index}: {buffer.path} has episodes 0 to {count - 1}")
    index %= count
    from_end = count - 1 - index
    return index, next(islice(buffer.episodes(reverse=from_end < index), min(index, from_end), None))


def _containing(buffer: Buffer, id_: int) -> tuple[int, Episode]:
    _live(buffer, id_)
    return next((index, one) for index, one in enumerate(buffer.episodes()) if one.ids[-1] >= id_ and id_ in one.ids)


def _title(record: dict[str, Any]) -> str:
    total = "" if record["return"] is None else f"return {number(record['return'])}, "
    return f"episode {record['index']}: {counted(record['length'], 'step')}, {total}{ending(record)}"


def _transitions(buffer: Buffer, ids: reading.Ids, leaves: list[Leaf]) -> Iterator[dict[str, Any]]:
    for id_, values in reading.read_rows(buffer, ids, leaves):
        yield {"id": id_, "priority": None if buffer.alpha is None else buffer.priorities([id_])[0], "values": values}


def _print_transition(transition: dict[str, Any], leaves: list[Leaf]) -> None:
    priority = [] if transition["priority"] is None else [("priority", number(transition["priority"]))]
    values = [
        (leaf.name, stored_value(transition["values"][leaf.name], leaf.field, _NUMBERS_OF_A_TRANSITION))
        for leaf in leaves
    ]
    _print_values([("id", str(transition["id"])), *priority, *values])


def _print_steps(buffer: Buffer, ids: reading.Ids, leaves: list[Leaf], brief: bool) -> None:
    """A row for each step if that fits the screen, else a paragraph. `brief` leaves out what the next row tells."""
    fields = reading.declared(buffer)
    shown, most_numbers = (fields, _NUMBERS_OF_A_STEP) if brief else (leaves, _NUMBERS_OF_A_TRANSITION)
    header = ["step", "id", *(leaf.name for leaf in shown)]
    rows = (
        [str(step), str(id_), *(stored_value(values[leaf.name], leaf.field, most_numbers) for leaf in shown)]
        for step, (id_, values) in enumerate(reading.read_rows(buffer, ids, shown))
    )
    first = list(islice(rows, _STEPS_MEASURED))
    widths = [max(cell_width(printable(cell)) for cell in column) for column in zip(header, *first, strict=True)]
    fits = sum(widths) + len(GAP) * len(widths) <= min(screen_width(), _WIDEST_TABLE)
    if fits and not any("\n" in cell for row in first for cell in row):
        numeric = [column for column, leaf in enumerate(shown, 2) if leaf.field.nbytes and not leaf.field.shape]
        say()
        print_table(chain(first, rows), header, right=[0, 1, *numeric])
    else:
        for row in chain(first, rows):
            say()
            _print_values([("step", f"{row[0]}, id {row[1]}"), *zip(header[2:], row[2:], strict=True)])
    following = [leaf for leaf in leaves if leaf.field.role == "observation" and leaf not in fields]
    if brief and following:
        say()
        ((_, values),) = reading.read_rows(buffer, ids[-1:], following)
        _print_values(
            [(f"last {one.name}", stored_value(values[one.name], one.field, most_numbers)) for one in following]
        )


def _print_values(values: list[tuple[str, str]]) -> None:
    print_table(("" if place else name, line) for name, text in values for place, line in enumerate(text.split("\n")))
