import numpy as np
from numpy.typing import NDArray

from diskreplay.storage.episodes.episode_index import EpisodeIndex
from diskreplay.storage.format.chunks import ChunkFiles
from diskreplay.storage.format.layout import Layout
from diskreplay.storage.format.slots import Slots

class Chunk:
    files: ChunkFiles
    def __init__(self, files: ChunkFiles) -> None: ...
    def set_entries(self, reach: int, entries_end: int) -> None: ...
    def set_ends(self, ends: NDArray[np.uint8] | None) -> None: ...
    def set_slots(self, slots: dict[int, Slots], columns: int) -> None: ...
    def measure(self) -> None: ...

class Places:
    count: int

class View:
    layout: Layout
    chunks: list[Chunk]
    first: int
    head: int
    cold: bool
    waits_for_disk: bool
    episodes: EpisodeIndex
    has_marks: bool
    has_discards: bool
    has_ends: bool
    has_updates: bool
    updated_columns: int
    has_new_rewards: bool
    def __init__(self, layout: Layout, chunks: list[Chunk], firsts: list[int], first: int, head: int) -> None: ...
    def chunks_between(self, low: int, high: int) -> range: ...
    def place_of(self, id: int) -> tuple[int, int]: ...
    def discarded(self, ids: NDArray[np.int64]) -> NDArray[np.bool_]: ...
    def catch_up_with_head(self) -> None: ...
    def unmap_rows(self) -> None: ...
    def locate(self, ids: NDArray[np.int64], padded: bool = False) -> Places: ...
