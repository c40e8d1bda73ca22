"""Parts of a sparse capture's model that the matches do not hold firmly to the rest.

A few matches on one plane, or through a narrow lens, fit two quite different poses. A photo that took the
wrong one carries along all that were registered from it, and these agree with one another.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from colmap_plugins.kernels.pairs import merge_components, pair_rows
from colmap_plugins.mapping.agreement import PairSamples
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.view_graph import ViewGraph

LOOSE = "too few matches confirm its pose, which may be wrong"
_MIN_ERROR, _ERROR_IN_MEDIANS = 1.5, 5.0  # pixels, and the model's residuals: a true inlier's limit
_MIN_CONFIRMING_SHARE = 0.8  # of a pair's inliers; a wrong pose that was fitted to them meets up to 0.7
_FIRM_INLIERS, _FIRM_POINTS = 100, 50  # so many seldom fit two poses
_MIN_INLIERS = 40  # in several pairs, which a wrong pose would have to meet from different sides


def are_held(tracks: Tracks, size: int) -> np.ndarray:
    """(N,) the images that have enough of these tracks in common with two others."""
    return np.bincount(tracks.images[(tracks.lengths > 2)[tracks.numbers]], minlength=size) >= _FIRM_POINTS


def find_loose(
    scene: Scene,
    points: Points,
    graph: ViewGraph,
    keypoints: Sequence[np.ndarray],
    is_settled: np.ndarray | None,
) -> np.ndarray:
    """(N,) the registered images outside the largest firm group.

    Those that are settled, which by default all are, count as one group if they see enough points.
    """
    size = len(scene.images)
    is_held = are_held(points.tracks, size)
    is_settled = is_held if is_settled is None else is_held & is_settled
    if scene.size < 3 or scene.has_rigs or not len(points.xyz) or is_settled.sum() == scene.size:
        return np.zeros(size, np.bool_)
    graph = graph.select(~is_settled[pair_rows(graph)].all(axis=1))
    samples, num_inliers = PairSamples(graph, keypoints), graph.num_inliers
    max_error = max(_MIN_ERROR, _ERROR_IN_MEDIANS * float(np.median(scene.residuals(points))))
    shares = samples.agreement(scene, max_error)
    is_judged = ~np.isnan(shares)
    num_inliers = (num_inliers * (shares >= _MIN_CONFIRMING_SHARE))[is_judged]
    pairs, settled = samples.pairs[is_judged], np.flatnonzero(is_settled)
    if not len(settled) and num_inliers.any():  # a weak model, too, has started from one pair
        settled = pairs[num_inliers.argmax()]
    joins = np.r_[pairs[num_inliers >= _FIRM_INLIERS], np.c_[settled[:-1], settled[1:]]]
    groups = np.arange(size)
    while True:
        groups = merge_components(groups, joins)
        between = defaultdict(list)
        for row in np.flatnonzero(np.ptp(groups[pairs], axis=1)).tolist():
            between[frozenset(groups[pairs[row]].tolist())].append(row)
        firm = [rows[0] for rows in between.values() if _hold(pairs[rows], num_inliers[rows], groups)]
        if not len(joins := pairs[firm]):
            return scene.is_registered & (groups != np.bincount(groups[scene.is_registered]).argmax())


def _hold(pairs: np.ndarray, num_inliers: np.ndarray, groups: np.ndarray) -> bool:
    """Whether these pairs join their two groups. Unconfirmed ones have no inliers.

    Weak ones must all be confirmed, and must not hinge on one photo of several.
    """
    if num_inliers.sum() >= _FIRM_INLIERS:
        return True
    sides, counts = np.unique(groups[np.unique(pairs)], return_counts=True)
    is_hinged = ((counts == 1) & (np.bincount(groups)[sides] > 1)).any()
    return bool(len(pairs) > 1 and num_inliers.all() and not is_hinged and num_inliers.sum() >= _MIN_INLIERS)
