"""Keeps the values of coded fields compressed while a batch travels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import lz4.block
import numpy as np
from numpy.typing import NDArray

from diskreplay import Batch, Field, Fields, leaves
from diskreplay.integrations._values import flat
from diskreplay.storage.read.pool import recycled

Bytes = NDArray[np.uint8]

_SMALLEST_FRAME = 64  # bytes that lie together; NumPy is slow over shorter runs
_BLOCK_BYTES = 1 << 17  # so that a block is unpacked into memory that is still in the cache


class Packed(NamedTuple):
    """An array, compressed a block at a time.

    Next observations that are stacks go as their differences from the stacks under the key `earlier`, moved on by a
    frame. Those are mostly zeros, which are quick to pack and to unpack.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: list[bytes]
    earlier: str | None
    stack_axis: int

    @classmethod
    def of(cls, array: NDArray[Any], batch: Batch, earlier: str | None, stack_axis: int) -> Packed:
        packed = cls(array.shape, array.dtype, [], earlier, stack_axis)
        for block, before in packed._blocks_of(np.ascontiguousarray(array), batch):
            packed.blocks.append(lz4.block.compress(block if before is None else _differences(block.copy(), before)))
        return packed

    def array(self, batch: Batch) -> NDArray[Any]:
        array = recycled(self.shape, self.dtype)
        for (block, before), packed in zip(self._blocks_of(array, batch), self.blocks, strict=True):
            block.reshape(-1).data[:] = lz4.block.decompress(packed)
            if before is not None:
                _differences(block, before)
        return array

    def _blocks_of(self, array: NDArray[Any], batch: Batch) -> Iterator[tuple[Bytes, Bytes | None]]:
        """Each with its part of the earlier stacks, if those are used. Both are then `[stacks, frames, bytes]`."""
        data, before = array.reshape(-1).view(np.uint8), None
        if self.earlier is not None:
            form = math.prod(self.shape[: self.stack_axis]), self.shape[self.stack_axis], -1
            data, before = data.reshape(form), batch[self.earlier].reshape(-1).view(np.uint8).reshape(form)
        step = max(_BLOCK_BYTES // max(data[:1].size, 1), 1)
        for start in range(0, len(data), step):
            yield data[start : start + step], None if before is None else before[start : start + step]


def _differences(stacks: Bytes, before: Bytes) -> Bytes:
    """In place. Doing it again undoes it."""
    stacks[:, :-1] ^= before[:, 1:]
    stacks[:, -1] ^= before[:, -1]
    return stacks


class Files(NamedTuple):
    """The JPEG files of a field, as they are stored, for the receiver to decode."""

    files: Any
    field: Field

    def array(self, batch: Batch) -> NDArray[np.uint8]:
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
            elif isinstance(value, np.ndarray):
                axis = (field.stack_axis or 0) - len(field.shape)
                follows = path == leaf.next_path and field.stack_axis is not None and value.size > 0
                follows = follows and getattr(batch.get(leaf.name), "shape", None) == value.shape
                follows = follows and value.strides[axis] >= _SMALLEST_FRAME
                batch[name] = Packed.of(value, batch, leaf.name if follows else None, axis)
    return batch


def unpack(batch: Batch) -> Batch:
    coded = {"/".join(path): value for path, value in flat(batch).items() if isinstance(value, Packed | Files)}
    for name in sorted(coded, key=lambda name: getattr(coded[name], "earlier", None) is not None):
        batch[name] = coded[name].array(batch)
    return batch
