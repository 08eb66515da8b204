"""Steps drawn as tiles with captions, and written as a contact sheet, a GIF or an MP4."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from diskreplay import ArgumentError, Buffer, Leaf
from diskreplay.cli.terminal.output import progress_bar
from diskreplay.cli.terminal.text import printable
from diskreplay.inspection import frames, pixels

_PAPER, _INK, _FAINT_INK = "#ffffff", "#1b1f24", "#57606a"
_FONT_SIZE, _LINE, _MARGIN, _BETWEEN_PANES = 13, 17, 8, 2
_SHORTEST_PANE, _LONGEST_PANE, _LONGEST_VIDEO_PANE = 150, 512, 1280
_LONGEST_CROWDED_PANE, _CROWD = 256, 6  # on a sheet of more tiles than this
_SHEET_WIDTH = 1100
_MOST_PIXELS = 200_000_000  # Pillow holds a whole sheet or GIF in memory
_WIDEST_VIDEO = 8192
_FRAMES_FOR_RANGE = 32


class Scene(NamedTuple):
    """Some fields of one transition, and the lines under them."""

    id: int
    leaves: Sequence[Leaf]
    caption: Sequence[str]


class Filmstrip:
    """Scenes, each drawn as a tile of one size, with the same shades for the same values."""

    def __init__(self, buffer: Buffer, scenes: list[Scene], *, whole_stacks: bool) -> None:
        self._buffer, self._scenes, self.whole_stacks = buffer, scenes, whole_stacks
        self.ids = sorted({scene.id for scene in scenes})
        self.fields = list(dict.fromkeys(leaf.name for scene in scenes for leaf in scene.leaves))
        self.side_by_side = [leaf.name for leaf in scenes[0].leaves]
        self._font = ImageFont.load_default(_FONT_SIZE)
        spaced = [scenes[place] for place in frames.evenly(len(scenes), _FRAMES_FOR_RANGE)]
        self._ranges = [
            pixels.value_range(pane for scene in spaced for pane in self._panes(scene.id, scene.leaves[place]))
            for place in range(len(scenes[0].leaves))
        ]

    def __len__(self) -> int:
        return len(self._scenes)

    def tile_size(self, longest_pane: int) -> tuple[int, int]:
        row = self._row(self._scenes[0], longest_pane)
        return row.width, row.height + _MARGIN // 2 + len(self._scenes[0].caption) * _LINE

    def check_fits_memory(self, longest_pane: int) -> None:
        if len(self) > (most := _MOST_PIXELS // math.prod(self.tile_size(longest_pane))):
            raise ArgumentError(f"the picture would be too large; pass --frames {most} or less, or fewer --fields")

    def tiles(self, longest_pane: int) -> Iterator[Image.Image]:
        width, height = self.tile_size(longest_pane)
        top = height - len(self._scenes[0].caption) * _LINE
        for scene in self._scenes:
            tile, row = Image.new("RGB", (width, height), _PAPER), self._row(scene, longest_pane)
            tile.paste(ImageOps.contain(row, (width, top - _MARGIN // 2), Image.Resampling.NEAREST))
            for line, text in enumerate(scene.caption):
                _write(tile, (0, top + line * _LINE), text, _FAINT_INK if line else _INK, self._font)
            yield tile

    def _panes(self, id_: int, leaf: Leaf) -> list[NDArray[Any]]:
        return frames.panes_at(self._buffer, id_, leaf, whole_stack=self.whole_stacks)

    def _row(self, scene: Scene, longest_pane: int) -> Image.Image:
        panes = [
            _sized(Image.fromarray(pixels.to_rgb(pane, *shades)), longest_pane)
            for leaf, shades in zip(scene.leaves, self._ranges, strict=True)
            for pane in self._panes(scene.id, leaf)
        ]
        # A ragged value may be no image, and then there are no panes.
        width = max(sum(pane.width + _BETWEEN_PANES for pane in panes) - _BETWEEN_PANES, _SHORTEST_PANE)
        row, left = Image.new("RGB", (width, max((pane.height for pane in panes), default=1)), _PAPER), 0
        for pane in panes:
            row.paste(pane, (left, 0))
            left += pane.width + _BETWEEN_PANES
        return row


def write_sheet(strip: Filmstrip, file: BinaryIO, title: str) -> None:
    longest_pane = _LONGEST_CROWDED_PANE if len(strip) > _CROWD else _LONGEST_PANE
    strip.check_fits_memory(longest_pane)
    if len(strip.side_by_side) > 1 and not strip.whole_stacks:
        title = f"{title} ({' | '.join(strip.side_by_side)})"
    width, height = (length + _MARGIN for length in strip.tile_size(longest_pane))
    most_across = (
        1 if strip.whole_stacks else max(_SHEET_WIDTH // width, round(math.sqrt(len(strip) * height / width)), 1)
    )
    down = math.ceil(len(strip) / most_across)
    across, top = math.ceil(len(strip) / down), 2 * _LINE
    font = ImageFont.load_default(_FONT_SIZE + 3)
    page_width = max(across * width, min(math.ceil(font.getlength(printable(title))) + _MARGIN, _SHEET_WIDTH))
    page = Image.new("RGB", (page_width + _MARGIN, top + down * height), _PAPER)
    _write(page, (_MARGIN, _MARGIN), title, _INK, font)
    for place, tile in enumerate(strip.tiles(longest_pane)):
        page.paste(tile, (_MARGIN + place % across * width, top + place // across * height))
    page.save(file, "PNG")


def write_gif(strip: Filmstrip, file: BinaryIO, fps: float) -> None:
    strip.check_fits_memory(_LONGEST_PANE)
    tiles = (ImageOps.expand(tile, _MARGIN, _PAPER) for tile in strip.tiles(_LONGEST_PANE))
    next(tiles).save(file, "GIF", save_all=True, append_images=tiles, duration=round(100 / fps) * 10, loop=0)


def write_mp4(strip: Filmstrip, file: BinaryIO, fps: float) -> None:
    """H.264 in 4:2:0, which every player and browser shows. Frames are encoded as they are drawn."""
    try:
        import av
    except ImportError:
        raise ArgumentError("an MP4 needs PyAV: run `pip install av`, or write a .gif") from None
    # 4:2:0 needs even sides.
    width, height = (length + length % 2 + 2 * _MARGIN for length in strip.tile_size(_LONGEST_VIDEO_PANE))
    if width > _WIDEST_VIDEO:
        raise ArgumentError(f"the video would be {width:,} pixels wide; pass fewer --fields")
    with av.open(file, "w", format="mp4") as video, progress_bar("Encoding") as progress:
        stream = video.add_stream("libx264", Fraction(fps).limit_denominator(1001), {"crf": "18", "preset": "veryfast"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        for done, tile in enumerate(strip.tiles(_LONGEST_VIDEO_PANE), 1):
            frame = Image.new("RGB", (width, height), _PAPER)
            frame.paste(tile, (_MARGIN, _MARGIN))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
            progress(done, len(strip))
        video.mux(stream.encode())


def _sized(pane: Image.Image, longest: int) -> Image.Image:
    """Small images grow by a whole factor, so that their pixels stay square and sharp."""
    if max(pane.size) > longest:
        pane.thumbnail((longest, longest))
        return pane
    factor = min(math.ceil(_SHORTEST_PANE / pane.width), longest // max(pane.size))
    return pane.resize((pane.width * factor, pane.height * factor), Image.Resampling.NEAREST)


def _write(
    image: Image.Image, place: tuple[int, int], text: str, ink: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> None:
    shown, room = printable(text)[:300], image.width - place[0]
    while len(shown) > 3 and font.getlength(shown) > room:
        shown = f"{shown[:-4]}..."
    ImageDraw.Draw(image).text(place, shown, ink, font)
