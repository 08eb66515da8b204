"""Which files of marks and values a handle has to read."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from diskreplay.storage.columns.names import COLUMNS_FOLDER, ColumnFile, epoch_folder, list_files
from diskreplay.storage.format.records import CHECKPOINT_FILE, CheckpointRecord, load
from diskreplay.storage.read.recovery import is_cache_whole
from diskreplay.storage.read.store_folder import StoreFolder
from diskreplay.storage.system.files import Folder, MissingFileError


class Listing:
    """Of an epoch or of a checkpoint, without the files in `ignored`.

    A name stays listed after its file has gone, so that reading it is an error rather than the value beneath.
    """

    def __init__(
        self, store: StoreFolder, epoch: int, checkpoint: int | None = None, ignored: Collection[ColumnFile] = ()
    ) -> None:
        self._store, self.epoch, self._checkpoint, self._ignored = store, epoch, checkpoint, ignored
        self.files: set[ColumnFile] = set()
        self.is_fixed = checkpoint is not None
        self.needs_recovery = False

    @cached_property
    def folder(self) -> Folder:
        if self._checkpoint is None:
            return epoch_folder(self._store.folder, self.epoch)
        with self._store.checkpoint_folder(self._checkpoint) as saved:
            return saved.child(COLUMNS_FOLDER)

    def look(self) -> None:
        store = self._store
        if not store.settings.requires:
            return
        names: Collection[str]
        if self._checkpoint is not None:
            with store.checkpoint_folder(self._checkpoint) as saved:
                names = load(saved, CHECKPOINT_FILE, CheckpointRecord).columns
        else:
            manifest, control = store.load_manifest(), store.map_control()
            names = manifest.columns if manifest.epoch == self.epoch else ()
            self.needs_recovery = not manifest.closed and not is_cache_whole(store, control)
            with suppress(MissingFileError):
                self.files |= list_files(self.folder)
        self.files.update(file for file in map(ColumnFile.parse, names) if file is not None)
        self.files.difference_update(self._ignored)
