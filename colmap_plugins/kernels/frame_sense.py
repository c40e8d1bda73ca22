"""Telling from one image's SIFT keypoints which way their angles turn.

COLMAP's GPU extractor counts them the other way from its CPU one, and the database does not say which made
them. But a dark blob and a light one lie side by side along the gradient, where each one's angle points.
"""

import math

import numpy as np

from colmap_plugins.kernels import kernel

_NEAREST, _FURTHEST = 2.0, 3.5  # in keypoint scales; nearer blobs and further ones lie along edges instead
_MAX_SCALE_RATIO = 1.6
_NUM_CENTERS = 6000  # keypoints whose neighbours count, at most; they give five to ten deviations


def sense_evidence(frames: np.ndarray) -> tuple[float, float]:
    """A sum that is positive if (N, 6) keypoints turn as the CPU's do, and its variance by chance."""
    return _evidence(frames.take(np.argsort(frames[:, 1]), axis=0), 1 + len(frames) // _NUM_CENTERS)


def mirrored(frames: np.ndarray) -> np.ndarray:
    """The same keypoints, with their angles counted the other way."""
    return frames * np.array([1, 1, 1, -1, -1, 1], np.float32)


@kernel
def _evidence(frames: np.ndarray, step: int) -> tuple[float, float]:
    """They are sorted by y. Each product is of the sines of twice two directions, which mirroring negates."""
    total = variance = 0.0
    for center in range(0, len(frames), step):
        x, y, cos, sin = frames[center, 0], frames[center, 1], frames[center, 2], frames[center, 4]
        area = cos * cos + sin * sin
        bottom, own = y + _FURTHEST * math.sqrt(area), 0.0
        for other in range(center + 1, min(center + 1 + _NUM_CENTERS, len(frames))):
            if frames[other, 1] > bottom:
                break
            dx, dy = frames[other, 0] - x, frames[other, 1] - y
            distance = dx * dx + dy * dy
            if _NEAREST**2 * area < distance < _FURTHEST**2 * area:
                other_cos, other_sin = frames[other, 2], frames[other, 4]
                other_area = other_cos * other_cos + other_sin * other_sin
                if area < _MAX_SCALE_RATIO**2 * other_area < _MAX_SCALE_RATIO**4 * area:
                    own += (cos * sin / area + other_cos * other_sin / other_area) * dx * dy / distance
        total, variance = total + own, variance + own * own
    return total, variance
