"""Features are found in a reduced and upright copy of a photo, and stored as if in the photo itself."""

import numpy as np
import pycolmap


def quarter_turns(gravity: tuple | None) -> int:
    """How often to turn a photo anticlockwise until it is upright."""
    return pycolmap.compute_rot90_from_gravity(gravity) if gravity else 0


def restore(
    keypoints: np.ndarray, size: tuple[int, ...], turns: int, photo_size: tuple[int, ...]
) -> np.ndarray:
    """(N, 6) keypoints in the photo, from those in a turned copy. Sizes are width and height."""
    width, height = size
    for _ in range(turns):  # a quarter turn back
        x, y, a11, a12, a21, a22 = keypoints.T
        keypoints, width, height = np.c_[height - y, x, -a21, -a22, a11, a12], height, width
    return keypoints * np.tile(np.divide(photo_size, (width, height), dtype=np.float32), 3)
