"""Telling, from the first few hash tables, that two images share nothing.

Most pairs of a large collection fail. Even a weak link shows in its few best matches: some lie close
together in both images, and their keypoint frames predict one another.
"""

import numpy as np

from colmap_plugins.hashing.ranking import NUM_NEIGHBORS, descriptor_distance
from colmap_plugins.hashing.tentative import (
    MAX_SCORE,
    count_from,
    describe_nearest,
    hamming_margins,
    highest,
    keep_mutual,
)
from colmap_plugins.kernels import lanes, subroutine
from colmap_plugins.kernels.lanes import INDEX_BITS, INDEX_MASK, NOTHING, NUM_LANES
from colmap_plugins.scene.frames import describe_match, transfer_errors

NUM_FIRST_TABLES = 3
MIN_FEATURES = 1000  # with fewer, the test costs about as much as it saves
# Most linked pairs are spared the test, by having this share of features with so wide a Hamming margin.
_CLEAR_SHARE, _CLEAR_MARGIN = 0.005, 16
_NUM_COMPARED = 96
_FEATURES_PER_COMPARED = 128  # in larger images more are compared, or a weak link would be crowded out
_MEASURED_PER_COMPARED = 5
_TOLERANCE = 0.45  # transfer error, as a share of the distance between two matches
_MIN_SEPARATION = 2.0  # pixels; SIFT repeats a keypoint for each orientation
_NEAR_SHARE_OF_AREA = 0.02
_MIN_AGREEMENT = 1.0  # about what two near matches that agree well give


@subroutine
def shares_nothing(
    nearest: np.ndarray,
    descriptors1: np.ndarray,
    frames1: np.ndarray,
    descriptors2: np.ndarray,
    frames2: np.ndarray,
) -> bool:
    if count_from(hamming_margins(nearest, len(frames1)), np.intp(_CLEAR_MARGIN)) > _CLEAR_SHARE * len(
        frames1
    ):
        return False
    count = max(_NUM_COMPARED, len(frames1) // _FEATURES_PER_COMPARED)
    scores = _hamming_scores(nearest, len(frames1))
    queries = highest(scores, _MEASURED_PER_COMPARED * count)
    keep_mutual(nearest, queries, scores, len(frames2))
    queries = _select(queries, highest(_select(scores, queries), len(queries)))  # those left with a score
    queries = _select(queries, highest(_ratio_scores(nearest, queries, descriptors1, descriptors2), count))
    return _agreement(nearest, queries, frames1, frames2) < _MIN_AGREEMENT


@subroutine
def _hamming_scores(nearest: np.ndarray, size: int) -> np.ndarray:
    """High where the nearest code is near, and much nearer than the second and the last."""
    scores = np.empty(size, np.uint8)
    for query in range(size):
        first = np.int32(nearest[0, query] >> INDEX_BITS)
        second = np.int32(nearest[1, query] >> INDEX_BITS)
        last = np.int32(nearest[NUM_NEIGHBORS - 1, query] >> INDEX_BITS)
        score = min(max(np.int32(second + last - 3 * first + 40), np.int32(1)), np.int32(MAX_SCORE))
        scores[query] = score if nearest[NUM_NEIGHBORS - 1, query] != NOTHING else 0
    return scores


@subroutine
def _ratio_scores(
    nearest: np.ndarray, queries: np.ndarray, descriptors1: np.ndarray, descriptors2: np.ndarray
) -> np.ndarray:
    """High where a query's nearest code stands out from the next two by exact distances."""
    own, rivals = np.empty(len(queries), np.float32), np.empty(len(queries), np.float32)
    for k, query in enumerate(queries):
        own[k] = descriptor_distance(descriptors1, query, descriptors2, nearest[0, query] & INDEX_MASK)
        second = descriptor_distance(descriptors1, query, descriptors2, nearest[1, query] & INDEX_MASK)
        third = descriptor_distance(descriptors1, query, descriptors2, nearest[2, query] & INDEX_MASK)
        rivals[k] = second + third + 1
    scores = np.empty(len(queries), np.uint8)
    for k in range(len(queries)):
        scores[k] = max(MAX_SCORE - int(1.5 * MAX_SCORE * own[k] / rivals[k]), 1)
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
            error, distance1, distance2 = transfer_errors(columns, at, match, True)
            fit = distance2 - error * (1 / _TOLERANCE**2)
            weight = fit / (
                distance2 * (1.0 + lanes.maximum(distance1 * (1 / near1), distance2 * (1 / near2)))
            )
            is_apart = lanes.minimum(distance1, distance2) - _MIN_SEPARATION**2
            support = support + lanes.where_positive(fit, lanes.where_positive(is_apart, weight))
        total += lanes.total(support) ** 2
    return total


@subroutine
def _extent(values: np.ndarray) -> float:
    least, most = np.inf, -np.inf
    for value in values:
        least, most = min(least, value), max(most, value)
    return most - least + 1
