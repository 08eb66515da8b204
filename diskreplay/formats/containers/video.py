"""MP4 files, through PyAV, which the extra `video` installs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diskreplay import FormatError
from diskreplay.formats.refusals import import_extra

_MOST_PIXELS = 1 << 24
_THREADS = 4  # each holds frames of its own
_SEEK_BEYOND_SECONDS = 2.0


class VideoReader(ExitStack):
    """Gives the frames nearest to chosen times. It is quickest when they come in order."""

    def __init__(self, path: Path, fps: float) -> None:
        super().__init__()
        self._av, self.path, self._tolerance = import_extra("av", "video"), path, 0.5 / fps
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None
        self._following: Any = None
        self._asked = 0.0
        # Setting one up takes longer than converting a frame.
        self._converter = self._av.video.reformatter.VideoReformatter()
        # Before PyAV 19, a tag that is not UTF-8 would stop the file from opening.
        lenient = {"metadata_errors": "replace"} if int(self._av.__version__.split(".")[0]) < 19 else {}
        with ExitStack() as stack:
            try:
                # With the container named, FFmpeg cannot take the file for a playlist that leads to others.
                file = stack.enter_context(path.open("rb"))
                self._container = stack.enter_context(self._av.open(file, "r", format="mp4", **lenient))
                self._stream = self._container.streams.video[0]
                decoder = self._stream.codec_context
                self.size, self.pixel_format = (decoder.height, decoder.width), decoder.pix_fmt
            except (self._av.FFmpegError, IndexError, AttributeError, OSError) as error:
                raise self._refusal(f"is damaged, unfinished or no MP4 video ({error})") from None
            if not 0 < decoder.height * decoder.width <= _MOST_PIXELS:
                raise self._refusal(f"has frames of {self.size}, and the limit is {_MOST_PIXELS:,} pixels")
            decoder.thread_type, decoder.thread_count = "AUTO", _THREADS
            # By default a decoder paints over damage.
            decoder.options = {"max_pixels": str(2 * _MOST_PIXELS), "err_detect": "explode"}
            self.push(stack.pop_all())

    def frames(self, times: Iterable[float], pixel_format: str = "rgb24") -> NDArray[Any]:
        try:
            found = map(self._frame_at, times)
            return np.stack([self._converter.reformat(frame, format=pixel_format).to_ndarray() for frame in found])
        except self._av.FFmpegError as error:
            raise self._refusal(f"is damaged ({error})") from None

    def _frame_at(self, time: float) -> Any:
        if not 0 <= time + self._tolerance < 1e9:
            raise self._refusal(f"has no frame at {time:.3f} s")
        if self._frame is None or not 0 <= time - self._asked <= _SEEK_BEYOND_SECONDS:
            start = max(0, round((time - self._tolerance) / self._stream.time_base))
            self._container.seek(start, stream=self._stream)
            self._frames = (frame for frame in self._container.decode(self._stream) if frame.pts is not None)
            self._frame, self._following = next(self._frames, None), next(self._frames, None)
        self._asked = time
        while self._following is not None and self._following.time - time < time - self._frame.time:
            self._frame, self._following = self._following, next(self._frames, None)
        if self._frame is None or abs(self._frame.time - time) > self._tolerance:
            raise self._refusal(f"has no frame at {time:.3f} s")
        if self._frame.is_corrupt or (self._frame.height, self._frame.width) != self.size:
            raise self._refusal(f"is damaged at {time:.3f} s")
        return self._frame

    def _refusal(self, problem: str) -> FormatError:
        return FormatError(f"the video {self.path} {problem}")


class VideoWriter(ExitStack):
    """Encodes RGB frames at a steady rate. `finish` completes the file."""

    def __init__(self, path: Path, size: tuple[int, int], fps: int, codec: str, options: Mapping[str, str]) -> None:
        super().__init__()
        self._av, self._period, self.count = import_extra("av", "video"), Fraction(1, fps), 0
        self._container = self.enter_context(self._av.open(str(path), "w", format="mp4"))
        self._stream = self._container.add_stream(codec, fps, options=dict(options))
        encoder = self._stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *size, "yuv420p"
        # Under root, the AV1 encoder gives real-time priority, for good, to the thread that opens it.
        with ThreadPoolExecutor(1) as opener:
            opener.submit(self._container.start_encoding).result()
        # A filter reuses its frames. A new one each time would fragment glibc's heap, by as much as the video unpacked.
        graph = self._converter = import_extra("av.filter", "video").Graph()
        source = graph.add_buffer(width=size[1], height=size[0], format="rgb24", time_base=self._period)
        graph.link_nodes(source, graph.add("format", "yuv420p"), graph.add("buffersink")).configure()

    def append(self, frames: NDArray[np.uint8]) -> None:
        for pixels in frames:
            frame = self._av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = self.count, self._period
            self._converter.push(frame)
            self._container.mux(self._stream.encode(self._converter.pull()))
            self.count += 1

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self.close()
