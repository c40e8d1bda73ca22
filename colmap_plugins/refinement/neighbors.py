"""Neighbourhoods of candidate matches: each candidate is compared with a fixed number of nearby anchors.

Anchors are kept as (8, capacity) float32 columns of `describe_match`.
"""

import math
from typing import Any

import numpy as np

from colmap_plugins.kernels import lanes, large_subroutine, leaf
from colmap_plugins.kernels.frames import AgreementRule, describe_match, frame_agreement, offsets
from colmap_plugins.kernels.lanes import NUM_LANES

NUM_STRIPS_SEEN = 3  # a candidate's own, and those above and below it
NUM_NEAR = NUM_STRIPS_SEEN * NUM_LANES  # anchors that a candidate is compared with
_BINS = 128  # along each side; finer than the strips of the densest pairs
_PADDING = 1e9  # the x1 of columns past the last anchor, which no keypoint comes near
_WEIGHT_RADIUS = 10.0  # pixels; neighbours within it weigh about alike, so that the nearest cannot dominate
_RIDGE = 0.003  # of the neighbours' spread; it matters only across a row of collinear ones


@leaf
def describe(frames1: np.ndarray, frames2: np.ndarray, indices: np.ndarray, m: int) -> tuple:
    """Candidate m's column."""
    return describe_match(frames1, indices[m, 0], frames2, indices[m, 1])


@large_subroutine
def arrange_anchors(
    frames1: np.ndarray, frames2: np.ndarray, indices: np.ndarray, members: np.ndarray
) -> tuple:
    """Sort these candidates into horizontal strips of equal count in image 1, and along each strip.

    A run of NUM_LANES anchors from each of three strips is then a roughly square neighbourhood, however
    dense the anchors are. Returns their columns, their candidate numbers, and what `near_anchors` needs.
    """
    count = len(members)
    left = top = np.float32(np.inf)
    right = bottom = np.float32(-np.inf)
    for m in members:
        x, y = frames1[indices[m, 0], 0], frames1[indices[m, 0], 1]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    box = (left, np.float32(_BINS / (right - left + 1.0)), top, np.float32(_BINS / (bottom - top + 1.0)))
    num_strips = max(NUM_STRIPS_SEEN, min(int(math.sqrt(count * NUM_STRIPS_SEEN / NUM_LANES)), _BINS))
    strips, starts = np.zeros(_BINS, np.int32), np.zeros(num_strips * _BINS + 1, np.int32)
    for m in members:
        strips[_bin(frames1[indices[m, 0], 1], box[2], box[3])] += 1
    above = 0
    for row in range(_BINS):
        strips[row], above = (
            min((above + strips[row] // 2) * num_strips // count, num_strips - 1),
            above + strips[row],
        )
    cells = np.empty(count, np.int32)
    for k in range(count):
        x, y = frames1[indices[members[k], 0], 0], frames1[indices[members[k], 0], 1]
        cells[k] = strips[_bin(y, box[2], box[3])] * _BINS + _bin(x, box[0], box[1])
        starts[cells[k]] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    columns, numbers = np.zeros((8, count + NUM_NEAR), np.float32), np.zeros(count + NUM_NEAR, np.int32)
    for at in range(count, count + NUM_NEAR):
        columns[0, at] = _PADDING
    for k in range(count):
        starts[cells[k]] -= 1
        at, column = starts[cells[k]], describe(frames1, frames2, indices, members[k])
        numbers[at] = members[k]
        for row in range(8):
            columns[row, at] = column[row]
    return columns, numbers, strips, starts, box


@leaf
def _bin(value: float, origin: float, scale: float) -> int:
    return int(min(max((value - origin) * scale, 0.0), _BINS - 1.0))


@leaf
def near_anchors(
    x: float, y: float, strips: np.ndarray, starts: np.ndarray, box: tuple
) -> tuple[int, int, int]:
    """Where three disjoint runs of anchors around a point of image 1 begin."""
    if starts[len(starts) - 1] <= NUM_NEAR:
        return 0, NUM_LANES, 2 * NUM_LANES
    first = min(max(strips[_bin(y, box[2], box[3])] - 1, 0), len(starts) // _BINS - NUM_STRIPS_SEEN) * _BINS
    column = _bin(x, box[0], box[1])
    upper = _run_start(starts, first, column, 0)
    middle = _run_start(starts, first + _BINS, column, upper + NUM_LANES)
    return upper, middle, _run_start(starts, first + 2 * _BINS, column, middle + NUM_LANES)


@leaf
def _run_start(starts: np.ndarray, strip: int, column: int, least: int) -> int:
    centred = starts[strip + column] - NUM_LANES // 2
    return max(min(centred, starts[strip + _BINS] - NUM_LANES), starts[strip], least)


@leaf
def affinities(columns: np.ndarray, at: int, candidate: tuple, rule: AgreementRule, has_frames: bool) -> Any:
    """Lanes from 0 to 1: how well a candidate agrees with a run of anchors, and 0 for the padding."""
    affinity, distance1, _ = frame_agreement(columns, at, candidate, rule, has_frames)
    return lanes.where_positive((_PADDING / 2) ** 2 - distance1, affinity)


@leaf
def affine_residual(
    columns: np.ndarray, runs: tuple, candidate: tuple, weights: np.ndarray
) -> tuple[float, float]:
    """The squared residual in image 2 under a local affine fit, and the neighbours' squared distance.

    Near neighbours weigh most. The candidate's own matrix settles what collinear neighbours leave open.
    """
    s = sx = sy = su = sv = sxx = sxy = syy = sxu = syu = sxv = syv = spread = lanes.broadcast(0.0)
    for run in range(NUM_STRIPS_SEEN):
        dx, dy, du, dv = offsets(columns, runs[run], candidate)
        distance = du * du + dv * dv
        w = lanes.load(weights, run * NUM_LANES) / (distance + _WEIGHT_RADIUS**2)
        w = w * w
        du, dv = du - dx * candidate[4] - dy * candidate[5], dv - dx * candidate[6] - dy * candidate[7]
        wx, wy = w * dx, w * dy
        s, sx, sy, su, sv, spread = s + w, sx + wx, sy + wy, su + w * du, sv + w * dv, spread + w * distance
        sxx, sxy, syy = sxx + wx * dx, sxy + wx * dy, syy + wy * dy
        sxu, syu, sxv, syv = sxu + wx * du, syu + wy * du, sxv + wx * dv, syv + wy * dv
    scale = np.float32(1) / lanes.total(s)
    x = lanes.total(sx) * scale
    y = lanes.total(sy) * scale
    u = lanes.total(su) * scale
    v = lanes.total(sv) * scale
    xx, xy, yy = lanes.total(sxx) * scale, lanes.total(sxy) * scale - x * y, lanes.total(syy) * scale
    ridge = np.float32(_RIDGE) * (xx + yy)
    xx, yy = xx - x * x + ridge, yy - y * y + ridge
    # The fit at the origin: the mean residual, less its covariance with position times (p, q).
    inverse = np.float32(1) / (xx * yy - xy * xy)
    p, q = (yy * x - xy * y) * inverse, (xx * y - xy * x) * inverse
    gain = np.float32(1) + p * x + q * y
    u = u * gain - lanes.total(sxu * p + syu * q) * scale
    v = v * gain - lanes.total(sxv * p + syv * q) * scale
    return u * u + v * v, lanes.total(spread) * scale
