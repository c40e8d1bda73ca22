"""What COLMAP makes of a photo's EXIF."""

import functools
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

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


class Header(NamedTuple):
    """What a database keeps of a photo, apart from its features."""

    width: int
    height: int
    exif_camera: str | None = None  # the same for photos that may share intrinsics
    focal_length: float | None = None  # in pixels
    position: tuple[float, float, float] | None = None  # latitude, longitude, altitude
    gravity: tuple[float, float, float] | None = None  # in the camera's frame


def read_header(photo: Any, width: int, height: int) -> Header:
    """From a photo that Pillow has opened."""
    exif = _relevant_exif(photo)
    return _interpret(exif, width, height) if exif else Header(width, height)


def _relevant_exif(photo: Any) -> bytes:
    """Only the tags that COLMAP reads, written anew, so that no damaged block reaches it."""
    try:
        # A PNG's own method decodes every pixel, in case some EXIF follows them.
        found, exif = PIL.Image.Image.getexif(photo), PIL.Image.Exif()
        for directory, tags in _TAGS.items():
            source = found.get_ifd(directory) if directory else found
            if values := {tag: source[tag] for tag in tags if tag in source}:
                exif.update({directory: values} if directory else values)
        if orientation := photo.info.get("original_orientation"):  # which HEIC's reader takes out
            exif[Base.Orientation] = orientation
        return exif.tobytes() if exif else b""
    except Exception:  # a photo is of use without its EXIF
        return b""


@functools.lru_cache(256)  # photos without GPS have the same tags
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
