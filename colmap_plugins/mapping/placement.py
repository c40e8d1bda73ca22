"""Photos whose poses a model does not really fix."""

import numpy as np

from colmap_plugins.kernels.pairs import places_by_strength
from colmap_plugins.mapping.agreement import MIN_AGREEMENT
from colmap_plugins.mapping.scene import Points, Scene

NUM_WITNESSES = 3  # a photo's strongest pairs, so that one false pair does not decide
_MIN_POINTS = 10  # three fix a pose and two more a lens, and as many again check them
CONTRADICTS = "its pose contradicts most of the matches in its strongest pairs"


class Misplaced:
    """The key under which the mapper leaves, in `ViewGraph.shared`, why it dropped photos, by name."""


def find_misplaced(
    scene: Scene, points: Points, pairs: np.ndarray, num_inliers: np.ndarray, agreement: np.ndarray
) -> dict[int, str]:
    """The reason, by row. A rig's photos are judged by the frame, as the mapper places them."""
    frame_ids = [-image.image_id if image.frame_id is None else image.frame_id for image in scene.images]
    frames, size = np.unique(frame_ids, return_inverse=True)[1], len(frame_ids)
    pairs, num_inliers, agreement = (
        each[~np.isnan(agreement)] for each in (frames[pairs], num_inliers, agreement)
    )
    weights = (places_by_strength(pairs, num_inliers) < NUM_WITNESSES) * num_inliers[:, None]
    excess = np.bincount(pairs.ravel(), (weights * (MIN_AGREEMENT - agreement[:, None])).ravel(), size)[
        frames
    ]
    num_points = np.bincount(frames[points.tracks.images], minlength=size)[frames]
    return {
        row: CONTRADICTS
        if excess[row] > 0
        else f"only {num_points[row]} points hold it, which is too few to check its pose"
        for row in np.flatnonzero(scene.is_registered & ((excess > 0) | (num_points < _MIN_POINTS))).tolist()
    }
