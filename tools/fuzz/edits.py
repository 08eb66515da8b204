"""Turns a fuzzer's bytes into damage. Some edits recompute a checksum, to reach the code behind it."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import xxhash

from diskreplay.storage.format.control import Word
from diskreplay.storage.system.locks import CONTROL_FILE
from tools.fuzz.specimens import Files

Item = TypeVar("Item")

_NUMBERS = [0, 1, 2, -1, 7, 64, 255, 4096, 1 << 18, 1 << 24, (1 << 31) - 1, (1 << 32) - 1, 1 << 39, 1 << 53, 1 << 54]
_VALUES: list[Any] = [None, True, False, "", "..", "../outside", "/", "float64", "json", "str", "lz4", "reward", [], {}]
_VALUES += [0.5, 1e11, 1e279, "step", "observation", "0" * 32, "bool", "complex128", [1 << 12, 1 << 12]]
_LABELS = [b"[1]", b"null", b"7", b"{", b"\xff\xfe", b'{"a": null}', b"[" * 64]


class Choices:
    """Zeros follow when the bytes run out."""

    def __init__(self, data: bytes) -> None:
        self._data = iter(data)

    def below(self, limit: int) -> int:
        size = ((limit - 1).bit_length() + 7) // 8
        return int.from_bytes(bytes(next(self._data, 0) for _ in range(size)), "big") % max(limit, 1)

    def among(self, items: Sequence[Item]) -> Item:
        return items[self.below(len(items))]

    def number(self, old: int) -> int:
        return self.among([self.among(_NUMBERS), old + self.below(33) - 16, self.below(64), old << self.below(40)])


def damage(files: Files, choices: Choices) -> Files:
    files = dict(files)
    edits = [_json, _json, _json, _bits, _word, _word, _size, _name, _header, _control]
    if any(name.endswith(".marks") for name in files):
        edits += [_column_word, _column_word, _column_word, _mark, _mark, _slot, _jpeg, _jpeg]
    for _ in range(1 + choices.below(3)):
        choices.among(edits)(files, choices)
    return files


def _pick(files: Files, choices: Choices, ending: str = "") -> str:
    return choices.among([name for name in files if name.endswith(ending)] or list(files))


def _put(files: Files, name: str, at: int, size: int, choices: Choices) -> None:
    content = files[name]
    value = choices.number(int.from_bytes(content[at : at + size], "little")) % (1 << 8 * size)
    files[name] = content[:at] + value.to_bytes(size, "little") + content[at + size :]


def _bits(files: Files, choices: Choices) -> None:
    name = _pick(files, choices)
    if content := bytearray(files[name]):
        content[choices.below(len(content.rstrip(b"\0")))] ^= 1 << choices.below(8)
        files[name] = bytes(content)


def _word(files: Files, choices: Choices) -> None:
    name = _pick(files, choices, choices.among([".rows", ".rows", ".data", ""]))
    _put(files, name, 4 * choices.below(len(files[name].rstrip(b"\0")) // 4), choices.among([4, 8]), choices)


def _size(files: Files, choices: Choices) -> None:
    name = _pick(files, choices)
    size = choices.below(2 * len(files[name]))
    files[name] = files[name][:size].ljust(size, choices.among([b"\0", b"\xff"]))


def _name(files: Files, choices: Choices) -> None:
    content = files.pop(_pick(files, choices))
    if choices.below(2):
        files[_pick(files, choices)] = content


def _header(files: Files, choices: Choices) -> None:
    name = _pick(files, choices, ".rows")
    at, size = choices.among([(20, 8), (28, 8), (36, 4), (40, 4), (44, 4), (48, 4), (52, 4)])
    _put(files, name, at, size, choices)
    files[name] = files[name][:56] + xxhash.xxh3_64_digest(files[name][:56]) + files[name][64:]


def _column_word(files: Files, choices: Choices) -> None:
    """Headers and tables have no checksum while the store is open."""
    name = _pick(files, choices, choices.among([".marks", ".values", ".table"]))
    size = 4 if name.endswith(".table") else 8
    _put(files, name, size * choices.below(choices.among([8, 8, 40])), size, choices)


def _mark(files: Files, choices: Choices) -> None:
    """Changes the first entry's rows, flags or labels, and gives it a right checksum."""
    name = _pick(files, choices, ".marks")
    if choices.below(2):
        _put(files, name, 72 + 4 * choices.below(4), 4, choices)
    size = int.from_bytes(files[name][84:88], "little")
    body, rest = files[name][72 : 88 + size], files[name][88 + size :]
    if choices.below(2):
        body = body[:16] + choices.among(_LABELS).ljust(len(body) - 16)[: max(len(body) - 16, 0)]
    files[name] = files[name][:64] + struct.pack("<Q", xxhash.xxh3_64_intdigest(body)) + body + rest


def _slot(files: Files, choices: Choices) -> None:
    """Sound slots, but those of another file."""
    name, other = _pick(files, choices, ".values"), _pick(files, choices, ".values")
    files[name] = files[name][:64] + files[other][64:]


def _jpeg(files: Files, choices: Choices) -> None:
    """Changes a byte after a marker, where a file states its size, its channels and its tables."""
    name = _pick(files, choices, ".data")
    if markers := [found.start() for found in re.finditer(b"\xff[\xc0\xc4\xd8-\xdb]", files[name])]:
        _put(files, name, choices.among(markers) + choices.below(16), 1, choices)


def _control(files: Files, choices: Choices) -> None:
    if CONTROL_FILE in files:
        _put(files, CONTROL_FILE, struct.calcsize("q") * choices.among(list(Word)), 8, choices)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _json(files: Files, choices: Choices) -> None:
    name = _pick(files, choices, choices.among(["manifest.json", "checkpoint.json", ".json"]))
    with suppress(ValueError, KeyError, TypeError, IndexError, ZeroDivisionError):  # an earlier edit has spoilt it
        record = json.loads(files[name])
        del record["checksum"]
        places = list(_places(record))
        (holder, key), kind = choices.among(places), choices.below(8)
        if kind == 0:
            del holder[key]
        elif kind == 1:
            other, other_key = choices.among(places)
            holder[key] = json.loads(json.dumps(other[other_key]))
        elif kind == 2:
            shift_ids(record, choices.among(_NUMBERS))
        elif kind > 3 and type(holder[key]) is int:
            holder[key] = choices.number(holder[key])
        else:
            holder[key] = choices.among(_VALUES)
        files[name] = with_checksum(record)


def shift_ids(record: Any, amount: int) -> None:
    """All together, so that they stay in order."""
    for holder, key in _places(record):
        if key in ("first", "head"):
            holder[key] += amount


def with_checksum(record: dict[str, Any]) -> bytes:
    body = json.dumps({key: value for key, value in record.items() if key != "checksum"}).encode()[:-1]
    return body + b',"checksum":"%s"}\n' % xxhash.xxh3_64_hexdigest(body).encode()
