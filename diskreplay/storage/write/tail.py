"""The newest chunk, which all writers append to: when it is replaced, and how its files grow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from diskreplay.errors import ArgumentError
from diskreplay.storage.columns import masses
from diskreplay.storage.format.chunks import (
    HEADER_BYTES,
    MAX_DATA_BYTES,
    UNKNOWN,
    Header,
    file_names,
    map_to_limits,
    read_header,
    trim,
)
from diskreplay.storage.format.control import Word
from diskreplay.storage.format.records import MAX_CHUNK_ROWS
from diskreplay.storage.read import recovery
from diskreplay.storage.system.cleanup import held

if TYPE_CHECKING:
    from diskreplay.storage.write.membership import Membership

# Eviction frees whole chunks, so a store has many.
CHUNKS_PER_STORE = 40
# A smaller store has fewer, so that each is large enough for most of its pages to be huge ones.
FEWEST_CHUNKS = 8
ROOMY_CHUNK = 16 << 20
# A stream repeats its last observation in each chunk, so a chunk should hold many steps of every stream.
STEPS_PER_STREAM = 64
# Every chunk costs a flush and two mappings, so none is tiny, and past MANY_CHUNKS they grow with the store.
SMALLEST_CHUNK = 1 << 20
USUAL_CHUNK = 64 << 20
LARGEST_CHUNK = 1 << 30
MANY_CHUNKS = 4000

_HUGE_PAGE = 2 << 20


def _rows_for_streams(streams: int, stack: float, capacity: int) -> int:
    """The rows that a chunk should have if this many streams take turns, and each repeats `stack` steps' bytes in it.

    A longer chunk spends less on those repeats, but holds more evicted rows. At the square root, the two are equal.
    """
    if not 0 < streams < capacity:
        return 0  # hardly any stream has two live steps, so there is nothing to share
    chunks = max(1, round(math.sqrt(capacity / (streams * stack))))
    return min(int(STEPS_PER_STREAM * max(1, stack / 4) * streams), -(-capacity // chunks))


class Tail:
    """One writer's mappings of the chunk. The append lock is held while its files grow."""

    def __init__(self, membership: Membership, header: Header) -> None:
        self._membership, self.header = membership, header
        self.byte_floor = SMALLEST_CHUNK
        self.rows, self.data = map_to_limits(
            membership.store.chunks, header, membership.store.layout.row_size, writable=True
        )
        self._allocated = [0, 0]
        self._span = 0

    def grow_rows(self, needed: int) -> int:
        store = self._membership.store
        size = self._grow(0, needed, self.rows.size, self.header.row_target * store.layout.row_size)
        if ring := store.settings.ring:  # now, so that sampling works on a full disk
            span = masses.span_for(self.header.first + (size - HEADER_BYTES) // store.layout.row_size, ring)
            if span > self._span:
                masses.reserve(store, span)
                self._span = span
        return size

    def grow_data(self, needed: int) -> int:
        return self._grow(1, needed, self.data.size, self.header.parent_data_size % UNKNOWN)

    def _grow(self, file: int, needed: int, limit: int, expected: int) -> int:
        # A page becomes huge only if all of it is there at its first touch, so well-filled stores grow by huge pages.
        roomy = expected >= _HUGE_PAGE // 2 and self.header.first >= self.header.row_target
        step = _HUGE_PAGE if roomy else min(_HUGE_PAGE, max(1 << 14, 1 << needed.bit_length() >> 1))
        size = min(-(-needed // step) * step, limit)
        if size > self._allocated[file]:
            self._membership.store.chunks.allocate(file_names(self.header.serial)[file], self._allocated[file], size)
            self._allocated[file] = size
            self._membership.control.add(Word.GROWTH)
        return self._allocated[file]


class TailKeeper:
    """What the appender asks for off its fast path."""

    def __init__(self, membership: Membership, wake: Callable[[], None]) -> None:
        self._membership, self.wake = membership, wake

    def next_tail(self, full: int, rows: int, data_bytes: int, streams: int) -> Tail:
        """The chunk to append to. If that is still chunk `full`, a new one with room for these rows and bytes."""
        membership, control = self._membership, self._membership.control
        if data_bytes > MAX_DATA_BYTES // 2:
            raise ArgumentError(f"one add or add_batch may store at most {MAX_DATA_BYTES // 2:,} bytes")
        if control[Word.WRITABLE] in (0, full):
            membership.flusher.failed_writes.check()
            self._keep_disk_busy(full)
            self._keep_disk_bounded()
        with held(membership.append_lock):
            if is_new := control[Word.WRITABLE] in (0, full):
                self.begin_chunk(rows, data_bytes, streams)
            header = read_header(membership.store.chunks, membership.store.settings.uid, control[Word.WRITABLE])
            if is_new and header.parent_data_size != UNKNOWN:
                self._trim_parent(header)  # under the lock, so that no flush has begun to seal it
            return Tail(membership, header)

    def _trim_parent(self, header: Header) -> None:
        """Give back the space that was allocated ahead. Sealing would too, but the flush may lag."""
        store = self._membership.store
        rows = header.first - read_header(store.chunks, header.uid, header.parent).first
        trim(store.chunks, header.parent, rows * store.layout.row_size, header.parent_data_size)

    def flush_before(self, first: int) -> None:
        """Make the eviction of ids below `first` durable, as far as they are evicted."""
        self._membership.flusher.flush(unless=lambda: self._membership.control[Word.DURABLE_FIRST] >= first)

    def _keep_disk_busy(self, full: int) -> None:
        """A flush that is still at an earlier chunk would leave the disk idle while it hashes and deletes."""
        control = self._membership.control
        size = control[Word.DATA_USED] // _HUGE_PAGE * _HUGE_PAGE  # trimming would have to wait for the last page
        if control[Word.DURABLE_HEAD] < 0 and size > 0:
            self._membership.store.chunks.start_writing(file_names(full)[1], size)

    def _keep_disk_bounded(self) -> None:
        # Evicted chunks go only after a flush, so a writer that outruns the disk must wait for it.
        membership, store = self._membership, self._membership.store
        if store.settings.capacity is not None and membership.control[Word.HEAD] > store.settings.capacity:
            contents = store.despite_eviction(
                lambda: recovery.published(store, membership.control, store.load_manifest())
            )
            ends = [entry.first for entry in contents.chunks[1:] if entry.first <= contents.first]
            allowed = max(1, len(contents.chunks) // 16)
            if len(ends) > allowed:
                self.flush_before(ends[-allowed - 1])

    def begin_chunk(self, rows: int, data_bytes: int, streams: int) -> None:
        """Make a new chunk the one that takes rows. The append lock must be held."""
        control, store = self._membership.control, self._membership.store
        head, parent = control[Word.HEAD], control[Word.TAIL]
        capacity, step_bytes = store.settings.capacity or 1 << 62, store.layout.step_bytes
        row_limit = max(rows, min(MAX_CHUNK_ROWS, USUAL_CHUNK // store.layout.row_size), 1)
        shared_rows = _rows_for_streams(streams, max(1, store.layout.stream_bytes / step_bytes), capacity)
        shared_bytes = shared_rows and shared_rows * step_bytes + streams * store.layout.stream_bytes
        byte_limit = min(max(USUAL_CHUNK, shared_bytes, min(head, capacity) * step_bytes // MANY_CHUNKS), LARGEST_CHUNK)
        roomy = min(capacity // FEWEST_CHUNKS, ROOMY_CHUNK // step_bytes)
        header = Header(
            uid=store.settings.uid,
            serial=control.add(Word.NEXT_SERIAL) - 1,
            first=head,
            parent=parent,
            parent_data_size=control[Word.DATA_USED] if control[Word.WRITABLE] == parent != 0 else UNKNOWN,
            row_limit=row_limit,
            data_limit=byte_limit + max(byte_limit // 4, data_bytes),
            row_target=min(max(capacity // CHUNKS_PER_STORE, roomy, shared_rows, 1), row_limit),
            byte_limit=byte_limit,
        )
        rows_file, data_file = file_names(header.serial)
        try:
            store.chunks.write(data_file, [], durable=False)
            store.chunks.write(rows_file, [header.encode()], durable=False)
        except OSError:  # a caller that retries on a full disk must not pile up files
            store.chunks.remove(rows_file)
            store.chunks.remove(data_file)
            raise
        # A kill after any of these leaves a chunk that takes no rows, and the next writer begins another.
        control[Word.WRITABLE] = 0
        control[Word.TAIL] = header.serial
        control[Word.DATA_USED] = 0
        control.add(Word.VERSION)
        control[Word.WRITABLE] = header.serial
        if parent:
            self.wake()
