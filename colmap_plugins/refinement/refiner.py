"""Keeping a pair's geometrically consistent candidates, by a reweighted random walk.

Of M candidates, K become the nodes of an association graph. The walk gives each node its support, rivals for
one keypoint are settled by that, and what stays is what its neighbours vouch for.
"""

from collections.abc import Sequence

import numpy as np

from colmap_plugins.kernels import kernel, large_subroutine, subroutine
from colmap_plugins.kernels.chunks import ChunkMatches, append_matches, matches_between, room_for_matches
from colmap_plugins.kernels.pinning import Pinned, arrays_of, as_table, pin
from colmap_plugins.refinement.association import MIN_SEEDS, find_seeds, link_to_seeds
from colmap_plugins.refinement.walk import keep_one_to_one, reweighted_walk
from colmap_plugins.types import Matches

_ALPHA = 0.2  # the RRWM paper's share of the plain step in each jump
_BETA = 10.0  # softer than the paper's 30, since one graph holds strong regions and weak ones
_SLACK = 0.1  # of the best support; below it, a keypoint would rather stay unmatched
_ITERATIONS, _SWEEPS = 3, 2  # the graph holds few rivals, so the walk settles at once
# What a supported node gets from its links: about one good link's worth. A triple multiplies two beliefs.
_MIN_EDGE_SUPPORT, _MIN_TRIPLE_SUPPORT = 0.75, 0.4
# Triangles agree by chance more often than frames do.
_MIN_CONFIRMED_BY_EDGES, _MIN_CONFIRMED_BY_TRIPLES = 6, 10
# Look-alike structures yield many ambiguous matches and few strict ones, so these bound those.
_RESCUED_PER_STRICT = 1
_RANKS = 256  # fine enough that only near ties keep their first order
_MIDDLE_MERIT = 8  # gets the middle rank: about that of a confirmed node with all its links
_MIN_LONE_SCORE = 0.67  # a ratio of 0.7: without neighbours, a match must do better than COLMAP's 0.8


def refine(
    frames1: np.ndarray, frames2: np.ndarray, matches: Matches, *, has_frames: bool, max_ratio: float = 0.0
) -> Matches:
    """One-to-one matches, best first, or none if the candidates hold no consistent set.

    Takes (N, 6) float32 keypoints, and matches whose indices are within range. Runs RRWM if the
    keypoints have frames, and RRWHM on their positions otherwise. Supported matches that pass a
    `max_ratio` are kept however many there are.
    """
    images, pairs = [pin(frames1), pin(frames2)], np.array([[0, 1]])
    return refine_chunk(images, pairs, ChunkMatches.join([matches]), np.array([has_frames]), max_ratio)[0].of(
        0
    )


def refine_chunk(
    images: Sequence[Pinned],
    pairs: np.ndarray,
    matches: ChunkMatches,
    has_frames: np.ndarray,
    max_ratio: float,
) -> tuple[ChunkMatches, np.ndarray]:
    """`refine` for (K, 2) rows of pinned keypoints, and (K,) how many strict candidates each pair had."""
    passing_score = 1 / (1 + max_ratio**2)
    *fields, num_strict = _refine(
        as_table(images), pairs, matches[:3], matches.bounds, has_frames, passing_score
    )
    return ChunkMatches(*fields), num_strict


@kernel
def _refine(
    table: tuple,
    pairs: np.ndarray,
    candidates: tuple,
    given: np.ndarray,
    has_frames: np.ndarray,
    passing_score: float,
) -> tuple:
    bounds, num_strict = np.empty((len(pairs), 2), np.int64), np.zeros(len(pairs), np.int64)
    size = np.intp(0)
    held = room_for_matches(size)
    for row in range(len(pairs)):
        (frames1,), (frames2,) = arrays_of(table, pairs[row, 0]), arrays_of(table, pairs[row, 1])
        indices, scores, strict = matches_between(candidates, given[row, 0], given[row, 1])
        for m in range(len(strict)):
            num_strict[row] += strict[m]
        seeds, bounds[row, 0] = find_seeds(frames1, frames2, indices, strict, has_frames[row]), size
        if len(seeds) >= MIN_SEEDS:
            nodes, fits, links, weights = link_to_seeds(
                frames1, frames2, indices, strict, seeds, has_frames[row]
            )
            kept = _walk_and_choose(
                len(frames1), len(frames2), indices, scores, strict, nodes, fits, links, weights,
                has_frames[row], passing_score,
            )  # fmt: skip
            held = append_matches(held, size, kept)
            size += len(kept[1])
        bounds[row, 1] = size
    return *matches_between(held, np.intp(0), size), bounds, num_strict


@large_subroutine
def _walk_and_choose(
    num_features1: int,
    num_features2: int,
    indices: np.ndarray,
    scores: np.ndarray,
    strict: np.ndarray,
    nodes: np.ndarray,
    fits: np.ndarray,
    links: np.ndarray,
    weights: np.ndarray,
    has_frames: bool,
    passing_score: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the (M,) fields of `Matches` and their graph, the fields of those that stay."""
    # Walk. A node's own weight is its descriptor score and its affine fit.
    count = len(nodes)
    pairs, unary = np.empty((count, 2), np.int32), np.empty(count, np.float32)
    for k in range(count):
        pairs[k, 0], pairs[k, 1] = indices[nodes[k], 0], indices[nodes[k], 1]
        unary[k] = scores[nodes[k]] + fits[k]
    num_edges, num_triples = (len(weights), 0) if has_frames else (0, len(weights))
    edges = links[: 2 * num_edges].reshape(num_edges, 2)
    triples = links[: 3 * num_triples].reshape(num_triples, 3)
    support = reweighted_walk(
        pairs, num_features1, num_features2, unary, edges, weights[:num_edges], triples,
        weights[:num_triples], _ALPHA, _BETA, _ITERATIONS, _SWEEPS, 0.0, _SLACK,
    )  # fmt: skip

    # Settle the rivals for each keypoint, and count what the winners amount to.
    ranked = _rank(support, unary)
    has_won = keep_one_to_one(pairs, ranked, num_features1, num_features2)
    min_support = _MIN_EDGE_SUPPORT if has_frames else _MIN_TRIPLE_SUPPORT
    is_supported, num_confirmed, rescues_left = np.empty(count, np.bool_), np.intp(0), np.intp(0)
    for k in range(count):
        is_supported[k] = support[k] - unary[k] > min_support
        num_confirmed += has_won[k] and is_supported[k] and fits[k] > 0
        rescues_left += _RESCUED_PER_STRICT * (has_won[k] and is_supported[k] and strict[nodes[k]])
    is_consistent = num_confirmed >= (_MIN_CONFIRMED_BY_EDGES if has_frames else _MIN_CONFIRMED_BY_TRIPLES)

    # Choose among the winners, the best first.
    (kept, kept_scores, kept_strict), size = room_for_matches(count), 0
    for k in ranked:
        m = nodes[k]
        if not (is_consistent and has_won[k]):
            continue
        if is_supported[k]:
            is_rescued = not (strict[m] or scores[m] > passing_score)  # by its neighbours alone
            rescues_left -= is_rescued
            is_kept = not is_rescued or rescues_left >= 0
        else:
            # In a weak pair, good matches are too sparse to have neighbours. Leaving as not strict, they
            # still answer to the tight epipolar bound.
            is_kept = strict[m] and scores[m] > _MIN_LONE_SCORE
        if is_kept:
            kept[size, 0], kept[size, 1], kept_scores[size] = indices[m, 0], indices[m, 1], scores[m]
            kept_strict[size] = strict[m] and is_supported[k] and fits[k] > 0
            size += 1
    return kept[:size], kept_scores[:size], kept_strict[:size]


@subroutine
def _rank(support: np.ndarray, unary: np.ndarray) -> np.ndarray:
    """(K,) the nodes, best first, by a counting sort."""
    ranks, ends = np.empty(len(support), np.int32), np.zeros(_RANKS + 1, np.int32)
    for k in range(len(support)):
        ranks[k] = int(_RANKS / (1 + unary[k] * support[k] / _MIDDLE_MERIT))
        ends[ranks[k]] += 1
    for rank in range(_RANKS):
        ends[rank + 1] += ends[rank]
    ranked = np.empty(len(support), np.int64)
    for k in range(len(support) - 1, -1, -1):
        ends[ranks[k]] -= 1
        ranked[ends[ranks[k]]] = k
    return ranked
