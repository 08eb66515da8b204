"""`verify` and `repair`."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from diskreplay.errors import DamagedStoreError
from diskreplay.fields import nest
from diskreplay.handle.buffer import Buffer
from diskreplay.handle.changing import defaults_of
from diskreplay.handle.opening import create, full_path
from diskreplay.sampling.assembly import Assembler
from diskreplay.sampling.options import Options
from diskreplay.session.imported_labels import IMPORTED_KEY
from diskreplay.session.marking import decode_labels
from diskreplay.storage import integrity
from diskreplay.storage.columns import masses
from diskreplay.storage.columns.chunk_columns import ChunkColumns
from diskreplay.storage.columns.mass_ring import MassRing
from diskreplay.storage.columns.names import ColumnFile
from diskreplay.storage.format import records
from diskreplay.storage.format.records import Contents
from diskreplay.storage.integrity import Damage
from diskreplay.storage.read import scan
from diskreplay.storage.read.store_folder import StoreFolder, find_store
from diskreplay.storage.read.timelines import FrozenTimeline, Moment
from diskreplay.storage.system.files import Folder

Progress = Callable[[int, int], None]

_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class RepairReport:
    """What `repair` did. `dropped` holds ids of the old store; `notes` says what else was left behind."""

    kept: int
    dropped: tuple[range, ...]
    notes: tuple[str, ...]


def verify(path: str | os.PathLike[str], *, progress: Progress | None = None) -> list[Damage]:
    """Check every byte of a store and its checkpoints, changing none. An empty list means that all is sound.

    It works while the store is being written. `progress` is called with the chunks done and their total.
    """
    with find_store(full_path(path)) as folder:
        try:
            store = StoreFolder(folder)
        except DamagedStoreError as error:
            return [integrity.from_error(error)]
        with closing(store), store.pin_everything():
            return integrity.find_damage(store, progress)


def repair(
    path: str | os.PathLike[str], destination: str | os.PathLike[str], *, progress: Progress | None = None
) -> RepairReport:
    """Copy every sound transition, in order, into a new store. Episodes are cut at the gaps, and ids start from 0.

    The old store is not changed. The new one appears whole or not at all.
    """
    target = full_path(destination)
    if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists already; repair writes a new store")
    with closing(StoreFolder(find_store(full_path(path)))) as store, store.pin_everything():
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
        try:
            result = _copy_sound(store, staging / "store", progress)
            os.rename(staging / "store", target)
            with Folder(target.parent) as parent:
                parent.sync()
        finally:
            shutil.rmtree(staging)
    return result


def _copy_sound(store: StoreFolder, path: Path, progress: Progress | None) -> RepairReport:
    state, problems = integrity.best_state(store)
    settings, contents = store.settings, state.contents.without_evicted()
    notes = ["the manifest was lost, so the chunks' own headers gave their order"] if problems else []
    if problems and settings.requires:
        notes.append("labels, discards, updated values, added fields and changed settings were lost with it")
    faults = [] if problems else list(ChunkColumns.verify(store, state))
    notes += [f"{fault.file.name} is damaged, so the labels, discards or updates in it were lost" for fault in faults]
    damaged = {ColumnFile.parse(fault.file.name.replace(".table", ".values")) for fault in faults}
    keep_priorities = not problems and not any(MassRing.verify(store, state))
    if settings.ring and not keep_priorities:
        notes.append("priorities were lost, so each transition has the one that it was added with")
    if state.manifest.checkpoints:
        notes.append(f"checkpoints are not copied: {[entry.name for entry in state.manifest.checkpoints]}")
    metadata = None
    with suppress(DamagedStoreError):
        metadata = records.load_metadata(store.folder)
    if metadata is None:
        notes.append("the metadata was lost")

    layout, defaults = store.layout, defaults_of(store.layout)
    fields = nest({leaf.path: leaf.field for leaf in layout.leaves[: layout.count]}) or None
    dropped: list[range] = []
    with create(
        path,
        capacity=settings.capacity,
        fields=fields,
        alpha=settings.alpha,
        epsilon=settings.epsilon,
        metadata=metadata,
    ) as buffer:
        for leaf in layout.leaves[layout.count :]:
            buffer.add_field(leaf.name, leaf.field, default=defaults[leaf.name])
        whole = None if problems else Moment(contents, {}, state.manifest.epoch, None, state.manifest.amendments)
        copier = _Copier(store, whole, set(filter(None, damaged)), buffer, keep_priorities)
        for done, (entry, ids) in enumerate(contents.ranges(), 1):
            live = range(max(ids.start, contents.first), ids.stop)
            sound = integrity.sound_ids(store, entry, live)
            for gap in records.to_ranges(~sound, live.start):
                dropped.append(
                    range(dropped.pop().start, gap.stop) if dropped and dropped[-1].stop == gap.start else gap
                )
            copier.copy(Contents(first=live.start, head=live.stop, chunks=[entry]), np.flatnonzero(sound) + live.start)
            if progress is not None:
                progress(done, len(contents.chunks))
        if unmarked := copier.copy_marks([range(contents.first), *dropped]):
            notes.append(f"{unmarked} episodes lie in damaged chunks, and have lost any labels or discard")
        if metadata and IMPORTED_KEY in metadata and (contents.first or dropped):
            buffer.update_metadata({IMPORTED_KEY: {}})  # its lists go by episode number, which has shifted
        return RepairReport(len(buffer), tuple(dropped), tuple(notes))


class _Copier:
    """Adds rows in id order, each to the stream that its predecessor went to."""

    def __init__(
        self, store: StoreFolder, whole: Moment | None, damaged: set[ColumnFile], buffer: Buffer, keep_priorities: bool
    ) -> None:
        """`whole` is None if the manifest is lost, and the side columns with it."""
        self._store, self._whole, self._damaged = store, whole, damaged
        self._buffer, self._keep_priorities = buffer, keep_priorities
        self._assembler = Assembler(store.layout, None, False)
        self._stream_ending_at: dict[int, int] = {}
        sizes = [leaf.field.nbytes or 1 << 14 for leaf in store.layout.leaves]
        self._block = max(1, _BLOCK_BYTES // (2 * sum(sizes) + 64))

    def copy(self, contents: Contents, ids: NDArray[np.int64]) -> None:
        if not len(ids):
            return
        store, buffer = self._store, self._buffer
        timeline = self._timeline(contents)
        view = store.make_view(contents, {}) if timeline is None else timeline.view()
        backs = scan.headers(view, view.first, int(ids[-1]) + 1)["back"]
        for block in np.split(ids, range(self._block, len(ids), self._block)):
            envs = []
            for row, back in zip(block.tolist(), backs[block - view.first].tolist(), strict=True):
                envs.append(self._stream_ending_at.pop(row - back, row))
                self._stream_ending_at[row] = envs[-1]
            batch = self._assembler.assemble(view, block, None, Options(decode=False), buffer._seeds.random)
            mass = None
            if store.settings.ring and self._keep_priorities and timeline is not None:
                mass = masses.read_masses(store, timeline, block)
            elif store.settings.ring and "reconfigured" not in store.settings.requires:
                # After a reconfigure, the mass in a row may have been computed with another alpha.
                mass = scan.first_masses(view, block)
            buffer._appender(batch, 1).add_rows(batch, envs, mass, batch.is_first)

    def copy_marks(self, gaps: list[range]) -> int:
        """`gaps` are the old ids that were not copied. Returns for how many episodes no mark could be looked up."""
        timeline = self._whole and self._timeline(self._whole.contents)
        if not timeline or not (view := timeline.view()).has_marks:
            return 0
        skipped = np.cumsum([len(gap) for gap in gaps])
        resumes = np.array([gap.stop for gap in gaps]) - skipped
        failures = 0
        for episode in self._buffer.episodes():
            old_id = episode.first_id + skipped[np.searchsorted(resumes, episode.first_id, "right") - 1]
            try:
                _, _, flags, labels = view.episodes.mark(old_id)
                decoded = decode_labels(labels or b"")
            except DamagedStoreError:
                failures += 1
                continue
            if labels is not None:
                self._buffer.label(episode.first_id, **(dict.fromkeys(episode.labels) | decoded))
            if flags & scan.DISCARDED_MARK:
                self._buffer.discard(episode.first_id)
        return failures

    def _timeline(self, contents: Contents) -> FrozenTimeline | None:
        if self._whole is None:
            return None
        return FrozenTimeline(
            self._store, self._whole._replace(contents=contents), self._store.pin_everything(), self._damaged
        )
