"""SIFT's orientations and descriptors (Lowe 2004, sections 5 and 6), in COLMAP's layout.

COLMAP visits each pixel around a keypoint, some 2,000 of them. Here gradients are sampled at fixed places
that turn and grow with the keypoint: on a spiral for its orientation, and on a 16 x 16 grid for its
descriptor. The level is blurred enough for that, sixteen samples are one vector, and weights are constants.
"""

import functools
import math

import numpy as np

from colmap_plugins.extraction.filters import Level
from colmap_plugins.kernels import kernel, leaf
from colmap_plugins.kernels.lanes import (
    NUM_LANES,
    Lanes,
    absolute,
    broadcast,
    copysign,
    floor,
    gather_runs,
    load,
    lowest_bit,
    maximum,
    minimum,
    positive_bits,
    sqrt,
    store,
    total,
    where_positive,
)

_SIDE = NUM_LANES
_NUM_SAMPLES = _SIDE * _SIDE
_GRID = np.arange(_SIDE, dtype=np.float32) - (_SIDE - 1) / 2
# The odd polynomial of degree five that is nearest to arctan on -1 to 1, within 0.0007 radians.
_ATAN_1, _ATAN_3, _ATAN_5 = 0.995354, -0.288679, 0.079331

# The sizes and limits below are COLMAP's, and lengths are in units of the keypoint's scale.
_NUM_ANGLES = 36
_ANGLE_SIGMA, _ANGLE_RADIUS = 1.5, 4.5
_NUM_SMOOTHINGS = 6  # of the histogram, each a mean of three bins
_MIN_PEAK_SHARE = 0.8  # of the highest, for a further orientation
_NUM_CELLS, _CELL_SIDE, _NUM_BINS = 4, 3.0, 8
_MAX_ENTRY = 0.2  # of a unit descriptor, so that no one edge dominates
_NORM = 512
DESCRIPTOR_LENGTH = _NUM_CELLS * _NUM_CELLS * _NUM_BINS

_DESCRIPTOR_STEP = (_NUM_CELLS + 1) * _CELL_SIDE / _SIDE  # outer cells draw on half a cell beyond them
REACH = _DESCRIPTOR_STEP * _SIDE / math.sqrt(2)  # to the grid's corners
_GRID_PLACES = _DESCRIPTOR_STEP * np.reshape(np.meshgrid(_GRID, _GRID), (2, _NUM_SAMPLES))
_SPIRAL_LENGTH = 6 * NUM_LANES  # gives COLMAP's angles to 0.3 degrees, and a grid of 256 does no better


def _spiral() -> tuple[np.ndarray, np.ndarray]:
    """(2, K) places on a sunflower's spiral, and (K,) weights. Weight times density is the Gaussian."""
    numbers, variance = np.arange(_SPIRAL_LENGTH) + 0.5, 2 * _ANGLE_SIGMA**2
    weights = 1 - numbers / _SPIRAL_LENGTH * (1 - math.exp(-(_ANGLE_RADIUS**2) / (2 * variance)))
    radii, angles = np.sqrt(-2 * variance * np.log(weights)), numbers * math.pi * (3 - math.sqrt(5))
    return np.array([radii * np.cos(angles), radii * np.sin(angles)], np.float32), weights.astype(np.float32)


def _cell_weights() -> np.ndarray:
    """(4, 16) along either axis: a tent for each cell, under a Gaussian of half the descriptor's width."""
    cells = _GRID * _DESCRIPTOR_STEP / _CELL_SIDE
    tents = np.maximum(0, 1 - np.abs(cells - np.arange(_NUM_CELLS)[:, None] + (_NUM_CELLS - 1) / 2))
    return (tents * np.exp(-0.5 * (cells / (_NUM_CELLS / 2)) ** 2)).astype(np.float32)


def _smoothing() -> np.ndarray:
    """(13,) the taps of all the smoothings together."""
    return functools.reduce(np.convolve, [np.full(3, 1 / 3, np.float32)] * _NUM_SMOOTHINGS)


(_SPIRAL_PLACES, _SPIRAL_WEIGHTS), _CELL_WEIGHTS, _SMOOTHING = _spiral(), _cell_weights(), _smoothing()


def describe(
    level: Level, points: np.ndarray, max_num_orientations: int, is_root: bool
) -> tuple[np.ndarray, np.ndarray]:
    """From (N, 3) x, y and scale: (M, 4) of those with an angle, and (M, 128) uint8 descriptors.

    With no orientations, each point is described once, upright. `is_root` chooses RootSIFT over L2.
    """
    capacity = len(points) * max(max_num_orientations, 1)
    results = np.empty((capacity, 4), np.float32), np.empty((capacity, DESCRIPTOR_LENGTH), np.uint8)
    scratch = np.empty((2, _NUM_SAMPLES), np.float32), np.empty(_NUM_SAMPLES, np.float32)
    points, angles = np.ascontiguousarray(points, np.float32), np.empty(_NUM_ANGLES, np.float32)
    count = _describe(*level, points, max_num_orientations, is_root, *scratch, angles, *results)
    return results[0][:count], results[1][:count]


@kernel
def _describe(
    level: np.ndarray,
    width: int,
    points: np.ndarray,
    max_num_orientations: int,
    is_root: bool,
    samples: np.ndarray,
    histogram: np.ndarray,
    angles: np.ndarray,
    frames: np.ndarray,
    descriptors: np.ndarray,
) -> int:
    count = 0
    for k in range(len(points)):
        x, y, scale = points[k, 0], points[k, 1], points[k, 2]
        num_angles, angles[0] = 1, 0
        if max_num_orientations:
            _sample_gradients(level, width, x, y, scale, 0.0, _SPIRAL_PLACES, samples)
            num_angles = min(_find_orientations(samples, histogram, angles), max_num_orientations)
        for n in range(num_angles):
            _sample_gradients(level, width, x, y, scale, np.float64(angles[n]), _GRID_PLACES, samples)
            _pool(samples, histogram)
            _normalize(histogram, is_root, descriptors, count)
            frames[count, 0], frames[count, 1], frames[count, 2], frames[count, 3] = x, y, scale, angles[n]
            count += 1
    return count


@leaf
def _mix(first: Lanes, second: Lanes, share: Lanes) -> Lanes:
    return first + (second - first) * share


@leaf
def _sample_gradients(
    level: np.ndarray,
    width: int,
    x: float,
    y: float,
    scale: float,
    angle: float,
    places: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Fill the rows of `samples` with magnitudes, and directions from `angle` in turns of -1/2 to 1/2."""
    (height, stride), cos, sin = level.shape, math.cos(angle), math.sin(angle)
    one, scaled_cos, scaled_sin = broadcast(np.float32(1)), scale * cos, scale * sin
    last_x, last_y = broadcast(np.float32(width - 3)), broadcast(np.float32(height - 3))
    for start in range(0, places.shape[1], NUM_LANES):
        across, down = load(places, start), load(places, places.shape[1] + start)
        xs, ys = across * scaled_cos + x - down * scaled_sin, across * scaled_sin + y + down * scaled_cos
        columns, rows = minimum(maximum(floor(xs), one), last_x), minimum(maximum(floor(ys), one), last_y)
        right, below = xs - columns, ys - rows
        # Central differences at four pixels, interpolated. They take a block of 4 x 4 without its corners.
        _, a1, a2, _ = gather_runs(level, -stride - 1, stride, rows, columns)
        b0, b1, b2, b3 = gather_runs(level, -1, stride, rows, columns)
        c0, c1, c2, c3 = gather_runs(level, stride - 1, stride, rows, columns)
        _, d1, d2, _ = gather_runs(level, 2 * stride - 1, stride, rows, columns)
        gx = _mix(_mix(b2 - b0, b3 - b1, right), _mix(c2 - c0, c3 - c1, right), below)
        gy = _mix(_mix(c1 - a1, c2 - a2, right), _mix(d1 - b1, d2 - b2, right), below)
        # A sample counts up to half a pixel beyond the pixels that have a gradient.
        is_inside = 1.0 - maximum(absolute(right - 0.5), absolute(below - 0.5))
        store(samples, start, where_positive(is_inside, sqrt(gx * gx + gy * gy)))
        store(samples, _NUM_SAMPLES + start, _turns(gx * cos + gy * sin, gy * cos - gx * sin))


@leaf
def _turns(x: Lanes, y: Lanes) -> Lanes:
    """atan2(y, x) over 2 pi."""
    ratio = (absolute(x) - absolute(y)) / (absolute(x) + absolute(y) + 1e-20)
    square = ratio * ratio
    from_y_axis = ratio * ((square * _ATAN_5 + _ATAN_3) * square + _ATAN_1) * (0.5 / math.pi) + 0.125
    return copysign(0.25 - copysign(from_y_axis, x), y)


@leaf
def _find_orientations(samples: np.ndarray, histogram: np.ndarray, angles: np.ndarray) -> int:
    """Put the peaks of the histogram of directions into `angles`, in COLMAP's order, and count them."""
    # Two turns are laid out, so that no index wraps. Bin k has its centre at k + 1/2.
    for start in range(0, 2 * _NUM_ANGLES + 1, NUM_LANES):
        store(histogram, start, broadcast(np.float32(0)))
    for start in range(0, _SPIRAL_LENGTH, NUM_LANES):
        store(samples, start, load(samples, start) * load(_SPIRAL_WEIGHTS, start))
        turns = load(samples, _NUM_SAMPLES + start)
        store(samples, _NUM_SAMPLES + start, turns * float(_NUM_ANGLES) + (_NUM_ANGLES - 0.5))
    for k in range(_SPIRAL_LENGTH):
        weight, position = samples[0, k], samples[1, k]
        index = np.uint32(np.int32(position))
        upper = weight * (position - np.float32(np.int32(position)))
        histogram[index] += weight - upper
        histogram[np.uint32(index + 1)] += upper
    for k in range(_NUM_ANGLES):
        histogram[k] = histogram[k + _NUM_ANGLES] = histogram[k] + histogram[k + _NUM_ANGLES]
        histogram[k + 2 * _NUM_ANGLES] = histogram[k]
    for start in range(0, _NUM_ANGLES + 2, NUM_LANES):  # into `samples`, from the bin before the first
        smooth, first = broadcast(np.float32(0)), _NUM_ANGLES - 1 - _NUM_SMOOTHINGS + start
        for tap in range(len(_SMOOTHING)):
            smooth = smooth + load(histogram, first + tap) * _SMOOTHING[tap]
        store(samples, start, smooth)
    peaks, highest, count = 0, np.float32(0), 0
    for start in range(0, _NUM_ANGLES, NUM_LANES):
        neighbors = maximum(load(samples, start), load(samples, start + 2))
        peaks |= positive_bits(load(samples, start + 1) - neighbors) << start
    remaining = peaks = peaks & (1 << _NUM_ANGLES) - 1
    while remaining:
        highest = max(highest, samples[0, lowest_bit(remaining) + 1])
        remaining &= remaining - 1
    while peaks:
        top = lowest_bit(peaks)
        peaks &= peaks - 1
        before, peak, after = samples[0, top], samples[0, top + 1], samples[0, top + 2]
        centre = top + 0.5 + 0.5 * (after - before) / ((peak - before) + (peak - after))
        angles[count] = centre * (2 * math.pi / _NUM_ANGLES)
        count += peak > _MIN_PEAK_SHARE * highest
    return count


@leaf
def _pool(samples: np.ndarray, histogram: np.ndarray) -> None:
    """Fill `histogram` by cell row, cell column and direction. COLMAP counts directions anticlockwise."""
    zero = broadcast(np.float32(0))
    for direction in range(_NUM_BINS):
        opposite = ((_NUM_BINS - direction) % _NUM_BINS) / _NUM_BINS - 0.5
        first = second = third = fourth = zero
        for row in range(_SIDE):
            turns = load(samples, _NUM_SAMPLES + row * _SIDE)
            distance = absolute(absolute(turns - opposite) - 0.5)
            votes = maximum(1 / _NUM_BINS - distance, zero) * load(samples, row * _SIDE)
            first, second = first + votes * _CELL_WEIGHTS[0, row], second + votes * _CELL_WEIGHTS[1, row]
            third, fourth = third + votes * _CELL_WEIGHTS[2, row], fourth + votes * _CELL_WEIGHTS[3, row]
        for column in range(_NUM_CELLS):
            weights, entry = load(_CELL_WEIGHTS, column * _SIDE), column * _NUM_BINS + direction
            histogram[entry] = total(first * weights)
            histogram[entry + _NUM_CELLS * _NUM_BINS] = total(second * weights)
            histogram[entry + 2 * _NUM_CELLS * _NUM_BINS] = total(third * weights)
            histogram[entry + 3 * _NUM_CELLS * _NUM_BINS] = total(fourth * weights)


@leaf
def _normalize(histogram: np.ndarray, is_root: bool, descriptors: np.ndarray, row: int) -> None:
    squares = sum_of_entries = np.float32(1e-30)  # a flat patch gives zeros
    for k in range(DESCRIPTOR_LENGTH):
        squares += histogram[k] * histogram[k]
    cap = np.float32(_MAX_ENTRY * math.sqrt(squares))
    for k in range(DESCRIPTOR_LENGTH):
        entry = min(histogram[k], cap)
        histogram[k] = entry if is_root else entry * entry
        sum_of_entries += histogram[k]
    factor = np.float32(_NORM * _NORM / sum_of_entries)
    for k in range(DESCRIPTOR_LENGTH):
        descriptors[row, k] = np.int32(min(np.sqrt(histogram[k] * factor) + np.float32(0.5), np.float32(255)))
