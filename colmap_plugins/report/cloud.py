"""A model's points and cameras as the page draws them: sampled, upright, and about one unit across."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from colmap_plugins.kernels.cameras import is_pinhole, to_pycolmap
from colmap_plugins.kernels.levelling import up_direction, upright_from_stored

if TYPE_CHECKING:
    from colmap_plugins.judging.model import Model

MAX_POINTS = 80_000  # of ten bytes each, in all models: about a megabyte, and a few milliseconds to draw
_REACH = 8  # units that 16 bits span either way. Points further out are strays, or the sky.
_ERROR_STEP = 1 / 64  # pixels, so that a byte reaches COLMAP's limit of four


def to_cloud(model: Model, numbers: Sequence[int], turns: np.ndarray, max_points: int) -> dict[str, Any]:
    """`numbers` and `turns` are (N,): the page's number for each image, and its turns to be upright."""
    rows = np.flatnonzero(model.scene.is_registered)
    rotations, centers = model.scene.poses[rows, :, :3], model.scene.centers[rows]
    chosen = np.random.default_rng(0).permutation(len(model.points.xyz))[:max_points]
    xyz = model.points.xyz[chosen]
    frame = _upright_frame(rotations, turns[rows])
    parts = [part @ frame.T for part in (centers, xyz) if len(part)]
    bounds = np.vstack([np.percentile(part, [4, 96], axis=0) for part in parts] or [np.zeros(3)])
    middle = (bounds.min(axis=0) + bounds.max(axis=0)) / 2
    radius = np.linalg.norm(np.ptp(bounds, axis=0)) / 2 or 1
    places = (xyz @ frame.T - middle) / radius
    is_near = np.abs(places).max(axis=1) < _REACH
    errors = np.minimum(model.errors[chosen] / _ERROR_STEP, 255).astype(np.uint8)
    return {
        "title": model.path.resolve().name,
        "total": len(model.points.xyz),
        "unit": _REACH / 2**15,
        "errorStep": _ERROR_STEP,
        "places": _encode((places[is_near] * (2**15 / _REACH)).astype("<i2")),
        "colors": _encode(np.c_[model.colors[chosen], errors][is_near]),
        "images": [numbers[row] for row in rows.tolist()],
        "centers": ((centers @ frame.T - middle) / radius).round(4).tolist(),
        "corners": [
            (_corners(model, row) @ model.scene.poses[row, :, :3] @ frame.T).round(2).tolist()
            for row in rows.tolist()
        ],
    }


def _upright_frame(rotations: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """(3, 3) whose rows are right, down and ahead, as the photographer mostly faced."""
    if not len(rotations):
        return np.eye(3)
    downs = np.c_[-np.sin(turns * np.pi / 2), np.cos(turns * np.pi / 2), 0 * turns]
    upright = np.array([*map(upright_from_stored, downs)]) @ rotations
    rights, down = upright[:, 0], -up_direction(upright)
    middle = np.argmax(rights @ rights.sum(axis=0))
    forward = np.cross(rights[middle], down)
    forward /= np.linalg.norm(forward) or 1
    return np.array([np.cross(down, forward), down, forward])


def _corners(model: Model, row: int) -> np.ndarray:
    """(4, 3) unit rays through an image's corners, or a square for a lens that has none in front."""
    camera = model.scene.images[row].camera
    half = np.ones(2)
    if is_pinhole(camera):
        half = np.array([camera.width, camera.height]) / (2 * max(to_pycolmap(camera).mean_focal_length(), 1))
    rays = np.c_[half * [[-1, -1], [1, -1], [1, 1], [-1, 1]], np.ones(4)]
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _encode(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()
