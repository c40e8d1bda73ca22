"""Telling a backdrop from a scene that stood still, by what other pairs of the collection show.

A witness is a pair in which some matches keep their pixels while others move as one rigid thing. The first
are an overlay, and the second mark its stage: where the turntable's object stands, or the road beyond the
bonnet. A still pair whose matches lie on that overlay shows one scene only if its stage stood still too.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel
from colmap_plugins.types import Features, TwoViewGeometry
from colmap_plugins.verification.overlays import EXACT_PIXELS, find_fixed, matched_points

_MIN_WITNESS_MATCHES = 15  # of either kind; as many as link a pair
_MIN_RIGID_SHARE = 0.5  # of the matches that move; waves and chance agree with no one geometry
_STAGE_POINTS = 64  # of each witness, which estimate a share to within a tenth
_STAGE_REACH = 0.03  # of the image's longer side; with no feature so near, that part of the stage is bare
_MIN_RECURRING = 0.3  # of a witness's overlay, for an image to have it; dense features give 0.1 by chance
_MIN_EXPLAINED = 0.5  # of a pair's matches, for the overlay to be what they show
_MIN_STILL_STAGE = 0.7  # of the overlay's own match rate; a passer-by leaves more of the stage as it was


class Witness(NamedTuple):
    overlay: np.ndarray  # (K, 2) pixels
    stage: np.ndarray  # (_STAGE_POINTS, 2) pixels, in both images


def as_witness(
    features1: Features, features2: Features, matches: np.ndarray, geometry: TwoViewGeometry
) -> Witness | None:
    """For a pair's (M, 2) matches and their geometry; None unless it shows both an overlay and a motion."""
    moving = geometry.if_overlay or geometry
    is_fixed = find_fixed(features1, features2, matched_points(features1, features2, matches))
    if is_fixed is None or min(is_fixed.sum(), moving.num_linking_inliers) < _MIN_WITNESS_MATCHES:
        return None
    if moving.num_linking_inliers < _MIN_RIGID_SHARE * np.count_nonzero(~is_fixed):
        return None
    stage = matched_points(features1, features2, moving.inlier_matches).T.reshape(-1, 2)
    return Witness(
        features1.keypoints[matches[is_fixed, 0], :2],
        stage[np.linspace(0, len(stage) - 1, _STAGE_POINTS, dtype=int)],
    )


class Backdrop:
    """What the witnesses say of one image's keypoints. Those that SIFT repeats count as one place."""

    def __init__(self, features: Features, witnesses: Iterable[Witness]) -> None:
        places, self._place_of = np.unique(features.keypoints[:, :2], axis=0, return_inverse=True)
        nowhere, reach = len(places), _STAGE_REACH * float(np.ptp(places, axis=0).max())
        overlay, stage = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
        for witness in witnesses:
            found = _nearest(places, witness.overlay, EXACT_PIXELS)
            if np.mean(found != nowhere) >= _MIN_RECURRING:
                overlay.append(found[found != nowhere])
                stage.append(_nearest(places, witness.stage, reach))
        # By place, how often witnesses saw an overlay there, and a motion.
        self._overlay, self._stage = (
            np.bincount(np.concatenate(each), minlength=len(places) + 1) for each in (overlay, stage)
        )

    def explains(self, matched: np.ndarray) -> bool:
        """Whether a still pair that matches these of the image's features shares nothing but an overlay."""
        still = np.unique(self._place_of[matched])
        if np.mean(self._overlay[still] > 0) < _MIN_EXPLAINED:
            return False
        overlay_rate, stage_rate = (each[still].sum() / each.sum() for each in (self._overlay, self._stage))
        return bool(stage_rate < _MIN_STILL_STAGE * overlay_rate)


@kernel
def _nearest(places: np.ndarray, points: np.ndarray, reach: float) -> np.ndarray:
    """For (K, 2) points, the nearest of (N, 2) places sorted by x, or N if none is within reach.

    Importing SciPy's k-d tree made a match of 80 photos with one repeated view a fifth slower.
    """
    nearest = np.full(len(points), len(places), np.intp)
    for k in range(len(points)):
        least = reach**2
        for row in range(np.searchsorted(places[:, 0], points[k, 0] - reach), len(places)):
            dx, dy = places[row, 0] - points[k, 0], places[row, 1] - points[k, 1]
            if dx > reach:
                break
            if dx * dx + dy * dy < least:
                nearest[k], least = row, dx * dx + dy * dy
    return nearest
