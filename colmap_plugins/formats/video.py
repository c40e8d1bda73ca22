"""Decoding a clip. Frames are counted from 0 as they come, so a variable frame rate needs no care."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.names import printable

# FFmpeg would also take a playlist under a clip's name, and fetch what that lists.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,asf,mpeg,mpegts"}
_LUMA_TYPES = {"yuv420p": "u1", "yuvj420p": "u1", "yuv420p10le": "<u2"}  # what cameras record
_END_SLACK = 1.0  # seconds, by which the sound may outlast the pictures


class Clip:
    """A video file, which is refused at once unless its first frame can be decoded."""

    def __init__(self, path: Path, threads: int) -> None:
        self.path, self._threads = path, threads
        self.damage = ""  # what is wrong with it, once all frames have been read
        with self._opened() as stream:
            aspect = float(stream.sample_aspect_ratio or 1)
        if (first := next(self.frames(), None)) is None:
            raise self._error("has no frame that can be decoded")
        self._size, self._turns = (round(first.width * aspect), first.height), round(first.rotation / 90)
        self._reformatter = av.video.reformatter.VideoReformatter()

    def frames(self) -> Iterator[Any]:
        """Those that can be decoded."""
        num_frames = num_errors = 0
        with self._opened() as stream:
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = min(self._threads, 16)  # FFmpeg's own limit
            start, end, gap = None, 0.0, 0.0
            for packet in _packets(stream):
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError:
                    num_errors += 1
                    continue
                for frame in frames:
                    start = frame.time if start is None else start
                    seconds = (frame.time or 0) - (start or 0)
                    end, gap, num_frames = seconds, max(gap, seconds - end), num_frames + 1
                    yield frame
            length = float(stream.duration * stream.time_base if stream.duration else 0)
            length = length or (stream.container.duration or 0) / av.time_base
        if num_errors or end + gap + _END_SLACK < length:
            self.damage = (
                f"truncated or damaged: {num_frames:,} frames were decoded, up to {end:.1f} of {length:.1f} s"
            )

    def preview(self, frame: Any, side: int) -> np.ndarray:
        """In grey, with at most `side` pixels along the longer side."""
        width, height = (max(2, round(each * min(1, side / max(self._size)))) for each in self._size)
        if frame.format.name not in _LUMA_TYPES:
            return self._reformatter.reformat(frame, width, height, "gray").to_ndarray()
        # FFmpeg's conversion would take as long as decoding did.
        luma = np.frombuffer(frame.planes[0], _LUMA_TYPES[frame.format.name]).reshape(frame.height, -1)
        small = cv2.resize(luma[:, : frame.width], (width, height))
        return small if small.itemsize == 1 else cv2.convertScaleAbs(small, alpha=0.25)

    def jpeg(self, frame: Any) -> bytes:
        """As a player shows it: upright, and with square pixels."""
        pixels = np.rot90(self._reformatter.reformat(frame, *self._size, "bgr24").to_ndarray(), self._turns)
        return cv2.imencode(".jpg", pixels)[1].tobytes()

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            container = av.open(f"file:{self.path}", container_options=_CONTAINERS)
        except av.FFmpegError as error:
            raise self._error(f"is not a video, or lacks its index ({error.strerror})") from error
        with container:
            if (stream := container.streams.best("video")) is None and not container.streams.video:
                raise self._error("holds no video")
            if stream is None or not stream.codec_context:
                raise self._error("has an unknown codec; convert it to H.264 or HEVC")
            yield stream

    def _error(self, cause: str) -> InputError:
        return InputError(f"{printable(str(self.path))} {cause}")


def _packets(stream: Any) -> Iterator[Any]:
    try:
        yield from stream.container.demux(stream)
    except av.FFmpegError:  # the file breaks off
        yield None  # which asks the decoder for the frames that it still holds
