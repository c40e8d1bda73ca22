"""SIFT on an array: which extrema become features."""

import math
from collections.abc import Iterator

import numpy as np

from colmap_plugins.extraction.descriptors import DESCRIPTOR_LENGTH, REACH, describe
from colmap_plugins.extraction.extrema import find_extrema
from colmap_plugins.extraction.filters import Canvas, Level
from colmap_plugins.extraction.scale_space import Octave, coarse_to_fine, level_sigma
from colmap_plugins.extraction.settings import SiftSettings
from colmap_plugins.formats.pixels import is_unmasked

_MAX_NUM_ORIENTATIONS = 4  # COLMAP finds no more
#: The least contrast of a feature, in steps of the pixels' values. It is four deviations of their rounding.
_MIN_CONTRAST_STEPS = 0.1
# Six bands of a megabyte stay in a shared cache. With fewer rows, their margins would cost too much.
_BAND_PIXELS, _MIN_BAND_ROWS = 2**18, 64
_SEARCH_MARGIN = 4  # rows, into which a fit may move
_DESCRIBED_BANDS = 4  # at once, since descriptors need one level but ten times the margin
_GROWTH = 3.0  # of the extrema in a level, from one octave to the next finer


def extract_sift(
    pixels: np.ndarray,
    settings: SiftSettings,
    min_num_features: int = 0,
    mask: np.ndarray | None = None,
    added_variance: float = 0.0,
    canvas: Canvas | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """From (H, W) uint8 or uint16: (N, 6) keypoints and (N, 128) descriptors, the finest first.

    As in COLMAP, whole levels are kept from the coarsest on, until `max_num_features` is passed. If fewer
    than `min_num_features` reach the peak threshold where `mask` is not 0, the strongest others are added.
    `added_variance` blurs the photo first, in squared pixels.
    """
    num_octaves = settings.num_octaves
    if num_octaves < 0:  # COLMAP's way to ask for all
        num_octaves = max(int(math.log2(min(pixels.shape))) - settings.first_octave - 3, 1)
    shape = settings.first_octave, num_octaves, settings.octave_resolution
    search = _Search(settings, min_num_features, mask, _MIN_CONTRAST_STEPS / np.iinfo(pixels.dtype).max)
    found = [*search.run(coarse_to_fine(pixels, *shape, canvas or Canvas(), added_variance))]
    parts = [(np.empty((0, 4), np.float32), np.empty((0, DESCRIPTOR_LENGTH), np.uint8))]
    for octave, index, extrema in reversed(found):
        parts += _describe_level(octave, index, extrema[extrema[:, 3] > search.threshold, :3], settings)
    frames, descriptors = map(np.concatenate, zip(*parts, strict=True))
    x, y, scale, angle = frames.T
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    return np.stack([x + 0.5, y + 0.5, cos, -sin, sin, cos], axis=1), descriptors


def _band_rows(octave: Octave) -> int:
    return max(_BAND_PIXELS // octave.width, _MIN_BAND_ROWS) // 2 * 2


class _Search:
    """Its `threshold` starts low, and rises as extrema are found: to the last one needed, or COLMAP's."""

    def __init__(self, settings: SiftSettings, min_count: int, mask: np.ndarray | None, floor: float) -> None:
        self._settings, self._min_count, self._mask = settings, min_count, mask
        self.threshold = min(floor, settings.peak_threshold) if min_count else settings.peak_threshold
        self._contrasts = np.empty(0, np.float32)

    def run(self, octaves: list[Octave]) -> Iterator[tuple[Octave, int, np.ndarray]]:
        """Each level that the quota keeps, with its extrema."""
        resolution, room, count = self._settings.octave_resolution, self._settings.max_num_features, 0
        for octave in octaves:
            indices = range(resolution, 0, -1)
            while indices:
                # Neighbouring levels share most of the work, so all that will probably be kept go together.
                expected = np.cumsum(count * _GROWTH ** (np.arange(1, len(indices)) / resolution))
                size = 1 + int((expected <= room).sum())
                together, indices = indices[:size], indices[size:]
                for index, (extrema, count) in zip(together, self._search(octave, together), strict=True):
                    yield octave, index, extrema
                    if (room := room - count) < 0:
                        return

    def _search(self, octave: Octave, indices: range) -> list[tuple[np.ndarray, int]]:
        """For each level: its unmasked extrema, and how many of all reach COLMAP's threshold."""
        settings, num_rows = self._settings, _band_rows(octave)
        parts: dict[int, list[np.ndarray]] = {index: [] for index in indices}
        counts = dict.fromkeys(indices, 0)
        for start in range(0, octave.height, num_rows):
            first, end = max(start - _SEARCH_MARGIN, 0), min(start + num_rows + _SEARCH_MARGIN, octave.height)
            bands = {k: octave.band(k, first, end) for k in range(indices[-1] - 1, indices[0] + 3)}
            rows = range(start - first, start - first + num_rows)
            for index in indices:
                stack = [bands[k] for k in range(index - 1, index + 3)]
                extrema = find_extrema(stack, rows, self.threshold, settings.edge_threshold)
                extrema[:, 1] += first
                counts[index] += int(np.count_nonzero(extrema[:, 3] > settings.peak_threshold))
                if self._mask is not None:
                    extrema = extrema[is_unmasked(extrema[:, :2] * octave.pixel_size + 0.5, self._mask)]
                parts[index].append(extrema)
            if self.threshold < settings.peak_threshold:
                self._raise_threshold([each[-1][:, 3] for each in parts.values()])
        return [(np.concatenate(parts[index]), counts[index]) for index in indices]

    def _raise_threshold(self, new_contrasts: list[np.ndarray]) -> None:
        self._contrasts = np.concatenate([self._contrasts, *new_contrasts])
        if (surplus := len(self._contrasts) - self._min_count) > 0:
            self._contrasts.partition(surplus - 1)
            self.threshold = min(float(self._contrasts[surplus - 1]), self._settings.peak_threshold)
            self._contrasts = self._contrasts[surplus:]


def _describe_level(
    octave: Octave, index: int, points: np.ndarray, settings: SiftSettings
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """From (N, 3) x, y and offsets in levels: frames in the photo's pixels and descriptors, band by band."""
    num_orientations = 0 if settings.upright else min(settings.max_num_orientations, _MAX_NUM_ORIENTATIONS)
    points[:, 2] = level_sigma(index + points[:, 2], settings.octave_resolution)
    is_whole = isinstance(octave.levels[index], Level)
    num_rows = octave.height if is_whole else _DESCRIBED_BANDS * _band_rows(octave)
    for start in range(0, octave.height, num_rows):
        if len(own := points[(points[:, 1] >= start) & (points[:, 1] < start + num_rows)]):
            margins = REACH * own[:, 2] + 3  # and the pixels of a gradient
            first = max(int((own[:, 1] - margins).min()), 0) // 2 * 2
            band = octave.band(index, first, min(int((own[:, 1] + margins).max()) + 1, octave.height))
            own[:, 1] -= first
            frames, descriptors = describe(band, own, num_orientations, settings.normalization == "L1_ROOT")
            frames[:, 1] += first
            frames[:, :3] *= octave.pixel_size
            yield frames, descriptors
