"""The association graph of a pair: candidates are nodes, linked to the nearby seeds that they agree with.

Each candidate meets a fixed number of seeds and keeps a fixed number of links, so the cost is linear.
With keypoint frames a link joins two candidates (RRWM), and without them three (RRWHM).

`frames1` and `frames2` are (N, 6) keypoints, `indices` the (M, 2) features of the candidates, and `strict`
(M,) whether each passed the ratio test. A candidate's near anchors are the bits of one integer.
"""

import math

import numpy as np

from colmap_plugins.kernels import lanes, large_subroutine, leaf
from colmap_plugins.kernels.frames import FRAME_TOLERANCE, AgreementRule
from colmap_plugins.kernels.lanes import NUM_LANES
from colmap_plugins.refinement.neighbors import (
    NUM_NEAR,
    NUM_STRIPS_SEEN,
    affine_residual,
    affinities,
    arrange_anchors,
    describe,
    near_anchors,
)

MIN_SEEDS = 5  # unrelated images seldom have so many, and a pair with fewer will not reach 15 inliers
_MIN_AGREEING = 2  # neighbours of a seed in the first round: one is often chance
_TRIANGLE_SURPLUS = 2  # more without frames, where the best of several pivots is bound to find some
_SETTLED_SHARE = 0.9  # of the seeds; if so many stay, too few were wrong to have crowded others out
_BY_FRAMES = AgreementRule(FRAME_TOLERANCE, noise=1.0, min_separation1=1.5, min_separation2=1.5)
_BY_TRIANGLES = _BY_FRAMES._replace(tolerance=0.25)  # a side gives a better matrix than a frame does
_ANGLE_SIGMA = 0.5  # as in the RRWHM paper
_NUM_PIVOTS = 9  # three from each strip, so that one is likely right even where most anchors are wrong
_MAX_LINKS = 6  # of a candidate; enough to tell strong support from weak, and the walk's time grows with it
_FIRST_LANE = NUM_LANES + NUM_LANES // 4  # links are taken from here on, around the middle of a neighbourhood
# A repeated window agrees with itself, but with few of the seeds around it. So a candidate needs a share
# of its neighbourhood to be linked at all, and a larger one, with a close affine fit, to be confirmed.
_MIN_LINKED_SHARE, _MIN_CONFIRMED_SHARE = 0.25, 0.35
_MIN_CONFIRMING = 4  # three fix an affine map, and a fourth tests it
# The residual allowed: a keypoint's noise, and the surface's bending between it and its neighbours. Twice as
# much keeps 3% more correct matches, but misplaces photos of sparse captures.
_FIT_PIXELS, _FIT_SHARE_OF_DISTANCE = 1.5, 0.06


@large_subroutine
def find_seeds(
    frames1: np.ndarray, frames2: np.ndarray, indices: np.ndarray, strict: np.ndarray, has_frames: bool
) -> np.ndarray:
    """(S,) the strict candidates that agree with several others nearby. Unrelated images have few or none."""
    seeds, weights = np.empty(len(indices), np.int32), np.empty(NUM_NEAR, np.float32)
    count = 0
    for m in range(len(indices)):
        seeds[count] = m
        count += strict[m]
    # Twice, since wrong matches crowd the right ones out of the first neighbourhoods.
    for min_agreeing in range(_MIN_AGREEING, _MIN_AGREEING + 2):
        if count < MIN_SEEDS:
            break
        columns, _, strips, starts, box = arrange_anchors(frames1, frames2, indices, seeds[:count])
        before, count = count, 0
        for k in range(before):
            candidate = describe(frames1, frames2, indices, seeds[k])
            runs = near_anchors(candidate[0], candidate[1], strips, starts, box)
            agreeing = _compare(columns, runs, candidate, has_frames, weights)[0]
            seeds[count] = seeds[k]
            count += lanes.count_bits(agreeing) >= min_agreeing + _TRIANGLE_SURPLUS * (not has_frames)
        if count > _SETTLED_SHARE * before:
            break
    return seeds[:count]


@large_subroutine
def link_to_seeds(
    frames1: np.ndarray,
    frames2: np.ndarray,
    indices: np.ndarray,
    strict: np.ndarray,
    seeds: np.ndarray,
    has_frames: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The graph over the strict candidates and the confirmed ones.

    Returns each node's (K,) candidate number and (K,) affine fit from 0 (not confirmed) to 1, the links'
    node numbers (two or three a link, flat), and their (L,) weights.
    """
    columns, numbers, strips, starts, box = arrange_anchors(frames1, frames2, indices, seeds)
    count, order, num_near = len(indices), 2 if has_frames else 3, min(len(seeds), NUM_NEAR)
    nodes, node_of, fits = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.float32)
    links = np.empty(count * _MAX_LINKS * order, np.int32)
    link_weights = np.empty(count * _MAX_LINKS, np.float32)
    weights = np.empty(NUM_NEAR, np.float32)
    num_nodes = num_links = 0
    for m in range(count):
        candidate = describe(frames1, frames2, indices, m)
        runs = near_anchors(candidate[0], candidate[1], strips, starts, box)
        agreeing, pivot, candidate = _compare(columns, runs, candidate, has_frames, weights)
        num_agreeing, fit = lanes.count_bits(agreeing), 0.0
        if num_agreeing >= max(_MIN_CONFIRMING + (not has_frames), _MIN_CONFIRMED_SHARE * num_near):
            fit = _affine_fit(columns, runs, candidate, weights)
        if not (fit > 0 or strict[m]):
            continue
        nodes[num_nodes], node_of[m], fits[num_nodes] = m, num_nodes, fit if fit > 0 else 0.0
        num_nodes += 1
        if num_agreeing < _MIN_LINKED_SHARE * num_near:
            continue
        # Link it to the first few anchors that agree. Until all nodes are known, links name candidates.
        agreeing = agreeing >> _FIRST_LANE | agreeing << NUM_NEAR - _FIRST_LANE
        for _ in range(min(num_agreeing, _MAX_LINKS)):
            lane = (lanes.lowest_bit(agreeing) + _FIRST_LANE) % NUM_NEAR
            agreeing &= agreeing - 1
            anchor = runs[lane // NUM_LANES] + lane % NUM_LANES
            links[num_links * order], links[num_links * order + 1] = m, numbers[anchor]
            link_weights[num_links] = weights[lane]
            if not has_frames:
                links[num_links * order + 2] = numbers[pivot]
                link_weights[num_links] = _angle_affinity(columns, candidate, pivot, anchor)
            num_links += has_frames or anchor != pivot
    for k in range(num_links * order):
        links[k] = node_of[links[k]]
    return nodes[:num_nodes], fits[:num_nodes], links[: num_links * order], link_weights[:num_links]


@leaf
def _affine_fit(columns: np.ndarray, runs: tuple, candidate: tuple, weights: np.ndarray) -> float:
    """1 if a candidate lies just where its agreeing neighbours put it, and 0 or less if too far off."""
    residual, distance = affine_residual(columns, runs, candidate, weights)
    return 1 - residual / (_FIT_PIXELS**2 + _FIT_SHARE_OF_DISTANCE**2 * distance)


@leaf
def _compare(
    columns: np.ndarray, runs: tuple, candidate: tuple, has_frames: bool, weights: np.ndarray
) -> tuple:
    """Write a candidate's (NUM_NEAR,) affinities to its near anchors into `weights`.

    Returns a bit for each anchor that agrees and, as `_best_pivot` does, a pivot and the candidate.
    """
    pivot, agreeing, rule = 0, 0, _BY_FRAMES if has_frames else _BY_TRIANGLES
    if not has_frames:
        pivot, candidate = _best_pivot(columns, runs, candidate)
    for run in range(NUM_STRIPS_SEEN):
        affinity = affinities(columns, runs[run], candidate, rule, has_frames)
        lanes.store(weights, run * NUM_LANES, affinity)
        agreeing |= lanes.positive_bits(affinity) << run * NUM_LANES
    return agreeing, pivot, candidate


@leaf
def _best_pivot(columns: np.ndarray, runs: tuple, candidate: tuple) -> tuple:
    """Without frames, the side from a candidate to one anchor, its pivot, stands in for its matrix.

    Another anchor then agrees when the three form similar triangles in both images. Returns the pivot that
    most agree with, and the candidate with that side's rotation and scale.
    """
    best, pivot, best_count = candidate, 0, -1
    for attempt in range(_NUM_PIVOTS):
        at = runs[attempt % NUM_STRIPS_SEEN] + (5 * attempt + 1) % NUM_LANES  # spread along the runs
        at %= max(columns.shape[1] - NUM_NEAR, 1)  # the padding is no pivot
        dx, dy, du, dv = _side(columns, candidate, at)
        inverse = np.float32(1) / (dx * dx + dy * dy)
        cos, sin = (du * dx + dv * dy) * inverse, (dv * dx - du * dy) * inverse
        trial = (candidate[0], candidate[1], candidate[2], candidate[3], cos, -sin, sin, cos)
        count = 0
        for run in range(NUM_STRIPS_SEEN):
            affinity = affinities(columns, runs[run], trial, _BY_TRIANGLES, False)
            count += lanes.count_bits(lanes.positive_bits(affinity))
        if count > best_count:
            best, pivot, best_count = trial, at, count
    return pivot, best


@leaf
def _side(columns: np.ndarray, candidate: tuple, at: int) -> tuple:
    x1, y1, x2, y2 = columns[0, at], columns[1, at], columns[2, at], columns[3, at]
    return x1 - candidate[0], y1 - candidate[1], x2 - candidate[2], y2 - candidate[3]


@leaf
def _angle_affinity(columns: np.ndarray, candidate: tuple, pivot: int, at: int) -> float:
    side, other = _side(columns, candidate, pivot), _side(columns, candidate, at)
    sines1 = _sines(side[0], side[1], other[0], other[1])
    sines2 = _sines(side[2], side[3], other[2], other[3])
    difference = abs(sines1[0] - sines2[0]) + abs(sines1[1] - sines2[1]) + abs(sines1[2] - sines2[2])
    return math.exp(-difference / _ANGLE_SIGMA)


@leaf
def _sines(ax: float, ay: float, bx: float, by: float) -> tuple[float, float, float]:
    """The signed sines of the angles of the triangle with sides a and b."""
    a, b = math.sqrt(ax * ax + ay * ay) + 1e-6, math.sqrt(bx * bx + by * by) + 1e-6
    c = math.sqrt((ax - bx) ** 2 + (ay - by) ** 2) + 1e-6
    area = ax * by - ay * bx
    return area / (a * b), area / (a * c), area / (b * c)
