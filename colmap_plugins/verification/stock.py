"""The rarer kinds of verification, by pycolmap's estimators."""

from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.options import MatchOptions
from colmap_plugins.scene.cameras import to_pycolmap
from colmap_plugins.types import Config, Features, TwoViewGeometry

_SHARED_OPTIONS = (
    "min_num_inliers",
    "min_inlier_ratio",
    "min_E_F_inlier_ratio",
    "max_H_inlier_ratio",
    "detect_watermark",
    "watermark_min_inlier_ratio",
    "watermark_border_size",
    "watermark_detection_max_error",
    "multiple_models",
    "multiple_ignore_watermark",
    "force_H_use",
    "use_degensac",
)


def ransac_options(options: MatchOptions) -> dict[str, Any]:
    return {
        "max_error": options.max_error,
        "confidence": options.confidence,
        "min_inlier_ratio": options.ransac_min_inlier_ratio,
        "min_num_trials": min(30, options.max_num_trials),
        "max_num_trials": options.max_num_trials,
        "random_seed": options.seed,
    }


def estimate_geometry(
    features1: Features, features2: Features, indices: np.ndarray, options: MatchOptions
) -> TwoViewGeometry:
    settings = {name: getattr(options, name) for name in _SHARED_OPTIONS} | {
        "ransac": ransac_options(options)
    }
    views = _views(features1, features2)
    return _from_pycolmap(pycolmap.estimate_two_view_geometry(*views, indices, settings))


def add_relative_pose(features1: Features, features2: Features, geometry: TwoViewGeometry) -> TwoViewGeometry:
    """The geometry with its pose, which also tells a plane from a panorama."""
    matrices = {name: value for name in "FEH" if (value := getattr(geometry, name)) is not None}
    config = pycolmap.TwoViewGeometryConfiguration(int(geometry.config))
    posed = pycolmap.TwoViewGeometry(config=config, inlier_matches=geometry.inlier_matches, **matrices)
    found = pycolmap.estimate_two_view_geometry_pose(*_views(features1, features2), posed)
    return _from_pycolmap(posed) if found else geometry


def _views(features1: Features, features2: Features) -> list[Any]:
    return [
        value
        for features in (features1, features2)
        for value in (to_pycolmap(features.image.camera), features.keypoints[:, :2].astype(np.float64))
    ]


def _from_pycolmap(geometry: Any) -> TwoViewGeometry:
    fields = {name: np.array(value) for name in "FEH" if (value := getattr(geometry, name)) is not None}
    if (pose := geometry.cam2_from_cam1) is not None:
        fields |= {"qvec": np.roll(pose.rotation.quat, 1), "tvec": np.array(pose.translation)}
    inliers = np.array(geometry.inlier_matches, np.uint32).reshape(-1, 2)
    return TwoViewGeometry(Config(int(geometry.config)), inliers, **fields)
