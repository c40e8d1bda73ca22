"""The reweighted random walk that RRWM and RRWHM share.

Cho, Lee and Lee, "Reweighted Random Walks for Graph Matching", ECCV 2010.
Lee, Cho and Lee, "Hyper-graph Matching via Reweighted Random Walks", CVPR 2011.
"""

import math

import numpy as np

from colmap_plugins.kernels import subroutine

# Inflated scores stay between exp(-40) and exp(40), so that float32 holds their sums and ratios.
_MAX_EXPONENT = 40.0
_SINKHORN_TOLERANCE = 1e-3  # a jump only steers the walk, so rough sums are good enough


@subroutine
def reweighted_walk(
    candidates: np.ndarray,
    num_left: int,
    num_right: int,
    unary: np.ndarray,
    edges: np.ndarray,
    edge_weights: np.ndarray,
    triples: np.ndarray,
    triple_weights: np.ndarray,
    alpha: float,
    beta: float,
    max_iterations: int,
    max_sweeps: int,
    tolerance: float,
    slack: float,
) -> np.ndarray:
    """Score candidate matches by a walk whose jumps favour one-to-one matchings. Nothing is checked.

    Args:
        candidates: (M, 2) int32 keypoint indices, below `num_left` and `num_right`.
        unary: (M,) float32 weights, or empty.
        edges: (E, 2) int32 candidate indices, each undirected edge once, with (E,) float32 weights.
            For a dense affinity, `edge_weights` is the symmetric (M, M) matrix and `edges` is not read.
        triples: (T, 3) int32 candidate indices, each triple once, with (T,) float32 weights.
        alpha: The share of the walk in each step; the jump has the rest.
        beta: How sharply the jump favours high scores.
        max_iterations: The most steps. There is one jump fewer, since the last would not be used.
        max_sweeps: The most Sinkhorn sweeps in a jump.
        tolerance: Stop when a step changes the walker's beliefs by less than this share of their sum.
        slack: At 0 every keypoint of the smaller side wants a match, as in the papers. Above 0 any
            keypoint may stay unmatched, and the jump avoids scores below `slack` times the best.

    Returns:
        (M,) float32 support: a candidate's unary weight, plus the weights of its edges and triples,
        each times the walker's belief in the other members. The strongest belief is 1.
    """
    count = len(candidates)
    left, right = np.empty(count, np.uint32), np.empty(count, np.uint32)
    used_left = _renumber(candidates, 0, np.empty(num_left, np.uint32), left)
    used_right = _renumber(candidates, 1, np.empty(num_right, np.uint32), right)
    scratch = np.empty(2 * (used_left + used_right), np.float32)
    support, jump = np.empty(count, np.float32), np.empty(count, np.float32)
    belief = np.empty(count, np.float32)
    for m in range(count):
        belief[m] = 1

    iterations = 0
    while True:
        _step(belief, unary, edges, edge_weights, triples, triple_weights, support)
        iterations += 1
        if iterations >= max_iterations or not _inflate(support, beta, slack, jump):
            return support
        _sinkhorn(jump, left, right, used_left, used_right, slack > 0, max_sweeps, scratch)
        if _mix(support, jump, alpha, belief) < tolerance:
            iterations = max_iterations


@subroutine
def _renumber(candidates: np.ndarray, side: int, table: np.ndarray, numbers: np.ndarray) -> int:
    """Number the keypoints that have a candidate, so that the others cost nothing. Return how many."""
    for m in range(len(numbers)):
        table[candidates[m, side]] = m
    used = 0
    for m in range(len(numbers)):
        numbers[m] = used
        used += table[candidates[m, side]] == m
    for m in range(len(numbers)):
        numbers[m] = numbers[table[candidates[m, side]]]
    return used


@subroutine
def _step(
    belief: np.ndarray,
    unary: np.ndarray,
    edges: np.ndarray,
    edge_weights: np.ndarray,
    triples: np.ndarray,
    triple_weights: np.ndarray,
    support: np.ndarray,
) -> None:
    """Walk one step. Rows are not normalised: what a weak candidate lacks goes to the absorbing node."""
    for m in range(len(support)):
        support[m] = 0
    for m in range(len(unary)):
        support[m] = unary[m]
    if edge_weights.ndim == 2:  # Numba compiles only the branch that applies.
        for row in range(len(support)):
            total = np.float32(0)
            for column in range(len(belief)):
                total += edge_weights[row, column] * belief[column]
            support[row] += total
    else:
        # Unsigned indices spare Numba's test for negative ones.
        for e in range(len(edges)):
            a, b, weight = np.uint32(edges[e, 0]), np.uint32(edges[e, 1]), edge_weights[e]
            support[a] += weight * belief[b]
            support[b] += weight * belief[a]
    for t in range(len(triples)):
        a, b, c = np.uint32(triples[t, 0]), np.uint32(triples[t, 1]), np.uint32(triples[t, 2])
        weight, in_a, in_b, in_c = triple_weights[t], belief[a], belief[b], belief[c]
        support[a] += weight * in_b * in_c
        support[b] += weight * in_a * in_c
        support[c] += weight * in_a * in_b


@subroutine
def _inflate(support: np.ndarray, beta: float, slack: float, jump: np.ndarray) -> bool:
    """Set jump to exp(beta * (support / best - slack)). Return False if nothing has support."""
    best = np.float32(0)
    for m in range(len(support)):
        best = support[m] if support[m] > best else best
    if best == 0:
        return False
    gain, offset = beta / best, max(beta * slack, beta - _MAX_EXPONENT)
    for m in range(len(support)):
        exponent = gain * support[m] - offset
        jump[m] = math.exp(np.float32(exponent if exponent > -_MAX_EXPONENT else -_MAX_EXPONENT))
    return True


@subroutine
def _sinkhorn(
    jump: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    num_left: int,
    num_right: int,
    partial: bool,
    max_sweeps: int,
    scratch: np.ndarray,
) -> None:
    """Scale `jump` until each keypoint's candidates, and its weight for staying unmatched, sum to 1."""
    size = num_left + num_right
    left_totals, right_totals = scratch[:num_left], scratch[num_left:size]
    left_spare, right_spare = scratch[size : size + num_left], scratch[size + num_left :]
    for i in range(num_left):
        left_spare[i] = partial or num_left > num_right
    for i in range(num_right):
        right_spare[i] = partial or num_right > num_left
    # Without slack, a dummy keypoint on the smaller side takes exactly the larger side's surplus.
    surplus = 0 if partial else num_left - num_right
    for _ in range(max_sweeps):
        error = _normalize(jump, left, left_spare, surplus, left_totals)
        error += _normalize(jump, right, right_spare, -surplus, right_totals)
        if error < _SINKHORN_TOLERANCE:
            break


@subroutine
def _normalize(
    jump: np.ndarray, keypoints: np.ndarray, spare: np.ndarray, surplus: int, totals: np.ndarray
) -> float:
    """Half a Sinkhorn sweep. Return the squared distance from 1 that the keypoints' totals had."""
    for i in range(len(totals)):
        totals[i] = spare[i]
    for m in range(len(jump)):
        totals[keypoints[m]] += jump[m]
    one, error, unmatched = np.float32(1), np.float32(0), np.float32(0)
    for i in range(len(totals)):
        error += (totals[i] - one) * (totals[i] - one)
        totals[i] = one / totals[i]
        spare[i] *= totals[i]
        unmatched += spare[i]
    for m in range(len(jump)):
        jump[m] *= totals[keypoints[m]]
    if surplus > 0:
        for i in range(len(spare)):
            spare[i] *= surplus / unmatched
    return error  # type: ignore[return-value]


@subroutine
def _mix(support: np.ndarray, jump: np.ndarray, alpha: float, belief: np.ndarray) -> float:
    """Blend the two distributions into `belief`, whose largest becomes 1. Return its relative change."""
    support_total, jump_total, belief_total = 0.0, 0.0, 0.0
    for m in range(len(belief)):
        support_total += support[m]
        jump_total += jump[m]
        belief_total += belief[m]
    walked, jumped = alpha / support_total, (1 - alpha) / jump_total
    # No candidate may hold more than one whole match does. On a large sparse graph the walker would
    # otherwise gather in the densest cluster and starve the rest.
    ceiling = 1 / jump_total
    moved, best = 0.0, 0.0
    for m in range(len(belief)):
        probability = walked * support[m] + jumped * jump[m]
        jump[m] = probability if probability < ceiling else ceiling
        best = jump[m] if jump[m] > best else best
    for m in range(len(belief)):
        moved += abs(jump[m] / best - belief[m])
        belief[m] = jump[m] / best
    return moved / belief_total


@subroutine
def keep_one_to_one(candidates: np.ndarray, order: np.ndarray, num_left: int, num_right: int) -> np.ndarray:
    """Visit candidates in `order` and keep each whose two keypoints are still free. Nothing is checked.

    Args:
        candidates: (M, 2) int32 keypoint indices, below `num_left` and `num_right`.
        order: (K,) int64 candidate indices, best first. Those left out are not kept.

    Returns:
        (M,) bool, true for the kept candidates.
    """
    kept = np.zeros(len(candidates), np.bool_)
    taken = np.zeros(num_left + num_right, np.bool_)
    for m in order:
        left, right = candidates[m, 0], num_left + candidates[m, 1]
        if not (taken[left] or taken[right]):
            kept[m] = taken[left] = taken[right] = True
    return kept
