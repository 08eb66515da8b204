"""Lays a store's marks and updated values over a handle's views, and follows the changes that any process makes."""

from __future__ import annotations

import weakref

import numpy as np
from numpy.typing import NDArray

from diskreplay.errors import DamagedStoreError
from diskreplay.storage.columns import names
from diskreplay.storage.columns.listing import Listing
from diskreplay.storage.columns.names import ColumnFile
from diskreplay.storage.columns.overlay_files import OverlayFiles, updatable_size
from diskreplay.storage.episodes.episode_index import EpisodeIndex
from diskreplay.storage.episodes.mark_reader import MarkReader
from diskreplay.storage.format.control import Control, Word
from diskreplay.storage.format.records import Totals
from diskreplay.storage.format.slots import Slots
from diskreplay.storage.read.store_folder import StoreFolder
from diskreplay.storage.read.view import View
from diskreplay.storage.system.files import temporary_memory

_INDEXED_IN_MEMORY = 1 << 21  # transitions, at about 12 bytes each
_SMALL_ARRAY = 1 << 14


class ColumnReader:
    """Serves one epoch or one checkpoint, and one thread at a time."""

    def __init__(self, store: StoreFolder, listing: Listing, control: Control | None, writable: bool = False) -> None:
        self._store, self._listing, self._writable = store, listing, writable
        self._control = None if listing.is_fixed else control
        self._seen = 0 if self._control is None else self._control.notice_count()
        self._marks = MarkReader(store, listing)
        self._slots: dict[ColumnFile, Slots] = {}
        self._view: View | None = None
        self._memory = _IndexMemory()
        self.episodes = EpisodeIndex(self._memory.allocate, self._marks)
        self.epoch = listing.epoch
        # By serial, a summary's totals and its discarded steps and episodes, for as long as no change outdates them.
        self.totals: dict[int, tuple[Totals, tuple[int, int]]] = {}
        self._look()

    def is_behind(self) -> bool:
        return self._control is not None and self._control.notice_count() != self._seen

    def catch_up(self) -> None:
        """Call it before the view's ids are taken: the files that are gone by now belong to ids that have left."""
        assert self._control is not None and self._view is not None
        view, count = self._view, self._control.notice_count()
        notices = self._control.notices(self._seen, count) or [(names.EVERYTHING, *names.ALL_IDS)]
        for kind, low, high in notices:
            if kind == names.EVERYTHING:
                for slots in self._slots.values():
                    slots.expire()
            if kind & names.MARKS:
                self._marks.expire(view.chunks[index].files.serial for index in view.chunks_between(low, high))
            if kind & (names.DISCARDS | names.ENDS | names.REWARDS):
                self.totals.clear()
            self.episodes.expire(low, high, bool(kind & names.MARKS), bool(kind & names.REWARDS))
        if any(kind & ~self._known_kinds for kind, _, _ in notices):
            self._look()
            self.attach(view)
        else:
            for kind, low, high in notices:
                if kind & names.ENDS:
                    for index in view.chunks_between(low, high):
                        view.chunks[index].set_ends(self._marks.ends(view.chunks[index].files.serial))
        self._seen = count

    def changes(self, since: object, kinds: int) -> tuple[object, tuple[range, ...] | None]:
        """A token for now, and where these kinds of change were made since an earlier one, or None for anywhere."""
        token = self.epoch, self._seen, 0 if self._control is None else self._control[Word.QUIET_CUTS]
        if since == token:
            return token, ()
        if self._control is None or not isinstance(since, tuple) or since[:1] != token[:1]:
            return token, None
        notices = self._control.notices(since[1], self._seen)
        if notices is None or any(kind == names.EVERYTHING for kind, _, _ in notices):
            return token, None
        ranges = tuple(range(low, high) for kind, low, high in notices if kind & kinds)
        assert self._view is not None
        # An evicted step no longer leads to the rest of its episode.
        return token, None if any(ids.start < self._view.first for ids in ranges) else ranges

    def _look(self) -> None:
        was_recovering = self._listing.needs_recovery
        self._store.reload_settings()
        self._listing.look()
        if was_recovering != self._listing.needs_recovery:
            self._slots.clear()
        self._known_kinds = 0
        for feature in self._store.settings.requires:
            self._known_kinds |= names.NOTICES.get(feature, 0)

    def attach(self, view: View) -> None:
        """Lay everything over this view, which replaces the one before."""
        self._view, view.episodes = view, weakref.proxy(self.episodes)
        self._memory.is_large = view.head - view.first > _INDEXED_IN_MEMORY
        self.episodes.follow(view)
        if view.chunks:
            oldest = view.chunks[0].files.serial
            self._marks.forget_before(oldest)
            self.totals = {serial: totals for serial, totals in self.totals.items() if serial >= oldest}
            self._listing.files = {file for file in self._listing.files if file.serial >= oldest}
            self._slots = {file: slots for file, slots in self._slots.items() if file.serial >= oldest}
        view.has_marks, view.has_discards, view.has_ends = (
            bool(self._known_kinds & kind) for kind in (names.MARKS, names.DISCARDS, names.ENDS)
        )
        if not self._listing.files:
            return
        leaves = view.layout.leaves
        by_chunk: dict[int, dict[int, Slots]] = {chunk.files.serial: {} for chunk in view.chunks}
        for file in self._listing.files:
            if file.serial not in by_chunk:
                continue
            if file.column is None and self._listing.is_fixed:
                self._marks.file(file.serial)  # so that it stays readable if the checkpoint is deleted
            elif file.column is not None and file.column < len(leaves):
                by_chunk[file.serial][file.column] = self._slots.get(file) or self._open(file, view)
                view.has_updates = True
                view.updated_columns |= 1 << file.column % 64
                view.has_new_rewards |= leaves[file.column].field.role == "reward"
        for chunk in view.chunks:
            chunk.set_slots(by_chunk[chunk.files.serial], len(leaves))
            chunk.set_ends(self._marks.ends(chunk.files.serial) if view.has_ends else None)

    def slots(self, file: ColumnFile) -> Slots | None:
        return self._slots.get(file)

    def _open(self, file: ColumnFile, view: View) -> Slots:
        listing, size = self._listing, updatable_size(view.layout.leaves[file.column or 0].field)
        if size is None:
            raise DamagedStoreError(listing.folder.path / file.name, "it is for a field that cannot be updated")
        files = OverlayFiles(listing.folder, file, size, writable=self._writable, recovering=listing.needs_recovery)
        if listing.is_fixed:
            files.fix()
        slots = self._slots[file] = Slots(files, size)
        return slots


class _IndexMemory:
    """The index of a large store lies in temporary files, so that a process's own memory does not follow the data."""

    is_large = False

    def allocate(self, size: int) -> NDArray[np.uint8]:
        if self.is_large and size > _SMALL_ARRAY:
            return np.frombuffer(memoryview(temporary_memory(size)), np.uint8)
        return np.empty(size, np.uint8)
