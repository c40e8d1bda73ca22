"""Matches that are fixed in the frame: watermarks, timestamps, the vehicle, a turntable's backdrop."""

import math

import numpy as np

from colmap_plugins.kernels import kernel, subroutine
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Features

EXACT_PIXELS = 1.0  # an overlay's keypoints move less than this, though the scene behind it changes
_NEAR_PIXELS = 4.0  # COLMAP's default inlier error, within which they would pass for no motion
_MIN_OVERLAY_MATCHES = 5  # fewer stand still by chance, as near the epipole of a step forwards
_GRID = 8  # cells a side: a corner logo fills only a few, and each holds several features
_MIN_STILL_SHARE_OF_CELL = 0.15  # of its features; the marks of a tiled logo are fewer
_MIN_STILL_SHARE_OF_IMAGE = 1 / 3  # of its cells; a logo, or a bar along one edge, covers less
_MIN_DRIFT_PIXELS = 0.1  # compression shifts an overlay's keypoints less than this, all together
_MIN_DRIFT_SIGNIFICANCE = 10.0  # an F statistic; chance gives 1, or 2 as SIFT repeats keypoints


def find_fixed(features1: Features, features2: Features, points: np.ndarray) -> np.ndarray | None:
    """Which of the (4, M) matched points are fixed in the frame, or None if only chance fixes any.

    Where a scene moves, the matches that barely move are spread evenly over a few pixels. An overlay
    piles them up at zero.
    """
    camera1, camera2 = features1.image.camera, features2.image.camera
    is_fixed = np.empty(points.shape[1], np.bool_)
    growth = float(camera2.width - camera1.width), float(camera2.height - camera1.height)
    return is_fixed if _mark_fixed(points, growth, is_fixed) else None


def matched_points(features1: Features, features2: Features, indices: np.ndarray) -> np.ndarray:
    """(4, M) float32 rows x1, y1, x2, y2."""
    return np.ascontiguousarray(
        np.hstack([features1.keypoints[indices[:, 0], :2], features2.keypoints[indices[:, 1], :2]]).T
    )


def may_be_scene(features: Features, fixed_points: np.ndarray) -> bool:
    """Whether (4, K) fixed matches could be a scene before a camera that barely moved. A logo's cannot."""
    return _covers_image(features, fixed_points[:2]) or _drifts(fixed_points)


def _drifts(points: np.ndarray) -> bool:
    """Whether the matches share a motion, however small."""
    motion = (points[2:] - points[:2]).T
    is_exact = np.hypot(*motion.T) < EXACT_PIXELS
    design, motion = np.c_[points[:2, is_exact].T, np.ones(is_exact.sum())], motion[is_exact]
    if len(motion) <= 2 * design.shape[1]:
        return False
    shared = design @ np.linalg.lstsq(design, motion)[0]  # affine, for a zoom or a roll as well
    signal, noise = np.square(shared).sum(), np.square(motion - shared).sum() / (len(motion) - 3)
    return bool(signal > max(len(motion) * _MIN_DRIFT_PIXELS**2, 3 * _MIN_DRIFT_SIGNIFICANCE * noise))


def _covers_image(features: Features, fixed_points: np.ndarray) -> bool:
    low, high = features.keypoints[:, :2].min(axis=0), features.keypoints[:, :2].max(axis=0) + 1

    def count_per_cell(xy: np.ndarray) -> np.ndarray:
        cells = ((xy - low) / (high - low) * _GRID).astype(np.intp)
        return np.bincount(cells @ [1, _GRID], minlength=_GRID**2)

    everything, fixed = count_per_cell(features.keypoints[:, :2]), count_per_cell(fixed_points.T)
    still = fixed >= _MIN_STILL_SHARE_OF_CELL * everything
    return bool(still[everything > 0].mean() > _MIN_STILL_SHARE_OF_IMAGE)


def moves_as_one(points: np.ndarray, options: MatchOptions) -> bool:
    """Of (4, M) inliers. If their `border_share` is high too, COLMAP takes them for a watermark."""
    motion = points[2:] - points[:2]
    deviation = np.hypot(*(motion - np.median(motion, axis=1, keepdims=True)))
    return bool(
        np.mean(deviation <= options.watermark_detection_max_error) >= options.watermark_min_inlier_ratio
    )


@kernel
def _mark_fixed(points: np.ndarray, growth: tuple, is_near: np.ndarray) -> bool:
    return mark_fixed(points, growth, is_near)


@subroutine
def mark_fixed(points: np.ndarray, growth: tuple, is_near: np.ndarray) -> bool:
    """`find_fixed` for kernels. `growth` is how much wider and taller image 2 is."""
    num_near, num_exact = 0, 0
    for k in range(len(is_near)):
        moved = np.float32(0)
        for axis in range(2):  # an overlay is held to either edge, or to the centre
            step, extra = points[2 + axis, k] - points[axis, k], np.float32(growth[axis])
            moved += min(abs(step), abs(step - extra), abs(step - extra * np.float32(0.5))) ** 2
        is_near[k] = moved < _NEAR_PIXELS**2
        num_near += is_near[k]
        num_exact += int(moved < EXACT_PIXELS**2)
    return num_exact >= _MIN_OVERLAY_MATCHES and 2 * num_exact > num_near


@subroutine
def border_share(points: np.ndarray, is_inlier: np.ndarray, sizes: tuple, border_size: float) -> float:
    width1, height1, width2, height2 = sizes
    border1, border2 = border_size * math.hypot(width1, height1), border_size * math.hypot(width2, height2)
    in_border = total = 0
    for k in range(len(is_inlier)):
        x1, y1, x2, y2 = points[0, k], points[1, k], points[2, k], points[3, k]
        outer1 = min(x1, y1, width1 - x1, height1 - y1) < border1
        outer2 = min(x2, y2, width2 - x2, height2 - y2) < border2
        in_border += is_inlier[k] & outer1 & outer2
        total += is_inlier[k]
    return in_border / max(total, 1)
