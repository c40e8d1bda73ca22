"""SIFT's Gaussian scale space (Lowe 2004, section 3), in which the doubled octave comes last, or never.

COLMAP doubles the photo, and blurs each level from the one before. Here the photo's own octave is made from
the photo, with the blur that the doubled one would have passed on. An octave's last levels would need the
widest filters, but they are as blurred as the first ones of the next, and so are interpolated from those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from colmap_plugins.extraction.filters import INTERPOLATION, Canvas, Level, apply_filter, blurring, doubling

BASE_SIGMA = 1.6  # of each octave's first level, in its own pixels
BYTES_PER_PIXEL = 90  # of a canvas, with the doubled octave and three levels to an octave
MIN_SIDE = 4  # pixels; an interpolated gradient needs as many
_PHOTO_SIGMA = 0.5  # the blur that a photo is taken to have already


class Stack(NamedTuple):
    """Four neighbouring levels. Extrema are sought in the middle one of their three differences."""

    levels: tuple[Level, ...]
    pixel_size: float  # in the photo's pixels
    sigma: float  # of the second level, on which features are described, in its own pixels


def coarse_to_fine(
    pixels: np.ndarray,
    first_octave: int,
    num_octaves: int,
    resolution: int,
    canvas: Canvas,
    added_variance: float,
) -> Iterator[Stack]:
    """From (H, W) uint8 or uint16. The doubled octave's levels are made only as they are asked for.

    A stack's second level lasts until the canvas is used again, and the others until the next stack.
    """
    sigmas = [BASE_SIGMA * 2 ** (index / resolution) for index in range(resolution + 3)]
    own_octave, is_doubled = max(first_octave, 0), first_octave < 0
    photo_variance = _PHOTO_SIGMA**2 - added_variance
    if min((sampled := _halved(pixels, own_octave)).shape) < MIN_SIDE:
        return
    photo = canvas.level("photo", *sampled.shape)
    np.multiply(sampled, np.float32(1 / np.iinfo(pixels.dtype).max), out=photo.values[:, : photo.width])
    octaves: list[list[Level]] = []  # of each, the levels up to the one that is halved for the next
    for octave in range(num_octaves - is_doubled):
        if min(shape := (len(sampled) >> octave, photo.width >> octave)) < MIN_SIDE:
            break
        levels = [canvas.level((octave, k), *shape) for k in range(resolution + 1)]
        if octaves:
            levels[0].values[:, : shape[1]] = _halved(octaves[-1][-1].values, 1)[:, : shape[1]]
        else:  # doubling adds a variance of 1/8, which COLMAP does not count
            variance = BASE_SIGMA**2 - photo_variance / 4**own_octave + is_doubled / 8
            apply_filter(photo, levels[0], blurring(variance))
        for k in range(1, len(levels)):
            apply_filter(levels[k - 1], levels[k], blurring(sigmas[k] ** 2 - sigmas[k - 1] ** 2))
        octaves.append(levels)

    coarser: list[Level] = []
    for octave, first_levels in reversed([*enumerate(octaves)]):
        levels = [*first_levels]
        for k in resolution + 1, resolution + 2:
            levels.append(canvas.level(k, len(levels[0].values), levels[0].width))
            if k - resolution < len(coarser):
                apply_filter(coarser[k - resolution], levels[k], INTERPOLATION)
            else:
                apply_filter(levels[k - 1], levels[k], blurring(sigmas[k] ** 2 - sigmas[k - 1] ** 2))
        for k in reversed(range(resolution)):
            yield Stack(tuple(levels[k : k + 4]), 2.0 ** (own_octave + octave), sigmas[k + 1])
        coarser = first_levels

    levels = []
    for k in reversed(range(len(sigmas) if is_doubled else 0)):
        key = k + 4 if resolution < k + 4 < len(sigmas) else k  # the last two levels are done with by then
        levels = [canvas.level(key, 2 * len(sampled), 2 * photo.width), *levels[:3]]
        if 0 <= k - resolution < len(coarser):
            apply_filter(coarser[k - resolution], levels[0], INTERPOLATION)
        else:
            apply_filter(photo, levels[0], doubling(sigmas[k] ** 2 - 4 * photo_variance))
        if len(levels) == 4:
            yield Stack(tuple(levels), 0.5, sigmas[k + 1])


def _halved(values: np.ndarray, times: int) -> np.ndarray:
    return values[:: 2**times, :: 2**times][: len(values) >> times, : values.shape[1] >> times]
