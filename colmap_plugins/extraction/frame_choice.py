"""Which frames of a clip to map: the sharpest of each stretch over which the picture moves equally far.

Motion is measured in picture lengths, that is, as a share of the longer side.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

PREVIEW_SIDE = 640  # pixels; shows the blur that costs features, and half of it is enough to follow motion
SHAKE = 0.02  # a hand that is held still moves the picture by less
_STRETCH = 0.05  # so that a point stays in view for about twenty frames
_FEW_FRAMES = 40  # a clip that moves little still gets so many, if they are a quarter of `SHAKE` apart
_MAX_STEP = 0.25  # counted for a cut, or a turn too fast to follow
_NUM_CORNERS, _MIN_CORNERS = 40, 8  # enough for a quartile
_QUANTILE = 75  # an orbit keeps its subject still, and passers-by seldom hold a quarter of the corners
_FLOW = {"winSize": (9, 9), "maxLevel": 3, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}


class Motion(NamedTuple):
    steps: np.ndarray  # (N,) how much further each frame has got than those before it
    sharpness: np.ndarray  # (N,)


def measure_motion(previews: Iterable[np.ndarray]) -> Motion:
    """Corners are followed from one anchor frame until they have moved, so shake never adds up."""
    progress, sharpness, travelled = [], [], 0.0
    anchor = corners = found = None
    for preview in previews:
        sharpness.append(cv2.norm(cv2.Laplacian(preview, cv2.CV_16S)))
        small, moved = cv2.pyrDown(preview), 0.0
        if corners is not None:
            found, is_found, _ = cv2.calcOpticalFlowPyrLK(anchor, small, corners, found, **_FLOW)
            distances = np.linalg.norm(found - corners, axis=2)[is_found > 0] / max(small.shape)
            is_lost = 2 * len(distances) < len(corners)
            moved = (
                _MAX_STEP
                if is_lost
                else min(np.sort(distances)[len(distances) * _QUANTILE // 100], _MAX_STEP)
            )
        progress.append(travelled + moved)
        if corners is None or moved > SHAKE:
            anchor, travelled = small, travelled + moved
            corners = cv2.goodFeaturesToTrack(small, _NUM_CORNERS, 0.01, max(small.shape) / 12)
            corners, found = (
                (corners, corners.copy())
                if corners is not None and len(corners) >= _MIN_CORNERS
                else (None, None)
            )
    return Motion(np.diff(np.maximum.accumulate(progress), prepend=0), np.array(sharpness))


def choose_frames(motion: Motion, count: int | None = None) -> np.ndarray:
    """The frames' numbers. There are `count` of them, unless fewer frames move."""
    steps, total = motion.steps, motion.steps.sum()
    if count is None:
        count = int(max(np.minimum(steps / _STRETCH, 1).sum(), min(_FEW_FRAMES, 4 * total / SHAKE))) + 1
    # A frame that moves further than a stretch fills only one, so the length that gives `count` is searched.
    short, long = total * 1e-9, total
    for _ in range(50):
        length = (short + long) / 2
        short, long = (length, long) if np.minimum(steps / length, 1).sum() > count - 0.5 else (short, length)
    stretches = np.cumsum(np.minimum(steps / long, 1)).astype(int)
    order = np.lexsort((-motion.sharpness, stretches))
    return order[np.unique(stretches[order], return_index=True)[1]]
