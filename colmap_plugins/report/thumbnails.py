"""Small copies of the photos, within a fixed share of the page's size."""

import base64
import math
import os
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from colmap_plugins.errors import UnusablePhoto
from colmap_plugins.extraction.framing import quarter_turns
from colmap_plugins.formats.pixels import Photo
from colmap_plugins.machine import available_processors
from colmap_plugins.types import Image

MAX_THUMBNAILS = 2000  # with more, each would get too few bytes to be recognised
_TOTAL_BYTES = 4_400_000  # under 6 MB as base64, so that the page can be mailed
_MAX_SIDE = 960  # pixels: half of a wide screen, on which a pair is enlarged
_MAX_THREADS = 8  # each may hold one photo at full size


class Thumbnail(NamedTuple):
    webp: str  # in base64
    turns: int  # anticlockwise quarters, which made it upright


class Thumbnails:
    """Of one folder's photos. They are made in the background, so a mapper's idle cores can make them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._pool = folder, ThreadPoolExecutor(min(available_processors(), _MAX_THREADS))
        self._started: dict[tuple[str, int], Future[Thumbnail | None]] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def start(self, images: Collection[Image]) -> list[Future[Thumbnail | None]]:
        """For a page with these images. A result is None where the photo is missing or unreadable."""
        max_bytes = _TOTAL_BYTES // max(len(images), 1)
        for image in images:
            if (key := (image.file_name, max_bytes)) not in self._started:
                self._started[key] = self._pool.submit(_thumbnail, self._folder, image, max_bytes)
        return [self._started[image.file_name, max_bytes] for image in images]


def _thumbnail(folder: Path, image: Image, max_bytes: int) -> Thumbnail | None:
    side = min(_MAX_SIDE, math.sqrt(12 * max_bytes))  # a typical photo then just fits
    if not (found := _read(folder, image, side)):
        return None
    photo, turns = found
    while True:
        scale = min(1, side / max(photo.shape[:2]))
        size = [max(1, round(scale * length)) for length in photo.shape[1::-1]]
        small = cv2.cvtColor(cv2.resize(photo, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
        encoded = cv2.imencode(".webp", np.rot90(small, turns), [cv2.IMWRITE_WEBP_QUALITY, 45])[1]
        if len(encoded) <= max_bytes:
            return Thumbnail(base64.b64encode(encoded).decode(), turns)
        side = 0.95 * max(size) * math.sqrt(max_bytes / len(encoded))


def _read(folder: Path, image: Image, side: float) -> tuple[np.ndarray, int] | None:
    """The photo in RGB, whose longer side keeps `side` pixels if it has them, and its turns."""
    root = folder.resolve()
    path = Path(os.path.normpath(root / image.file_name))
    # A name such as ../private.jpg must not bring another picture into a page that gets shared.
    if path.is_relative_to(root):
        with suppress(UnusablePhoto, ValueError):  # a name may hold NUL
            photo = Photo(path)
            return photo.pixels(color=True, min_side=side), quarter_turns(photo.header().gravity)
    return None
