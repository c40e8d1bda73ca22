"""Cheap correspondences between two images: their largest features, matched by hash codes alone."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, lanes, leaf, subroutine
from colmap_plugins.kernels.frames import AgreementRule, describe_match, frame_agreement
from colmap_plugins.kernels.hashing.hasher import Hasher
from colmap_plugins.kernels.hashing.ranking import no_neighbors, rank_by_hamming, shared_key_bits
from colmap_plugins.kernels.hashing.tentative import (
    count_from,
    describe_nearest,
    hamming_margins,
    highest,
    keep_mutual,
)
from colmap_plugins.kernels.lanes import INDEX_BITS, INDEX_MASK, NUM_LANES
from colmap_plugins.kernels.pinning import Pinned, arrays_of, as_table, pin
from colmap_plugins.kernels.sampling import largest_features
from colmap_plugins.types import Features


class Cue(IntEnum):
    """The forest's columns that follow a correspondence's two appearances. Saved models rely on the order."""

    HAMMING_DISTANCE = 0
    MARGIN = 1  # to the next nearest code
    LOG_SIZE = 2
    AGREEING = 3  # other correspondences
    AGREEING_NEARBY = 4
    BEST_AGREEING = 5  # the same two, of the pair's best correspondence
    BEST_AGREEING_NEARBY = 6
    CLEAR_MARGINS = 7  # how many of all the pair's correspondences have one
    RETRIEVAL_SCORE = 8


APPEARANCE_LENGTH = 16  # a value for each of SIFT's 4 x 4 cells
GEOMETRY_LENGTH = len(Cue)
_FEATURES_PER_TABLE, _MIN_TABLES = 640, 4  # a larger sketch is asked for where weak links matter
_NUM_COMPARED = 96  # the correspondences of widest margin, which are tested against one another
_NUM_KEPT = 8  # those that most others agree with; a weak link has no more right ones
# Tighter than the refiner's rule: large features have better frames, and a vote here has no weight.
_RULE = AgreementRule(tolerance=0.35, noise=0.0, min_separation1=0.0, min_separation2=2.0)
_NEAR_SIZES = 15.0  # of a keypoint's scale: a little wider than its descriptor, so likely on its surface
_FAR_VOTE = 0.3  # of a near one, which chance gives far more seldom
_MIN_SIZE = 3.0  # pixels, so that keypoints without a scale have a neighbourhood too
_CLEAR_MARGIN = 10  # bits of 128; the two nearest codes of an unmatched feature are seldom so far apart


class Correspondences(NamedTuple):
    """The forest's input for some image pairs. Pair p owns the rows offsets[p]:offsets[p + 1]."""

    appearance1: np.ndarray
    appearance2: np.ndarray
    geometry: np.ndarray
    offsets: np.ndarray


def make_sketch(features: Features, frames: np.ndarray, hasher: Hasher, size: int) -> Pinned:
    """The `planes` and `offsets` of a `HashIndex`, (N, 6) keypoints, and their pooled descriptors."""
    assert features.descriptors is not None
    rows = largest_features(features.keypoints, size)
    index = hasher.index(features.descriptors[rows], max(size // _FEATURES_PER_TABLE, _MIN_TABLES))
    return pin(index.planes, index.offsets, frames[rows], _pool(index.descriptors))


@kernel
def _pool(descriptors: np.ndarray) -> np.ndarray:
    pooled = np.empty((len(descriptors), APPEARANCE_LENGTH), np.uint8)
    width = descriptors.shape[1] // APPEARANCE_LENGTH
    for row in range(len(descriptors)):
        for cell in range(APPEARANCE_LENGTH):
            total = 0
            for k in range(width):
                total += descriptors[row, np.uint64(cell * width + k)]
            pooled[row, cell] = np.uint32(total) // np.uint32(width)
    return pooled


def compare_sketches(
    sketches: Sequence[Pinned], pairs: np.ndarray, retrieval_scores: np.ndarray
) -> np.ndarray:
    """(P, _NUM_KEPT, 2 APPEARANCE_LENGTH + GEOMETRY_LENGTH) float32 rows; missing ones are zero."""
    rows = np.zeros((len(pairs), _NUM_KEPT, 2 * APPEARANCE_LENGTH + GEOMETRY_LENGTH), np.float32)
    _compare_chunk(as_table(sketches), pairs, rows)
    rows[:, :, 2 * APPEARANCE_LENGTH + Cue.RETRIEVAL_SCORE] = retrieval_scores[:, None]
    return rows


def total_votes(rows: np.ndarray) -> np.ndarray:
    """(P,) how much each pair's best correspondences agree."""
    cues = rows[:, :, 2 * APPEARANCE_LENGTH :].sum(axis=1)
    return cues[:, Cue.AGREEING_NEARBY] + _FAR_VOTE * cues[:, Cue.AGREEING]


def as_correspondences(rows: np.ndarray) -> Correspondences:
    flat = rows.reshape(-1, rows.shape[2])
    appearance1, appearance2, geometry = np.split(flat, [APPEARANCE_LENGTH, 2 * APPEARANCE_LENGTH], axis=1)
    offsets = np.arange(len(rows) + 1) * _NUM_KEPT
    return Correspondences(
        appearance1.astype(np.uint8), appearance2.astype(np.uint8), geometry.copy(), offsets
    )


@kernel
def _compare_chunk(table: tuple, pairs: np.ndarray, rows: np.ndarray) -> None:
    for pair in range(len(pairs)):
        _compare(arrays_of(table, pairs[pair, 0]), arrays_of(table, pairs[pair, 1]), rows, pair)


@subroutine
def _compare(sketch1: tuple, sketch2: tuple, rows: np.ndarray, pair: int) -> None:
    """Fill `rows[pair]`."""
    (planes1, offsets1, keypoints1, appearance1), (planes2, offsets2, keypoints2, appearance2) = (
        sketch1,
        sketch2,
    )
    key_bits = shared_key_bits(offsets1, offsets2)
    # Match by codes, and let the most distinct mutual matches vote for one another.
    nearest = no_neighbors(planes1)
    rank_by_hamming(nearest, (0, len(planes1)), planes1, offsets1, planes2, offsets2, key_bits, None)
    margins = hamming_margins(nearest, len(keypoints1))
    keep_mutual(nearest, range(len(margins)), margins, len(keypoints2))
    chosen, num_clear = highest(margins, np.intp(_NUM_COMPARED)), count_from(margins, np.intp(_CLEAR_MARGIN))
    agreeing, nearby = _votes(nearest, chosen, keypoints1, keypoints2)

    # Describe those with the most votes, the best first.
    cues = rows[pair, :, 2 * APPEARANCE_LENGTH :]
    for row in range(min(len(chosen), _NUM_KEPT)):
        best = 0
        for k in range(len(chosen)):
            best = k if agreeing[k] + nearby[k] > agreeing[best] + nearby[best] else best
        feature1, feature2 = chosen[best], nearest[0, chosen[best]] & INDEX_MASK
        for axis in range(APPEARANCE_LENGTH):
            rows[pair, row, axis] = appearance1[feature1, axis]
            rows[pair, row, APPEARANCE_LENGTH + axis] = appearance2[feature2, axis]
        cues[row, Cue.HAMMING_DISTANCE.value] = nearest[0, feature1] >> INDEX_BITS
        cues[row, Cue.MARGIN.value] = margins[feature1]
        cues[row, Cue.LOG_SIZE.value] = math.log(_squared_reach(keypoints2, feature2))
        cues[row, Cue.AGREEING.value], cues[row, Cue.AGREEING_NEARBY.value] = agreeing[best], nearby[best]
        cues[row, Cue.BEST_AGREEING.value] = cues[0, Cue.AGREEING.value]
        cues[row, Cue.BEST_AGREEING_NEARBY.value] = cues[0, Cue.AGREEING_NEARBY.value]
        cues[row, Cue.CLEAR_MARGINS.value] = num_clear
        agreeing[best] = nearby[best] = -1


@subroutine
def _votes(nearest: np.ndarray, queries: np.ndarray, frames1: np.ndarray, frames2: np.ndarray) -> tuple:
    """(K,) how many other correspondences agree with each, and (K,) how many of those lie near."""
    columns = describe_nearest(nearest, queries, frames1, frames2)
    agreeing, nearby = np.zeros(len(queries), np.int32), np.zeros(len(queries), np.int32)
    for k in range(len(queries)):
        target = nearest[0, queries[k]] & INDEX_MASK
        match, reach = describe_match(frames1, queries[k], frames2, target), _squared_reach(frames2, target)
        for at in range(0, len(queries), NUM_LANES):
            agreement, _, distance = frame_agreement(columns, at, match, _RULE, True)
            voters = lanes.positive_bits(agreement)
            agreeing[k] += lanes.count_bits(voters)
            nearby[k] += lanes.count_bits(voters & lanes.positive_bits(reach - distance))
    return agreeing, nearby


@leaf
def _squared_reach(frames: np.ndarray, row: int) -> float:
    """Of "near", which grows with the keypoint."""
    return max(frames[row, 2] ** 2 + frames[row, 4] ** 2, _MIN_SIZE**2) * _NEAR_SIZES**2
