"""A wider search for the rivals of a pair's weakest matches.

A rival that the buckets missed loosens the ratio test. A refiner would drop what that lets in. Without one,
it would be enough to link unrelated images.
"""

import numpy as np

from colmap_plugins.kernels import kernel, lanes, subroutine
from colmap_plugins.kernels.chunks import ChunkMatches
from colmap_plugins.kernels.hashing.ranking import broadcast_code, descriptor_distance, load_codes
from colmap_plugins.kernels.lanes import INDEX_MASK, NOTHING, NUM_LANES
from colmap_plugins.kernels.pinning import arrays_of

_MAX_RECHECKED = 256  # each costs a scan of all codes, and unrelated images have fewer matches


def without_rivalled(
    table: tuple, pairs: np.ndarray, matches: ChunkMatches, squared_ratio: float, cross_check: bool
) -> ChunkMatches:
    """For the table of `match_chunk`, and matches that lie end to end."""
    weakest_first = np.argsort(
        np.repeat(2.0 * np.arange(len(pairs)), matches.counts) + matches.scores, kind="stable"
    )
    is_kept = _recheck(
        table, pairs, matches.indices, matches.bounds, weakest_first, squared_ratio, 1 + cross_check
    )
    indices, scores, strict = (each.compress(is_kept, axis=0) for each in matches[:3])
    return ChunkMatches(indices, scores, strict, np.r_[0, np.cumsum(is_kept)][matches.bounds])


@kernel
def _recheck(
    table: tuple,
    pairs: np.ndarray,
    indices: np.ndarray,
    bounds: np.ndarray,
    weakest_first: np.ndarray,
    squared_ratio: float,
    num_sides: int,
) -> np.ndarray:
    is_kept = np.ones(len(indices), np.bool_)
    for row in range(len(pairs)):
        weakest = weakest_first[bounds[row, 0] : min(bounds[row, 1], bounds[row, 0] + _MAX_RECHECKED)]
        for side in range(num_sides):
            source, other = arrays_of(table, pairs[row, side]), arrays_of(table, pairs[row, 1 - side])
            positions = np.empty(len(source[0]), np.uint32)  # of each feature in the first hash table
            for at in range(len(positions)):
                positions[source[1][0, 4, at]] = at
            for m in weakest:
                query, target = np.intp(indices[m, side]), np.intp(indices[m, 1 - side])
                is_kept[m] &= _has_no_rival(source, other, query, positions[query], target, squared_ratio)
    return is_kept


@subroutine
def _has_no_rival(
    source: tuple, other: tuple, query: int, position: int, target: int, squared_ratio: float
) -> bool:
    """The ratio test again, against the two nearest codes in each lane of a scan of the other image."""
    (descriptors1, planes1), (descriptors2, planes2) = source[:2], other[:2]
    code = broadcast_code(planes1, 0, position)
    best = second = lanes.broadcast(NOTHING)
    for at in range(0, len(descriptors2), NUM_LANES):  # padding stands for feature 0, which does no harm
        features = lanes.load(planes2, 4 * planes2.shape[2] + at)
        packed = lanes.packed_hamming(load_codes(planes2, 0, at), code, features)
        second = lanes.minimum(second, lanes.maximum(best, packed))
        best = lanes.minimum(best, packed)
    rivals = np.empty(2 * NUM_LANES, np.uint32)
    lanes.store(rivals, 0, best)
    lanes.store(rivals, NUM_LANES, second)
    distance, passes = descriptor_distance(descriptors1, query, descriptors2, target), True
    for lane in range(len(rivals)):
        rival = rivals[lane] & INDEX_MASK
        if rivals[lane] != NOTHING and rival != target:
            passes &= distance < squared_ratio * descriptor_distance(descriptors1, query, descriptors2, rival)
    return passes
