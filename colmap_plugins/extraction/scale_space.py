"""SIFT's Gaussian scale space (Lowe 2004, section 3), in which the doubled octave comes last, or never.

COLMAP doubles the photo, and blurs each level from the one before. Here the photo's own octave is made from
the photo, with the blur that the doubled one would have passed on. An octave's last levels would need the
widest filters, but they are as blurred as the first ones of the next, and so are interpolated from those.

Most levels are never whole in memory. They are made in bands of rows, which are used while they are in the
processor's cache, since fetching a level from memory takes as long as searching it.
"""

from typing import NamedTuple

import numpy as np

from colmap_plugins.extraction.filters import INTERPOLATION, Canvas, Level, apply_filter, blurring, doubling

BASE_SIGMA = 1.6  # of each octave's first level, in its own pixels
BYTES_PER_PIXEL = 32  # of a large photo's canvas, with three levels to an octave
MIN_SIDE = 4  # pixels; an interpolated gradient needs as many
_PHOTO_SIGMA = 0.5  # the blur that a photo is taken to have already


class Recipe(NamedTuple):
    """A level that is made whenever some of it is needed."""

    source: Level
    weights: np.ndarray


class Octave(NamedTuple):
    levels: list[Level | Recipe]
    height: int
    width: int
    pixel_size: float  # in the photo's pixels
    canvas: Canvas

    def band(self, index: int, first_row: int, end_row: int) -> Level:
        """These rows of a level, of which the first is even. They last until the level's next band."""
        if isinstance(level := self.levels[index], Level):
            return Level(level.values[first_row:end_row], level.width)
        band = self.canvas.level(index, end_row - first_row, self.width)
        apply_filter(level.source, band, level.weights, first_row)
        return band


def level_sigma(index: float | np.ndarray, resolution: int) -> float | np.ndarray:
    return BASE_SIGMA * 2 ** (index / resolution)


def coarse_to_fine(
    pixels: np.ndarray,
    first_octave: int,
    num_octaves: int,
    resolution: int,
    canvas: Canvas,
    added_variance: float,
) -> list[Octave]:
    """From (H, W) uint8 or uint16. Each octave has `resolution` + 3 levels."""
    variances = [float(level_sigma(index, resolution)) ** 2 for index in range(resolution + 3)]
    own_octave, is_doubled = max(first_octave, 0), first_octave < 0
    photo_variance = _PHOTO_SIGMA**2 - added_variance
    if min((sampled := _halved(pixels, own_octave)).shape) < MIN_SIDE:
        return []
    photo = canvas.level("photo", *sampled.shape)
    np.multiply(sampled, np.float32(1 / np.iinfo(pixels.dtype).max), out=photo.values[:, : photo.width])
    whole: list[list[Level]] = []  # of each octave, the levels up to the one that is halved for the next
    for octave in range(num_octaves - is_doubled):
        if min(shape := (len(sampled) >> octave, photo.width >> octave)) < MIN_SIDE:
            break
        levels = [canvas.level((octave, k), *shape) for k in range(resolution + 1)]
        if whole:
            levels[0].values[:, : shape[1]] = _halved(whole[-1][-1].values, 1)[:, : shape[1]]
        else:  # doubling adds a variance of 1/8, which COLMAP does not count
            variance = variances[0] - photo_variance / 4**own_octave + is_doubled / 8
            apply_filter(photo, levels[0], blurring(variance))
        for k in range(1, len(levels)):
            apply_filter(levels[k - 1], levels[k], blurring(variances[k] - variances[k - 1]))
        whole.append(levels)

    def level(octave: int, k: int) -> Level | Recipe:
        if octave >= 0 and k <= resolution:
            return whole[octave][k]
        if octave + 1 < len(whole) and resolution <= k <= 2 * resolution:
            return Recipe(whole[octave + 1][k - resolution], INTERPOLATION)
        if octave >= 0:
            return Recipe(whole[octave][-1], blurring(variances[k] - variances[resolution]))
        return Recipe(photo, doubling(variances[k] - 4 * photo_variance))

    return [
        Octave(
            [level(octave, k) for k in range(len(variances))],
            int(len(sampled) / 2**octave),
            int(photo.width / 2**octave),
            2.0 ** (own_octave + octave),
            canvas,
        )
        for octave in reversed(range(-is_doubled, len(whole)))
    ]


def _halved(values: np.ndarray, times: int) -> np.ndarray:
    return values[:: 2**times, :: 2**times][: len(values) >> times, : values.shape[1] >> times]
