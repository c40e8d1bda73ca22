"""Corresponding patches of two roughly aligned images (Nowak and Jurie, CVPR 2007).

Each image is resampled once per patch size, so that a patch is always 8 x 8 steps. Searching for a
patch and describing it then cost the same at every size.
"""

from typing import NamedTuple

import cv2
import numpy as np

from colmap_plugins.kernels import kernel

# Steps along an image's side. Patches thus span an eighth to a half of the image.
LEVEL_SIDES = (64, 45, 32, 23, 16)
_PATCH = 8  # Steps along a patch's side, two for each of its cells.
_RADIUS = 8  # The search reaches one patch width in every direction.
_PITCH = _PATCH + 2 * _RADIUS
_CELLS = 4  # Along a patch's side, as in SIFT's descriptor.
_ORIENTATIONS = 8  # Of a cell's histogram, as in SIFT's descriptor.
_GRADIENT_LENGTH = _CELLS * _CELLS * _ORIENTATIONS
_SUMMARIES = 4  # A channel's mean, least and greatest tone, and their range
_PLACEMENT = 5  # Geometry columns before the residuals
_CELL_WINDOW = np.array([1, 3, 3, 1], np.float32) / 8  # SIFT's triangular weights, for cells of two steps


class Level(NamedTuple):
    """An image of S x S steps. Entry [y, x] describes the patch or cell whose top left step that is."""

    grey: np.ndarray  # (S, S) float32
    inverse_contrast: np.ndarray  # (S, S) float32: 1 / a patch's standard deviation
    gradients: np.ndarray  # (S, S, 8) uint8: the square root of a cell's orientation histogram
    tones: np.ndarray  # (S, S, 1 or 3) uint8: a cell's mean grey, or mean colour in CIELAB


def build_pyramid(image: np.ndarray, colour: bool) -> list[Level]:
    """The levels of an (H, W, 3) RGB or (H, W) grey uint8 image, stretched to a square."""
    image = cv2.resize(image, (2 * LEVEL_SIDES[0],) * 2, interpolation=cv2.INTER_AREA)
    if image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    tones = cv2.resize(image if colour else grey, (LEVEL_SIDES[0],) * 2, interpolation=cv2.INTER_AREA)
    if colour:
        tones = cv2.cvtColor(tones, cv2.COLOR_RGB2Lab)
    levels = []
    for side in LEVEL_SIDES:
        # No step shrinks by more than half, so that linear interpolation averages enough.
        grey, tones = cv2.resize(grey, (2 * side, 2 * side)), cv2.resize(tones, (side, side))
        histograms = np.zeros((side, side, _ORIENTATIONS), np.float32)
        slopes = (cv2.Sobel(grey, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
        magnitude, angle = cv2.cartToPolar(*slopes)
        _add_gradients(magnitude, angle, histograms)
        steps = cv2.resize(grey, (side, side))
        mean, square = (cv2.blur(power, (_PATCH, _PATCH), anchor=(0, 0)) for power in (steps, steps**2))
        levels.append(
            Level(
                steps,
                1 / np.sqrt(square - mean**2 + 1),  # One grey level of noise keeps flat patches finite.
                cv2.convertScaleAbs(np.sqrt(_pool(histograms)), alpha=12),
                cv2.convertScaleAbs(_pool(tones)).reshape(side, side, -1),
            )
        )
    return levels


def sample_patches(count: int, random: np.random.Generator) -> list[np.ndarray]:
    """Random patches, about equally many of each size: per level, (n, 2) distinct corners as x, y."""
    patches = []
    for remaining, side in enumerate(reversed(LEVEL_SIDES)):
        positions = side - _PATCH + 1
        share = min(count // (len(LEVEL_SIDES) - remaining), positions**2)
        chosen = np.sort(random.choice(positions**2, share, replace=False))
        patches.append(np.column_stack([chosen % positions, chosen // positions]))
        count -= share
    return patches[::-1]


def correspond(
    pyramid1: list[Level], pyramid2: list[Level], patches: list[np.ndarray], residuals: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Look for each image's `patches` in the other image, and describe both ends of what is found.

    Returns (K, D) uint8 descriptors of the patches and of their matches, and (K, G) float32 geometry.
    That is the patch's x, y and size, and how far across and down its match lies, all in image sides.
    With `residuals` there follow their correlation and the distance between each part of the descriptors.
    """
    count, channels = 2 * sum(map(len, patches)), pyramid1[0].tones.shape[2]
    parts = [_GRADIENT_LENGTH, _CELLS * _CELLS * channels, _ORIENTATIONS] + [1] * _SUMMARIES * channels
    appearance = np.empty((2, count, sum(parts)), np.uint8)
    geometry = np.empty((count, _PLACEMENT + 1 + len(parts)), np.float32)
    template, window, products = np.zeros((3, _PITCH * _PITCH), np.float32)
    start = 0
    for sources, targets in (pyramid1, pyramid2), (pyramid2, pyramid1):
        for source, target, corners in zip(sources, targets, patches, strict=True):
            rows = slice(start, start + len(corners))
            found = np.empty_like(corners)
            images = source.grey, source.inverse_contrast, target.grey, target.inverse_contrast
            _search(*images, corners, template, window, products, found, geometry[rows])
            _describe(source.gradients, source.tones, corners, appearance[0, rows])
            _describe(target.gradients, target.tones, found, appearance[1, rows])
            start = rows.stop
    if not residuals:
        return appearance[0], appearance[1], geometry[:, :_PLACEMENT]
    _measure_residuals(appearance[0], appearance[1], np.cumsum([0, *parts]), geometry)
    return appearance[0], appearance[1], geometry


def _pool(values: np.ndarray) -> np.ndarray:
    return cv2.sepFilter2D(values, -1, _CELL_WINDOW, _CELL_WINDOW, anchor=(1, 1))


@kernel
def _add_gradients(magnitude: np.ndarray, angle: np.ndarray, histograms: np.ndarray) -> None:
    """Share each pixel's gradient between the two nearest orientations of its step."""
    for y in range(magnitude.shape[0]):
        for x in range(magnitude.shape[1]):
            position = angle[y, x] * np.float32(_ORIENTATIONS / (2 * np.pi))
            lower = int(position)
            upper_share = magnitude[y, x] * (position - np.float32(lower))
            histograms[y >> 1, x >> 1, lower % _ORIENTATIONS] += magnitude[y, x] - upper_share
            histograms[y >> 1, x >> 1, (lower + 1) % _ORIENTATIONS] += upper_share


@kernel
def _search(
    source: np.ndarray,
    source_scale: np.ndarray,
    target: np.ndarray,
    target_scale: np.ndarray,
    corners: np.ndarray,
    template: np.ndarray,
    window: np.ndarray,
    products: np.ndarray,
    found: np.ndarray,
    geometry: np.ndarray,
) -> None:
    """Find each patch's best normalised cross-correlation near its own position in `target`."""
    side = len(source)
    for k in range(len(corners)):
        x, y = corners[k, 0], corners[k, 1]
        left, top = max(x - _RADIUS, 0), max(y - _RADIUS, 0)
        width = min(x + _RADIUS, side - _PATCH) - left + 1
        height = min(y + _RADIUS, side - _PATCH) - top + 1
        mean = np.float32(0)
        for i in range(_PATCH * _PATCH):
            template[i] = source[np.uint64(y + i // _PATCH), np.uint64(x + i % _PATCH)]
            mean += template[i] / np.float32(_PATCH * _PATCH)
        for i in range(_PATCH * _PATCH):
            template[i] -= mean
        for v in range(height + _PATCH - 1):
            for u in range(width + _PATCH - 1):
                window[np.uint64(v * _PITCH + u)] = target[np.uint64(top + v), np.uint64(left + u)]

        # Rows laid end to end make one long loop that vectorises; sums that wrap round are never read.
        for i in range(height * _PITCH):
            products[i] = 0
        for v in range(_PATCH):
            t, w = template[v * _PATCH :], window[v * _PITCH :]
            t0, t1, t2, t3, t4, t5, t6, t7 = t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7]
            for i in range(height * _PITCH):
                left_half = t0 * w[i] + t1 * w[i + 1] + t2 * w[i + 2] + t3 * w[i + 3]
                products[i] += left_half + t4 * w[i + 4] + t5 * w[i + 5] + t6 * w[i + 6] + t7 * w[i + 7]

        best_u, best_v = x - left, y - top  # A tie, as between flat patches, stays in place.
        best = products[best_v * _PITCH + best_u] * target_scale[y, x]
        for v in range(height):
            for u in range(width):
                scale = target_scale[np.uint64(top + v), np.uint64(left + u)]
                score = products[np.uint64(v * _PITCH + u)] * scale
                if score > best:
                    best, best_u, best_v = score, u, v
        found[k, 0], found[k, 1] = left + best_u, top + best_v
        geometry[k, 0], geometry[k, 1] = (x + _PATCH / 2) / side, (y + _PATCH / 2) / side
        geometry[k, 2] = _PATCH / side
        geometry[k, 3], geometry[k, 4] = abs(found[k, 0] - x) / side, abs(found[k, 1] - y) / side
        geometry[k, _PLACEMENT] = best * source_scale[y, x] / (_PATCH * _PATCH)


@kernel
def _describe(gradients: np.ndarray, tones: np.ndarray, corners: np.ndarray, descriptors: np.ndarray) -> None:
    """Upright RootSIFT, each cell's tones, then orientations and tones over the whole patch."""
    cells, channels = _CELLS * _CELLS, tones.shape[2]
    pooled = _GRADIENT_LENGTH + cells * channels
    for k in range(len(corners)):
        for cell in range(cells):
            x = np.uint64(corners[k, 0] + cell % _CELLS * (_PATCH // _CELLS))
            y = np.uint64(corners[k, 1] + cell // _CELLS * (_PATCH // _CELLS))
            for i in range(_ORIENTATIONS):
                descriptors[k, cell * _ORIENTATIONS + i] = gradients[y, x, i]
            for i in range(channels):
                descriptors[k, np.uint64(_GRADIENT_LENGTH + i * cells + cell)] = tones[y, x, i]

        energy = np.float32(_GRADIENT_LENGTH * 64)  # A floor, so that noise in flat patches stays small.
        for i in range(_GRADIENT_LENGTH):
            energy += np.float32(descriptors[k, i]) * np.float32(descriptors[k, i])
        scale = np.float32(512) / np.sqrt(energy)
        for i in range(_GRADIENT_LENGTH):
            descriptors[k, i] = np.int32(min(np.float32(descriptors[k, i]) * scale, np.float32(255)))

        # A test reads one dimension, so what survives a turn of the object needs dimensions of its own.
        for i in range(_ORIENTATIONS):
            total = 0
            for cell in range(cells):
                total += descriptors[k, cell * _ORIENTATIONS + i]
            descriptors[k, pooled + i] = total // cells
        for i in range(channels):
            total, least, greatest = 0, 255, 0
            for cell in range(cells):
                tone = descriptors[k, np.uint64(_GRADIENT_LENGTH + i * cells + cell)]
                total, least, greatest = total + tone, min(least, tone), max(greatest, tone)
            first = pooled + _ORIENTATIONS + i * _SUMMARIES
            descriptors[k, first], descriptors[k, first + 1] = total // cells, least
            descriptors[k, first + 2], descriptors[k, first + 3] = greatest, greatest - least


@kernel
def _measure_residuals(
    appearance1: np.ndarray, appearance2: np.ndarray, edges: np.ndarray, geometry: np.ndarray
) -> None:
    """The L1 distance between the descriptors within each part, edges[part]:edges[part + 1]."""
    for k in range(len(geometry)):
        for part in range(len(edges) - 1):
            total = np.float32(0)
            for i in range(np.uint64(edges[part]), np.uint64(edges[part + 1])):
                total += abs(np.float32(appearance1[k, i]) - np.float32(appearance2[k, i]))
            geometry[k, _PLACEMENT + 1 + part] = total
