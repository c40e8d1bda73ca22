"""Any COLMAP model as arrays. Through pycolmap, each observation would cost several calls."""

import os
import struct
import tempfile
from collections.abc import Sized
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database.images import NUM_CAMERA_PARAMS, is_plausible
from colmap_plugins.formats.models import PARTS, check_model, read_model, records
from colmap_plugins.kernels.cameras import calibration_matrix
from colmap_plugins.types import Camera

# By COLMAP's "Output Format".
_FEATURE = np.dtype([("pixel", "<f8", 2), ("point_id", "<i8")])
_POINT = np.dtype([("point_id", "<i8"), ("xyz", "<f8", 3), ("color", "u1", 3)])


class PosedImage(NamedTuple):
    name: str  # as the file system has it
    camera: Camera
    pose: np.ndarray  # (3, 4) camera from world
    num_features: int
    features: np.ndarray  # (O,) those that have a point
    pixels: np.ndarray  # (O, 2)
    points: np.ndarray  # (O,) rows of the model's points


class ModelArrays(NamedTuple):
    images: list[PosedImage]
    xyz: np.ndarray  # (T, 3)
    colors: np.ndarray  # (T, 3) uint8


def find_models(folder: Path) -> list[Path]:
    """The folder itself if it holds a model, or else its numbered ones."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder that holds a COLMAP model")
    numbered = sorted((path for path in folder.iterdir() if path.name.isdecimal()), key=lambda p: int(p.name))
    found = [
        each
        for each in (folder, *numbered)
        if any((each / f"{PARTS[0]}.{form}").exists() for form in ("bin", "txt"))
    ]
    return found if found and found[0] != folder else [folder]


def read_arrays(folder: Path) -> ModelArrays:
    try:
        if check_model(folder) == ".bin":
            return _read_binary(folder)
        with tempfile.TemporaryDirectory() as scratch:
            read_model(folder).write(scratch)
            return _read_binary(Path(scratch))
    except InputError:
        raise
    except (KeyError, IndexError, ValueError, RuntimeError) as error:
        raise InputError(f"the model in {folder} is damaged: {error}") from error


def _read_binary(folder: Path) -> ModelArrays:
    cameras, data = {}, (folder / "cameras.bin").read_bytes()
    for at in records(data, "cameras")[:-1]:
        camera_id, model, width, height = struct.unpack_from("<IiQQ", data, at)
        params = struct.unpack_from(f"<{NUM_CAMERA_PARAMS[model]}d", data, at + 24)
        cameras[camera_id] = Camera(camera_id, model, width, height, params, False)

    data = (folder / "points3D.bin").read_bytes()
    heads = b"".join([data[at : at + _POINT.itemsize] for at in records(data, "points3D")[:-1]])
    points = np.frombuffer(heads, _POINT)
    points = points[np.argsort(points["point_id"])]
    if not np.isfinite(points["xyz"]).all():
        raise ValueError("a point is not finite")

    images, data, point_ids = [], (folder / "images.bin").read_bytes(), points["point_id"].copy()
    for at in records(data, "images")[:-1]:
        _, w, x, y, z, *translation, camera_id = struct.unpack_from("<I7dI", data, at)
        name = os.fsdecode(data[at + 64 : (end := data.index(0, at + 64))])
        features = np.frombuffer(data, _FEATURE, struct.unpack_from("<Q", data, end + 1)[0], end + 9)
        seen = features[indices := np.flatnonzero(features["point_id"] != -1)]
        rows = np.searchsorted(point_ids, seen["point_id"])
        if (rows == len(point_ids)).any() or (point_ids[rows] != seen["point_id"]).any():
            raise ValueError(f"{name} sees a point that is missing")
        if camera_id not in cameras or not is_plausible(cameras[camera_id]):
            raise ValueError(f"the camera of {name} is missing or absurd")
        norm = np.linalg.norm([x, y, z, w])
        if not (norm and np.isfinite([norm, *translation]).all() and np.isfinite(seen["pixel"]).all()):
            raise ValueError(f"the pose or a feature of {name} is not finite")
        pose = np.c_[pycolmap.Rotation3d(np.divide([x, y, z, w], norm)).matrix(), translation]
        images.append(PosedImage(name, cameras[camera_id], pose, len(features), indices, seen["pixel"], rows))
    return ModelArrays(images, points["xyz"], points["color"])


def encode_pinhole_model(model: ModelArrays) -> dict[str, bytes]:
    """By name, the three binary files that every COLMAP reads. Each feature must have a point."""
    cameras = dict.fromkeys(image.camera for image in model.images)
    camera_records = [
        struct.pack("<IiQQ4d", c.camera_id, c.model, c.width, c.height, *c.params) for c in cameras
    ]
    image_records, errors = [], []
    for image_id, image in enumerate(model.images, 1):
        x, y, z, w = pycolmap.Rotation3d(image.pose[:, :3]).quat
        features = np.empty(len(image.points), _FEATURE)
        features["pixel"], features["point_id"] = image.pixels, image.points + 1
        head = struct.pack("<I7dI", image_id, w, x, y, z, *image.pose[:, 3], image.camera.camera_id)
        image_records.append(head + os.fsencode(image.name) + b"\0" + _count(features) + features.tobytes())
        seen = (model.xyz[image.points] @ image.pose[:, :3].T + image.pose[:, 3]) @ calibration_matrix(
            image.camera
        ).T
        errors.append(np.hypot(*(seen[:, :2] / seen[:, 2:] - image.pixels).T))

    points = np.concatenate([image.points for image in model.images])
    elements = [np.c_[np.full(len(each.points), k), each.features] for k, each in enumerate(model.images, 1)]
    lengths = np.bincount(points, minlength=len(model.xyz))
    heads = np.empty(len(model.xyz), [*_POINT.descr, ("error", "<f8"), ("length", "<u8")])
    heads["point_id"], heads["xyz"], heads["color"] = np.arange(len(heads)) + 1, model.xyz, model.colors
    heads["error"], heads["length"] = np.bincount(points, np.concatenate(errors)) / lengths, lengths
    tracks = np.concatenate(elements).astype("<u4")[np.argsort(points, kind="stable")]
    sizes = np.c_[np.full(len(heads), heads.itemsize), 8 * lengths]  # each head is followed by its track
    is_head = np.tile([True, False], len(heads)).repeat(sizes.ravel())
    data = np.empty(len(is_head), np.uint8)
    data[is_head], data[~is_head] = heads.view(np.uint8), tracks.ravel().view(np.uint8)
    return {
        "cameras.bin": b"".join([_count(cameras), *camera_records]),
        "images.bin": b"".join([_count(image_records), *image_records]),
        "points3D.bin": _count(heads) + data.tobytes(),
    }


def _count(items: Sized) -> bytes:
    return struct.pack("<Q", len(items))
