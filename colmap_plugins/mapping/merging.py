"""Joining two models that have registered some of the same images."""

import numpy as np

from colmap_plugins.mapping.scene import Scene

_MIN_SHARED = 3  # two fix the similarity, and a third tests it
_MAX_TURN = 2.0  # degrees between an image's two rotations: COLMAP's limit on a ray's error
_MAX_SHIFT = 0.1  # between its two centres, of the spread of the shared ones


def merge(target: Scene, source: Scene) -> Scene | None:
    """`target` with the other images of `source`, or None unless their shared images agree."""
    shared = target.is_registered & source.is_registered
    if shared.sum() < _MIN_SHARED or target.has_rigs:  # each model would have calibrated a rig its own way
        return None
    # Rotations, unlike centres, fix the turn even along a straight path.
    turns = target.poses[shared, :, :3].transpose(0, 2, 1) @ source.poses[shared, :, :3]  # (K, 3, 3)
    u, _, vt = np.linalg.svd(turns.sum(axis=0))
    rotation = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    goals, centers = target.centers[shared], source.centers @ rotation.T
    goal, centers = goals.mean(axis=0), centers - centers[shared].mean(axis=0)
    scale = np.vdot(goals - goal, centers[shared]) / max(np.square(centers[shared]).sum(), 1e-300)
    centers = goal + scale * centers
    cosines = (np.einsum("kij,ij->k", turns, rotation) - 1) / 2
    shift, spread = np.linalg.norm(centers[shared] - goals, axis=1).max(), np.linalg.norm(goals.std(axis=0))
    if not (scale > 0 and cosines.min() > np.cos(np.radians(_MAX_TURN)) and shift < _MAX_SHIFT * spread):
        return None
    rotations = source.poses[:, :, :3] @ rotation.T
    moved = np.concatenate([rotations, -rotations @ centers[:, :, None]], axis=2)
    merged = target._replace(poses=np.where(target.is_registered[:, None, None], target.poses, moved))
    calibrated = {target.images[row].camera.camera_id for row in np.flatnonzero(target.is_registered)}
    return merged.with_cameras(
        image.camera for image in source.images if image.camera.camera_id not in calibrated
    )
