"""Cheap correspondences between two images: their largest features, matched by hash codes alone."""

import math
from typing import NamedTuple

import numpy as np

from colmap_plugins.hashing.hasher import Hasher
from colmap_plugins.hashing.ranking import no_neighbors, rank_by_hamming
from colmap_plugins.hashing.tentative import (
    count_from,
    describe_nearest,
    hamming_margins,
    highest,
    keep_mutual,
)
from colmap_plugins.kernels import kernel, lanes, leaf, subroutine
from colmap_plugins.kernels.lanes import INDEX_BITS, INDEX_MASK, NUM_LANES
from colmap_plugins.scene.frames import describe_match, keypoint_frames, transfer_errors
from colmap_plugins.scene.sampling import largest_features
from colmap_plugins.types import Features

APPEARANCE_LENGTH = 16
#: Hamming distance, its margin to the next, log size, how many other correspondences agree and how many of
#: those lie near, the same two for the pair's best correspondence, the pair's clear margins, retrieval score.
GEOMETRY_LENGTH = 9
_FEATURES_PER_TABLE, _MIN_TABLES = 640, 4  # a larger sketch is asked for where weak links matter
_NUM_COMPARED = 96  # the correspondences of widest margin, which are tested against one another
_NUM_KEPT = 8  # those that most others agree with
_TOLERANCE = 0.35
_NEAR_SIZES = 15.0
_CLEAR_MARGIN = 10


class Sketch(NamedTuple):
    planes: np.ndarray  # as in HashIndex
    offsets: np.ndarray
    keypoints: np.ndarray  # (N, 6) float32, with their frames
    appearance: np.ndarray  # (N, APPEARANCE_LENGTH) uint8: the descriptor, pooled
    key_bits: int


class Correspondences(NamedTuple):
    """The forest's input for some image pairs. Pair p owns the rows offsets[p]:offsets[p + 1]."""

    appearance1: np.ndarray
    appearance2: np.ndarray
    geometry: np.ndarray
    offsets: np.ndarray


def make_sketch(features: Features, hasher: Hasher, size: int) -> Sketch:
    assert features.descriptors is not None
    rows = largest_features(features.keypoints, size)
    index = hasher.index(features.descriptors[rows], max(size // _FEATURES_PER_TABLE, _MIN_TABLES))
    pooled = index.descriptors.reshape(len(rows), APPEARANCE_LENGTH, -1)
    return Sketch(
        index.planes,
        index.offsets,
        keypoint_frames(features.keypoints[rows]),
        (np.einsum("nak->na", pooled, dtype=np.uint16) // pooled.shape[2]).astype(np.uint8),
        index.key_bits,
    )


def compare_sketches(pairs: list[tuple[Sketch, Sketch]], retrieval_scores: np.ndarray) -> np.ndarray:
    """(P, _NUM_KEPT, 2 APPEARANCE_LENGTH + GEOMETRY_LENGTH) float32 rows; missing ones are zero."""
    rows = np.zeros((len(pairs), _NUM_KEPT, 2 * APPEARANCE_LENGTH + GEOMETRY_LENGTH), np.float32)
    for pair, (first, second) in enumerate(pairs):
        _compare(*first[:4], *second[:4], min(first.key_bits, second.key_bits), rows, pair)
    rows[:, :, -1] = retrieval_scores[:, None]
    return rows


def as_correspondences(rows: np.ndarray) -> Correspondences:
    flat = rows.reshape(-1, rows.shape[2])
    appearance1, appearance2, geometry = np.split(flat, [APPEARANCE_LENGTH, 2 * APPEARANCE_LENGTH], axis=1)
    offsets = np.arange(len(rows) + 1) * _NUM_KEPT
    return Correspondences(
        appearance1.astype(np.uint8), appearance2.astype(np.uint8), geometry.copy(), offsets
    )


@kernel
def _compare(
    planes1: np.ndarray,
    offsets1: np.ndarray,
    keypoints1: np.ndarray,
    appearance1: np.ndarray,
    planes2: np.ndarray,
    offsets2: np.ndarray,
    keypoints2: np.ndarray,
    appearance2: np.ndarray,
    key_bits: int,
    rows: np.ndarray,
    pair: int,
) -> None:
    nearest = no_neighbors(planes1)
    rank_by_hamming(nearest, (0, len(planes1)), planes1, offsets1, planes2, offsets2, key_bits, None)
    margins = hamming_margins(nearest, len(keypoints1))
    keep_mutual(nearest, range(len(margins)), margins, len(keypoints2))
    chosen, num_clear = highest(margins, np.intp(_NUM_COMPARED)), count_from(margins, np.intp(_CLEAR_MARGIN))
    votes, count = _votes(nearest, chosen, keypoints1, keypoints2), len(chosen)
    for row in range(min(count, _NUM_KEPT)):
        k = 0
        for m in range(count):
            k = m if votes[0, m] + votes[1, m] > votes[0, k] + votes[1, k] else k
        i, j = chosen[k], nearest[0, chosen[k]] & INDEX_MASK
        for axis in range(APPEARANCE_LENGTH):
            rows[pair, row, axis] = appearance1[i, axis]
            rows[pair, row, APPEARANCE_LENGTH + axis] = appearance2[j, axis]
        at = 2 * APPEARANCE_LENGTH
        rows[pair, row, at], rows[pair, row, at + 1] = nearest[0, i] >> INDEX_BITS, margins[i]
        rows[pair, row, at + 2] = math.log(_squared_reach(keypoints2, j))
        rows[pair, row, at + 3], rows[pair, row, at + 4] = votes[0, k], votes[1, k]
        rows[pair, row, at + 5], rows[pair, row, at + 6] = rows[pair, 0, at + 3], rows[pair, 0, at + 4]
        rows[pair, row, at + 7] = num_clear
        votes[0, k] = votes[1, k] = -1


@subroutine
def _votes(nearest: np.ndarray, queries: np.ndarray, frames1: np.ndarray, frames2: np.ndarray) -> np.ndarray:
    """(2, K): how many other correspondences agree with each, and how many of those lie near."""
    columns = describe_nearest(nearest, queries, frames1, frames2)
    votes = np.zeros((2, len(queries)), np.int32)
    for k in range(len(queries)):
        target = nearest[0, queries[k]] & INDEX_MASK
        match, reach = describe_match(frames1, queries[k], frames2, target), _squared_reach(frames2, target)
        for at in range(0, len(queries), NUM_LANES):
            error, _, distance = transfer_errors(columns, at, match, True)
            agreeing = lanes.positive_bits(distance * _TOLERANCE**2 - error) & lanes.positive_bits(
                distance - 4.0
            )
            votes[0, k] += lanes.count_bits(agreeing)
            votes[1, k] += lanes.count_bits(agreeing & lanes.positive_bits(reach - distance))
    return votes


@leaf
def _squared_reach(frames: np.ndarray, row: int) -> float:
    """Of "near", which grows with the keypoint."""
    return max(frames[row, 2] ** 2 + frames[row, 4] ** 2, 9.0) * _NEAR_SIZES**2
