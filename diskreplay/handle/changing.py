"""A buffer's calls that change stored values and settings. They check arguments and delegate."""

from __future__ import annotations

from collections.abc import Mapping
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diskreplay import arguments
from diskreplay.fields import Field
from diskreplay.handle.episodes import Episode
from diskreplay.handle.lifetime import BufferLifetime
from diskreplay.session import switching, updating
from diskreplay.storage.columns.writer import noting_changes
from diskreplay.storage.format.layout import Layout
from diskreplay.storage.format.records import MAX_ALPHA, MAX_CAPACITY, MAX_EPSILON


class BufferChanges(BufferLifetime):
    def update(self, ids: ArrayLike | Episode, values: Mapping[str, Any]) -> int:
        """Replace values of these transitions, and return how many transitions that were.

        Evicted ids and -1 are skipped, and of a repeated id the last wins. A reader, or a kill, sees each field of a
        transition either old or new. Bad input and a full disk change nothing.

        Args:
            values: Arrays that start with the axes of `ids`, by field, nested or as `"group/name"`. A field must have
                a fixed shape, be no observation, and have no stack and no codec.
        """
        return self._change(updating.update, arguments.id_array(ids.ids if isinstance(ids, Episode) else ids), values)

    def add_field(self, name: str, field: Field, *, default: Any = 0, exist_ok: bool = False) -> None:
        """Give every transition a new field of the kind that `update` can change. It is quick at any size.

        Args:
            default: What older steps read as, and new ones that leave the field out. It broadcasts to the shape.
            exist_ok: Do nothing if this very field was added before, with this default.
        """
        noting_changes(updating.add_field, self._session or self._attach(), name, field, default, exist_ok)

    @property
    def defaults(self) -> dict[str, NDArray[Any]]:
        """The default of each field that `add_field` made, by its name."""
        self._settings()
        return defaults_of((self._session or self._attach()).store.layout)

    def reconfigure(
        self,
        *,
        capacity: int | EllipsisType | None = ...,
        alpha: float | EllipsisType | None = ...,
        epsilon: float | EllipsisType = ...,
    ) -> None:
        """Change the settings that are given, in place. Ids, priorities, open episodes and checkpoints stay.

        A smaller capacity evicts the oldest transitions. As in `create`, `capacity=None` keeps all, and `alpha=None`
        turns priorities off, which forgets them. Raises StoreBusyError at once if other handles have the store open
        to write. If it fails or is interrupted half way, it closes the handle.
        """
        changes: dict[str, Any] = {}
        if capacity is not ...:
            changes["capacity"] = None if capacity is None else arguments.integer("capacity", capacity, 1, MAX_CAPACITY)
        if alpha is not ...:
            changes["alpha"] = None if alpha is None else arguments.number("alpha", alpha, MAX_ALPHA)
        if epsilon is not ...:
            changes["epsilon"] = arguments.number("epsilon", epsilon, MAX_EPSILON)
        session = self._session or self._attach()
        try:
            switching.reconfigure(session, changes)
        finally:
            if session.writing_guard.closed:
                self.close()


def defaults_of(layout: Layout) -> dict[str, NDArray[Any]]:
    added = zip(layout.leaves[layout.count :], layout.defaults, strict=True)
    return {leaf.name: np.ndarray(leaf.field.shape, leaf.field.dtype, value) for leaf, value in added}  # type: ignore[arg-type]
