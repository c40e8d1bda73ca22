"""The similarity from places in a model to their GPS fixes or surveyed positions, of which some are wrong."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.levelling import up_direction

MIN_FIXES = 3
_NUM_SAMPLES = 100  # with half of the fixes wrong, one in 600,000 such draws has no clean triple
_REFITS = 5  # the set of wrong fixes settles in two or three
_WRONG = 4.0  # times the median residual, which is six standard deviations
# Metres. The antenna and the shutter's delay put a good fix so far from its camera.
_GPS_PRECISION = 1.0
_NEVER_WRONG = 2.0  # times the precision
_MIN_SPREAD = 3.0  # times the noise; a receiver drifts by less than that while standing still
_HELD_ERROR = np.radians(3)  # of the up direction, as it is found from how cameras were held
_WELL_KNOWN = np.radians(1)  # a roll that the cameras' up direction could not improve


class Alignment(NamedTuple):
    scale: float
    rotation: np.ndarray  # (3, 3)
    translation: np.ndarray  # (3,)
    is_used: np.ndarray  # (N,) the fixes that are not wrong
    # Standard deviations, if the fixes err independently.
    scale_error: float  # as a share; also that of the heading and of the slope along the path, in radians
    roll_error: float  # about the path's longest axis, in radians
    is_roll_from_cameras: bool


def align(
    centres: np.ndarray,
    fixes: np.ndarray,
    rotations: Callable[[], np.ndarray],
    precision: float = _GPS_PRECISION,
) -> Alignment | None:
    """From (N, 3) centres to fixes whose z is up, or None if those do not tell the scale.

    `rotations` gives those of the upright photos, and is asked only if the fixes lie near a line.
    """
    is_used = _consensus(centres, fixes, precision)
    source, target = centres[is_used], fixes[is_used]
    scale, rotation, translation = fit_similarity(source, target)
    squares = np.square(scale * source @ rotation.T + translation - target).sum()
    # The precision counts as one measurement, since a few fixes can agree by chance.
    noise = np.sqrt((squares + precision**2) / (source.size - 7 + 1))
    offsets = scale * (source - source.mean(0))
    _, extents, axes = np.linalg.svd(offsets, full_matrices=False)
    if not np.linalg.norm(extents) > _MIN_SPREAD * noise * np.sqrt(len(source)):
        return None
    roll_error, is_from_cameras = noise / max(np.hypot(*extents[1:]), 1e-9), False
    if roll_error > _WELL_KNOWN and abs((line := rotation @ axes[0])[2]) < np.sqrt(0.5):
        held = rotation @ up_direction(rotations(), level_line=axes[0])
        turn = np.arctan2(np.cross(line, held)[2], held[2] - line[2] * (held @ line))
        # Unless the fixes show that the cameras were held in another way.
        if is_from_cameras := bool(abs(turn) < 3 * np.hypot(roll_error, _HELD_ERROR)):
            share = roll_error**2 / (roll_error**2 + _HELD_ERROR**2)
            rotation, roll_error = _about(line, share * turn) @ rotation, _HELD_ERROR * np.sqrt(share)
            translation = target.mean(0) - scale * rotation @ source.mean(0)
    scale_error = noise / np.linalg.norm(extents)
    return Alignment(
        scale, rotation, translation, is_used, scale_error, min(roll_error, np.pi), is_from_cameras
    )


def _consensus(centres: np.ndarray, fixes: np.ndarray, precision: float) -> np.ndarray:
    """By the least median of squares (Rousseeuw 1984), which needs no threshold in metres."""
    rng, middle = np.random.default_rng(0), min((len(fixes) + MIN_FIXES) // 2, len(fixes) - 1)

    def residuals(rows: np.ndarray) -> np.ndarray:
        scale, rotation, translation = fit_similarity(centres[rows], fixes[rows])
        return np.linalg.norm(scale * centres @ rotation.T + translation - fixes, axis=1)

    def median(distances: np.ndarray) -> float:
        return np.partition(distances, middle)[middle]

    samples = (rng.choice(len(fixes), MIN_FIXES, replace=False) for _ in range(_NUM_SAMPLES))
    distances = min(map(residuals, samples), key=median)
    for _ in range(_REFITS):
        distances = residuals(
            is_used := distances <= max(_WRONG * median(distances), _NEVER_WRONG * precision)
        )
    return is_used


def fit_similarity(source: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Umeyama 1991. pycolmap's refuses points on a line."""
    offsets = source - source.mean(0)
    left, values, right = np.linalg.svd((target - target.mean(0)).T @ offsets)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    scale, rotation = float(values @ signs / max(np.square(offsets).sum(), 1e-300)), left * signs @ right
    return scale, rotation, target.mean(0) - scale * rotation @ source.mean(0)


def _about(axis: np.ndarray, angle: float) -> np.ndarray:
    cross = np.cross(np.eye(3), axis)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
