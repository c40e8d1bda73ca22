"""One pose for all the matches between two frames of calibrated rigs, by pycolmap's generalized estimator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import NO_GEOMETRY, Camera, Config, TwoViewGeometry
from colmap_plugins.verification.stock import ransac_options


class RigView(NamedTuple):
    camera: Camera
    camera_from_rig: np.ndarray  # (7,) w, x, y, z and a translation
    points: np.ndarray  # (M, 2) the pixel of each match


class RigPair(NamedTuple):
    views: tuple[RigView, RigView]
    matches: np.ndarray  # (M, 2)
    is_reversed: bool  # the first view belongs to the second frame


def estimate_rig_geometries(pairs: Sequence[RigPair], options: MatchOptions) -> list[TwoViewGeometry] | None:
    """The geometry of each image pair of two frames, or None if no pose has `min_num_inliers` in all."""
    by_frame = [pair.views[::-1] if pair.is_reversed else pair.views for pair in pairs]
    views = [view for both in by_frame for view in both]
    sizes = [len(pair.matches) for pair in pairs]
    first_views = np.repeat(2 * np.arange(len(pairs)), sizes)
    found = pycolmap.estimate_generalized_relative_pose(
        *(np.vstack([view.points for view in views[side::2]], dtype=np.float64) for side in (0, 1)),
        first_views.tolist(),
        (first_views + 1).tolist(),
        [_rigid(view.camera_from_rig) for view in views],
        [to_pycolmap(view.camera) for view in views],
        ransac_options(options),
    )
    if found is None or found["num_inliers"] < options.min_num_inliers:
        return None
    # Cameras that share their centre fix no scale, and COLMAP then calls the pair merely calibrated.
    config = Config.CALIBRATED_RIG if "rig2_from_rig1" in found else Config.CALIBRATED
    rig2_from_rig1 = found["rig2_from_rig1" if config == Config.CALIBRATED_RIG else "pano2_from_pano1"]
    masks = np.split(np.asarray(found["inlier_mask"], np.bool_), np.cumsum(sizes)[:-1])
    return [_geometry(pair, mask, config, rig2_from_rig1) for pair, mask in zip(pairs, masks, strict=True)]


def _geometry(pair: RigPair, is_inlier: np.ndarray, config: Config, rig2_from_rig1: Any) -> TwoViewGeometry:
    if not is_inlier.any():
        return NO_GEOMETRY
    camera1, camera2 = (_rigid(view.camera_from_rig) for view in pair.views)
    pose = camera2 * (rig2_from_rig1.inverse() if pair.is_reversed else rig2_from_rig1) * camera1.inverse()
    return TwoViewGeometry(
        config,
        pair.matches[is_inlier],
        E=pycolmap.essential_matrix_from_pose(pose),
        qvec=np.roll(pose.rotation.quat, 1),
        tvec=np.array(pose.translation),
    )


def _rigid(pose: np.ndarray) -> Any:
    return pycolmap.Rigid3d(pycolmap.Rotation3d(np.roll(pose[:4], -1) / np.linalg.norm(pose[:4])), pose[4:])
