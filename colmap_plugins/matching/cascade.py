"""Cascade hashing (Cheng et al., CVPR 2014): bucket lookup, Hamming ranking, exact distances."""

from collections.abc import Sequence

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels import kernel, lanes, subroutine
from colmap_plugins.kernels.chunks import ChunkMatches, append_matches, matches_between, room_for_matches
from colmap_plugins.kernels.hashing.hasher import HashIndex
from colmap_plugins.kernels.hashing.ranking import (
    NUM_NEIGHBORS,
    descriptor_distance,
    no_neighbors,
    rank_all,
    rank_by_hamming,
    shared_key_bits,
)
from colmap_plugins.kernels.lanes import DISTANCE_BLOCK, INDEX_MASK, NOTHING
from colmap_plugins.kernels.pinning import Pinned, arrays_of, as_table, pin
from colmap_plugins.matching.early_stop import MIN_FEATURES, NUM_FIRST_TABLES, shares_nothing
from colmap_plugins.matching.guided import Gate
from colmap_plugins.matching.rivals import without_rivalled
from colmap_plugins.matching.rules import FAR, MatchRules, apply_rules
from colmap_plugins.types import Matches

_GUIDED_BITS_DROPPED = 2  # few features pass a gate, so larger buckets are needed to find their rivals
_MAX_SCANNED = 280**2  # pairs of features, up to which comparing all codes takes no longer than the tables
_PREFETCHED = 8  # queries ahead; at most NUM_LANES, the padding
_NO_FRAMES = np.empty((0, 6), np.float32)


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
    sizes = len(index1.descriptors), len(index2.descriptors)
    if gate is not None and (gate.terms1.shape, gate.terms2.shape) != ((sizes[0], 6), (sizes[1], 4)):
        raise InputError("the gate was made for other features")
    if frames is not None and [each.shape for each in frames] != [(size, 6) for size in sizes]:
        raise InputError("frames must hold a row of 6 values for each feature of both images")
    images = [*map(pin_index, (index1, index2), frames or (None, None))]
    return match_chunk(images, np.array([[0, 1]]), rules, index1.unit, gate).of(0)


def pin_index(index: HashIndex, frames: np.ndarray | None) -> Pinned:
    """A pair may stop early if both of its images have (N, 6) `frames`."""
    if frames is None or len(frames) < MIN_FEATURES:
        frames = _NO_FRAMES
    return pin(index.descriptors, index.planes, index.offsets, frames.astype(np.float32, copy=False))


def match_chunk(
    images: Sequence[Pinned], pairs: np.ndarray, rules: MatchRules, unit: float, gate: Gate | None = None
) -> ChunkMatches:
    """For (K, 2) rows of images that one `Hasher` indexed. A gate is that of the only pair."""
    table, squared_rules = as_table(images), rules.squared(unit)
    matches = ChunkMatches(*_match(table, pairs, gate, squared_rules))
    if rules.proposal_ratio or gate is not None:
        return matches
    return without_rivalled(table, pairs, matches, squared_rules[0], rules.cross_check)


@kernel
def _match(table: tuple, pairs: np.ndarray, gate: Gate | None, squared_rules: tuple) -> tuple:
    """The fields of `ChunkMatches`."""
    bounds, size = np.empty((len(pairs), 2), np.int64), np.intp(0)
    held = room_for_matches(size)
    for row in range(len(pairs)):
        image1, image2 = arrays_of(table, pairs[row, 0]), arrays_of(table, pairs[row, 1])
        nearest, bounds[row, 0] = no_neighbors(image1[1]), size
        if _search(nearest, image1, image2, gate):
            distances, reverse = _exact_distances(nearest, image1[0], image2[0])
            found = apply_rules(nearest, distances, reverse, *squared_rules)
            held = append_matches(held, size, found)
            size += len(found[1])
        bounds[row, 1] = size
    return *matches_between(held, np.intp(0), size), bounds


@subroutine
def _search(nearest: np.ndarray, image1: tuple, image2: tuple, gate: Gate | None) -> bool:
    """Fill `nearest`, or return False on finding that the images share nothing."""
    (descriptors1, planes1, offsets1, frames1), (descriptors2, planes2, offsets2, frames2) = image1, image2
    key_bits = shared_key_bits(offsets1, offsets2)
    if gate is not None:  # Numba compiles only the branches that apply
        key_bits = max(key_bits - _GUIDED_BITS_DROPPED, 0)
        rank_by_hamming(nearest, (0, len(planes1)), planes1, offsets1, planes2, offsets2, key_bits, gate)
    if gate is None:
        is_small = len(descriptors1) * len(descriptors2) <= _MAX_SCANNED
        for tables in (0, NUM_FIRST_TABLES), (NUM_FIRST_TABLES, len(planes1)):
            may_stop = not tables[0] and min(len(frames1), len(frames2)) > 0
            if is_small and not may_stop:
                rank_all(nearest, planes1, planes2)
                break
            rank_by_hamming(nearest, tables, planes1, offsets1, planes2, offsets2, key_bits, None)
            if may_stop and shares_nothing(nearest, descriptors1, frames1, descriptors2, frames2):
                return False
    return True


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
