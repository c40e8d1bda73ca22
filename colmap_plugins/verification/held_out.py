"""Testing a link of the deep pass on evidence that took no part in finding it.

A search among thousands of ambiguous candidates finds a few that agree even between unrelated photos.
"""

import numpy as np

from colmap_plugins.kernels.pairs import first_occurrences
from colmap_plugins.types import Features, Matches, TwoViewGeometry

_NUM_HELD_OUT = 300  # the best of the other candidates; among the rest, hardly any is right
_MAX_ERROR = 1.5  # pixels; in a photo of 800, about two of those then lie on any geometry by chance
_MIN_BORNE_OUT = 5  # of them, which unrelated photos reach one time in ten
_SURE_INLIERS = 60  # three times what chance gives; so many may leave no right candidate to hold out
# How far the inliers stand out from their rivals, summed. Ambiguous ones count little: on railings or
# brickwork any shift fits. Unrelated photos reach it one time in twenty.
_MIN_DISTINCTION, _AMBIGUOUS_RATIO = 1.5, 1.05


def is_borne_out(
    features1: Features, features2: Features, candidates: Matches, geometry: TwoViewGeometry, min_inliers: int
) -> bool:
    inliers, places = geometry.inlier_matches, (features1.keypoints[:, :2], features2.keypoints[:, :2])
    if geometry.F is None:
        return False
    # SIFT repeats a keypoint for each orientation, so features are told apart by their pixels.
    pixels = [np.round(each).astype(np.int64) for each in places]
    num_places = min(len(first_occurrences(pixels[side][inliers[:, side]])) for side in (0, 1))
    if num_places < min_inliers:
        return False
    is_inlier = np.isin(_keys(candidates.indices), _keys(inliers))
    ratios = np.sqrt(1 / candidates.scores[is_inlier] - 1)
    if (_AMBIGUOUS_RATIO - ratios).clip(0).sum() < _MIN_DISTINCTION:
        return False
    if num_places >= _SURE_INLIERS:
        return True
    is_used = np.isin(_keys(pixels[0])[candidates.indices[:, 0]], _keys(pixels[0])[inliers[:, 0]])
    others = candidates.select(~is_used)
    held_out = others.indices[np.argsort(-others.scores, kind="stable")[:_NUM_HELD_OUT]]
    first, second = (np.c_[places[side][held_out[:, side]], np.ones(len(held_out))] for side in (0, 1))
    lines2, lines1 = first @ geometry.F.T, second @ geometry.F
    bounds = _MAX_ERROR**2 * np.square(np.c_[lines1[:, :2], lines2[:, :2]]).sum(axis=1)  # Sampson's error
    return bool(np.count_nonzero((lines2 * second).sum(axis=1) ** 2 < bounds) >= _MIN_BORNE_OUT)


def _keys(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 0].astype(np.int64) << 32) + rows[:, 1]
