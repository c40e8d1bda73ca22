"""Extrema of the difference of Gaussians, located between pixels and scales (Lowe 2004, 3.1 and 4)."""

from collections.abc import Sequence

import numpy as np

from colmap_plugins.extraction.filters import Level
from colmap_plugins.kernels import kernel, leaf
from colmap_plugins.kernels.lanes import (
    NUM_LANES,
    Lanes,
    broadcast,
    load,
    lowest_bit,
    maximum,
    minimum,
    positive_bits,
    prefetch,
)

Levels = tuple[np.ndarray, ...]  # the values of a stack
Bounds = tuple[Lanes, Lanes]  # the least and the greatest

# These four are COLMAP's.
_SAMPLE_SHARE = 0.8  # of the threshold, which a sample must reach before its peak is located
_MAX_FITS = 5
_MOVE_OFFSET = 0.6  # pixels from its sample, beyond which a peak is fitted again at the next one
_MAX_OFFSET = 1.5  # pixels or levels
_ROWS_OF_ROOM = 8  # each call has room for an extremum in every pixel of so many rows, and resumes when full


def find_extrema(
    stack: Sequence[Level], rows: range, peak_threshold: float, edge_threshold: float
) -> np.ndarray:
    """In these rows of the middle one of four levels' three differences.

    Returns (N, 4) float32 in row order: x, y, the offset in levels, and the contrast.
    """
    levels, width = tuple(level.values for level in stack), stack[0].width
    thresholds = float(peak_threshold), (edge_threshold + 1) ** 2 / edge_threshold
    row, end_row = max(rows.start, 1), min(rows.stop, len(levels[0]) - 1)
    parts, blocks = [np.empty((0, 4), np.float32)], np.empty((width // NUM_LANES + 1, 2), np.int64)
    while row < end_row:
        found = np.empty((_ROWS_OF_ROOM * width, 4), np.float32)
        row, count = _scan(levels, width, row, end_row, *thresholds, blocks, found)
        parts.append(found[:count])
    return np.concatenate(parts)


@leaf
def _differences(levels: Levels, scale: int, position: int) -> Lanes:
    """Differences of Gaussians at the scale -1, 0 or 1."""
    return load(levels[scale + 2], position) - load(levels[scale + 1], position)


@leaf
def _widen(bounds: Bounds, levels: Levels, scale: int, position: int, step: int) -> Bounds:
    """To take in the differences one step to either side."""
    before, after = _differences(levels, scale, position - step), _differences(levels, scale, position + step)
    return minimum(bounds[0], minimum(before, after)), maximum(bounds[1], maximum(before, after))


@leaf
def _widen_to_ring(bounds: Bounds, levels: Levels, scale: int, position: int) -> Bounds:
    stride = levels[0].shape[1]
    bounds = _widen(_widen(bounds, levels, scale, position, 1), levels, scale, position, stride - 1)
    return _widen(_widen(bounds, levels, scale, position, stride), levels, scale, position, stride + 1)


@leaf
def _widen_to_scales(bounds: Bounds, levels: Levels, position: int) -> Bounds:
    finer, coarser = _differences(levels, -1, position), _differences(levels, 1, position)
    return minimum(bounds[0], minimum(finer, coarser)), maximum(bounds[1], maximum(finer, coarser))


@leaf
def _outside(bounds: Bounds, levels: Levels, position: int) -> int:
    """A bit for each lane whose difference lies outside its bounds."""
    values = _differences(levels, 0, position)
    return positive_bits(maximum(values - bounds[1], bounds[0] - values))


@kernel
def _scan(
    levels: Levels,
    width: int,
    first_row: int,
    end_row: int,
    peak_threshold: float,
    max_curvature_score: float,
    blocks: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int]:
    """Returns the row at which to go on, and how many extrema were found.

    A row's blocks of pixels are sifted by ever more neighbours. `blocks` lists the positions and lanes that
    remain, since a branch on each would be mispredicted, and double the time.
    """
    stride, count = levels[0].shape[1], 0
    least = broadcast(np.float32(_SAMPLE_SHARE * peak_threshold))
    weak = 0.0 - least, least
    for y in range(first_row, end_row):
        if count + width > len(found):
            return y, count
        num_blocks = num_left = 0
        for position in range(y * stride, y * stride + width, NUM_LANES):
            for index in range(4):  # the next row is needed at scattered places, before its turn
                prefetch(levels[index], position + 2 * stride)
            bits = _outside(_widen_to_scales(weak, levels, position), levels, position)
            blocks[np.uintp(num_blocks), 0], blocks[np.uintp(num_blocks), 1] = position, bits
            num_blocks += bits != 0
        for k in range(num_blocks):
            position = blocks[np.uintp(num_left), 0] = blocks[k, 0]
            bits = blocks[k, 1] & _outside(_widen_to_ring(weak, levels, 0, position), levels, position)
            blocks[np.uintp(num_left), 1] = bits
            num_left += bits != 0
        for k in range(num_left):
            position = blocks[k, 0]
            bounds = _widen_to_ring(_widen_to_ring(weak, levels, -1, position), levels, 1, position)
            bits = blocks[k, 1] & _outside(bounds, levels, position)
            while bits:
                x = position - y * stride + lowest_bit(bits)
                bits &= bits - 1
                if 0 < x < width - 1:
                    peak = _fit_peak(levels, width, y, x, max_curvature_score)
                    if peak[3] > peak_threshold:
                        found[count, 0], found[count, 1], found[count, 2], found[count, 3] = peak
                        count += 1
    return end_row, count


@leaf
def _at(levels: Levels, scale: int, y: int, x: int) -> float:
    row, column = np.uintp(y), np.uintp(x)  # spares Numba's test for a negative index
    return levels[scale + 2][row, column] - levels[scale + 1][row, column]


@leaf
def _slopes(levels: Levels, scale: int, y: int, x: int) -> tuple[float, float]:
    along = _at(levels, scale, y, x + 1) - _at(levels, scale, y, x - 1)
    return 0.5 * along, 0.5 * (_at(levels, scale, y + 1, x) - _at(levels, scale, y - 1, x))


@leaf
def _fit_peak(levels: Levels, width: int, y: int, x: int, max_curvature_score: float) -> tuple[float, ...]:
    """The vertex of the local quadratic: x, y, scale, and contrast, which is 0 if refused."""
    height, step_x, step_y = len(levels[0]), 0, 0
    for _ in range(_MAX_FITS):
        x, y = x + step_x, y + step_y
        value, finer, coarser = _at(levels, 0, y, x), _at(levels, -1, y, x), _at(levels, 1, y, x)
        (gx, gy), gs = _slopes(levels, 0, y, x), 0.5 * (coarser - finer)
        xx = _at(levels, 0, y, x + 1) + _at(levels, 0, y, x - 1) - 2.0 * value
        yy = _at(levels, 0, y + 1, x) + _at(levels, 0, y - 1, x) - 2.0 * value
        ss = coarser + finer - 2.0 * value
        falling = _at(levels, 0, y + 1, x + 1) + _at(levels, 0, y - 1, x - 1)
        xy = 0.25 * (falling - _at(levels, 0, y + 1, x - 1) - _at(levels, 0, y - 1, x + 1))
        above, below = _slopes(levels, 1, y, x), _slopes(levels, -1, y, x)
        xs, ys = 0.5 * (above[0] - below[0]), 0.5 * (above[1] - below[1])
        # The Hessian's cofactors. A singular one gives NaN or infinity, which the tests below refuse.
        cxx, cyy, css = yy * ss - ys * ys, xx * ss - xs * xs, xx * yy - xy * xy
        cxy, cxs, cys = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys
        factor = -1 / (xx * cxx + xy * cxy + xs * cxs)
        dx, dy = factor * (cxx * gx + cxy * gy + cxs * gs), factor * (cxy * gx + cyy * gy + cys * gs)
        ds = factor * (cxs * gx + cys * gy + css * gs)
        step_x = int(dx > _MOVE_OFFSET and x < width - 2) - int(dx < -_MOVE_OFFSET and x > 1)
        step_y = int(dy > _MOVE_OFFSET and y < height - 2) - int(dy < -_MOVE_OFFSET and y > 1)
        if step_x == 0 and step_y == 0:
            break
    is_blob = (xx + yy) * (xx + yy) < max_curvature_score * css  # and not an edge or a saddle
    is_near = abs(dx) < _MAX_OFFSET and abs(dy) < _MAX_OFFSET and abs(ds) < _MAX_OFFSET
    is_inside = 0 <= x + dx <= width - 1 and 0 <= y + dy <= height - 1
    contrast = abs(value + 0.5 * (gx * dx + gy * dy + gs * ds))
    return x + dx, y + dy, ds, contrast if is_blob and is_near and is_inside else 0.0
