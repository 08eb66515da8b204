"""The JSON files of a store. Each ends with a checksum of what comes before it."""

from __future__ import annotations

import itertools
import json
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import xxhash
from msgspec import Meta, Struct
from numpy.typing import NDArray

from diskreplay.errors import DamagedStoreError, FieldError, FormatError
from diskreplay.fields import CODECS, Field, Leaf, dtype_name, leaves, nest
from diskreplay.storage.system.files import Folder

NEWEST_VERSION = 2
# What a version 2 store may list under `requires`. A codec or a dtype with such a name requires itself.
FEATURES = frozenset({"jpeg", "bfloat16", "labels", "discards", "ends", "updates", "added-fields", "reconfigured"})
SETTINGS_FILE, MANIFEST_FILE, METADATA_FILE = "store.json", "manifest.json", "metadata.json"
CHECKPOINT_FILE = "checkpoint.json"
MAX_CAPACITY = 1 << 40
MAX_ALPHA = 16.0
MAX_EPSILON = 1e12
MAX_CHUNK_ROWS = 1 << 18

Count = Annotated[int, Meta(ge=0, le=1 << 54)]
NotNegative = Annotated[float, Meta(ge=0, le=1e280)]
Capacity = Annotated[int, Meta(ge=1, le=MAX_CAPACITY)]
Alpha = Annotated[float, Meta(ge=0, le=MAX_ALPHA)]
Epsilon = Annotated[float, Meta(ge=0, le=MAX_EPSILON)]


class FieldRecord(Struct, omit_defaults=True):
    path: Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)]
    shape: tuple[int | None, ...]
    dtype: Annotated[str, Meta(pattern="^[a-z]+[0-9]*$")]
    role: str
    stack_axis: int | None
    codec: str | None
    quality: int | None = None

    @classmethod
    def of(cls, leaf: Leaf) -> FieldRecord:
        field = leaf.field
        return cls(leaf.path, field.shape, dtype_name(field), field.role, field.stack_axis, field.codec, field.quality)

    def field(self) -> Field:
        return Field(
            self.shape, self.dtype, role=self.role, stack_axis=self.stack_axis, codec=self.codec, quality=self.quality
        )


class Settings(Struct, kw_only=True):
    format: str = "diskreplay"
    version: int = 1
    requires: list[str] = []
    uid: Count
    capacity: Capacity | None
    alpha: Alpha | None
    epsilon: Epsilon
    fields: list[FieldRecord] | None
    inferred: bool = False

    def __post_init__(self) -> None:
        if self.alpha is not None and self.capacity is None:
            raise ValueError("priorities need a capacity")
        names = {name for record in self.fields or () for name in (record.codec, record.dtype)}
        if features := FEATURES.intersection(names).union(self.requires):
            self.version, self.requires = 2, sorted(features)

    def changed(self, **changes: Any) -> Settings:
        """A copy. Its version is the oldest that no release would misread."""
        return Settings(**(msgspec.structs.asdict(self) | changes))

    def leaves(self) -> list[Leaf]:
        if self.fields is None:
            return []
        found = leaves(nest({record.path: record.field() for record in self.fields}))
        if [leaf.path for leaf in found] != [record.path for record in self.fields]:
            raise FieldError("fields overlap")
        return found

    @property
    def ring(self) -> int:
        """Slots for priorities. The spare ones keep an evicted priority until its eviction is durable."""
        if self.alpha is None or self.capacity is None:
            return 0
        return self.capacity + max(self.capacity // 16, 8192)

    @property
    def exponent(self) -> float:
        """With alpha 0 draws are uniform, and the masses only serve to remember the priorities."""
        return self.alpha or 1.0

    def as_amendments(self) -> Amendments:
        return Amendments(revision=0, capacity=self.capacity, alpha=self.alpha, epsilon=self.epsilon)

    def priorities_of(self, masses: NDArray[np.float64]) -> NDArray[np.float64]:
        priorities = np.maximum(masses ** (1 / self.exponent) - self.epsilon, 0)
        return np.where(masses <= self.epsilon**self.exponent, 0, priorities)

    def first_live(self, floor: int, head: int) -> int:
        return floor if self.capacity is None else max(floor, head - self.capacity)


class AddedField(Struct):
    field: FieldRecord
    default: bytes
    since: Count  # the head when it was added


class Amendments(Struct, kw_only=True):
    """The settings as they were changed after the store was made. They replace those of store.json."""

    revision: Count  # only grows, also through a restore
    capacity: Capacity | None
    alpha: Alpha | None
    epsilon: Epsilon
    added: list[AddedField] = []
    ring_revision: Count = 0  # names the ring of masses, which `reconfigure` writes anew

    def applied_to(self, settings: Settings) -> Settings:
        fields = settings.fields and settings.fields + [added.field for added in self.added]
        return settings.changed(capacity=self.capacity, alpha=self.alpha, epsilon=self.epsilon, fields=fields)


class ColumnRecord(Struct, array_like=True):
    """A file of marks or values at the last flush. It has digests, the table's too, while no writer has changed it."""

    changes: Count
    digests: list[str]


class Totals(Struct, array_like=True):
    """What scan.totals found in a whole chunk."""

    episodes: Count
    terminated: Count
    truncated: Count
    complete: Count
    complete_steps: Count
    oldest: Count
    rewards: bytes


class ChunkEntry(Struct, omit_defaults=True):
    serial: Count
    first: Count
    totals: Totals | None = None


class Seal(Struct):
    """A chunk's files, once nothing more is written to them."""

    sizes: tuple[Count, Count]
    digests: tuple[str, str]
    reach: Count
    entries_end: Count


class Contents(Struct, kw_only=True):
    """The ids from `first` up to `head`. A chunk's ids end where the next chunk's begin."""

    first: Count = 0
    head: Count = 0
    chunks: list[ChunkEntry] = []

    def __post_init__(self) -> None:
        bounds = [chunk.first for chunk in self.chunks] + [self.head]
        if not (
            bounds[0] <= self.first <= self.head
            and (self.chunks or self.head == 0)
            and all(0 <= end - start <= MAX_CHUNK_ROWS for start, end in itertools.pairwise(bounds))
            and all(a.serial < b.serial for a, b in itertools.pairwise(self.chunks))
        ):
            raise ValueError("its ids and chunks are out of order")

    def ranges(self) -> list[tuple[ChunkEntry, range]]:
        ends = [chunk.first for chunk in self.chunks[1:]] + [self.head]
        return [(chunk, range(chunk.first, end)) for chunk, end in zip(self.chunks, ends, strict=False)]

    def without_evicted(self) -> Contents:
        """The newest chunk always stays: the next one names it as its parent."""
        kept = [chunk for chunk, ids in self.ranges()[:-1] if ids and ids.stop > self.first] + self.chunks[-1:]
        return Contents(first=self.first, head=self.head, chunks=kept)


def to_ranges(mask: NDArray[np.bool_], first: int) -> tuple[range, ...]:
    """The ids for which a mask is true, if it starts at the id `first`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) + first
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())


class CheckpointEntry(Struct):
    number: Count
    name: str
    serials: list[Count]


class Manifest(Struct, kw_only=True):
    uid: Count
    contents: Contents
    seals: dict[int, Seal] = {}
    checkpoints: list[CheckpointEntry] = []  # oldest first
    closed: bool = True  # by its last writer, so nothing lies past the head
    appendable: bool = False  # whether the newest chunk can take more rows
    next_serial: Count = 1
    next_checkpoint: Count = 1
    epoch: Count = 0
    joins: Count = 0
    max_mass: NotNegative = 1.0
    priorities_head: Count = 0  # ids from here on still have the mass in their row
    priorities_digest: str | None = None
    amendments: Amendments | None = None
    columns: dict[str, ColumnRecord] = {}  # by the name of the file

    def __post_init__(self) -> None:
        if any(entry.number >= self.next_checkpoint for entry in self.checkpoints):
            raise ValueError("its checkpoints are out of order")

    def with_fields_added_by_now(self) -> Manifest:
        """Power loss or a restore may set the head back, and new rows then take ids from before a field was added."""
        old, head, replace = self.amendments, self.contents.head, msgspec.structs.replace
        if old is None or all(field.since <= head for field in old.added):
            return self
        added = [replace(field, since=min(field.since, head)) for field in old.added]
        return replace(self, amendments=replace(old, revision=old.revision + 1, added=added))

    @property
    def ring_file(self) -> str:
        revision = self.amendments.ring_revision if self.amendments else 0
        return f"priorities-{self.epoch}-{revision}" if revision else f"priorities-{self.epoch}"


class StreamRecord(Struct, array_like=True):
    env: int
    last_id: Annotated[int, Meta(ge=-1, le=1 << 54)]
    ended: bool
    fingerprint: Annotated[str, Meta(pattern="^[0-9a-f]{1,16}$")]


class RandomRecord(Struct):
    """The state of a PCG64 generator, and of the seed from which copies of the handle get theirs."""

    state: Annotated[str, Meta(pattern="^[0-9a-f]{1,32}$")]
    increment: Annotated[str, Meta(pattern="^[0-9a-f]{1,32}$")]
    spare: Annotated[int, Meta(ge=0, lt=1 << 32)] | None
    seed: Annotated[str, Meta(pattern="^[0-9a-f]{1,32}$")]
    copies: Count


class CheckpointRecord(Struct, kw_only=True):
    uid: Count
    name: str
    time: Annotated[float, Meta(ge=0, le=1e11)]
    contents: Contents
    max_mass: NotNegative
    priorities_digest: str | None
    streams: list[StreamRecord]
    random: RandomRecord
    files: dict[str, str]  # digests by name
    amendments: Amendments | None = None
    columns: dict[str, str] = {}  # digests by name


class Metadata(Struct):
    json: str  # as text, because it may hold NaN and Infinity


Record = TypeVar("Record", bound=Struct)


def _ending(body: bytes) -> bytes:
    return b',"checksum":"%s"}\n' % xxhash.xxh3_64_hexdigest(body).encode()


def encode(record: Struct) -> bytes:
    body = msgspec.json.encode(record)[:-1]
    return body + _ending(body)


def load(folder: Folder, name: str, kind: type[Record]) -> Record:
    text = folder.read(name)
    _check_sum(folder, name, text)
    return _decode(folder, name, text, kind)


def _check_sum(folder: Folder, name: str, text: bytes) -> None:
    body = text[: -len(_ending(b""))]
    if text != body + _ending(body):
        raise DamagedStoreError(folder.path / name, "it does not match its checksum")


def _decode(folder: Folder, name: str, text: bytes, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:  # in msgspec 0.19, the first is no ValueError
        raise DamagedStoreError(folder.path / name, str(error)) from None


class _Preamble(Struct):
    """What every version of store.json has."""

    format: str
    version: int
    requires: list[str] = []


def load_settings(folder: Folder) -> Settings:
    text = folder.read(SETTINGS_FILE)
    preamble = _decode(folder, SETTINGS_FILE, text, _Preamble)
    if preamble.format == "diskreplay" and preamble.version > NEWEST_VERSION:
        raise FormatError(
            f"{folder.path} has format version {preamble.version}, and this release reads versions up to "
            f"{NEWEST_VERSION}; upgrade diskreplay"
        )
    _check_sum(folder, SETTINGS_FILE, text)
    _refuse_unknown(folder, "feature", set(preamble.requires) - FEATURES)  # first, as it may have changed the rest
    settings = _decode(folder, SETTINGS_FILE, text, Settings)
    _refuse_unknown(folder, "codec", {record.codec for record in settings.fields or () if record.codec} - set(CODECS))
    try:
        if settings.format != "diskreplay" or preamble.version < 1:
            raise ValueError("it names no known format")
        settings.leaves()
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedStoreError(folder.path / SETTINGS_FILE, str(error)) from None
    return settings


def _refuse_unknown(folder: Folder, kind: str, names: set[str]) -> None:
    if names:
        raise FormatError(
            f"{folder.path} needs the {kind} {' and '.join(map(repr, sorted(names)))}, which this release lacks; "
            "upgrade diskreplay"
        )


def load_metadata(folder: Folder) -> dict[str, Any]:
    text = load(folder, METADATA_FILE, Metadata).json
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedStoreError(folder.path / METADATA_FILE, str(error)) from None


def save_metadata(folder: Folder, metadata: dict[str, Any]) -> None:
    folder.replace(METADATA_FILE, encode(Metadata(json.dumps(metadata))))
