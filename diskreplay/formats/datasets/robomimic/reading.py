"""Reads robomimic's layout. The group is the episode: `dones` marks success or the last row, and is no boundary."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from diskreplay.formats.containers import hdf5
from diskreplay.formats.containers.arrays import Arrays
from diskreplay.formats.containers.files import Files
from diskreplay.formats.containers.hdf5_output import holds_text
from diskreplay.formats.containers.probe import Probe
from diskreplay.formats.pipeline import labels, manifest
from diskreplay.formats.pipeline.episodes import EpisodeTable, from_episodes
from diskreplay.formats.pipeline.import_job import Dataset, ImportJob, as_json
from diskreplay.formats.pipeline.tables import count_rows, require, to_columns
from diskreplay.formats.refusals import UnknownLayoutError

if TYPE_CHECKING:
    import h5py

NAMES = {"obs": "obs", "next_obs": "next_obs", "actions": "action", "rewards": "reward"}
FLAGS = ("terminated", "truncated")

# Is given a demonstration's arrays, its number of steps and its attributes. The arrays that it leaves become labels.
ReadDemo = Callable[[ImportJob, Arrays, int, dict[str, Any]], EpisodeTable]


def _demos(file: h5py.File | None) -> list[str]:
    return hdf5.numbered(file["data"], "demo_") if file is not None and hdf5.is_group(file.get("data")) else []


def first_demo(probe: Probe) -> h5py.Group | None:
    """The first that has actions."""
    groups = (probe.hdf5["data"][name] for name in _demos(probe.hdf5)) if probe.hdf5 is not None else ()
    return next((group for group in groups if hdf5.is_group(group) and "actions" in group), None)


def read(job: ImportJob) -> Dataset:
    dataset = read_demos(job, _demo)
    dataset.last_row = "step if terminated"
    return dataset


def _demo(job: ImportJob, arrays: Arrays, steps: int, attributes: dict[str, Any]) -> EpisodeTable:
    ends: Any
    if all((name,) in arrays for name in FLAGS) and attributes[manifest.NAME]:
        ends = tuple(require(arrays, name) for name in FLAGS)
    else:
        assumption = "robomimic does not record how a demonstration ended, so it terminates if its last 'dones' is set"
        ends = job.terminates(("dones",) in arrays and arrays["dones",].ends_set(), assumption)
    return EpisodeTable(to_columns(job, arrays, steps, NAMES), steps, ends)


def read_demos(job: ImportJob, read_demo: ReadDemo, observed: tuple[str, ...] = ()) -> Dataset:
    file = hdf5.open_file(job.files, job.path)
    if not (names := _demos(file)):
        raise UnknownLayoutError(f"{job.path} has no groups data/demo_0, data/demo_1, ...")
    data = file["data"]
    attributes = hdf5.attributes(job.files, file) | hdf5.attributes(job.files, data, ("total",))
    if (described := attributes.pop(manifest.NAME, None)) is None:
        job.keep_all({name: json.loads(value) if name == "env_args" else value for name, value in attributes.items()})
        job.keep_arrays(hdf5.arrays_in(job.files, file, only=[name for name in file if name != "data"]))
        job.keep_arrays(hdf5.arrays_in(job.files, data, "data/", only=sorted(set(data) - set(names))))
    masks = _masks(job, file)

    def episode(files: Files, name: str) -> EpisodeTable | None:
        arrays = hdf5.arrays_in(files, data[name])
        # A recorder that was stopped before its first step leaves a demonstration without actions.
        if ("actions",) not in arrays and not data[name].attrs.get("num_samples"):
            return None
        if not (steps := count_rows(require(dict(arrays), "actions"))):
            return None
        if ("dones",) in arrays:
            arrays["dones",] = arrays["dones",].squeezed()
        if ("states",) in arrays and not arrays["states",].rows:  # the environment has no simulator's state
            del arrays["states",]
        own = labels.from_attributes(hdf5.attributes(files, data[name], ("num_samples",)))
        found = read_demo(job, arrays, steps, own | {manifest.NAME: described is not None})
        own = job.labels(own if described else {"name": name} | own, arrays)
        job.listed.update([labels.START_EVICTED] if described else own)
        # An export's own masks only repeat its labels, but robomimic's tools may have added others since.
        marks = {mask: name in members for mask, members in masks.items()}
        if described:
            marks = {mask: True for mask in marks if marks[mask] and mask not in masks_of(own)}
        found.labels |= {f"mask/{mask}" if mask in own else mask: mark for mask, mark in marks.items()} | own
        return found

    rows = hdf5.count_rows(file, (f"data/{name}/actions" for name in names))
    dataset = from_episodes(job, names, episode, rows, observed, described)
    return dataset if described is None else manifest.restored(job, dataset, described, [("reward",), ("dones",)])


def _masks(job: ImportJob, file: h5py.File) -> dict[str, set[str]]:
    """Each mask lists the demonstrations of a split, such as `train`."""
    arrays = hdf5.arrays_in(job.files, file, only=["mask"] if "mask" in file else [])
    lists = {key[1]: array for key, array in arrays.items() if len(key) == 2 and len(array.shape) == 1}
    return {name: set(map(str, as_json(array.name, array))) for name, array in lists.items()}


def masks_of(own: dict[str, Any]) -> set[str]:
    """A label that is true puts the demonstration in the mask of that name, and so does the value of `split`."""
    names = {name.removeprefix("mask/") for name, value in own.items() if value is True}
    names |= {own["split"]} if isinstance(own.get("split"), str) else set()
    return {name for name in names if name.strip(".") and "/" not in name and holds_text(name)}
