"""SIFT on an array: which extrema become features."""

import math

import numpy as np

from colmap_plugins.extraction.descriptors import DESCRIPTOR_LENGTH, describe
from colmap_plugins.extraction.extrema import find_extrema
from colmap_plugins.extraction.filters import Canvas
from colmap_plugins.extraction.scale_space import coarse_to_fine
from colmap_plugins.extraction.settings import SiftSettings
from colmap_plugins.formats.pixels import is_unmasked

_MAX_NUM_ORIENTATIONS = 4  # COLMAP finds no more
#: The least contrast of a feature, in steps of the pixels' values. It is four deviations of their rounding.
_MIN_CONTRAST_STEPS = 0.1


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
    floor = min(_MIN_CONTRAST_STEPS / np.iinfo(pixels.dtype).max, settings.peak_threshold)
    threshold = floor if min_num_features else settings.peak_threshold
    found, contrasts, num_strong = [], np.empty(0, np.float32), 0
    octaves = settings.first_octave, num_octaves, settings.octave_resolution
    for stack in coarse_to_fine(pixels, *octaves, canvas or Canvas(), added_variance):
        extrema = find_extrema(stack, threshold, settings.edge_threshold)
        num_strong += int((extrema[:, 3] > settings.peak_threshold).sum())
        if mask is not None:
            extrema = extrema[is_unmasked(extrema[:, :2] * stack.pixel_size + 0.5, mask)]
        found.append((stack, extrema))
        if threshold < settings.peak_threshold:  # it can only rise as levels are added
            contrasts = np.concatenate([contrasts[contrasts > threshold], extrema[:, 3]])
            if len(contrasts) > min_num_features:
                best_refused = np.partition(contrasts, -min_num_features - 1)[-min_num_features - 1]
                threshold = min(float(best_refused), settings.peak_threshold)
        if num_strong > settings.max_num_features:
            break

    keypoints, descriptors = [np.empty((0, 6), np.float32)], [np.empty((0, DESCRIPTOR_LENGTH), np.uint8)]
    num_orientations = 0 if settings.upright else min(settings.max_num_orientations, _MAX_NUM_ORIENTATIONS)
    for (levels, pixel_size, sigma), extrema in reversed(found):
        points = extrema[extrema[:, 3] > threshold, :3]
        points[:, 2] = sigma * np.exp2(points[:, 2] / settings.octave_resolution)
        frames, described = describe(levels[1], points, num_orientations, settings.normalization == "L1_ROOT")
        x, y, scale = frames[:, :3].T * np.float32(pixel_size)
        cos, sin = scale * np.cos(frames[:, 3]), scale * np.sin(frames[:, 3])
        keypoints.append(np.stack([x + 0.5, y + 0.5, cos, -sin, sin, cos], axis=1))
        descriptors.append(described)
    return np.concatenate(keypoints), np.concatenate(descriptors)
