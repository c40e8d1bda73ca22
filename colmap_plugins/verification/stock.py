"""The rarer kinds of verification, by pycolmap's estimators."""

import dataclasses
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.kernels.cameras import from_pycolmap, to_pycolmap
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import GEOMETRY_CAMERAS, Camera, Config, Features, TwoViewGeometry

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
# By model id: a model with distortion terms that includes it, where those begin, and its parameter count.
_FISHEYES = {
    5: (5, 4, 8),
    8: (8, 3, 4),
    9: (9, 3, 5),
    10: (10, 4, 12),
    11: (11, 4, 16),
    14: (8, 3, 4),
    15: (5, 4, 8),
}
_TRACE_OF_DISTORTION = 1e-7  # COLMAP takes less than 1e-8 for none; this moves no pixel by a hundredth


def ransac_options(options: MatchOptions) -> dict[str, Any]:
    return {
        "max_error": options.max_error,
        "confidence": options.confidence,
        "min_inlier_ratio": options.ransac_min_inlier_ratio,
        "min_num_trials": min(100, options.max_num_trials),  # COLMAP's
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
    if not len(geometry.inlier_matches):
        return geometry
    fields = {name: value for name in "FEH" if (value := getattr(geometry, name)) is not None}
    fields |= {name: to_pycolmap(value) for name in GEOMETRY_CAMERAS if (value := getattr(geometry, name))}
    config = pycolmap.TwoViewGeometryConfiguration(int(geometry.config))
    posed = pycolmap.TwoViewGeometry(config=config, inlier_matches=geometry.inlier_matches, **fields)
    found = pycolmap.estimate_two_view_geometry_pose(*_views(features1, features2), posed)
    if_overlay = geometry.if_overlay and add_relative_pose(features1, features2, geometry.if_overlay)
    return dataclasses.replace(_from_pycolmap(posed) if found else geometry, if_overlay=if_overlay)


def _views(features1: Features, features2: Features) -> list[Any]:
    return [
        value
        for features in (features1, features2)
        for value in (
            to_pycolmap(_visibly_bent(features.image.camera)),
            features.keypoints[:, :2].astype(np.float64),
        )
    ]


def _visibly_bent(camera: Camera) -> Camera:
    """The same lens. COLMAP takes a fisheye without distortion for a pinhole, and fits H to its pixels."""
    if camera.model not in _FISHEYES:
        return camera
    model, first_term, num_params = _FISHEYES[camera.model]
    params = [*camera.params, *[0.0] * (num_params - len(camera.params))]
    if max(map(abs, params[first_term:])) < _TRACE_OF_DISTORTION:
        params[first_term] = _TRACE_OF_DISTORTION
    return dataclasses.replace(camera, model=model, params=tuple(params))


def _from_pycolmap(geometry: Any) -> TwoViewGeometry:
    fields: dict[str, Any] = {
        name: np.array(value) for name in "FEH" if (value := getattr(geometry, name)) is not None
    }
    fields |= {
        name: from_pycolmap(value)
        for name in GEOMETRY_CAMERAS
        if (value := getattr(geometry, name)) is not None
    }
    if (pose := geometry.cam2_from_cam1) is not None:
        fields |= {"qvec": np.roll(pose.rotation.quat, 1), "tvec": np.array(pose.translation)}
    inliers = np.array(geometry.inlier_matches, np.uint32).reshape(-1, 2)
    return TwoViewGeometry(Config(int(geometry.config)), inliers, **fields)
