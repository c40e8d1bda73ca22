"""Cheap correspondences between two images: their largest features, matched by hash codes alone."""

import math
from typing import NamedTuple

import numpy as np

from colmap_plugins.hashing.hasher import Hasher
from colmap_plugins.hashing.ranking import rank_by_hamming
from colmap_plugins.kernels import kernel, subroutine
from colmap_plugins.kernels.lanes import INDEX_BITS, INDEX_MASK, NOTHING
from colmap_plugins.scene.sampling import largest_features
from colmap_plugins.types import Features, keypoint_frames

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
_MAX_MARGIN = 63


class Sketch(NamedTuple):
    planes: np.ndarray  # as in HashIndex
    offsets: np.ndarray
    keypoints: np.ndarray  # (N, 4) float32: x, y, and the frame's first axis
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
    index = hasher.index(features.descriptors[rows])
    num_tables = max(size // _FEATURES_PER_TABLE, _MIN_TABLES)
    pooled = index.descriptors.reshape(len(rows), APPEARANCE_LENGTH, -1)
    return Sketch(
        index.planes[:num_tables].copy(),
        index.offsets[:num_tables].copy(),
        np.ascontiguousarray(keypoint_frames(features.keypoints[rows])[:, [0, 1, 2, 4]]),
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
    nearest = rank_by_hamming(planes1, offsets1, planes2, offsets2, key_bits, None)
    chosen, margins, num_clear = _widest_margins(nearest, len(keypoints1), len(keypoints2))
    count = len(chosen)
    # x1, y1, x2, y2, the similarity between the frames, and the squared reach of "near".
    view = np.empty((7, count), np.float32)
    for k in range(count):
        i, j = chosen[k], nearest[0, chosen[k]] & INDEX_MASK
        a, b, c, d = keypoints1[i, 2], keypoints1[i, 3], keypoints2[j, 2], keypoints2[j, 3]
        view[0, k] = keypoints1[i, 0]
        view[1, k] = keypoints1[i, 1]
        view[2, k] = keypoints2[j, 0]
        view[3, k] = keypoints2[j, 1]
        view[4, k], view[5, k] = (c * a + d * b) / (a * a + b * b), (d * a - c * b) / (a * a + b * b)
        view[6, k] = max(c * c + d * d, 9.0) * _NEAR_SIZES**2
    votes = np.empty((2, count), np.int32)
    for k in range(count):
        agreeing = near = np.int32(0)
        for m in range(count):
            dx = view[0, m] - view[0, k]
            dy = view[1, m] - view[1, k]
            du = view[2, m] - view[2, k]
            dv = view[3, m] - view[3, k]
            eu, ev = view[4, k] * dx - view[5, k] * dy - du, view[5, k] * dx + view[4, k] * dy - dv
            fu, fv = view[4, m] * dx - view[5, m] * dy - du, view[5, m] * dx + view[4, m] * dy - dv
            distance = du * du + dv * dv
            agrees = eu * eu + ev * ev + fu * fu + fv * fv < np.float32(2 * _TOLERANCE**2) * distance
            agrees &= distance > np.float32(4)
            agreeing, near = np.int32(agreeing + agrees), np.int32(near + (agrees & (distance < view[6, k])))
        votes[0, k], votes[1, k] = agreeing, near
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
        rows[pair, row, at + 2] = math.log(view[6, k])
        rows[pair, row, at + 3], rows[pair, row, at + 4] = votes[0, k], votes[1, k]
        rows[pair, row, at + 5], rows[pair, row, at + 6] = rows[pair, 0, at + 3], rows[pair, 0, at + 4]
        rows[pair, row, at + 7] = num_clear
        votes[0, k] = votes[1, k] = -1


@subroutine
def _widest_margins(nearest: np.ndarray, size1: int, size2: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Of the mutual matches, the features of up to _NUM_COMPARED; every margin; how many are clear."""
    claims = np.empty(size2 + 1, np.uint32)  # the last takes the features that found nothing
    for target in range(size2 + 1):
        claims[target] = NOTHING
    for query in range(size1):
        target = min(nearest[0, query] & INDEX_MASK, size2)
        claims[target] = min(claims[target], nearest[0, query] & (NOTHING - INDEX_MASK) | query)
    margins, histogram = np.empty(size1, np.int32), np.zeros(_MAX_MARGIN + 1, np.int32)
    for query in range(size1):
        is_mutual = (claims[min(nearest[0, query] & INDEX_MASK, size2)] & INDEX_MASK) == query
        margin = np.int64(nearest[1, query] >> INDEX_BITS) - np.int64(nearest[0, query] >> INDEX_BITS)
        margins[query] = min(margin, _MAX_MARGIN) * (is_mutual & (nearest[1, query] != NOTHING))
        histogram[margins[query]] += 1
    least, num_wider, num_clear = _MAX_MARGIN, 0, 0
    while least > 1 and num_wider + histogram[least] < _NUM_COMPARED:
        num_wider += histogram[least]
        least -= 1
    for clear in range(_CLEAR_MARGIN, _MAX_MARGIN + 1):
        num_clear += histogram[clear]
    chosen, count, num_ties = np.empty(_NUM_COMPARED + 1, np.int32), 0, _NUM_COMPARED - num_wider
    for query in range(size1):
        num_ties -= margins[query] == least
        chosen[count] = query
        count += (margins[query] > least) | ((margins[query] == least) & (num_ties >= 0))
    return chosen[:count], margins, num_clear
