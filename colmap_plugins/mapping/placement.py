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
    frames = np.unique(frame_ids, return_inverse=True)[1]
    size = len(frame_ids)
    is_judged = ~np.isnan(agreement)
    pairs, num_inliers = frames[pairs[is_judged]], num_inliers[is_judged]
    weights = (places_by_strength(pairs, num_inliers) < NUM_WITNESSES) * num_inliers[:, None]
    excess = weights * (MIN_AGREEMENT - agreement[is_judged, None])
    is_contradicted = np.bincount(pairs.ravel(), excess.ravel(), size)[frames] > 0
    # A point of two photos fits wherever along their baseline the second one stands.
    holding = points.tracks.images[(points.tracks.lengths >= min(3, scene.size))[points.tracks.numbers]]
    num_points = np.bincount(frames[holding], minlength=size)[frames]
    rows = np.flatnonzero(scene.is_registered & (is_contradicted | (num_points < _MIN_POINTS))).tolist()
    weak = "only {} points hold it, which is too few to check its pose"
    return {row: CONTRADICTS if is_contradicted[row] else weak.format(num_points[row]) for row in rows}
