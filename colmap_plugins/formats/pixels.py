"""Reading a photo's pixels and EXIF as COLMAP does."""

import io
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from colmap_plugins.errors import UnusablePhoto
from colmap_plugins.formats.photos import format_of, read_file

#: The formats that OpenCV decodes, by their names in Pillow, which reads their headers.
_PILLOW_NAMES = {"JPEG": "JPEG", "PNG": "PNG", "TIFF": "TIFF", "BMP": "BMP", "PNM": "PPM", "WebP": "WEBP"}
_LOOKAHEAD = bytes(16)  # lets a JPEG that lacks only its end marker decode
#: By EXIF orientation.
_GRAVITY = {1: (0.0, 1.0, 0.0), 3: (0.0, -1.0, 0.0), 6: (1.0, 0.0, 0.0), 8: (-1.0, 0.0, 0.0)}
#: What COLMAP reads, by directory.
_TAGS: dict[Any, tuple[Any, ...]] = {
    None: (Base.Make, Base.Model, Base.Orientation),
    IFD.Exif: (
        Base.FocalLength,
        Base.FocalLengthIn35mmFilm,
        Base.FocalPlaneXResolution,
        Base.FocalPlaneResolutionUnit,
    ),
    IFD.GPSInfo: tuple(GPS(tag) for tag in range(GPS.GPSLatitudeRef, GPS.GPSAltitude + 1)),
}
PIL.Image.init()


class Header(NamedTuple):
    """What a database keeps of a photo, apart from its features."""

    width: int
    height: int
    exif_camera: str | None = None  # the same for photos that may share intrinsics
    focal_length: float | None = None  # in pixels
    position: tuple[float, float, float] | None = None  # latitude, longitude, altitude
    gravity: tuple[float, float, float] | None = None  # in the camera's frame


class Photo:
    """A photo's file. Every method raises `UnusablePhoto` with the cause if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self._path, self._data = path, read_file(path)
        if not self._data:
            raise UnusablePhoto("an empty file")
        self._kind = format_of(self._data)

    def header(self) -> Header:
        if self._kind not in _PILLOW_NAMES:
            bitmap = self._bitmap()
            return Header(bitmap.width, bitmap.height)
        with self._opened() as photo:
            is_tiff = self._kind == "TIFF"  # whose size Pillow gives as if it were turned upright
            width, height = (
                (photo.tag_v2[Base.ImageWidth], photo.tag_v2[Base.ImageLength]) if is_tiff else photo.size
            )
            exif = _relevant_exif(photo)
        return _interpret(exif, width, height) if exif else Header(width, height)

    def pixels(self, color: bool = False) -> np.ndarray:
        """As stored, whichever way up the camera was: (H, W) uint8, or (H, W, 3) in RGB."""
        if self._kind not in _PILLOW_NAMES:
            return self._bitmap(color).to_array()
        flags = (cv2.IMREAD_COLOR_RGB if color else cv2.IMREAD_GRAYSCALE) | cv2.IMREAD_IGNORE_ORIENTATION
        try:
            pixels = cv2.imdecode(np.frombuffer(self._data + _LOOKAHEAD, np.uint8), flags)
        except cv2.error as error:
            raise UnusablePhoto(f"a {self._kind} file that is damaged, or has over 2**30 pixels") from error
        if pixels is None:
            raise self._damaged()
        if self._kind == "TIFF":
            with self._opened() as photo:
                if photo.tag_v2.get(Base.Orientation, 1) != 1:  # OpenCV turns it, whatever it is told
                    return self._bitmap(color).to_array()
        return pixels

    def _opened(self) -> Any:
        try:  # `PIL.Image.open` would refuse an aerial camera's photo for its size
            return PIL.Image.OPEN[_PILLOW_NAMES[str(self._kind)]][0](io.BytesIO(self._data), "")
        except Exception as error:  # Pillow's parsers raise all kinds
            raise self._damaged() from error

    def _damaged(self) -> UnusablePhoto:
        return UnusablePhoto(f"a truncated or damaged {self._kind} file")

    def _bitmap(self, color: bool = False) -> Any:
        import pycolmap

        if (bitmap := pycolmap.Bitmap.read(self._path, as_rgb=color)) is None:
            advice = f"{self._kind} that COLMAP cannot read; convert it to JPEG or PNG"
            raise UnusablePhoto(advice if self._kind else "not an image")
        return bitmap


def _relevant_exif(photo: Any) -> bytes:
    """Only the tags that COLMAP reads, written anew, so that no damaged block reaches it."""
    try:
        # A PNG's own method decodes every pixel, in case some EXIF follows them.
        found, exif = PIL.Image.Image.getexif(photo), PIL.Image.Exif()
        for directory, tags in _TAGS.items():
            source = found.get_ifd(directory) if directory else found
            if values := {tag: source[tag] for tag in tags if tag in source}:
                exif.update({directory: values} if directory else values)
        return exif.tobytes() if exif else b""
    except Exception:  # a photo is of use without its EXIF
        return b""


def _interpret(exif: bytes, width: int, height: int) -> Header:
    """pycolmap knows the cameras' sensors, but reads EXIF only with all pixels. So it gets tiny photos."""
    import pycolmap

    with tempfile.TemporaryDirectory() as folder:

        def probe(*size: int) -> Any:
            PIL.Image.new("L", (size[0], size[1])).save(path := Path(folder, "probe.jpg"), exif=exif)
            return pycolmap.Bitmap.read(path, as_rgb=False)

        bitmap, focal_length = probe(4, 3), None
        # By its source, a focal length in pixels is fixed, or grows with the longer side or the diagonal.
        if (tiny := bitmap.exif_focal_length()) and math.isfinite(tiny):
            if probe(4, 4).exif_focal_length() != tiny:
                focal_length = tiny / 5 * math.sqrt(width**2 + height**2)
            else:
                focal_length = (
                    tiny if probe(8, 6).exif_focal_length() == tiny else tiny / 4 * max(width, height)
                )
    camera, position = (
        bitmap.exif_camera_model(),
        (bitmap.exif_latitude(), bitmap.exif_longitude(), bitmap.exif_altitude()),
    )
    return Header(
        width,
        height,
        camera and f"{camera.rpartition('-')[0]}-{width}x{height}",
        focal_length,
        None if None in position else position,
        _GRAVITY.get(bitmap.exif_orientation()),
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
