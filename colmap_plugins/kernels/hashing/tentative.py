"""A pair's most convincing few matches, by hash codes alone."""

import numpy as np

from colmap_plugins.kernels import lanes, subroutine
from colmap_plugins.kernels.frames import describe_match
from colmap_plugins.kernels.lanes import INDEX_BITS, INDEX_MASK, NOTHING, NUM_LANES

MAX_SCORE = 63  # few enough for `highest` to find its cut in six passes


@subroutine
def hamming_margins(nearest: np.ndarray, size: int) -> np.ndarray:
    """How many bits nearer each feature's nearest code is than its second."""
    margins = np.empty(size, np.uint8)
    for query in range(size):
        margin = np.int32(nearest[1, query] >> INDEX_BITS) - np.int32(nearest[0, query] >> INDEX_BITS)
        margins[query] = min(margin, MAX_SCORE) * (nearest[1, query] != NOTHING)
    return margins


@subroutine
def keep_mutual(nearest: np.ndarray, queries: np.ndarray | range, scores: np.ndarray, size2: int) -> None:
    """Zero the (N1,) uint8 score of each of these queries whose nearest code is nearer to another of them."""
    claims = np.empty(size2 + 1, np.uint32)  # the last takes the features that found nothing
    for target in range(size2 + 1):
        claims[target] = NOTHING
    for query in queries:
        row = np.uint32(min(nearest[0, query] & INDEX_MASK, size2))
        claims[row] = min(claims[row], nearest[0, query] & (NOTHING - INDEX_MASK) | query)
    for query in queries:
        row = np.uint32(min(nearest[0, query] & INDEX_MASK, size2))
        scores[query] *= (claims[row] & INDEX_MASK) == query


@subroutine
def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The rows of up to `count` of the highest uint8 scores from 1 to MAX_SCORE; of equals, the first."""
    least, too_high = 1, MAX_SCORE + 1
    while too_high - least > 1:
        middle = (least + too_high) // 2
        least, too_high = (middle, too_high) if count_from(scores, middle) >= count else (least, middle)
    num_ties = count - count_from(scores, least + 1)
    rows, size = np.empty(len(scores) + 1, np.int32), 0
    for row in range(len(scores)):
        rows[np.uint32(size)] = row
        size += scores[row] >= least
    num_kept = 0
    for row in rows[:size]:
        num_ties -= scores[row] == least
        rows[num_kept] = row
        num_kept += (scores[row] > least) | (num_ties >= 0)
    return rows[:num_kept]


@subroutine
def count_from(scores: np.ndarray, least: int) -> int:
    count = np.int32(0)
    for row in range(len(scores)):
        count = np.int32(count + (scores[row] >= np.uint8(least)))
    return int(count)


@subroutine
def describe_nearest(
    nearest: np.ndarray, queries: np.ndarray, frames1: np.ndarray, frames2: np.ndarray
) -> np.ndarray:
    """The `describe_match` columns of these features and their nearest codes, then NUM_LANES of NaN."""
    columns = np.empty((8, len(queries) + NUM_LANES), np.float32)
    for k in range(len(queries)):
        match = describe_match(frames1, queries[k], frames2, nearest[0, queries[k]] & INDEX_MASK)
        for row in range(8):
            columns[row, k] = match[row]
    for row in range(8):
        lanes.store(columns, row * columns.shape[1] + len(queries), lanes.broadcast(np.nan))
    return columns
