"""Works out what a store holds now, without changing a byte of it."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diskreplay.errors import DamagedStoreError
from diskreplay.storage.columns.names import ColumnFile, epoch_folder
from diskreplay.storage.columns.overlay_files import OverlayFiles
from diskreplay.storage.format.chunks import HEADER_BYTES, Header, list_serials, read_header
from diskreplay.storage.format.control import Control, Word
from diskreplay.storage.format.records import MAX_CHUNK_ROWS, ChunkEntry, Contents, Manifest
from diskreplay.storage.read import scan
from diskreplay.storage.read.store_folder import StoreFolder
from diskreplay.storage.system.locks import CONTROL_FILE


class State(NamedTuple):
    manifest: Manifest
    contents: Contents
    live: bool  # whether the control file is to be believed


def current_state(store: StoreFolder, control: Control | None, has_writers: bool) -> State:
    manifest = store.load_manifest()
    if manifest.closed:
        return State(manifest, manifest.contents, False)
    # After a failed write, only checksums can tell what the page cache still holds.
    if control is not None and _vouches(store, control, manifest) and (has_writers or not control[Word.FAILED_WRITE]):
        try:
            contents = published(store, control, manifest)
            if _vouches(store, control, manifest) and (
                has_writers or _is_plausible(store, control, manifest, contents)
            ):
                return State(manifest, contents, True)
        except DamagedStoreError:
            if has_writers and _vouches(store, control, manifest):
                raise
    return State(manifest, confirmed(store, manifest), False)


def is_cache_whole(store: StoreFolder, control: Control | None) -> bool:
    """Pages may be lost after a reboot, and after a failed write. Writers go on regardless, and keep the tables."""
    if control is None or control[Word.IDENTITY] != store.identity():
        return False
    if not control[Word.FAILED_WRITE]:
        return True
    with store.new_locks() as probe:
        return bool(probe.writers())


def _vouches(store: StoreFolder, control: Control, manifest: Manifest) -> bool:
    return control[Word.IDENTITY] == store.identity() and control[Word.EPOCH] == manifest.epoch


def published(store: StoreFolder, control: Control, manifest: Manifest) -> Contents:
    """The manifest's chunks, evicted ones included, and those begun since. It must have been read before this call."""
    durable = manifest.contents
    known = durable.chunks[-1].serial if durable.chunks else 0
    # In this order, the chunks cover the head, and the head is not below the floor.
    floor, head, serial = control[Word.FLOOR], control[Word.HEAD], control[Word.TAIL]
    newer: list[ChunkEntry] = []
    while serial > known:
        header = read_header(store.chunks, manifest.uid, serial)
        newer.append(ChunkEntry(serial, header.first))
        serial = header.parent
    head = max([head, *(entry.first for entry in newer)])
    try:
        if serial != known or head < durable.head:
            raise ValueError("it is behind the manifest")
        first = store.settings.first_live(max(floor, durable.first), head)
        return Contents(first=first, head=head, chunks=durable.chunks + newer[::-1])
    except ValueError as error:
        raise DamagedStoreError(store.folder.path / CONTROL_FILE, str(error)) from None


def _is_plausible(store: StoreFolder, control: Control, manifest: Manifest, contents: Contents) -> bool:
    """With no writer alive, the control file may have been damaged since. Believing it then could lose data."""
    if control[Word.FLOOR] > manifest.contents.first or not contents.chunks:
        return control[Word.FLOOR] == contents.head == control[Word.WRITABLE] == 0
    view, head = store.make_view(contents, {}), contents.head
    if control[Word.HEAD] != head or control[Word.WRITABLE] not in (0, contents.chunks[-1].serial):
        return False
    if head > max(manifest.contents.head, contents.first) and not scan.sound_rows(view, head - 1, head)[0]:
        return False
    used = scan.data_end(view, contents.chunks[-1].first, head)
    return control[Word.WRITABLE] == 0 or used <= control[Word.DATA_USED] <= view.chunks[-1].files.sizes()[1]


def confirmed(store: StoreFolder, manifest: Manifest) -> Contents:
    """What was flushed, and as much of what followed as checksums confirm."""
    chunks, head = list(manifest.contents.chunks), manifest.contents.head
    children: dict[tuple[int, int], Header] = {}
    for serial in list_serials(store.chunks):
        if serial >= manifest.next_serial:
            try:
                header = read_header(store.chunks, manifest.uid, serial)
            except DamagedStoreError:
                continue
            children[header.parent, header.first] = header  # of two, the earlier was never used
    if chunks and manifest.appendable:
        head = _sound_end(store, chunks[-1], head)
    while (child := children.get((chunks[-1].serial if chunks else 0, head))) is not None:
        chunks.append(ChunkEntry(child.serial, child.first))
        head = _sound_end(store, chunks[-1], head)
    while len(chunks) > len(manifest.contents.chunks) and chunks[-1].first == head:
        chunks.pop()  # an empty chunk's data file may never have reached the disk
    return Contents(first=store.settings.first_live(manifest.contents.first, head), head=head, chunks=chunks)


def _have_added_values(store: StoreFolder, entry: ChunkEntry, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether these rows have a sound value for each field that was added before them."""
    found = np.ones(len(rows), bool)
    for column, added in enumerate(store.amendments.added if store.amendments else (), store.layout.count):
        has_value = entry.first + rows < added.since
        with suppress(DamagedStoreError), epoch_folder(store.folder, store.epoch) as folder:
            files = OverlayFiles(folder, ColumnFile(entry.serial, column), len(added.default), recovering=True)
            has_value |= files.map()[1][rows] != 0
        found &= has_value
    return found


def _sound_end(store: StoreFolder, entry: ChunkEntry, start: int) -> int:
    store.reload_fields()
    if store.settings.fields is None:
        return start
    view = store.make_view(Contents(first=entry.first, head=entry.first, chunks=[entry]), {})
    try:
        room = (view.chunks[0].files.sizes()[0] - HEADER_BYTES) // store.layout.row_size
        view.head = entry.first + min(
            room, MAX_CHUNK_ROWS, read_header(store.chunks, store.settings.uid, entry.serial).row_limit
        )
        if view.head <= start:
            return start
        scan.read_ahead(view, start, view.head, True)
    except DamagedStoreError:
        return start
    sound = scan.sound_rows(view, start, view.head, True)
    rows = scan.headers(view, entry.first, start + int(sound.sum()))
    new = np.arange(start - entry.first, len(rows))
    # A row counts only if the link to it reached the disk too, and a batch only if all of it did.
    back = rows["back"][new].astype(np.int64)
    linked = (back == 0) | (back > new) | (rows["forward"][np.maximum(new - back, 0)] == back)
    if (with_added := rows["flags"][new] & scan.WITH_ADDED_FLAG != 0).any():
        linked &= ~with_added | _have_added_values(store, entry, new)
    whole = np.logical_and.accumulate(linked) & (rows["flags"][new] & scan.MORE_FLAG == 0)
    return start + int(np.flatnonzero(whole)[-1]) + 1 if whole.any() else start
