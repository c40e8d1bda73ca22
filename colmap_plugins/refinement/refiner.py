"""Keeping a pair's geometrically consistent candidates, by a reweighted random walk."""

import numpy as np

from colmap_plugins.kernels import kernel, subroutine
from colmap_plugins.refinement.association import MIN_SEEDS, find_seeds, link_to_seeds
from colmap_plugins.refinement.discretize import keep_one_to_one
from colmap_plugins.refinement.walk import reweighted_walk
from colmap_plugins.types import NO_MATCHES, Matches

_ALPHA, _BETA, _SLACK = 0.2, 10.0, 0.1
_ITERATIONS, _SWEEPS = 3, 2
_MIN_EDGE_SUPPORT, _MIN_TRIPLE_SUPPORT = 0.75, 0.4
# Triangles agree by chance more often than frames do.
_MIN_CONFIRMED_BY_EDGES, _MIN_CONFIRMED_BY_TRIPLES = 6, 10
# Look-alike structures yield many ambiguous matches and few strict ones, so these bound those.
_RESCUED_PER_STRICT = 1
_RANKS = 256
_MIN_LONE_SCORE = 0.67  # a ratio of 0.7


def refine(
    frames1: np.ndarray, frames2: np.ndarray, matches: Matches, *, has_frames: bool, max_ratio: float = 0.0
) -> Matches:
    """One-to-one matches, best first, or none if the candidates hold no consistent set.

    Takes (N, 6) float32 keypoints, and matches whose indices are within range. Runs RRWM if the
    keypoints have frames, and RRWHM on their positions otherwise. Supported matches that pass a
    `max_ratio` are kept however many there are.
    """
    if len(matches.indices) < MIN_SEEDS:
        return NO_MATCHES
    nodes, fits, links, weights = _associate(frames1, frames2, matches.indices, matches.strict, has_frames)
    if not len(nodes):
        return NO_MATCHES
    return Matches(
        *_walk(
            len(frames1),
            len(frames2),
            *matches,
            nodes,
            fits,
            links,
            weights,
            has_frames,
            1 / (1 + max_ratio**2),
        )
    )


@kernel
def _associate(
    frames1: np.ndarray, frames2: np.ndarray, indices: np.ndarray, strict: np.ndarray, has_frames: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    seeds = find_seeds(frames1, frames2, indices, strict, has_frames)
    if len(seeds) < MIN_SEEDS:
        return seeds[:0], np.empty(0, np.float32), seeds[:0], np.empty(0, np.float32)
    return link_to_seeds(frames1, frames2, indices, strict, seeds, has_frames)


@kernel
def _walk(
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
    unbounded_score: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(nodes)
    pairs, unary = np.empty((count, 2), np.int32), np.empty(count, np.float32)
    for k in range(count):
        pairs[k, 0] = indices[nodes[k], 0]
        pairs[k, 1] = indices[nodes[k], 1]
        unary[k] = scores[nodes[k]] + fits[k]
    is_supported = np.empty(count, np.bool_)
    num_edges, num_triples = (len(weights), 0) if has_frames else (0, len(weights))
    edges = links[: 2 * num_edges].reshape(num_edges, 2)
    triples = links[: 3 * num_triples].reshape(num_triples, 3)
    support = reweighted_walk(
        pairs, num_features1, num_features2, unary, edges, weights[:num_edges], triples,
        weights[:num_triples], _ALPHA, _BETA, _ITERATIONS, _SWEEPS, 0.0, _SLACK,
    )  # fmt: skip
    min_support = _MIN_EDGE_SUPPORT if has_frames else _MIN_TRIPLE_SUPPORT
    ranked = _rank(support, unary)
    is_kept = keep_one_to_one(pairs, ranked, num_features1, num_features2)

    num_confirmed, num_rescuable = np.intp(0), np.intp(0)
    for k in range(count):
        is_supported[k] = support[k] - unary[k] > min_support
        num_confirmed += is_kept[k] and is_supported[k] and fits[k] > 0
        num_rescuable += _RESCUED_PER_STRICT * (is_kept[k] and is_supported[k] and strict[nodes[k]])
    kept = np.empty((count, 2), np.uint32)
    kept_scores = np.empty(count, np.float32)
    kept_strict = np.empty(count, np.bool_)
    is_consistent = num_confirmed >= (_MIN_CONFIRMED_BY_EDGES if has_frames else _MIN_CONFIRMED_BY_TRIPLES)
    size = 0
    for k in ranked:
        m = nodes[k]
        if not (is_consistent and is_kept[k]):
            continue
        is_rescued = not (strict[m] or scores[m] > unbounded_score)
        num_rescuable -= is_supported[k] and is_rescued
        # In a weak pair, good matches are too sparse to have neighbours. Not being strict, they still
        # answer to the tight epipolar bound.
        if (
            (not is_rescued or num_rescuable >= 0)
            if is_supported[k]
            else (strict[m] and scores[m] > _MIN_LONE_SCORE)
        ):
            kept[size, 0], kept[size, 1], kept_scores[size] = indices[m, 0], indices[m, 1], scores[m]
            kept_strict[size] = strict[m] and is_supported[k] and fits[k] > 0
            size += 1
    return kept[:size], kept_scores[:size], kept_strict[:size]


@subroutine
def _rank(support: np.ndarray, unary: np.ndarray) -> np.ndarray:
    """The nodes, best first, by a counting sort."""
    ranks, ends = np.empty(len(support), np.int32), np.zeros(_RANKS + 1, np.int32)
    for k in range(len(support)):
        ranks[k] = int(_RANKS / (1 + unary[k] * support[k] / 8))
        ends[ranks[k]] += 1
    for rank in range(_RANKS):
        ends[rank + 1] += ends[rank]
    ranked = np.empty(len(support), np.int64)
    for k in range(len(support) - 1, -1, -1):
        ends[ranks[k]] -= 1
        ranked[ends[ranks[k]]] = k
    return ranked
