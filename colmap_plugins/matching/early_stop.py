"""Telling, from the first few hash tables, that two images share nothing.

Most pairs of a large collection fail. Even a weak link shows in its few best matches: some lie close
together in both images, and their keypoint frames predict one another.

`nearest` is (NUM_NEIGHBORS, N1 + padding): the codes of image 2 nearest to each feature of image 1, each as a
Hamming distance packed above an index. `queries` are (K,) features of image 1, and frames are (N, 6).
"""

import numpy as np

from colmap_plugins.kernels import lanes, subroutine
from colmap_plugins.kernels.frames import FRAME_TOLERANCE, AgreementRule, describe_match, frame_agreement
from colmap_plugins.kernels.hashing.ranking import NUM_NEIGHBORS, descriptor_distance
from colmap_plugins.kernels.hashing.tentative import (
    MAX_SCORE,
    count_from,
    describe_nearest,
    hamming_margins,
    highest,
    keep_mutual,
)
from colmap_plugins.kernels.lanes import INDEX_BITS, INDEX_MASK, NOTHING, NUM_LANES

NUM_FIRST_TABLES = 3  # a quarter of the search, in which the best matches have mostly met
MIN_FEATURES = 150  # with fewer, the test costs about as much as it saves
# Most linked pairs are spared the test, by having so many features, and this share, with so wide a margin.
_MIN_CLEAR, _CLEAR_SHARE, _CLEAR_MARGIN = 4, 0.005, 16
_NUM_COMPARED = 96  # six vectors of matches; the cost grows with its square
_FEATURES_PER_COMPARED = 128  # in larger images more are compared, or a weak link would be crowded out
# In images of fewer features, the 15 matches of a link stand out more. Fewer are compared, and more is asked.
_FEW_FEATURES = 750
_MEASURED_PER_COMPARED = 5  # codes rank roughly, so exact distances choose among this many times more
_RULE = AgreementRule(FRAME_TOLERANCE, noise=0.0, min_separation1=2.0, min_separation2=2.0)
_NEAR_SHARE_OF_AREA = 0.02  # agreement counts half at this squared distance, so far matches weigh little
_SCORE_OFFSET = 40  # brings the Hamming scores of likely matches into the range 1 to MAX_SCORE
_RATIO_GAIN = 1.5  # does the same for ratios: a match no nearer than its rivals gets a quarter of it
_MIN_AGREEMENT = 1.0  # about what two near matches that agree well give


@subroutine
def shares_nothing(
    nearest: np.ndarray,
    descriptors1: np.ndarray,
    frames1: np.ndarray,
    descriptors2: np.ndarray,
    frames2: np.ndarray,
) -> bool:
    size, smallness = len(frames1), max(_FEW_FEATURES / max(len(frames1), len(frames2)), 1.0)
    num_clear = count_from(hamming_margins(nearest, size), np.intp(_CLEAR_MARGIN))
    if num_clear > max(_MIN_CLEAR * smallness, _CLEAR_SHARE * size):
        return False
    num_compared = max(int(_NUM_COMPARED / min(smallness, 3.0)), size // _FEATURES_PER_COMPARED)
    scores = _hamming_scores(nearest, size)
    shortlist = highest(scores, _MEASURED_PER_COMPARED * num_compared)
    keep_mutual(nearest, shortlist, scores, len(frames2))
    mutual = _select(shortlist, highest(_select(scores, shortlist), len(shortlist)))  # left with a score
    best = _select(mutual, highest(_ratio_scores(nearest, mutual, descriptors1, descriptors2), num_compared))
    return _agreement(nearest, best, frames1, frames2) < _MIN_AGREEMENT * smallness


@subroutine
def _hamming_scores(nearest: np.ndarray, size: int) -> np.ndarray:
    """(N1,) high where the nearest code is near, and much nearer than the second and the last."""
    scores = np.empty(size, np.uint8)
    for query in range(size):
        first = np.int32(nearest[0, query] >> INDEX_BITS)
        second = np.int32(nearest[1, query] >> INDEX_BITS)
        last = np.int32(nearest[NUM_NEIGHBORS - 1, query] >> INDEX_BITS)
        score = min(
            max(np.int32(second + last - 3 * first + _SCORE_OFFSET), np.int32(1)), np.int32(MAX_SCORE)
        )
        scores[query] = score if nearest[NUM_NEIGHBORS - 1, query] != NOTHING else 0
    return scores


@subroutine
def _ratio_scores(
    nearest: np.ndarray, queries: np.ndarray, descriptors1: np.ndarray, descriptors2: np.ndarray
) -> np.ndarray:
    """(K,) high where a query's nearest code stands out from the next two by exact distances."""
    own, rivals = np.empty(len(queries), np.float32), np.empty(len(queries), np.float32)
    for k, query in enumerate(queries):
        own[k] = descriptor_distance(descriptors1, query, descriptors2, nearest[0, query] & INDEX_MASK)
        second = descriptor_distance(descriptors1, query, descriptors2, nearest[1, query] & INDEX_MASK)
        third = descriptor_distance(descriptors1, query, descriptors2, nearest[2, query] & INDEX_MASK)
        rivals[k] = second + third + 1
    scores = np.empty(len(queries), np.uint8)
    for k in range(len(queries)):
        scores[k] = max(MAX_SCORE - int(_RATIO_GAIN * MAX_SCORE * own[k] / rivals[k]), 1)
    return scores


@subroutine
def _select(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, without compiling Numba's general indexing."""
    selected = np.empty(len(rows), values.dtype)
    for k, row in enumerate(rows):
        selected[k] = values[row]
    return selected


@subroutine
def _agreement(nearest: np.ndarray, queries: np.ndarray, frames1: np.ndarray, frames2: np.ndarray) -> float:
    """The summed squares of how much each match agrees with the others. Near ones seldom do by chance."""
    columns = describe_nearest(nearest, queries, frames1, frames2)
    near1 = _NEAR_SHARE_OF_AREA * _extent(columns[0, : len(queries)]) * _extent(columns[1, : len(queries)])
    near2 = _NEAR_SHARE_OF_AREA * _extent(columns[2, : len(queries)]) * _extent(columns[3, : len(queries)])
    total = 0.0
    for query in queries:
        match = describe_match(frames1, query, frames2, nearest[0, query] & INDEX_MASK)
        support = lanes.broadcast(0.0)
        for at in range(0, len(queries), NUM_LANES):
            agreement, distance1, distance2 = frame_agreement(columns, at, match, _RULE, True)
            farness = lanes.maximum(distance1 * (1 / near1), distance2 * (1 / near2))
            support = support + lanes.where_positive(agreement, agreement / (1.0 + farness))
        total += lanes.total(support) ** 2
    return total


@subroutine
def _extent(values: np.ndarray) -> float:
    least, most = np.inf, -np.inf
    for value in values:
        least, most = min(least, value), max(most, value)
    return most - least + 1
