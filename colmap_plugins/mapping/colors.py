"""The colours of points, from the pixels under their keypoints."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from colmap_plugins.errors import UnusablePhoto
from colmap_plugins.mapping.scene import Tracks
from colmap_plugins.types import Image


def keypoint_colors(image: Image, keypoints: np.ndarray) -> np.ndarray | None:
    """(N, 3) uint8 RGB, or None if the photo is missing or unreadable."""
    if path := image.path:
        from colmap_plugins.formats.pixels import Photo

        with suppress(UnusablePhoto):
            pixels = Photo(path).pixels(color=True)
            size = np.array(pixels.shape[1::-1])  # the folder may hold reduced copies
            scale = size / np.maximum([image.camera.width, image.camera.height], 1)
            x, y = np.clip(keypoints * scale, 0, size - 1).astype(np.intp).T
            return pixels[y, x]
    return None


def point_colors(tracks: Tracks, by_image: Sequence[np.ndarray | None]) -> np.ndarray:
    """(T, 3) uint8: the mean over each track's photos, and black if it has none."""
    samples = np.zeros((len(tracks.images), 4), np.float32)  # the last column counts
    for row, observations in tracks.by_image.items():
        if (colors := by_image[row]) is not None:
            samples[observations, :3], samples[observations, 3] = colors[tracks.features[observations]], 1
    sums = np.add.reduceat(samples, tracks.starts[:-1])
    return (sums[:, :3] / np.maximum(sums[:, 3:], 1)).round().astype(np.uint8)
