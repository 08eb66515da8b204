"""Imports into a store that is there already, which must not get a dataset twice."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import diskreplay
from diskreplay import ArgumentError, Buffer
from diskreplay.formats.copying import copy_stores
from diskreplay.formats.import_run import ImportRun, Outcome, StoreOptions
from diskreplay.formats.options import option
from diskreplay.formats.pipeline.conversion import check_agreement, fields_of
from diskreplay.formats.staging import workshop_for
from diskreplay.formats.values import differ, lookup

_RECORD = "imported_datasets"
_ORIGIN = "imported_from"  # the label that has the dataset's path where `source` was taken
_SAMPLES = 32
_SAMPLE_BYTES = 16 << 10


def record_of(run: ImportRun) -> dict[str, Any]:
    """The metadata by which a later import knows these datasets again."""
    return {_RECORD: [_fingerprint(run, path) for path, _ in run.origins]}


def add_missing(run: ImportRun, target: Path, settings: StoreOptions) -> Outcome:
    """Each dataset first becomes a store of its own, so that a damaged one is refused before anything is added."""
    with diskreplay.open(target) as buffer:
        for name in ("capacity", "alpha"):
            if getattr(settings, name) not in (None, getattr(buffer, name)):
                raise ArgumentError(f"{option(name)} is for a new store, and {target} has {getattr(buffer, name)}")
        settings, oldest = settings._replace(capacity=buffer.capacity, alpha=None), buffer.ids.start
        recorded, wanted = buffer.metadata.get(_RECORD, []), record_of(run)[_RECORD]
        missing = {mark: origin for mark, origin in zip(wanted, run.origins, strict=True) if mark not in recorded}
        stores, evicted = {}, 0
        with workshop_for(target) as workshop:
            if missing:
                run.count_rows(list(missing.values()), settings)
            for number, (mark, origin) in enumerate(missing.items()):
                stores[mark] = workshop / str(number)
                evicted += run.make_store(stores[mark], [origin], settings, {}, names_sources=True).evicted
            # A store's first import is on record only if it was one of several, or was made with exist_ok.
            new = {mark: store for mark, store in stores.items() if not _began_with(buffer, store)}
            _check_fields(buffer, {missing[mark][0]: store for mark, store in new.items()})
            _discard_unfinished(run, buffer)
            if known := [mark for mark in missing if mark not in new]:
                buffer.update_metadata({_RECORD: [*buffer.metadata.get(_RECORD, []), *known]})
            for mark, store in new.items():
                _append(run, buffer, mark, missing[mark][0], store)
        run.notes.count("Datasets that the store holds already, and that were not added again", len(wanted) - len(new))
        return Outcome.of(buffer, evicted + buffer.ids.start - oldest if new else 0)


def _check_fields(buffer: Buffer, stores: dict[Path, Path]) -> None:
    """All at first, so that a dataset that does not fit stops the others too."""
    stored, optional = fields_of(buffer), {(name,) for name in buffer.defaults}
    for source, store in stores.items():
        with diskreplay.open(store, readonly=True) as other:
            fields = fields_of(other)
        stored = stored or fields
        check_agreement(stored, {key: stored[key] for key in optional} | fields, (buffer.path, source), "skip")


def _append(run: ImportRun, buffer: Buffer, mark: str, source: Path, store: Path) -> None:
    with diskreplay.open(store) as staged:
        for id in [one.first_id for one in staged.episodes() if one.labels.get("source") != str(source)]:
            staged.label(id, **{_ORIGIN: str(source)})
    recorded = buffer.metadata.get(_RECORD, [])
    buffer.update_metadata({_RECORD: [*recorded, {"unfinished": str(source), "first_id": buffer.ids.stop}]})
    for note in copy_stores([store], buffer.path, append=True).notes:
        run.notes.add(note)
    buffer.update_metadata({_RECORD: [*recorded, mark]})


def _discard_unfinished(run: ImportRun, buffer: Buffer) -> None:
    """A dataset that was stopped half way is added again from its start, and must not be drawn twice as often."""
    *recorded, begun = buffer.metadata.get(_RECORD) or [None]
    if not isinstance(begun, dict):
        return
    later = itertools.takewhile(lambda one: one.first_id >= begun["first_id"], buffer.episodes(reverse=True))
    ids = [one.first_id for one in later if begun["unfinished"] in map(one.labels.get, ("source", _ORIGIN))]
    run.notes.count(
        f"Episodes that were discarded, as an import of {begun['unfinished']} had stopped", buffer.discard(ids)
    )
    buffer.update_metadata({_RECORD: recorded})


def _fingerprint(run: ImportRun, path: Path) -> str:
    """From the sizes and a sample of the bytes, so that it is quick, and stays when the dataset is moved."""
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    files = [file for file in files if not file.is_symlink()]
    digest = xxhash.xxh3_64(repr(([file.stat().st_size for file in files], run.options.shards)).encode())
    for file in files[:: max(1, len(files) // _SAMPLES)]:
        with file.open("rb") as content:
            size = file.stat().st_size
            for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                digest.update(os.pread(content.fileno(), _SAMPLE_BYTES, start))
    return f"{path.name} {digest.hexdigest()}"


def _began_with(buffer: Buffer, store: Path) -> bool:
    with diskreplay.open(store, readonly=True) as other:
        shared = range(max(buffer.ids.start, other.ids.start), other.ids.stop)
        if not shared or buffer.ids.stop < shared.stop:
            return False
        ids = np.linspace(shared[0], shared[-1], _SAMPLES).astype(int).tolist()
        leaves = diskreplay.leaves(other.fields or {})
        if not {leaf.path for leaf in leaves} <= {leaf.path for leaf in diskreplay.leaves(buffer.fields or {})}:
            return False
        pairs = ((buffer.get([one]), other.get([one])) for one in ids)
        return all(_is_same(lookup(a, leaf.path), lookup(b, leaf.path)) for a, b in pairs for leaf in leaves)


def _is_same(first: Any, second: Any) -> bool:
    return getattr(first, "shape", None) == getattr(second, "shape", None) and not differ(first, second).any()
