"""What a dataset notes about single episodes, such as seeds. A store's metadata has a list for each name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from diskreplay import Buffer
from diskreplay.formats.selection import EpisodeFilter

KEY = "episode_attributes"

Lists = dict[str, list[Any]]


def of_chosen(lists: Any, snapshot: Buffer, episodes: EpisodeFilter) -> Lists | None:
    """The chosen episodes' entries, or None unless the lists have one for each of the store's episodes."""
    if not isinstance(lists, dict) or snapshot.ids.start:
        return None
    count = snapshot.summary().episodes
    if not all(isinstance(entries, list) and len(entries) == count for entries in lists.values()):
        return None
    indices = [index for index, _ in episodes.select(snapshot)]
    return {name: [entries[index] for index in indices] for name, entries in lists.items()}


def joined(parts: Sequence[tuple[Lists | None, int]], kept: int) -> Lists:
    """The entries of the last `kept` episodes. Each part is a store's lists and its number of episodes."""
    names = dict.fromkeys(name for lists, _ in parts for name in lists or ())
    return {
        name: [entry for lists, count in parts for entry in (lists or {}).get(name, [None] * count)][-kept:]
        for name in names
    }
