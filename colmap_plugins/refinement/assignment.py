"""Greedy and Hungarian discretisation of the solvers' scores."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from colmap_plugins.kernels import kernel
from colmap_plugins.refinement import checks
from colmap_plugins.refinement.walk import keep_one_to_one


def greedy(scores: ArrayLike, candidates: ArrayLike, min_score: float = 0.0) -> np.ndarray:
    """Take candidates by falling score while both their nodes are free.

    Args:
        scores: (M,), not negative. A candidate that scores 0 is never taken.
        candidates: (M, 2) node indices.
        min_score: Leave out candidates below this share of the best score.

    Returns:
        (K, 2) rows of `candidates`, one-to-one, in their given order.
    """
    scores, candidates = _eligible(scores, candidates, min_score)
    nodes, num_left, num_right = checks.renumber_candidates(candidates)
    return candidates[_take(nodes, np.argsort(-scores, kind="stable"), num_left, num_right)]


def hungarian(scores: ArrayLike, candidates: ArrayLike, min_score: float = 0.0) -> np.ndarray:
    """Take the one-to-one candidates with the largest total score. Arguments and result are `greedy`'s."""
    scores, candidates = _eligible(scores, candidates, min_score)
    nodes, num_left, num_right = checks.renumber_candidates(candidates)
    # SciPy matches every row, so each gets a column of its own that stands for staying unmatched.
    # It reads 0 as no edge, so all gains are raised by 1.
    gains = sparse.coo_array((1 + scores, tuple(nodes.T)), shape=(num_left, num_right))
    gains = sparse.hstack([gains, sparse.eye_array(num_left)], format="csr")
    _, partners = min_weight_full_bipartite_matching(gains, maximize=True)
    return candidates[partners[nodes[:, 0]] == nodes[:, 1]]


DISCRETIZERS = {"greedy": greedy, "hungarian": hungarian}


@kernel
def _take(nodes: np.ndarray, order: np.ndarray, num_left: int, num_right: int) -> np.ndarray:
    return keep_one_to_one(nodes, order, num_left, num_right)


def _eligible(scores: ArrayLike, candidates: ArrayLike, min_score: float) -> tuple[np.ndarray, np.ndarray]:
    """The candidates that may be taken, with their scores as shares of the best."""
    candidates = checks.as_indices("candidates", candidates, (None, None))
    scores = checks.as_weights("scores", scores, (len(candidates),)).astype(np.float64)
    checks.check_range("min_score", min_score, 0, 1)
    shares = scores / (scores.max(initial=0) or 1)
    eligible = (shares > 0) & (shares >= min_score)
    return shares[eligible], candidates[eligible]
