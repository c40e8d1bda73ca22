"""Blurring and doubling in one separable filter. Edges repeat outwards.

OpenCV's blur takes 1.5 times as long, and it would have to double a photo first and then blur four times the
pixels with twice the taps.
"""

import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, leaf
from colmap_plugins.kernels.lanes import NUM_LANES, Lanes, broadcast, load, store, store_interleaved

_REACH = 4.0  # sigmas, as in COLMAP; stopping at 3 moves or loses 2% more of its extrema
_BLOCK = 2 * NUM_LANES  # columns filtered at once, which hides the latency of each sum
_CACHE_LINE = 16  # floats

# A filter is (2, T) float32: for two neighbouring results, the weights of T source pixels in a row. The one
# under the first result is number (T - 1) // 2.

#: Doubles a blurred level: each pixel, and the polynomial through eight at the point halfway to the next.
INTERPOLATION = np.array([[0, 0, 0, 2048, 0, 0, 0, 0], [-5, 49, -245, 1225, 1225, -245, 49, -5]], "f4") / 2048


def _gaussian(variance: float) -> np.ndarray:
    reach = math.ceil(_REACH * math.sqrt(variance))
    taps = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variance))
    return taps / taps.sum()


@functools.lru_cache(64)
def blurring(variance: float) -> np.ndarray:
    return np.array([[*_gaussian(variance), 0], [0, *_gaussian(variance)]], np.float32)


@functools.lru_cache(64)
def doubling(variance: float) -> np.ndarray:
    """Linear interpolation and then a blur, whose variance is in the doubled pixels."""
    taps = np.convolve(_gaussian(variance), (0.5, 1.0, 0.5))
    if len(taps) // 2 % 2:  # the outermost taps fall between the source's pixels
        return np.array([[*taps[1::2], 0], taps[::2]], np.float32)
    return np.array([taps[::2], [0, *taps[1::2]]], np.float32)


class Level(NamedTuple):
    values: np.ndarray  # (height, stride) float32, whose columns from `width` on mean nothing
    width: int


class Canvas:
    """Memory for levels, which serves one photo after another. Fresh pages are slow to get."""

    def __init__(self) -> None:
        self._memory: dict[Hashable, np.ndarray] = {}

    def level(self, key: Hashable, height: int, width: int) -> Level:
        """It overwrites any earlier level with that key."""
        # Rows are whole blocks, even doubled, and one cache line, so that they use different cache sets.
        stride = math.ceil(width / (2 * _BLOCK)) * 2 * _BLOCK + _CACHE_LINE
        if len(self._memory.get(key, ())) < height * stride:
            memory = np.zeros(height * stride + _CACHE_LINE, np.float32)
            self._memory[key] = memory[-memory.ctypes.data // 4 % _CACHE_LINE :]
        return Level(self._memory[key][: height * stride].reshape(height, stride), width)


def apply_filter(source: Level, result: Level, weights: np.ndarray, first_row: int = 0) -> None:
    """The result is as wide as the source, or twice as wide, or that and a pixel. `first_row` is even."""
    num_taps, doubles = weights.shape[1], result.width > source.width
    rows = np.empty((2, source.values.shape[1] + _BLOCK * (num_taps // _BLOCK + 3)), np.float32)
    _convolve(*source, weights, doubles, rows, np.empty(num_taps, np.intp), *result, first_row)


@leaf
def _two_sums(values: np.ndarray, offset: int, starts: np.ndarray, weights: np.ndarray) -> tuple[Lanes, ...]:
    """For one block of columns, the sums under both rows of `weights`, which share each load."""
    first_left = first_right = second_left = second_right = broadcast(np.float32(0))
    for tap in range(len(starts)):
        left, right = load(values, offset + starts[tap]), load(values, offset + starts[tap] + NUM_LANES)
        first, second = weights[0, tap], weights[1, tap]
        first_left, first_right = first_left + left * first, first_right + right * first
        second_left, second_right = second_left + left * second, second_right + right * second
    return first_left, first_right, second_left, second_right


@leaf
def _symmetric_sum(values: np.ndarray, centre: int, weights: np.ndarray, reach: int) -> tuple[Lanes, Lanes]:
    """For one block of columns, the sum along the row under the first row of `weights`."""
    left, right = (
        load(values, centre) * weights[0, reach],
        load(values, centre + NUM_LANES) * weights[0, reach],
    )
    for step in range(1, reach + 1):
        before, after, weight = centre - step, centre + step, weights[0, np.uintp(reach + step)]
        left = left + (load(values, before) + load(values, after)) * weight
        right = right + (load(values, before + NUM_LANES) + load(values, after + NUM_LANES)) * weight
    return left, right


@kernel
def _convolve(
    source: np.ndarray,
    width: int,
    weights: np.ndarray,
    doubles: bool,
    rows: np.ndarray,
    starts: np.ndarray,
    result: np.ndarray,
    result_width: int,
    first_row: int,
) -> None:
    """Down the columns into two `rows`, and then along each of those."""
    num_taps, row_stride = len(starts), rows.shape[1]
    reach = (num_taps - 1) // 2
    # Room for the left edge's copies, and then up to the start of a cache line.
    margin = reach + (-(np.intp(rows.ctypes.data) // 4 + reach)) % _CACHE_LINE
    for y in range(0, len(result), 2):
        for tap in range(num_taps):
            starts[tap] = (
                min(max(((first_row + y) >> doubles) + tap - reach, 0), len(source) - 1) * source.shape[1]
            )
        for x in range(0, width, _BLOCK):
            sums = _two_sums(source, x, starts, weights)
            store(rows, margin + x, sums[0])
            store(rows, margin + x + NUM_LANES, sums[1])
            store(rows, row_stride + margin + x, sums[2])
            store(rows, row_stride + margin + x + NUM_LANES, sums[3])
        for tap in range(num_taps):
            starts[tap] = margin + tap - reach
        for row in range(min(2, len(result) - y)):
            for x in range(margin):
                rows[row, x] = rows[row, margin]
            for x in range(margin + width, row_stride):
                rows[row, x] = rows[row, margin + width - 1]
            for x in range(0, (result_width + doubles) >> doubles, _BLOCK):
                offset, start = row * row_stride + x, (y + row) * result.shape[1] + (x << doubles)
                if doubles:
                    sums = _two_sums(rows, offset, starts, weights)
                    store_interleaved(result, start, sums[0], sums[2])
                    store_interleaved(result, start + _BLOCK, sums[1], sums[3])
                else:
                    left, right = _symmetric_sum(rows, offset + margin, weights, reach)
                    store(result, start, left)
                    store(result, start + NUM_LANES, right)
