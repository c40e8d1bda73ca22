"""The files that gaussian-splatting, gsplat and nerfstudio read beside a COLMAP model."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from colmap_plugins.formats.model_arrays import ModelArrays
from colmap_plugins.formats.names import printable

_LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pnm")
_MAX_STEM = 200  # file systems take 255 characters
_TO_OPENGL = np.diag([1.0, -1, -1, 1])  # nerfstudio's cameras have y up, and look along -z
# gaussian-splatting needs the normals, although it does not use them.
_VERTEX = np.dtype([("xyz", "<f4", 3), ("normal", "<f4", 3), ("color", "u1", 3)])


def plain_names(names: Iterable[str]) -> Iterator[str]:
    """Distinct file names. Between them, the loaders drop folders, stop at the first dot and need ASCII."""
    taken = set()
    for path in map(PurePosixPath, names):
        stem = re.sub(r"[^A-Za-z0-9-]", "_", str(path.with_suffix("")))[-_MAX_STEM:]
        numbered = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        taken.add((free := next(each for each in numbered if each.lower() not in taken)).lower())
        yield free + (".png" if path.suffix.lower() in _LOSSLESS_SUFFIXES else ".jpg")


def mask_name(name: str) -> str:
    return f"{PurePosixPath(name).stem}.png"


def encode_transforms(
    model: ModelArrays, photos: Sequence[str], new_from_old: np.ndarray, *, has_masks: bool
) -> bytes:
    """nerfstudio's transforms.json, for a pinhole model whose images were made from `photos`."""
    frames = [
        {
            "file_path": f"images/{image.name}",
            **({"mask_path": f"masks/{mask_name(image.name)}"} if has_masks else {}),
            "photo": printable(photo),
            "w": image.camera.width,
            "h": image.camera.height,
            **dict(zip(("fl_x", "fl_y", "cx", "cy"), image.camera.params, strict=True)),
            "transform_matrix": (np.linalg.inv(np.r_[image.pose, [[0, 0, 0, 1]]]) @ _TO_OPENGL).tolist(),
        }
        for image, photo in zip(model.images, photos, strict=True)
    ]
    stored = {"camera_model": "OPENCV", "ply_file_path": "points.ply"}
    return json.dumps(stored | {"applied_transform": new_from_old.tolist(), "frames": frames}).encode()


def encode_points(model: ModelArrays) -> bytes:
    vertices = np.zeros(len(model.xyz), _VERTEX)
    vertices["xyz"], vertices["color"] = model.xyz, model.colors
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    lines += [f"property float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    lines += [f"property uchar {name}" for name in ("red", "green", "blue")]
    return "\n".join([*lines, "end_header\n"]).encode() + vertices.tobytes()
