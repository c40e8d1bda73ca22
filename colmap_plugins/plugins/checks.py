"""Checks on what plugins return. Kernels and COLMAP's mapper trust whatever passes them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from colmap_plugins.plugins.calling import InvalidResult
from colmap_plugins.scene.pairs import distinct_pairs, first_occurrences
from colmap_plugins.types import (
    GEOMETRY_CAMERAS,
    GEOMETRY_SHAPES,
    Camera,
    Config,
    Features,
    Image,
    Matches,
    TwoViewGeometry,
)


def check_batch(batch: Any, images: Mapping[int, Image]) -> np.ndarray:
    """(K, 2) int64 distinct pairs of two images, the smaller id first, in their first order."""
    pairs = _index_pairs(batch if isinstance(batch, np.ndarray) else list(batch), "a batch of pairs")
    for image_id in np.unique(pairs).tolist():
        if image_id not in images:
            raise InvalidResult(f"the unknown image id {image_id}")
    return distinct_pairs(pairs)


def check_mask(mask: Any, length: int) -> np.ndarray:
    mask = np.asarray(mask)
    if mask.shape != (length,) or mask.dtype != np.bool_:
        raise InvalidResult(f"{mask.dtype} values of shape {mask.shape}, not {length} booleans")
    return mask


def check_matches(features1: Features, features2: Features, matches: Any) -> Matches:
    """`Matches` of the exact types that kernels take, within range and without repeated rows."""
    is_scored = isinstance(matches, Matches)
    indices = _index_pairs(matches.indices if is_scored else matches, "matches")
    for column, features in zip(indices.T, (features1, features2), strict=True):
        if len(column) and not 0 <= column.min() <= column.max() < len(features):
            wrong = column.min() if column.min() < 0 else column.max()
            raise InvalidResult(
                f"the index {wrong} for {features.image.name}, which has {len(features)} features"
            )
    checked = Matches.from_indices(indices.astype(np.uint32))
    if is_scored:
        scores = np.asarray(matches.scores, np.float32)
        if scores.shape != (len(indices),) or not ((scores >= 0) & (scores <= 1)).all():
            raise InvalidResult(f"scores that are not {len(indices)} numbers from 0 to 1")
        checked = Matches(checked.indices, scores, check_mask(matches.strict, len(indices)))
    return checked.select(first_occurrences(indices))


def check_geometry(features1: Features, features2: Features, geometry: Any) -> TwoViewGeometry:
    if not isinstance(geometry, TwoViewGeometry):
        raise InvalidResult(f"a {type(geometry).__name__}, not a colmap_plugins.TwoViewGeometry")
    if geometry.config not in set(Config):
        raise InvalidResult(f"the unknown config {geometry.config!r}")
    fields: dict[str, Any] = {}
    for name, shape in GEOMETRY_SHAPES.items():
        if (value := getattr(geometry, name)) is not None:
            fields[name] = np.asarray(value, np.float64)
            if fields[name].shape != shape or not np.isfinite(fields[name]).all():
                raise InvalidResult(f"a geometry whose {name} is not finite and of shape {shape}")
    for name, features in zip(GEOMETRY_CAMERAS, (features1, features2), strict=True):
        if (camera := getattr(geometry, name)) is not None:
            fields[name] = _check_camera(camera, features.image.camera, name)
    if geometry.if_overlay is not None:
        fields["if_overlay"] = check_geometry(features1, features2, geometry.if_overlay)
    inliers = check_matches(features1, features2, geometry.inlier_matches).indices
    return TwoViewGeometry(Config(geometry.config), inliers, **fields)


def _check_camera(camera: Any, original: Camera, name: str) -> Camera:
    params = np.asarray(camera.params if isinstance(camera, Camera) else (), np.float64)
    if (
        params.shape != (len(original.params),)
        or not np.isfinite(params).all()
        or camera.model != original.model
    ):
        raise InvalidResult(f"a geometry whose {name} is not the image's camera with other finite parameters")
    return dataclasses.replace(original, params=tuple(params.tolist()))


def _index_pairs(values: Any, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim and not len(array):
        return np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise InvalidResult(f"{array.dtype} values of shape {array.shape}, not {what} as (N, 2) integers")
    return array.astype(np.int64)
