"""`copy_stores`."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import diskreplay
from diskreplay import ArgumentError, Buffer, EpisodeFilter, NotEnoughDataError, Subset
from diskreplay.formats.options import Location, Progress, check_count, full_path, names_of, one_of, option
from diskreplay.formats.pipeline.blocks import Block
from diskreplay.formats.pipeline.codecs import CODECS, with_codecs, with_quality
from diskreplay.formats.pipeline.conversion import Changes, Conversion, Fields, check_agreement, fields_of
from diskreplay.formats.pipeline.labels import LabelLists
from diskreplay.formats.pipeline.notes import Notes
from diskreplay.formats.pipeline.store_reader import Piece, StoreReader, read_store
from diskreplay.formats.pipeline.store_writer import StoreWriter, merged_metadata
from diskreplay.formats.staging import check_apart, is_free, staged
from diskreplay.formats.values import Key, nested


@dataclass(frozen=True)
class CopyReport:
    """What `copy_stores` made.

    Attributes:
        transitions: How many the destination holds; likewise `episodes`.
        evicted: Transitions that left, or were not copied, because the capacity is smaller.
        notes: Sentences on anything else that a user should know.
    """

    destination: str
    transitions: int
    episodes: int
    evicted: int
    fields: tuple[str, ...]
    notes: tuple[str, ...]


def copy_stores(
    sources: Sequence[Buffer | Subset | Location],
    destination: Location,
    *,
    capacity: int | Literal["keep"] | None = "keep",
    alpha: float | Literal["keep"] | None = "keep",
    codec: str | None = "keep",
    fields: Iterable[str] | None = None,
    drop_fields: Iterable[str] = (),
    episodes: EpisodeFilter | None = None,
    cast: Mapping[str, Any] | None = None,
    rename: Mapping[str, str] | None = None,
    roles: Mapping[str, str] | None = None,
    quality: int | None = None,
    append: bool = False,
    progress: Progress | None = None,
) -> CopyReport:
    """Copy stores, one after another and episode by episode, into a new one, which appears whole or not at all.

    Priorities, labels, metadata, cuts and the defaults of added fields are kept. Checkpoints and discarded episodes
    stay behind. Writers may go on meanwhile. When several stores are merged or appended, each episode gets its store's
    path as the label `source`, unless it has that label.

    Args:
        sources: Paths of stores, buffers or subsets.
        capacity: `"keep"` is the sum of the sources' capacities, and None keeps everything. A smaller capacity keeps
            the newest steps of the last sources.
        alpha: None turns priorities off.
        codec: `"lz4"` or `"zstd"` for observations and other large values, None to store them raw, `"jpeg"` for
            images, which is lossy, or `"auto"` for LZ4 on the images that it makes smaller.
        fields: The fields to keep, by default all; `drop_fields` are then left out. Both take the sources' names.
        episodes: Applies to each source by itself.
        cast: A new number type for each field or group named, such as `{"img": "uint8"}`. A narrower float rounds;
            any other change of a value is refused.
        rename: A new name for each field or group named, such as `{"img": "obs/image"}`.
        roles: `"observation"`, `"step"` or `"reward"` for each field or group named. A new observation's next value
            is that of the following step, and in an episode's last step it repeats.
        quality: From 1 to 100, for images that are encoded as JPEG. JPEG files pass through unchanged.
        append: If `destination` is a store, add to it. It keeps its settings, and its fields must agree. If the copy
            is then stopped, what was added stays, and a warning says how much.
        progress: Called with the transitions done and their total.
    """
    if isinstance(sources, str | os.PathLike | Buffer | Subset) or not sources:
        raise ArgumentError(f"sources must be a list of one or more stores, not {sources!r}")
    codec = one_of("codec", codec, ("keep", *CODECS, None)) or "none"
    check_count("quality", quality, 1, 100)
    target, keep, drop = full_path(destination), None if fields is None else names_of(fields), names_of(drop_fields)
    notes, changes = Notes(), Changes(cast, rename, roles)
    with ExitStack() as stack:
        readers = [stack.enter_context(read_store(source, episodes, notes, keep, drop)) for source in sources]
        parts = [_Part(one, changes.plan({leaf.path: leaf.field for leaf in one.leaves})) for one in readers]
        changes.check_used()
        defaults = {key: value for part in reversed(parts) for key, value in part.defaults().items()}
        declared, total = _common_fields(parts, defaults), sum(reader.counts.transitions for reader in readers)
        _check_sources(readers, target, total)
        if appends := append and not is_free(target):
            opened = _appending(target, parts, declared, (capacity, alpha, codec, quality or "keep"), notes)
        else:
            if codec != "keep":
                declared |= with_codecs(_without(declared, defaults), codec, _first_block(parts), notes)
            declared = with_quality(declared, quality)
            opened = _creating(target, readers, declared, defaults, capacity, alpha, notes)
        with opened as writer:
            held = len(writer.buffer)
            _transfer(parts, writer, appends or len(parts) > 1, progress)
            summary, evicted = writer.buffer.summary(), max(0, held + total - len(writer.buffer))
        for part in parts:
            part.note_what_changed(notes)
    names = tuple("/".join(key) for key in declared)
    return CopyReport(str(target), summary.transitions, summary.episodes, evicted, names, notes.sentences())


@dataclass
class _Part:
    reader: StoreReader
    conversion: Conversion

    def blocks(self, pieces: Iterable[Piece] | None, fields: Fields, priorities: bool) -> Generator[Block, None, None]:
        """JPEG files pass through to those of the destination's `fields` that hold them in the same way."""
        reader, conversion = self.reader, self.conversion
        targets = ((leaf, fields.get(conversion.targets[leaf.path].path)) for leaf in reader.leaves)
        encoded = [
            leaf
            for leaf, field in targets
            if field and leaf.field.codec == field.codec == "jpeg" and leaf.field.stack_axis == field.stack_axis
        ]
        following = conversion.with_role_changed(to_observation=True)
        priorities = priorities and reader.snapshot.alpha is not None
        with reader.blocks(pieces, priorities=priorities, encoded=encoded, following=following) as blocks:
            for block, _ in blocks:
                yield conversion.apply(block)

    def defaults(self) -> dict[Key, Any]:
        """Of the added fields that keep their role, and so can be added to the copy too."""
        stored, targets = self.reader.snapshot.defaults, self.conversion.targets
        added = (leaf for leaf in self.reader.leaves if leaf.name in stored)
        kept = (leaf for leaf in added if leaf.field.role == targets[leaf.path].field.role)
        defaults = {targets[leaf.path].path: self.conversion.cast(leaf.path, stored[leaf.name]) for leaf in kept}
        # A store cannot begin without fields, and an added one is in no group.
        return {key: value for key, value in defaults.items() if len(key) == 1 and len(defaults) < len(targets)}

    def note_what_changed(self, notes: Notes) -> None:
        store = self.reader.snapshot
        what = "Episodes whose start had been evicted, and which now start at their first step left"
        notes.count(what, self.reader.counts.start_evicted)
        notes.count(f"Checkpoints that stay behind in {store.path}", len(store.checkpoints()))
        notes.count("Discarded episodes that stay behind", sum(1 for _ in store.episodes(discarded=True)))
        stored, kept = store.defaults, self.defaults()
        for leaf in self.reader.leaves:
            if leaf.name in stored and self.conversion.targets[leaf.path].path not in kept:
                notes.add(f"{leaf.name!r} has no default in the copy, so every new step must give it.")
        for key in self.conversion.with_role_changed(to_observation=True):
            notes.add(f"{'/'.join(key)!r} has no final value, so in an episode's last step its next value repeats it.")
        for key in self.conversion.with_role_changed(to_observation=False):
            notes.add(f"{'/'.join(key)!r} is no observation in the copy, so each episode's final value is left out.")


def _common_fields(parts: list[_Part], defaults: Mapping[Key, Any]) -> Fields:
    """A source may lack a field that has a default. Those come last, as they do in a store."""
    declared = [(part.reader.snapshot.path, part.conversion.fields) for part in parts if part.conversion.fields]
    added = {key: fields[key] for _, fields in reversed(declared) for key in defaults if key in fields}
    for path, other in declared[1:]:
        check_agreement(added | declared[0][1], added | other, (declared[0][0], path), "fields")
    return _without(declared[0][1], added) | added if declared else {}


def _without(fields: Fields, keys: Collection[Key]) -> Fields:
    return {key: field for key, field in fields.items() if key not in keys}


def _check_sources(readers: list[StoreReader], target: Path, total: int) -> None:
    for reader in readers:
        check_apart(reader.snapshot.path, target)
    if not total and (filled := [str(reader.snapshot.path) for reader in readers if len(reader.snapshot)]):
        raise NotEnoughDataError(f"there is nothing to copy from {', '.join(filled)}: no episode was chosen")


def _first_block(parts: list[_Part]) -> Block | None:
    for part in parts:
        for episode in part.reader.episodes():
            return next(part.blocks([Piece(episode, 0, min(len(episode), 16))], {}, False))
    return None


@contextmanager
def _creating(
    target: Path,
    readers: list[StoreReader],
    fields: Fields,
    defaults: Mapping[Key, Any],
    capacity: Any,
    alpha: Any,
    notes: Notes,
) -> Iterator[StoreWriter]:
    stores = [reader.snapshot for reader in readers]
    if alpha == "keep":
        if len(alphas := {store.alpha: None for store in stores}) > 1:
            raise ArgumentError(f"the stores' alphas differ: {list(alphas)}; pass {option('alpha')}")
        alpha = stores[0].alpha
    if capacity is None and alpha is not None:
        raise ArgumentError(f"priorities need a capacity: give {option('capacity')}, or set {option('alpha')} to none")
    if capacity == "keep" and all(store.capacity for store in stores):
        capacity = sum(store.capacity or 0 for store in stores)
    elif capacity == "keep":
        capacity = None if alpha is None else max(sum(reader.counts.transitions for reader in readers), 1)
    metadata = readers[0].metadata if len(readers) == 1 else merged_metadata((one.metadata for one in readers), notes)
    settings = {"capacity": capacity, "alpha": alpha, "epsilon": stores[0].epsilon, "metadata": metadata}
    with (
        staged(target, advice=f"choose a new path, or add to a store with {option('append')}") as path,
        diskreplay.create(path, fields=nested(_without(fields, defaults)) or None, **settings) as buffer,
    ):
        for key in filter(defaults.__contains__, fields):
            buffer.add_field(key[0], fields[key], default=defaults[key])
        writer = StoreWriter(buffer, LabelLists(set().union(*(reader.listed for reader in readers)), notes))
        yield writer
        writer.keep_lists(buffer.summary().episodes)


@contextmanager
def _appending(
    target: Path, parts: list[_Part], fields: Fields, settings: tuple[Any, ...], notes: Notes
) -> Iterator[StoreWriter]:
    with diskreplay.open(target) as buffer:
        for name, given in zip(("capacity", "alpha", "codec", "quality"), settings, strict=True):
            if given != "keep" and given != getattr(buffer, name, None):
                raise ArgumentError(f"{option(name)} is for a new store, and {target} keeps its own")
        if fields and buffer.fields is None:
            kept: dict[str, Any] = {name: getattr(buffer, name) for name in ("capacity", "alpha", "epsilon")}
            diskreplay.create(target, fields=nested(fields), exist_ok=True, **kept).close()
        if fields:
            stored = fields_of(buffer)
            optional = {(name,): stored[name,] for name in buffer.defaults}
            check_agreement(stored, optional | fields, (target, "the sources"), "fields")
            for key in fields:
                if stored[key].codec == "jpeg" != fields[key].codec:
                    notes.add(f"{target} keeps {'/'.join(key)!r} as JPEG, which is lossy.")
        for part in parts:
            if part.conversion.casts:  # a value that cannot be cast must be found before anything is added
                for _ in part.blocks(None, fields, False):
                    pass
        writer = StoreWriter(buffer, LabelLists((), notes))
        try:
            yield writer
        except BaseException:
            if writer.transitions:
                warnings.warn(f"{target} keeps the {writer.transitions:,} transitions added so far", stacklevel=1)
            raise
        own = buffer.metadata
        merged = merged_metadata([own, *(part.reader.metadata for part in parts)], notes)
        buffer.update_metadata({key: value for key, value in merged.items() if key not in own})


def _transfer(parts: list[_Part], writer: StoreWriter, names_sources: bool, progress: Progress | None) -> None:
    buffer, fields = writer.buffer, fields_of(writer.buffer)
    total = sum(part.reader.counts.transitions for part in parts)
    surplus = done = max(0, total - (buffer.capacity or total))
    for part in parts:
        reader, origin = part.reader, str(part.reader.snapshot.path) if names_sources else None
        kept, surplus = reader.counts.transitions - surplus, max(0, surplus - reader.counts.transitions)
        for env, pieces in _runs(reader, kept) if kept > 0 else ():
            with closing(part.blocks(pieces, fields, buffer.alpha is not None)) as blocks:
                for block in blocks:
                    writer.append(block, origin, env)
                    if progress:
                        progress(min(done + writer.transitions, total), total)


def _runs(reader: StoreReader, kept: int) -> Iterator[tuple[int, Iterable[Piece] | None]]:
    """The streams and pieces that leave the newest `kept` steps, of whichever episodes, in a store that they fill.

    An episode that loses its start first gets the step before those that stay. The store evicts that step, and so
    knows that the episode is not whole.
    """
    if kept == reader.counts.transitions:
        yield 0, None
        return
    oldest = reader.oldest_of_newest(kept)
    pieces = (Piece(episode, int(episode.count_before(oldest)), len(episode)) for episode in reader.episodes())
    begun = itertools.takewhile(lambda piece: piece.start, pieces)
    trimmed = list(enumerate((piece for piece in begun if piece.start < piece.stop), 1))
    yield from ((env, [Piece(episode, start - 1, start)]) for env, (episode, start, _) in trimmed)
    yield from ((env, [piece]) for env, piece in trimmed)
    yield 0, (Piece(episode, 0, len(episode)) for episode in reader.episodes() if episode.ids[0] >= oldest)
