"""The formats that people shoot, and files that are no use."""

import base64
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pycolmap
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.pixels import Photo
from colmap_plugins.mapping.colors import keypoint_colors
from colmap_plugins.report.thumbnails import Thumbnails

from photos import agreement, photos  # noqa: F401

KINDS = ["jpg", "png", "tif", "webp", "avif", "heic"]


def save(path, colors, orientation=1):
    """With an iPhone's EXIF."""
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "Apple", 0x0110: "iPhone 15"})
    exif.get_ifd(0x8769).update({0xA405: 26})
    exif.get_ifd(0x8825).update(
        {1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (151.0, 15.0, 0.0), 5: b"\0", 6: 40.0}
    )
    if path.suffix == ".heic":
        pillow_heif.from_bytes("RGB", colors.shape[1::-1], colors.tobytes()).save(
            path, exif=exif.tobytes(), quality=90
        )
    else:
        Image.fromarray(colors).save(
            path, exif=exif.tobytes(), **({} if path.suffix == ".tif" else {"quality": 95})
        )
    return path


@pytest.fixture(scope="module")
def colors(photos):  # noqa: F811
    return Photo(photos / "0000.jpg").pixels(color=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_format_is_read_as_stored_with_its_exif(tmp_path, colors, kind, orientation):
    colors = colors[80:160, 100:220].copy()
    path, jpeg = (save(tmp_path / f"{name}", colors, orientation) for name in (f"photo.{kind}", "twin.jpg"))
    for photo in Photo(path), Photo(path).in_memory():
        assert photo.header()[:5] == Photo(jpeg).header()[:5] and photo.header().position == (
            -33.5,
            151.25,
            40,
        )
        assert orientation == 1 or photo.header().gravity == Photo(jpeg).header().gravity
        assert np.abs(photo.pixels(color=True).astype(int) - colors).mean() < 5
        assert photo.pixels().shape == (80, 120)


def test_features_colours_and_thumbnails_are_the_same_from_every_format(tmp_path, colors):
    (folder := tmp_path / "photos").mkdir()
    for kind in KINDS:
        save(folder / f"photo.{kind}", colors)
    deep = colors[..., ::-1].astype(np.uint16) * 257
    cv2.imwrite(folder / "deep.png", deep)
    cv2.imwrite(folder / "deep.tif", deep)
    cv2.imwrite(folder / "deep-alpha.png", np.dstack([deep, np.full_like(deep[..., 0], 65535)]))
    pillow_heif.from_bytes("RGB;16", (320, 240), deep[..., ::-1].tobytes()).save(
        folder / "deep.heic", quality=90
    )
    assert cp.extract(folder, tmp_path / "d.db").num_extracted == len(KINDS) + 4
    with Database(tmp_path / "d.db", images=folder) as database:
        found = {image.name: database.read_features(image.image_id) for image in database.images.values()}
    images, reference = [each.image for each in found.values()], found["photo.png"]
    for features, thumbnail in zip(
        found.values(), [each.result() for each in Thumbnails(folder).start(images)], strict=True
    ):
        arrays = ((each.keypoints, each.descriptors) for each in (reference, features))
        assert agreement(*arrays)[0] > 0.7, features.image.name
        assert (
            np.abs(keypoint_colors(features.image, np.array([[3.0, 3.0]])) - colors[3, 3].astype(int)).max()
            < 8
        )
        shown = cv2.imdecode(np.frombuffer(base64.b64decode(thumbnail.webp), np.uint8), cv2.IMREAD_COLOR_RGB)
        assert np.abs(shown.astype(int) - colors).mean() < 8


def test_sixteen_bits_are_kept_on_request(tmp_path):
    values = np.arange(12, dtype=np.uint16).reshape(3, 4) * 1001
    for name in "deep.png", "deep.tif":
        cv2.imwrite(tmp_path / name, values)
        assert (Photo(tmp_path / name).pixels(any_depth=True) == values).all()
        assert Photo(tmp_path / name).pixels().dtype == np.uint8
    pillow_heif.from_bytes("I;16", (64, 64), np.full((64, 64), 30_000, "<u2").tobytes()).save(
        tmp_path / "a.heic"
    )
    assert abs(Photo(tmp_path / "a.heic").pixels().mean() - 30_000 / 256) < 2


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_truncated_photo_is_named_and_stores_nothing(tmp_path, colors, share):
    (folder := tmp_path / "photos").mkdir()
    save(folder / "whole.jpg", colors)
    for kind in KINDS:
        data = save(folder / f"cut.{kind}", colors).read_bytes()
        (folder / f"cut.{kind}").write_bytes(data[: int(share * len(data))])
    left_out = cp.extract(folder, tmp_path / "d.db").left_out
    assert len(left_out) == len(KINDS) and all("truncated" in cause for cause in left_out.values())
    with pycolmap.Database.open(tmp_path / "d.db") as database:
        assert (database.num_images(), database.num_cameras()) == (1, 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_pillows_own_limit_neither_applies_nor_changes(tmp_path, colors, monkeypatch, kind):
    photo = Photo(save(tmp_path / f"photo.{kind}", colors))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert photo.header()[:2] == photo.pixels().shape[::-1] == (320, 240) and Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_a_huge_photo_is_refused_from_its_header(tmp_path, colors):
    (folder := tmp_path / "photos").mkdir()
    jpeg, png = (save(folder / f"small.{kind}", colors).read_bytes() for kind in ("jpg", "png"))
    size, chunk = struct.pack(">HH", 240, 320), b"IHDR" + struct.pack(">II", 30_000, 30_000) + png[24:29]
    (folder / "a.jpg").write_bytes(jpeg.replace(b"\x08" + size, b"\x08" + struct.pack(">HH", 30_000, 30_000)))
    (folder / "b.png").write_bytes(png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
    with (folder / "c.pgm").open("wb") as file:
        file.write(b"P5 30000 30000 255 ")
        file.truncate(30_000**2 + 19)
    window = b"dataWindow\0box2i\0" + struct.pack("<5i", 16, 0, 0, 29_999, 29_999)
    (folder / "d.exr").write_bytes(b"v/1\x01\x02\0\0\0" + window)
    script = (
        "import sys, colmap_plugins as cp; cp.extract(*sys.argv[1:]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, folder, tmp_path / "d.db"], capture_output=True, text=True
    )
    assert "a.jpg, b.png, c.pgm, d.exr: 30000 x 30000 pixels, over the limit of 500 megapixels" in done.stderr
    assert int(done.stdout) < 700_000  # kilobytes


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize(
    "lens",
    [
        {0xA405: 28},
        {0x920A: IFDRational(43, 10), 0xA20E: IFDRational(5000), 0xA210: 2},
        {0x920A: IFDRational(43, 10)},
        {0x920A: IFDRational(0)},
        {},
    ],
)
def test_headers_and_pixels_are_pycolmaps(tmp_path, suffix, lens):
    exif = Image.Exif()
    exif.update(
        {0x0112: 6, 0x010F: "Canon", 0x0110: "Canon PowerShot S100"} | ({0x8769: lens} if lens else {})
    )
    colors = np.random.default_rng(0).integers(0, 255, (37, 53, 3), "u1")
    Image.fromarray(colors).save(path := tmp_path / f"photo.{suffix}", exif=exif.tobytes())
    bitmap, header = pycolmap.Bitmap.read(path, as_rgb=True), Photo(path).header()
    assert header[:3] == (53, 37, bitmap.exif_camera_model())
    assert (header.focal_length or 0) == pytest.approx(bitmap.exif_focal_length() or 0, rel=1e-12)
    assert (Photo(path).pixels(color=True) == bitmap.to_array()).all()
