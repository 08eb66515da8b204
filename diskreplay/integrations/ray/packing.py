"""Keeps the values of coded fields compressed while a batch travels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import lz4.block
import numpy as np
from numpy.typing import NDArray

from diskreplay import Batch, Field, Fields, leaves
from diskreplay.integrations._values import flat
from diskreplay.storage.read.pool import recycled

Bytes = NDArray[np.uint8]

_SMALLEST_FRAME = 64  # bytes that lie together; NumPy is slow over shorter runs


class Form(NamedTuple):
    """That of an array's rows. They travel as a list of `(form, compressed bytes)`, which a mixture can weave as it is.

    Next observations that are stacks go as their differences from the stacks under the key `earlier`, moved on by a
    frame. Those are mostly zeros, which are quick to pack and to unpack.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    earlier: str | None
    stack_axis: int  # counted from the end

    def pack(self, array: NDArray[Any], batch: Batch) -> list[tuple[Form, bytes]]:
        rows: Iterable[Bytes] = self._bytes_of(np.ascontiguousarray(array))
        if self.earlier is not None:
            scratch = np.empty_like((before := self._bytes_of(batch[self.earlier]))[0])
            rows = (_differences(row, old, scratch) for row, old in zip(rows, before, strict=True))
        return [(self, lz4.block.compress(row)) for row in rows]

    def unpack(self, rows: list[tuple[Form, bytes]], batch: Batch) -> NDArray[Any]:
        array = recycled((len(rows), *self.shape), self.dtype)
        before = None if self.earlier is None else self._bytes_of(batch[self.earlier])
        for index, target in enumerate(self._bytes_of(array)):
            row = np.ndarray(target.shape, np.uint8, lz4.block.decompress(rows[index][1]))
            if before is None:
                target[...] = row
            else:
                _differences(row, before[index], target)
        return array

    def _bytes_of(self, array: NDArray[Any]) -> Bytes:
        """As `[rows, stacks, frames, bytes]`."""
        stacks, frames = math.prod(self.shape[: self.stack_axis]), self.shape[self.stack_axis] if self.shape else 1
        return array.reshape(-1).view(np.uint8).reshape(len(array), stacks, frames, -1)


def _differences(stacks: Bytes, before: Bytes, out: Bytes) -> Bytes:
    """Doing it again undoes it."""
    np.bitwise_xor(stacks[:, :-1], before[:, 1:], out[:, :-1])
    np.bitwise_xor(stacks[:, -1], before[:, -1], out[:, -1])
    return out


class Files(NamedTuple):
    """The JPEG files of a field, as they are stored, for the receiver to decode."""

    files: Any
    field: Field

    def array(self) -> NDArray[np.uint8]:
        import simplejpeg

        files, stack_axis = np.array(self.files, object), self.field.stack_axis
        frame = [length or 0 for axis, length in enumerate(self.field.shape) if axis != stack_axis]
        is_planar = len(frame) == 3 and frame[2] not in (1, 3)
        colours = "RGB" if len(frame) == 3 and frame[0 if is_planar else 2] == 3 else "GRAY"
        images = np.zeros((files.size, *frame), np.uint8)
        for image, file in zip(images, files.flat, strict=True):
            if file:  # Padding has none.
                pixels = simplejpeg.decode_jpeg(file, colours, fastdct=False, fastupsample=False)
                image[...] = np.moveaxis(pixels, 2, 0) if is_planar else pixels.reshape(frame)
        images = images.reshape(*files.shape, *frame)
        return images if stack_axis is None else np.moveaxis(images, files.ndim - 1, files.ndim - 1 + stack_axis)


def read(call: Callable[..., Batch], fields: Fields | None, given: tuple[Any, ...], options: dict[str, Any]) -> Batch:
    """The batch that one of a store's reading calls gives, ready to travel."""
    decode = options.get("decode", True)
    batch = call(*given, **options | {"decode": decode and not np.size(given[0])})
    for leaf in leaves(fields) if fields and batch.ids.size else ():
        field = leaf.field
        for path in (leaf.next_path, leaf.path) if field.codec else ():
            if path is None or (value := batch.get(name := "/".join(path))) is None:
                continue
            if field.codec == "jpeg":
                batch[name] = Files(value, field) if decode else value
            elif isinstance(value, np.ndarray) and value.size:
                axis = (field.stack_axis or 0) - len(field.shape)
                follows = path == leaf.next_path and field.stack_axis is not None
                follows = follows and getattr(batch.get(leaf.name), "shape", None) == value.shape
                follows = follows and value.strides[axis] >= _SMALLEST_FRAME
                batch[name] = Form(value.shape[1:], value.dtype, leaf.name if follows else None, axis).pack(
                    value, batch
                )
    return batch


def decode_files(batch: Batch) -> Batch:
    """For each shard's batch."""
    for path, value in flat(batch).items():
        if isinstance(value, Files):
            batch["/".join(path)] = value.array()
    return batch


def unpack(batch: Batch) -> Batch:
    """For the batch that the shards' rows were woven into, so that each row is written only once."""
    packed = {"/".join(path): value for path, value in flat(batch).items() if _is_packed(value)}
    for name, rows in sorted(packed.items(), key=lambda item: item[1][0][0].earlier is not None):
        batch[name] = rows[0][0].unpack(rows, batch)
    return batch


def _is_packed(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and type(value[0]) is tuple and isinstance(value[0][0], Form)
