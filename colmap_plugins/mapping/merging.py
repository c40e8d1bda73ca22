"""Joining two models that have registered some of the same images."""

import numpy as np

from colmap_plugins.kernels.cameras import centers_of
from colmap_plugins.mapping.scene import Scene

_MIN_SHARED = 3  # two fix the similarity, and a third tests it
_MAX_TURN = 2.0  # degrees between an image's two rotations: COLMAP's limit on a ray's error
_MAX_SHIFT = 0.1  # between its two centres, of the spread of the shared ones


def merge(target: Scene, source: Scene) -> Scene | None:
    """`target` with the other images of `source`, or None unless their shared images agree."""
    shared = target.is_registered & source.is_registered
    if shared.sum() < _MIN_SHARED or target.has_rigs:  # each model would have calibrated a rig its own way
        return None
    motion = similarity(source.poses[shared], target.poses[shared])
    moved = source._replace(poses=_moved(source.poses, *motion))
    cosines = (np.einsum("kij,kij->k", moved.poses[shared, :, :3], target.poses[shared, :, :3]) - 1) / 2
    goals = target.centers[shared]
    shift, spread = np.linalg.norm(moved.centers[shared] - goals, axis=1).max(), np.linalg.norm(goals.std(0))
    if not (motion[0] > 0 and cosines.min() > np.cos(np.radians(_MAX_TURN)) and shift < _MAX_SHIFT * spread):
        return None
    merged = target._replace(poses=np.where(target.is_registered[:, None, None], target.poses, moved.poses))
    calibrated = {target.images[row].camera.camera_id for row in np.flatnonzero(target.is_registered)}
    return merged.with_cameras(
        image.camera for image in source.images if image.camera.camera_id not in calibrated
    )


def similarity(source: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The scale, rotation and translation between the worlds of the same images' (K, 3, 4) poses."""
    # Rotations, unlike centres, fix the turn even along a straight path.
    u, _, vt = np.linalg.svd(np.einsum("kji,kjl->il", target[:, :, :3], source[:, :, :3]))
    rotation = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    goals, centers = centers_of(target), centers_of(source) @ rotation.T
    offsets = centers - centers.mean(axis=0)
    scale = float(np.vdot(goals - goals.mean(axis=0), offsets) / max(np.square(offsets).sum(), 1e-300))
    return scale, rotation, goals.mean(axis=0) - scale * centers.mean(axis=0)


def _moved(poses: np.ndarray, scale: float, rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    rotations = poses[:, :, :3] @ rotation.T
    return np.dstack([rotations, scale * poses[:, :, 3] - rotations @ translation])
