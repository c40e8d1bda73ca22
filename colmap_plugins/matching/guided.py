"""Gates for guided matching: which features a pair's geometry allows to match."""

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import cameras
from colmap_plugins.types import HOMOGRAPHY_CONFIGS, Features, TwoViewGeometry


class Gate(NamedTuple):
    """Rows (a, b, c, d, e, f) and (x, y, z, g) may match if (ax + by + cz)² + (dy + e)² < f + g.

    That form covers both the Sampson error and a homography's transfer error, without a division.
    """

    terms1: np.ndarray  # (N1, 6) float32
    terms2: np.ndarray  # (N2, 4) float32


def epipolar_gate(points1: np.ndarray, points2: np.ndarray, matrix: np.ndarray, max_error: float) -> Gate:
    """For (N, 2) pixels and F, or (N, 3) unit rays and E."""
    free = points1.shape[1]  # the coordinates along which a point can be wrong
    points1, points2, matrix = _homogeneous(points1), _homogeneous(points2), matrix / np.abs(matrix).max()
    lines2, lines1 = points1 @ matrix.T, points2 @ matrix
    bounds2, bounds1 = (max_error**2 * np.square(lines[:, :free]).sum(axis=1) for lines in (lines2, lines1))
    return _gate(np.c_[lines2, np.zeros((len(points1), 2)), bounds2], np.c_[points2, bounds1])


def homography_gate(points1: np.ndarray, points2: np.ndarray, H: np.ndarray, max_error: float) -> Gate:
    u, v, w = H / np.abs(H).max() @ _homogeneous(points1).T
    terms1 = np.c_[w, np.zeros(len(w)), -u, w, -v, np.square(max_error * w)]
    return _gate(terms1, np.c_[_homogeneous(points2), np.zeros(len(points2))])


def geometry_gate(
    features1: Features, features2: Features, geometry: TwoViewGeometry, max_error: float
) -> Gate | None:
    """The gate of the model that a pair's configuration stands for, or None if it has none."""
    pixels = features1.keypoints[:, :2], features2.keypoints[:, :2]
    both = features1.image.camera, features2.image.camera
    are_straight = all(cameras.is_pinhole(camera) and not cameras.is_distorted(camera) for camera in both)
    are_calibrated = all(map(cameras.is_calibrated, both))
    if geometry.E is not None and are_calibrated and (geometry.F is None or not are_straight):
        angle = np.mean([cameras.to_pycolmap(camera).cam_from_img_threshold(max_error) for camera in both])
        rays1, rays2 = features1.derive(cameras.camera_rays), features2.derive(cameras.camera_rays)
        return epipolar_gate(rays1, rays2, geometry.E, float(angle))
    if geometry.H is not None and geometry.config in HOMOGRAPHY_CONFIGS:
        return homography_gate(*pixels, geometry.H, max_error)
    return None if geometry.F is None else epipolar_gate(*pixels, geometry.F, max_error)


def _homogeneous(points: np.ndarray) -> np.ndarray:
    return points if points.shape[1] == 3 else np.c_[points, np.ones(len(points))]


def _gate(terms1: np.ndarray, terms2: np.ndarray) -> Gate:
    return Gate(np.ascontiguousarray(terms1, np.float32), np.ascontiguousarray(terms2, np.float32))
