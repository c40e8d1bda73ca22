"""Telling a camera that only turned from one that moved.

A mapper cannot: with a focal length that is a little off, a turn looks like a step, and gives a flat model.
"""

import numpy as np

from colmap_plugins.kernels.cameras import intrinsics, is_pinhole
from colmap_plugins.mapping.scene import Scene, Tracks

_NUM_PAIRS = 12  # from the strongest to the weakest, which lie furthest apart
_MIN_MATCHES, _MAX_MATCHES = 20, 200  # of a pair; a turn fits fewer by chance, and more add nothing
_NUM_FITS = 3  # each weighs wrong matches down by the residuals of the last
_MAX_RESIDUAL = 1.0  # pixels, the median. Real parallax so small could not start a model either.
#: Times the camera's focal length, in steps of 1%. A guess may be off by over a half, and EXIF by a tenth.
_GUESSED_FOCALS, _KNOWN_FOCALS = np.geomspace(0.4, 2.5, 185), np.geomspace(0.9, 1.1, 21)


def only_turned(tracks: Tracks, scene: Scene, pairs: np.ndarray) -> bool:
    """Whether a rotation explains each of a sample of these (P, 2) pairs, which come strongest first."""
    num_turned = 0
    for rows in pairs[np.unique(np.linspace(0, len(pairs) - 1, min(_NUM_PAIRS, len(pairs)), dtype=int))]:
        cameras, own = (
            [scene.images[row].camera for row in rows],
            [np.flatnonzero(tracks.images == row) for row in rows],
        )
        first, second = (tracks.numbers[each] for each in own)
        shared, *places = np.intersect1d(first, second, return_indices=True)
        if len(shared) < _MIN_MATCHES:
            continue
        if not all(map(is_pinhole, cameras)):
            return False
        factors = _KNOWN_FOCALS if cameras[0].has_prior_focal_length else _GUESSED_FOCALS
        rays = []  # (focal lengths, matches, 3) in each image
        for camera, observations, at in zip(cameras, own, places, strict=True):
            focal, _, *center = intrinsics(camera)
            offsets = tracks.pixels[observations[at[:: -(-len(at) // _MAX_MATCHES)]]] - center
            plane = offsets / (focal * factors[:, None, None])
            rays.append(
                np.dstack([plane, np.ones(plane.shape[:2])]) / np.hypot(np.hypot(*plane.T).T, 1)[..., None]
            )
        weights = np.ones(rays[0].shape[:2])
        for _ in range(_NUM_FITS):
            u, _, vt = np.linalg.svd((weights[..., None] * rays[0]).transpose(0, 2, 1) @ rays[1])
            residuals = np.linalg.norm(rays[0] @ u @ vt - rays[1], axis=2) * focal * factors[:, None]
            weights = np.maximum(residuals, _MAX_RESIDUAL) ** -2
        if np.median(residuals, axis=1).min() > _MAX_RESIDUAL:
            return False
        num_turned += 1
    return num_turned > 0
