"""Reading a photo's pixels and header. Everything that shows or measures a photo goes through here."""

import importlib
import io
import re
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import Base

from colmap_plugins.errors import UnusablePhoto
from colmap_plugins.formats.exif import Header, read_header
from colmap_plugins.formats.photos import SIGNATURE_BYTES, format_of, read_file

MAX_NUM_PIXELS = 500_000_000  # the largest aerial and pixel-shift cameras give about 400 million

#: What reads each format's header. `PIL.Image.open` would import the readers of all formats.
_READERS = {
    "JPEG": "PIL.JpegImagePlugin:JpegImageFile",
    "PNG": "PIL.PngImagePlugin:PngImageFile",
    "TIFF": "PIL.TiffImagePlugin:TiffImageFile",
    "BMP": "PIL.BmpImagePlugin:BmpImageFile",
    "PNM": "PIL.PpmImagePlugin:PpmImageFile",
    "WebP": "PIL.WebPImagePlugin:WebPImageFile",
    "AVIF": "PIL.AvifImagePlugin:AvifImageFile",
    "HEIC": "pillow_heif:HeifImageFile",
}
_DECODED_BY_PILLOW = ("AVIF", "HEIC")  # OpenCV decodes the others above, and COLMAP any further format
#: These tell only the size of a photo that COLMAP then decodes. TGA has no signature.
_SIZE_READERS = {
    "GIF": "PIL.GifImagePlugin:GifImageFile",
    "JPEG 2000": "PIL.Jpeg2KImagePlugin:Jpeg2KImageFile",
    "Photoshop": "PIL.PsdImagePlugin:PsdImageFile",
    None: "PIL.TgaImagePlugin:TgaImageFile",
}
_EXR_HEADER_BYTES = 2**16  # hundreds of channels would fit
_LOOKAHEAD = bytes(16)  # lets a JPEG that lacks only its end marker decode
_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
}
#: By EXIF orientation, the quarter turns anticlockwise from upright to stored, and whether to mirror then.
_TO_STORED = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (1, False),
    7: (1, True),
    8: (3, False),
}


class Photo:
    """A photo's file. Every method raises `UnusablePhoto` with the cause if it cannot be read."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source
        if not (signature := self._read(SIGNATURE_BYTES)):
            raise UnusablePhoto("an empty file")
        self._kind = format_of(signature)

    def in_memory(self) -> Self:
        """The same photo, for a machine that cannot see its file."""
        return type(self)(self._read())

    def header(self) -> Header:
        if self._kind not in _READERS:
            bitmap = self._bitmap()
            return Header(bitmap.width, bitmap.height)
        with self._opened() as photo:
            return read_header(photo, *self._size(photo))

    def pixels(self, color: bool = False, *, any_depth: bool = False, min_side: float = np.inf) -> np.ndarray:
        """Implements `Pixels`. A JPEG may come reduced, but keeps `min_side` pixels along its longer side."""
        if self._kind not in _READERS:
            return self._bitmap(color).to_array()
        with self._opened() as photo:
            longer_side = max(self._size(photo))
            if self._kind in _DECODED_BY_PILLOW:
                return self._decode_with_pillow(photo, color)
            if self._kind == "TIFF" and photo.tag_v2.get(Base.Orientation, 1) != 1:
                return self._bitmap(color).to_array()  # OpenCV turns it, whatever it is told
        flags = cv2.IMREAD_IGNORE_ORIENTATION | color * cv2.IMREAD_COLOR_RGB | any_depth * cv2.IMREAD_ANYDEPTH
        if self._kind == "JPEG":
            flags |= next(
                (flag for factor, flag in _REDUCTIONS.items() if longer_side / factor >= min_side), 0
            )
        try:
            pixels = cv2.imdecode(np.frombuffer(self._read() + _LOOKAHEAD, np.uint8), flags)
        except cv2.error as error:
            raise self._damaged() from error
        if pixels is None:
            raise self._damaged()
        return pixels if pixels.dtype in (np.uint8, np.uint16) else self._bitmap(color).to_array()

    def _read(self, size: int = -1) -> bytes:
        return (
            read_file(self._source, size)
            if isinstance(self._source, Path)
            else io.BytesIO(self._source).read(size)
        )

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """As Pillow's image, of which only the header is read."""
        module, _, name = (_READERS.get(self._kind or "") or _SIZE_READERS[self._kind]).partition(":")
        reader, source = getattr(importlib.import_module(module), name), self._source
        with _lifted_limit:
            try:
                photo = reader(source if isinstance(source, Path) else io.BytesIO(source))
            except Exception as error:  # Pillow's parsers raise all kinds
                raise self._damaged() from error
            with photo:
                yield photo

    def _size(self, photo: Any) -> tuple[int, int]:
        """As stored, where Pillow gives it as if the photo were turned upright."""
        width, height = photo.size
        if self._kind == "TIFF":
            width, height = photo.tag_v2[Base.ImageWidth], photo.tag_v2[Base.ImageLength]
        elif _to_stored(photo)[0] % 2:
            width, height = height, width
        _check_size(width, height)
        return width, height

    def _decode_with_pillow(self, photo: Any, color: bool) -> np.ndarray:
        try:
            # Pillow would clip a monochrome photo of 10 bits to 8, where it should scale it.
            deep = photo.mode.startswith("I;16")
            photo = photo.point(lambda value: value / 256) if deep else photo
            pixels = np.asarray(photo.convert("RGB" if color else "L"))
        except MemoryError:
            raise
        except Exception as error:
            raise self._damaged() from error
        turns, is_mirrored = _to_stored(photo)
        return np.rot90(pixels, turns)[:, :: -1 if is_mirrored else 1].copy()

    def _damaged(self) -> UnusablePhoto:
        return UnusablePhoto(f"a truncated or damaged {self._kind} file")

    def _bitmap(self, color: bool = False) -> Any:
        import pycolmap

        _check_size(*self._declared_size())
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(path := self._source, bytes):
                (path := Path(folder, "photo")).write_bytes(self._read())
            if (bitmap := pycolmap.Bitmap.read(path, as_rgb=color)) is None:
                advice = f"{self._kind} that COLMAP cannot read; convert it to JPEG or PNG"
                raise UnusablePhoto(advice if self._kind else "not an image")
        return bitmap

    def _declared_size(self) -> tuple[int, int]:
        """Of a photo that COLMAP would decode whole before it tells. Zero if it is not known."""
        if self._kind in _SIZE_READERS:
            with suppress(UnusablePhoto), self._opened() as photo:
                return photo.size
        if window := re.search(rb"(?s)dataWindow\0box2i\0.{4}(.{16})", self._read(_EXR_HEADER_BYTES)):
            left, top, right, bottom = struct.unpack("<4i", window[1])
            return right - left + 1, bottom - top + 1
        return 0, 0


class _LiftedLimit:
    """Pillow refuses a phone's 200 megapixels. Its limit is the program's, and is off only while we read."""

    def __init__(self) -> None:
        self._lock, self._num_readers, self._limit = threading.Lock(), 0, PIL.Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._num_readers:
                self._limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
            self._num_readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._num_readers -= 1
            if not self._num_readers:
                PIL.Image.MAX_IMAGE_PIXELS = self._limit


_lifted_limit = _LiftedLimit()


def _to_stored(photo: Any) -> tuple[int, bool]:
    """What undoes the turn that HEIC's reader gives a photo."""
    return _TO_STORED.get(photo.info.get("original_orientation"), (0, False))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_NUM_PIXELS:
        raise UnusablePhoto(
            f"{width} x {height} pixels, over the limit of {MAX_NUM_PIXELS // 10**6} megapixels"
        )


def read_mask(paths: list[Path], width: int, height: int) -> np.ndarray | None:
    """(height, width) uint8, which is 0 where any of these masks says to ignore the photo."""
    masks = []
    for path in paths:
        try:
            masks.append(Photo(path).pixels())
        except UnusablePhoto as cause:
            raise UnusablePhoto(f"the mask is unusable: {cause}") from None
        if (shape := masks[-1].shape) != (height, width):
            raise UnusablePhoto(
                f"the mask has {shape[1]} x {shape[0]} pixels, and the photo {width} x {height}"
            )
    return np.minimum.reduce(masks) if masks else None


def is_unmasked(keypoints: np.ndarray, mask: np.ndarray) -> np.ndarray:
    x, y = np.clip(keypoints[:, :2], 0, np.subtract(mask.shape[::-1], 1)).astype(np.intp).T
    return mask[y, x] > 0
