"""Cascade hashing (Cheng et al., CVPR 2014): bucket lookup, Hamming ranking, exact distances."""

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels import kernel, lanes, subroutine
from colmap_plugins.kernels.hashing.hasher import HashIndex
from colmap_plugins.kernels.hashing.ranking import (
    NUM_NEIGHBORS,
    broadcast_code,
    descriptor_distance,
    load_codes,
    no_neighbors,
    rank_by_hamming,
)
from colmap_plugins.kernels.lanes import DISTANCE_BLOCK, INDEX_MASK, NOTHING, NUM_LANES
from colmap_plugins.matching.early_stop import MIN_FEATURES, NUM_FIRST_TABLES, shares_nothing
from colmap_plugins.matching.guided import Gate
from colmap_plugins.matching.rules import FAR, MatchRules, apply_rules
from colmap_plugins.types import Matches

_GUIDED_BITS_DROPPED = 2  # few features pass a gate, so larger buckets are needed to find their rivals
_MAX_RECHECKED = 256  # each costs a scan of all codes, and unrelated images have fewer matches
_PREFETCHED = 8  # queries ahead; at most NUM_LANES, the padding
_NO_FRAMES = np.empty((0, 6), np.float32)
_NO_FRAMES.flags.writeable = False  # as an image's are: kernels are compiled once per kind of array


def match_cascade(
    index1: HashIndex,
    index2: HashIndex,
    rules: MatchRules = MatchRules(),
    gate: Gate | None = None,
    *,
    frames: tuple[np.ndarray, np.ndarray] | None = None,
) -> Matches:
    """Match two images that one `Hasher` indexed, among the features that `gate` allows.

    Given their (N, 6) keypoints as `frames`, it stops early, with no matches, if they share nothing.
    """
    if index1.descriptors.shape[1] != index2.descriptors.shape[1] or index1.unit != index2.unit:
        raise InputError("the two images have different kinds of descriptors")
    if not len(index1.planes) == len(index2.planes) >= NUM_FIRST_TABLES:
        raise InputError(f"the two images need the same number of hash tables, at least {NUM_FIRST_TABLES}")
    key_bits, squared_rules = min(index1.key_bits, index2.key_bits), rules.squared(index1.unit)
    sizes = len(index1.descriptors), len(index2.descriptors)
    if gate is not None:
        if (gate.terms1.shape, gate.terms2.shape) != ((sizes[0], 6), (sizes[1], 4)):
            raise InputError("the gate was made for other features")
        key_bits = max(key_bits - _GUIDED_BITS_DROPPED, 0)
    if frames is not None and [each.shape for each in frames] != [(size, 6) for size in sizes]:
        raise InputError("frames must hold a row of 6 values for each feature of both images")
    if frames is None or min(sizes) < MIN_FEATURES:
        frames = _NO_FRAMES, _NO_FRAMES
    matches = Matches(*_match(*index1[:3], *index2[:3], frames[0], frames[1], key_bits, gate, squared_rules))
    if rules.proposal_ratio or gate is not None:
        return matches
    # A rival that the buckets missed loosens the ratio test. A refiner would drop what that lets in;
    # without one, enough of it to link unrelated images is removed by a wider search.
    weakest = np.argsort(matches.scores, kind="stable")[:_MAX_RECHECKED]
    is_kept = np.ones(len(matches.scores), np.bool_)
    sides = (index1, index2, matches.indices[weakest]), (index2, index1, matches.indices[weakest][:, ::-1])
    for source, other, pairs in sides[: 1 + rules.cross_check]:
        is_kept[weakest] &= _has_no_rival(*source[:2], *other[:2], pairs.copy(), squared_rules[0])
    return matches.select(is_kept)


@kernel
def _match(
    descriptors1: np.ndarray,
    planes1: np.ndarray,
    offsets1: np.ndarray,
    descriptors2: np.ndarray,
    planes2: np.ndarray,
    offsets2: np.ndarray,
    frames1: np.ndarray,
    frames2: np.ndarray,
    key_bits: int,
    gate: Gate | None,
    squared_rules: tuple,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nearest = no_neighbors(planes1)
    for tables in (0, NUM_FIRST_TABLES), (NUM_FIRST_TABLES, len(planes1)):
        rank_by_hamming(nearest, tables, planes1, offsets1, planes2, offsets2, key_bits, gate)
        if gate is None:  # noqa: SIM102  Numba compiles only the branches that apply
            if (
                not tables[0]
                and len(frames1)
                and shares_nothing(nearest, descriptors1, frames1, descriptors2, frames2)
            ):
                return np.empty((0, 2), np.uint32), np.empty(0, np.float32), np.empty(0, np.bool_)
    distances, reverse = _exact_distances(nearest, descriptors1, descriptors2)
    return apply_rules(nearest, distances, reverse, *squared_rules)


@subroutine
def _exact_distances(
    nearest: np.ndarray, descriptors1: np.ndarray, descriptors2: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `distances` and `reverse` of `apply_rules`."""
    size, length = descriptors1.shape
    distances, reverse = np.empty(nearest.shape, np.float32), np.empty((len(descriptors2) + 1, 2), np.float32)
    for target in range(len(reverse)):  # the last row takes what is missing
        reverse[target, 0] = reverse[target, 1] = FAR
    for query in range(nearest.shape[1]):
        for rank in range(NUM_NEIGHBORS):
            distance = FAR
            if query < size:
                upcoming = (nearest[rank, np.uint32(query + _PREFETCHED)] & INDEX_MASK) * length
                for line in range(3):  # a descriptor straddles three cache lines
                    lanes.prefetch(descriptors2, upcoming + min(64 * line, DISTANCE_BLOCK - 1))
                if nearest[rank, query] != NOTHING:
                    distance = np.float32(
                        descriptor_distance(
                            descriptors1, query, descriptors2, nearest[rank, query] & INDEX_MASK
                        )
                    )
            distances[rank, query] = distance
    # A feature that competes for a target has that target among its own survivors, so the distances of
    # the forward search serve the cross-check as well.
    for rank in range(NUM_NEIGHBORS):
        for query in range(size):
            row = np.uint32(min(nearest[rank, query] & INDEX_MASK, len(descriptors2)))
            distance, best, second = distances[rank, query], reverse[row, 0], reverse[row, 1]
            worse = best if best > distance else distance
            reverse[row, 0] = best if best < distance else distance
            reverse[row, 1] = second if second < worse else worse
    return distances, reverse


@kernel
def _has_no_rival(
    descriptors1: np.ndarray,
    planes1: np.ndarray,
    descriptors2: np.ndarray,
    planes2: np.ndarray,
    pairs: np.ndarray,
    max_ratio: float,
) -> np.ndarray:
    """The ratio test again, against the two nearest codes in each lane of a scan of all of image 2."""
    positions = np.empty(len(descriptors1), np.uint32)
    for at in range(len(positions)):
        positions[planes1[0, 4, at]] = at
    passes, rivals = np.ones(len(pairs), np.bool_), np.empty(2 * NUM_LANES, np.uint32)
    for k in range(len(pairs)):
        query, target = np.intp(pairs[k, 0]), np.intp(pairs[k, 1])
        code = broadcast_code(planes1, 0, positions[query])
        best = second = lanes.broadcast(NOTHING)
        for at in range(0, len(descriptors2), NUM_LANES):  # padding stands for feature 0, which does no harm
            features = lanes.load(planes2, 4 * planes2.shape[2] + at)
            packed = lanes.packed_hamming(load_codes(planes2, 0, at), code, features)
            second = lanes.minimum(second, lanes.maximum(best, packed))
            best = lanes.minimum(best, packed)
        lanes.store(rivals, 0, best)
        lanes.store(rivals, NUM_LANES, second)
        distance = descriptor_distance(descriptors1, query, descriptors2, target)
        for lane in range(len(rivals)):
            rival = rivals[lane] & INDEX_MASK
            if rivals[lane] != NOTHING and rival != target:
                passes[k] &= distance < max_ratio * descriptor_distance(
                    descriptors1, query, descriptors2, rival
                )
    return passes
