"""A first focal length for a fisheye. COLMAP's guess suits a normal lens, and is several times too long."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from colmap_plugins.kernels.cameras import from_pycolmap, is_calibrated, is_pinhole, to_pycolmap
from colmap_plugins.kernels.pairs import pair_rows
from colmap_plugins.mapping.scene import Scene
from colmap_plugins.types import Camera
from colmap_plugins.view_graph import ViewGraph

#: Of the longer side, in steps of 3%: from a circle of 260 degrees within a wide frame, to a normal lens.
_FOCALS = np.geomspace(0.12, 1.3, 80)
_NUM_PAIRS, _NUM_MATCHES = 20, 150  # many pairs, since a flat or a short one fits any lens
_MIN_MATCHES = 30  # of a pair; eight fit anything
_NUM_FITS = 3  # each weighs wrong matches down by the residuals of the last


def with_fisheyes_estimated(scene: Scene, graph: ViewGraph, keypoints: Sequence[np.ndarray]) -> Scene:
    """Cameras of one model and size get the focal length with which their pairs best fit a rigid motion."""
    kinds = defaultdict(list)
    for row, camera in enumerate(image.camera for image in scene.images):
        if not (is_pinhole(camera) or is_calibrated(camera)):
            kinds[dataclasses.replace(camera, camera_id=0)].append(row)
    for kind, rows in kinds.items():
        is_usable = np.isin(pair_rows(graph), rows).all(axis=1) & (graph.num_inliers >= _MIN_MATCHES)
        usable = np.flatnonzero(is_usable)
        chosen = graph.select(np.isin(np.arange(len(graph)), usable[:: len(usable) // _NUM_PAIRS + 1]))
        inliers = chosen.sample_inliers(_NUM_MATCHES)
        matches = [
            [keypoints[row][features] for row, features in zip(pair, inliers.of(number).T, strict=True)]
            for number, pair in enumerate(pair_rows(chosen))
            if len(inliers.of(number))
        ]
        if matches:
            lens = min(_lenses(kind), key=lambda lens: sum(_misfit(lens, *each) for each in matches))
            ids = {scene.images[row].camera.camera_id for row in rows}
            scene = scene.with_cameras(dataclasses.replace(lens, camera_id=each) for each in ids)
    return scene


def _lenses(kind: Camera) -> list[Camera]:
    camera, lenses = to_pycolmap(dataclasses.replace(kind, has_prior_focal_length=True)), []
    for share in _FOCALS:
        camera.params[camera.focal_length_idxs()] = share * max(kind.width, kind.height)
        lenses.append(from_pycolmap(camera))
    return lenses


def _misfit(lens: Camera, *pixels: np.ndarray) -> float:
    """The logarithm of the median epipolar error, in pixels, under the best essential matrix."""
    camera = to_pycolmap(lens)
    first, second = (np.nan_to_num(camera.cam_ray_from_img(each.astype(np.float64))) for each in pixels)
    rows, weights = (second[:, :, None] * first[:, None]).reshape(-1, 9), np.ones(len(first))
    for _ in range(_NUM_FITS):
        u, _, vt = np.linalg.svd(np.linalg.eigh(rows.T @ (weights[:, None] * rows))[1][:, 0].reshape(3, 3))
        E = u[:, :2] @ vt[:2]
        slopes = np.sqrt(np.square(first @ E.T).sum(axis=1) + np.square(second @ E).sum(axis=1))
        errors = (
            np.where(slopes > 0, np.abs(rows @ E.ravel()) / np.maximum(slopes, 1e-9), 1)
            * camera.mean_focal_length()
        )
        weights = np.maximum(errors, np.median(errors) + 1e-9) ** -2
    return float(np.log(np.median(errors) + 1e-9))
