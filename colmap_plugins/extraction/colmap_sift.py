"""One photo through pycolmap's SIFT, with the steps that `pycolmap.extract_features` puts around it."""

from typing import Any

import numpy as np
import pycolmap


class SiftExtractor:
    """Runs in a child process, since pycolmap holds the GIL while it extracts."""

    def __init__(self, options: Any) -> None:
        device = pycolmap.Device.cuda if options.use_gpu else pycolmap.Device.cpu
        self._extractor = pycolmap.FeatureExtractor.create(options, device)
        self._max_image_size = options.eff_max_image_size()

    def extract(self, pixels: np.ndarray, gravity: tuple | None) -> tuple[np.ndarray, np.ndarray]:
        """From (H, W, 3) RGB pixels, reduced and turned upright. The keypoints refer to those given."""
        bitmap = pycolmap.Bitmap.from_array(pixels).clone_as_grey()
        bitmap.thumbnail(self._max_image_size)
        scale = np.array(pixels.shape[1::-1], np.float32) / np.array(
            [bitmap.width, bitmap.height], np.float32
        )
        turns = pycolmap.compute_rot90_from_gravity(gravity) if gravity else 0
        bitmap.rot90(turns)
        found, descriptors = self._extractor.extract(bitmap)
        rows = [(k.x, k.y, k.a11, k.a12, k.a21, k.a22) for k in found]
        keypoints, width, height = np.array(rows, np.float32).reshape(-1, 6), bitmap.width, bitmap.height
        for _ in range(turns):  # a quarter turn back
            x, y, a11, a12, a21, a22 = keypoints.T
            keypoints, width, height = np.c_[height - y, x, -a21, -a22, a11, a12], height, width
        return keypoints * np.tile(scale, 3), np.array(descriptors.data, np.uint8).reshape(-1, 128)
