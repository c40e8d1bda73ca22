"""Keypoints' affine frames, and what the frames of one match say about where another should lie."""

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import lanes, leaf
from colmap_plugins.types import Features

#: Of frames that are right, as a share of the distance between two matches. A detector's scale and angle
#: are rough, and a change of viewpoint shears the image, which they cannot express.
FRAME_TOLERANCE = 0.45


class AgreementRule(NamedTuple):
    """When two matches agree. Each stage has its own, since they differ in what an error costs them."""

    tolerance: float  # the transfer error allowed, as a share of their distance in image 2
    noise: float  # pixels that are allowed however near they are
    # Pixels, in each image. SIFT repeats a keypoint for each orientation, and those prove nothing.
    min_separation1: float
    min_separation2: float


def keypoint_frames(keypoints: np.ndarray) -> np.ndarray:
    """Keypoints of 2, 4 or 6 columns as (N, 6) float32: x, y and the frame a11, a12, a21, a22."""
    if keypoints.shape[1] == 6:
        return np.ascontiguousarray(keypoints, np.float32)
    frames = np.zeros((len(keypoints), 6), np.float32)
    scale, angle = keypoints[:, 2:].T if keypoints.shape[1] == 4 else (1.0, 0.0)
    frames[:, :2] = keypoints[:, :2]
    frames[:, 2] = frames[:, 5] = scale * np.cos(angle)
    frames[:, 4] = scale * np.sin(angle)
    frames[:, 3] = -frames[:, 4]
    return frames


def has_frames(features: Features) -> bool:
    """Whether its keypoints' frames mean anything: importers fill them with a constant."""
    sample = keypoint_frames(features.keypoints[:: max(1, len(features) // 64)])
    scales, angles = np.hypot(sample[:, 2], sample[:, 4]), np.arctan2(sample[:, 4], sample[:, 2])
    return len(features) < 2 or bool(np.ptp(scales) > 1e-3 * scales.max() and np.ptp(angles) > 1e-3)


@leaf
def describe_match(frames1: np.ndarray, i: int, frames2: np.ndarray, j: int) -> tuple:
    """x1, y1, x2, y2, and the 2 x 2 matrix that takes the first keypoint's frame to the second's."""
    a, b, c, d = frames1[i, 2], frames1[i, 3], frames1[i, 4], frames1[i, 5]
    e, f, g, h = frames2[j, 2], frames2[j, 3], frames2[j, 4], frames2[j, 5]
    inverse = np.float32(1) / (a * d - b * c)
    return (
        frames1[i, 0],
        frames1[i, 1],
        frames2[j, 0],
        frames2[j, 1],
        (e * d - f * c) * inverse,
        (f * a - e * b) * inverse,
        (g * d - h * c) * inverse,
        (h * a - g * b) * inverse,
    )


@leaf
def offsets(columns: np.ndarray, at: int, match: tuple) -> tuple:
    """From a match to NUM_LANES others: dx, dy in image 1, and dx, dy in image 2.

    The others are (8, capacity) float32 columns of `describe_match`, from `at` on.
    """
    stride = columns.shape[1]
    return (
        lanes.load(columns, at) - match[0],
        lanes.load(columns, stride + at) - match[1],
        lanes.load(columns, 2 * stride + at) - match[2],
        lanes.load(columns, 3 * stride + at) - match[3],
    )


@leaf
def frame_agreement(
    columns: np.ndarray, at: int, match: tuple, rule: AgreementRule, is_mutual: bool
) -> tuple:
    """Lanes from 0 to 1: how well a match and NUM_LANES others predict each other's position.

    This is Cho's transfer error, as a share of the distance between the two, since the error of a keypoint's
    frame grows with it. It is that of the match's own matrix or, if `is_mutual`, the mean with that of each
    other's. Their squared distances in image 1 and in image 2 are returned too.
    """
    stride = columns.shape[1]
    dx, dy, du, dv = offsets(columns, at, match)
    eu, ev = dx * match[4] + dy * match[5] - du, dx * match[6] + dy * match[7] - dv
    error = eu * eu + ev * ev
    if is_mutual:
        eu = dx * lanes.load(columns, 4 * stride + at) + dy * lanes.load(columns, 5 * stride + at) - du
        ev = dx * lanes.load(columns, 6 * stride + at) + dy * lanes.load(columns, 7 * stride + at) - dv
        error = (error + eu * eu + ev * ev) * 0.5
    distance1, distance2 = dx * dx + dy * dy, du * du + dv * dv
    agreement = 1.0 - error / (distance2 * rule.tolerance**2 + rule.noise**2)
    agreement = lanes.where_positive(agreement, agreement)
    agreement = lanes.where_positive(distance1 - rule.min_separation1**2, agreement)
    return lanes.where_positive(distance2 - rule.min_separation2**2, agreement), distance1, distance2
