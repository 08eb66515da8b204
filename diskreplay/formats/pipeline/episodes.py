"""For the formats that keep each episode in arrays of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from diskreplay import FormatError
from diskreplay.formats.containers.arrays import Array
from diskreplay.formats.containers.files import Files
from diskreplay.formats.pipeline import manifest
from diskreplay.formats.pipeline.blocks import Block, peeked
from diskreplay.formats.pipeline.import_job import Dataset, ImportJob
from diskreplay.formats.pipeline.tables import Columns, Table, check_rows, declare

Name = TypeVar("Name")


@dataclass
class EpisodeTable:
    """One episode of a dataset.

    Attributes:
        ends: Whether it is terminated, or else truncated. Or the two flags of each row, where the dataset has them.
        labels: JSON values, as `ImportJob.labels` makes them.
    """

    columns: Columns
    rows: int
    ends: bool | tuple[Array, Array]
    labels: dict[str, Any] = field(default_factory=dict)


def from_episodes(
    job: ImportJob,
    names: Iterable[Name],
    read: Callable[[Files, Name], EpisodeTable | None],
    rows: int,
    observed: Collection[str] = (),
    exported: str | None = None,
) -> Dataset:
    """Reads one episode at a time. The first sets the fields, and an error names the episode.

    Args:
        read: Opens the episode of this name, or returns None if it has no step. The `Files` close after its last row.
        rows: Of all episodes together.
        observed: The groups of columns that are observations, besides `obs` and those with a `next_` twin.
        exported: The manifest, if the dataset is an export of ours.
    """
    first, episodes = peeked(job.files.enter_context(closing(_opened(job, names, read))))
    if first is None:
        raise FormatError(f"{job.path} holds no transitions")
    known = set() if exported is None else set(manifest.loads(exported).places.values())
    table = Table(first.columns, declare(first.columns, observed, known))
    return Dataset(table.fields, rows, (block for episode in episodes for block in _blocks(job, table, episode)))


def _opened(
    job: ImportJob, names: Iterable[Name], read: Callable[[Files, Name], EpisodeTable | None]
) -> Generator[EpisodeTable, None, None]:
    for name in names:
        job.place = str(name)
        with job.files.part() as files:
            episode = read(files, name)
            if episode is None or not episode.rows:
                job.notes.count("Episodes that were left out, because they have no step")
            else:
                yield episode
    job.place = ""


def _blocks(job: ImportJob, table: Table, episode: EpisodeTable) -> Iterator[Block]:
    for start, stop, values in table.spans(episode.columns, episode.rows):
        last = np.arange(start, stop) == episode.rows - 1
        if isinstance(episode.ends, tuple):
            for flags in episode.ends:
                check_rows(flags, episode.rows)
            terminated, truncated = (flags.flags(start, stop) for flags in episode.ends)
            early = (terminated | truncated) & ~last
            job.notes.count("Flags before an episode's last step, at each of which the store ends one", early.sum())
            block = Block(values, terminated, truncated, last | early)
        else:
            block = Block(values, last & episode.ends, last & (not episode.ends), last)
        yield block.labelled([episode.labels], len(block)) if episode.labels else block
