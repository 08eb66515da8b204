"""A memory-mapped, on-disk experience store for reinforcement learning.

The names below, `diskreplay.formats` and the modules of `diskreplay.integrations` are public. All else is private.
"""

from diskreplay.batch import Batch
from diskreplay.buffer import Buffer
from diskreplay.episodes import Episode
from diskreplay.errors import (
    ArgumentError,
    CutWarning,
    DamagedStoreError,
    DiskReplayError,
    FieldError,
    FormatError,
    NotEnoughDataError,
    NotFoundError,
    ReadOnlyError,
    StoreBusyError,
)
from diskreplay.fields import Field, Fields, Leaf, leaves
from diskreplay.opening import create, open
from diskreplay.salvage import RepairReport, repair, verify
from diskreplay.states import StateLog
from diskreplay.storage.checkpoints import Checkpoint
from diskreplay.storage.integrity import Damage
from diskreplay.summary import Returns, Summary

__version__ = "1.0.0"

__all__ = [
    "ArgumentError",
    "Batch",
    "Buffer",
    "Checkpoint",
    "CutWarning",
    "Damage",
    "DamagedStoreError",
    "DiskReplayError",
    "Episode",
    "Field",
    "FieldError",
    "Fields",
    "FormatError",
    "Leaf",
    "NotEnoughDataError",
    "NotFoundError",
    "ReadOnlyError",
    "RepairReport",
    "Returns",
    "StateLog",
    "StoreBusyError",
    "Summary",
    "create",
    "leaves",
    "open",
    "repair",
    "verify",
]
