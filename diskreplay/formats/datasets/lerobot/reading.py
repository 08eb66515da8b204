"""Reads the episodes that are there. A row has an observation and the action taken from it."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diskreplay import FormatError
from diskreplay.formats.containers import arrow
from diskreplay.formats.containers.arrays import TEXT, Array
from diskreplay.formats.containers.files import Files
from diskreplay.formats.containers.parquet_pages import LargeColumn, large_column
from diskreplay.formats.datasets.lerobot import cameras, names
from diskreplay.formats.datasets.lerobot.description import Description
from diskreplay.formats.datasets.lerobot.inventory import Episode, Inventory
from diskreplay.formats.datasets.lerobot.shelf import Shelf
from diskreplay.formats.options import option
from diskreplay.formats.pipeline import manifest
from diskreplay.formats.pipeline.episodes import EpisodeTable, from_episodes
from diskreplay.formats.pipeline.import_job import Dataset, ImportJob
from diskreplay.formats.refusals import inside, refuse
from diskreplay.formats.values import Key


def read(job: ImportJob) -> Dataset:
    if not (job.path / names.INFO).exists():
        raise FormatError(f"{job.path} is no LeRobot dataset: that is a folder with {names.INFO}")
    description = Description(job.files, job.path)
    inventory = Inventory(job, description)
    is_ours = (job.path / names.MANIFEST).exists()
    exported = inside(job.path, job.path / names.MANIFEST).read_text("utf-8") if is_ours else None
    # Before the first episode is opened, which errors would name from then on.
    stats = {} if is_ours or job.files.skips("stats") else description.statistics(inventory.has, job.notes)
    reader = _Reader(job, description, inventory.keys, exported)
    dataset = from_episodes(job, inventory.episodes(), reader.episode, inventory.rows, exported=exported)
    job.keep_all({"fps": description.fps})
    if exported is not None:
        stand_ins = [(name,) for name in (names.TIMESTAMP, names.TASK, names.DONE, names.TRUNCATED)]
        return manifest.restored(job, dataset, exported, stand_ins)
    if all(field.role != "observation" for field in dataset.fields.values()):
        job.notes.add(f"No key begins with 'observation', so no field has that role; {option('roles')} gives it.")
    fields = {feature: "/".join(key) for feature, key in inventory.keys.items()}
    axes = {fields[name]: {"key": name, "names": description.features.get(name, {}).get("names")} for name in fields}
    job.keep_all({"robot_type": description.info.get("robot_type"), names.FEATURES: axes})
    job.keep_all({"stats": {fields[name]: figures for name, figures in stats.items() if name in fields}})
    return dataset


class _Reader:
    """`exported` is the manifest, if the dataset is an export of ours."""

    def __init__(self, job: ImportJob, description: Description, keys: dict[str, Key], exported: str | None) -> None:
        self._job, self._description, self._keys = job, description, keys
        self._videos = job.files.enter_context(cameras.Videos(description, job.notes))
        self._files = job.files.enter_context(job.files.part())
        self._file = ""
        self._stored: dict[str, Array] = {}
        self._ahead: dict[str, Array] = {}
        lines = description.lines(job.path / names.LABELS) if (job.path / names.LABELS).exists() else ()
        self._own_entries = Shelf(job.files, ((line[names.EPISODE], line) for line in lines))
        places = {} if exported is None else manifest.loads(exported).places
        planar = {key for leaf, key in places.items() if leaf.field.shape[:1] == (3,) != leaf.field.shape[-1:]}
        self._channels_first = [name for name in keys if keys[name] in planar and description.is_camera(name)]

    def episode(self, files: Files, episode: Episode) -> EpisodeTable:
        if self._file != episode.file:
            self._open(episode.file)
        entry, rows = self._description.episodes.get(episode.number), episode.stop - episode.start
        known = {name: array.fetch(episode.start, episode.stop) for name, array in self._ahead.items()}
        if np.any(np.diff(known.get(names.FRAME_INDEX, [])) != 1):
            self._job.notes.count(
                f"Episodes whose {names.FRAME_INDEX!r} skips or goes back, and whose rows were kept in the file's order"
            )
        arrays = {name: array.between(episode.start, episode.stop) for name, array in self._stored.items()}
        for name in self._keys.keys() - arrays.keys():
            times = known[names.TIMESTAMP] if names.TIMESTAMP in known else np.arange(rows) / self._description.fps
            arrays[name] = self._videos.array(name, entry, times)
        arrays |= {name: cameras.channels_first(arrays[name]) for name in self._channels_first}
        columns = {key: arrays[name] for name, key in self._keys.items()}
        if names.TASK_INDEX in known and not self._job.files.skips(names.TASK):
            columns[names.TASK,] = self._tasks(known[names.TASK_INDEX])
        own = self._own_entries.get(episode.number)
        if own is None or own["length"] != rows:
            labels = self._job.labels(self._description.labels(entry))
            return EpisodeTable(columns, rows, self._terminates(known), labels)
        last = np.arange(rows) == rows - 1
        terminated, truncated = (Array.of(flag, last & bool(own[flag])) for flag in ("terminated", "truncated"))
        ends = (terminated, truncated) if self._job.options.ends is None else self._terminates(known)
        return EpisodeTable(columns, rows, ends, self._job.labels(own["labels"]))

    def _open(self, file: str) -> None:
        """The few small columns that are read ahead of the others get a pass of their own over the file."""
        self._files.close()
        stored = [name for name in self._keys if self._description.kind(name) != "video"]
        path, pictured = self._job.path / file, filter(self._description.is_camera, stored)
        large = {name: large_column(self._files, path, f"{name}.bytes") for name in pictured}
        table = arrow.Table(self._files, path, [name for name in stored if not large.get(name)])
        wanted = (names.TIMESTAMP, names.FRAME_INDEX, names.TASK_INDEX, names.DONE, names.TRUNCATED)
        ahead = [name for name in wanted if name in table.all_columns]
        small = arrow.Table(self._files, path, ahead)
        self._file, self._stored = file, {name: self._array(table, name, large.get(name)) for name in stored}
        self._ahead = {name: small.array(name).squeezed() for name in ahead}

    def _array(self, table: arrow.Table, name: str, large: LargeColumn | None) -> Array:
        if self._description.kind(name) == "image":
            return cameras.image_array(self._job.path, table, name, large)
        if self._description.kind(name) != "language":
            return table.array(name).squeezed()
        self._job.notes.add(f"{name!r} holds lists of messages, and is stored as their JSON text.")

        def fetch(start: int, stop: int) -> NDArray[Any]:
            return np.array([json.dumps(row) for row in table.column(name, start, stop).to_pylist()], TEXT)

        return Array(name, (table.rows,), TEXT, fetch)

    def _tasks(self, indices: NDArray[Any]) -> Array:
        distinct, places = np.unique(indices, return_inverse=True)
        texts = [self._description.tasks.get(index) for index in distinct.tolist()]
        for index, text in zip(distinct, texts, strict=True):
            if not isinstance(text, str):
                raise refuse(names.TASK, f"has the index {index}, for which the folder meta has no text")
        return Array.of(names.TASK, np.array(texts, TEXT)[places])

    def _terminates(self, known: dict[str, NDArray[Any]]) -> bool:
        """The flags are no boundaries: some datasets set `next.done` on an episode's last two rows."""
        if names.DONE not in known:
            return self._job.terminates(False, "The dataset does not say how an episode ended, so each is truncated")
        is_truncated = names.TRUNCATED in known and known[names.TRUNCATED][-1]
        rule = f"An episode is terminated if its last row has {names.DONE!r} and not {names.TRUNCATED!r}"
        return self._job.terminates(bool(known[names.DONE][-1] and not is_truncated), rule)
