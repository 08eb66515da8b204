"""The files of priorities: the durable ring of masses, and the scratch file for the tree above it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from diskreplay.errors import DamagedStoreError
from diskreplay.storage.format.control import Word
from diskreplay.storage.read import recovery, scan
from diskreplay.storage.read.store_folder import StoreFolder
from diskreplay.storage.read.timelines import FrozenTimeline, LiveTimeline
from diskreplay.storage.read.view import View
from diskreplay.storage.system.files import Folder

TREE_FILE = "tree"
CHECKPOINT_MASSES = "priorities"
_PIECE = 1 << 19


def span_for(head: int, ring: int) -> int:
    """How many leaves the tree covers. It grows with the content, by at most a quarter at a time."""
    step = 1 << max(head.bit_length() - 3, 9)
    return min((head // step + 1) * step, (ring + 7) // 8 * 8)


def reserve(store: StoreFolder, span: int) -> None:
    store.folder.grow(store.ring_file, 8 * span)
    store.folder.grow(TREE_FILE, tree_bytes(span), create=True)


def tree_bytes(span: int) -> int:
    """A sum and a minimum for every eight children, and padding on each level."""
    return 16 * span // 7 + 4096


def map_masses(folder: Folder, name: str, count: int) -> NDArray[np.float64]:
    mapping = folder.map(name)
    if mapping.size < 8 * count:
        raise DamagedStoreError(folder.path / name, "it is cut short")
    return np.frombuffer(memoryview(mapping), np.float64, count)


def _slots(ids: range, ring: int) -> Iterator[tuple[slice, slice]]:
    """Pieces of the ring, each with its place among the ids."""
    done = 0
    while done < len(ids):
        slot = ids[done] % ring
        size = min(len(ids) - done, ring - slot, _PIECE)
        yield slice(slot, slot + size), slice(done, done + size)
        done += size


def in_id_order(store: StoreFolder, ids: range) -> Iterator[memoryview]:
    ring = store.settings.ring
    masses = map_masses(store.folder, store.ring_file, min(ids.stop, ring))
    for slots, _ in _slots(ids, ring):
        yield masses[slots].data


def in_ring_order(
    masses_at: Callable[[slice], NDArray[np.float64]], ids: range, ring: int
) -> Iterator[bytes | memoryview]:
    """The reverse of `in_id_order`: the whole content of a ring file. `masses_at` takes places among the ids."""
    done = 0
    end = span_for(ids.stop, ring)
    for slots, places in [*sorted(_slots(ids, ring), key=lambda piece: piece[0].start), (slice(end, end), slice(0))]:
        for start in range(done, slots.start, _PIECE):
            yield bytes(8 * min(_PIECE, slots.start - start))
        if slots.stop > slots.start:
            yield masses_at(places).data
        done = slots.stop


def first_masses(view: View, ids: NDArray[np.int64], max_mass: float) -> NDArray[np.float64]:
    """The masses that these ids were added with. Rows have none if priorities were turned on later."""
    if view.layout.has_mass:
        return scan.first_masses(view, ids)
    view.locate(ids)  # refuses those that are not live
    return np.full(len(ids), max_mass)


def read_masses(
    store: StoreFolder, timeline: LiveTimeline | FrozenTimeline, ids: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Takes no lock and changes nothing. Where the ring does not hold an id, its row gives the mass."""
    view = timeline.view()
    moment, manifest, control = timeline.moment(view), store.load_manifest(), store.map_control()
    end, max_mass = manifest.priorities_head, manifest.max_mass
    if control is not None and not manifest.closed and recovery.is_cache_whole(store, control):
        end, max_mass = control[Word.TREE_HEAD], control.get_float(Word.MAX_MASS)
    masses, settings = first_masses(view, ids, max_mass), store.settings
    if moment.checkpoint is not None:
        with store.checkpoint_folder(moment.checkpoint) as folder:
            return map_masses(folder, CHECKPOINT_MASSES, view.head - view.first)[ids - view.first]
    if manifest.epoch == moment.epoch and settings.ring:
        # The tree skips ids that were evicted before it reached them, and reuses the slots of old ones.
        held = (ids < end) & (ids >= end - (settings.capacity or 0))
        ring = map_masses(store.folder, manifest.ring_file, min(max(end, 0), settings.ring))
        masses[held] = np.abs(ring[ids[held] % settings.ring])
    return masses
