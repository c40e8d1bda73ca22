"""Finding the few right candidates among thousands, without the ratio test: the walk of the deep pass.

Every candidate is a node, and is linked to all those nearby whose frames agree with its own.
"""

from collections.abc import Sequence

import numpy as np

from colmap_plugins.kernels import kernel, lanes, large_subroutine
from colmap_plugins.kernels.chunks import ChunkMatches
from colmap_plugins.kernels.frames import FRAME_TOLERANCE, AgreementRule
from colmap_plugins.kernels.lanes import NUM_LANES
from colmap_plugins.kernels.pinning import Pinned
from colmap_plugins.refinement.neighbors import NUM_NEAR, affinities, arrange_anchors, describe, near_anchors
from colmap_plugins.refinement.walk import keep_one_to_one, reweighted_walk

_RULE = AgreementRule(FRAME_TOLERANCE, noise=1.0, min_separation1=2.0, min_separation2=2.0)
_ALPHA, _BETA, _SLACK = 0.2, 10.0, 0.1  # as in the refiner
_ITERATIONS, _SWEEPS = 3, 4  # ten steps choose the same
_OWN_WEIGHT = 2.0  # of a candidate's score, which then weighs about as much as one good link
_MIN_SUPPORT = 0.4  # half of one good link to a candidate that the walker believes in

_arrange_anchors = large_subroutine(arrange_anchors.py_func)  # type: ignore[attr-defined]  # our own copy


def mark_supported(images: Sequence[Pinned], pairs: np.ndarray, matches: ChunkMatches) -> ChunkMatches:
    """The same candidates, of which those that the walk chooses are the strict ones."""
    strict = np.zeros_like(matches.strict)
    for (first, second), (start, end) in zip(pairs.tolist(), matches.bounds.tolist(), strict=True):
        if end > start:
            (frames1,), (frames2,) = images[first].arrays, images[second].arrays
            indices, scores = matches.indices[start:end].astype(np.int32), matches.scores[start:end]
            support = _walk(frames1, frames2, indices, _OWN_WEIGHT * scores, _ITERATIONS)
            order = np.argsort(-support, kind="stable")[: np.count_nonzero(support > _MIN_SUPPORT)]
            strict[start:end] = _choose(indices, order, len(frames1), len(frames2))
    return matches._replace(strict=strict)


@kernel
def _walk(
    frames1: np.ndarray, frames2: np.ndarray, indices: np.ndarray, unary: np.ndarray, iterations: int
) -> np.ndarray:
    """(M,) what each candidate gets from its links."""
    count = len(indices)
    everyone = np.empty(count, np.int32)
    for m in range(count):
        everyone[m] = m
    columns, numbers, strips, starts, box = _arrange_anchors(frames1, frames2, indices, everyone)
    edges, weights = np.empty((count * NUM_NEAR, 2), np.int32), np.empty(count * NUM_NEAR, np.float32)
    scratch, size = np.empty(NUM_LANES, np.float32), 0
    for m in range(count):
        candidate = describe(frames1, frames2, indices, m)
        for run in near_anchors(candidate[0], candidate[1], strips, starts, box):
            affinity = affinities(columns, run, candidate, _RULE, True)
            lanes.store(scratch, 0, affinity * 0.5)  # most links are found from both ends
            agreeing = lanes.positive_bits(affinity)
            while agreeing:
                lane = lanes.lowest_bit(agreeing)
                agreeing &= agreeing - 1
                edges[size, 0], edges[size, 1], weights[size] = m, numbers[run + lane], scratch[lane]
                size += 1
    support = reweighted_walk(
        indices, len(frames1), len(frames2), unary, edges[:size], weights[:size], np.empty((0, 3), np.int32),
        weights[:0], _ALPHA, _BETA, iterations, _SWEEPS, 0.0, _SLACK,
    )  # fmt: skip
    for m in range(count):
        support[m] -= unary[m]
    return support


@kernel
def _choose(indices: np.ndarray, order: np.ndarray, num_features1: int, num_features2: int) -> np.ndarray:
    return keep_one_to_one(indices, order, num_features1, num_features2)
