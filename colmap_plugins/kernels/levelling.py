"""Which way is up in a model, from how the cameras were held."""

import numpy as np

from colmap_plugins.kernels.cameras import centers_of

UPRIGHT = (0.0, 1.0, 0.0)  # down, in the frame of a camera whose photo needs no turning
_ROLL = np.sin(np.radians(3))  # by about this much, a hand-held camera's horizon tilts
_CHANCE = 4  # a camera that is aimed one way pans by up to so many times its tilt
_MIN_AGREEMENT = 0.5  # of the photos' upward axes; on a flight that looks straight down, they cancel
_REWEIGHTINGS = 5  # the weights only have to tell the crooked photos from the others


def upright_from_stored(down: tuple[float, float, float]) -> np.ndarray:
    """(3, 3) the turn of a camera that sees down along this axis of its photo."""
    return np.array([[down[1], -down[0], 0], down, [0, 0, 1]])


def up_direction(rotations: np.ndarray, level_line: np.ndarray | None = None) -> np.ndarray:
    """(3,) from the (N, 3, 3) camera-from-world rotations of upright photos.

    People pitch a camera freely but keep its horizon level, so up is square to every photo's x axis
    (Szeliski 2006, "Image Alignment and Stitching", 5.1). The mean photo decides what that leaves open.
    `level_line` is a unit vector that is known to be about horizontal.
    """
    across, mean_up = rotations[:, 0], -rotations[:, 1].mean(0)
    backward = -rotations[:, 2].mean(0)
    if level_line is not None:
        mean_up, backward = (each - level_line * (each @ level_line) for each in (mean_up, backward))
    # Where the photos' own up swings about and their axis does not, the camera looks down and turns.
    swing, sway = (
        np.median(np.abs(across @ each)) / max(np.linalg.norm(each), 1e-9) for each in (mean_up, backward)
    )
    cancels = np.linalg.norm(mean_up) < _MIN_AGREEMENT * np.linalg.norm(backward)
    guess = backward if cancels or swing > 2 * max(_ROLL, sway) else mean_up
    if not guess.any():
        guess = -rotations[0, 1]
    up = guess / np.linalg.norm(guess)
    for _ in range(_REWEIGHTINGS):
        tilts = np.abs(across @ up)
        weights = 1 / (1 + (tilts / max(_ROLL, 2 * float(np.median(tilts)))) ** 2) ** 2
        spread = (weights * across.T) @ across / weights.sum()
        # The variance of the tilts, which a gimbal makes tiny. A few photos may agree by chance.
        variance = np.linalg.eigvalsh(spread)[0] + (_ROLL / len(across)) ** 2
        # Takes out of the guess each direction along which the x axes spread further than tilting explains.
        up = np.linalg.solve(spread @ spread + (_CHANCE**2 * variance) ** 2 * np.eye(3), guess)
        up /= np.linalg.norm(up)
    return -up if mean_up @ up < -3 * _ROLL else up  # the camera looked steeply up, and not down


def levelling(poses: np.ndarray) -> np.ndarray:
    """(3, 4) new world from old, for (N, 3, 4) poses. z is up, and the origin is amid the cameras."""
    up = up_direction(poses[:, :, :3])
    axis = np.eye(3)[np.abs(up).argmin()]
    x = (axis - up * (axis @ up)) / np.sqrt(1 - (axis @ up) ** 2)
    rotation = np.array([x, np.cross(up, x), up])
    return np.c_[rotation, -rotation @ centers_of(poses).mean(0)]
