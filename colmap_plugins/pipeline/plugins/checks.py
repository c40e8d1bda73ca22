"""Checks on what plugins return. Kernels and COLMAP's mapper trust whatever passes them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from colmap_plugins.formats.database import blobs
from colmap_plugins.kernels.pairs import distinct_pairs, first_occurrences
from colmap_plugins.pipeline.plugins.calling import InvalidResult
from colmap_plugins.types import (
    GEOMETRY_CAMERAS,
    GEOMETRY_SHAPES,
    Camera,
    Config,
    DescriptorType,
    Features,
    Image,
    Matches,
    TwoViewGeometry,
)
from colmap_plugins.view_graph import ViewGraph


def check_features(image: Image, found: Any) -> Features:
    """Features that lie in the photo, and that read back from a database as they are."""
    kind = DescriptorType.OTHER
    if isinstance(found, Features):
        found, kind = (found.keypoints, found.descriptors), DescriptorType(found.descriptor_type)
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise InvalidResult(f"a {type(found).__name__}, not keypoints and descriptors")
    keypoints, descriptors = (
        np.array(found[0], np.float32),
        None if found[1] is None else np.asarray(found[1]),
    )
    if keypoints.ndim and not len(keypoints):
        keypoints, descriptors = np.empty((0, 2), np.float32), None
    if keypoints.ndim != 2 or len(keypoints) > blobs.MAX_NUM_FEATURES:
        raise InvalidResult(f"keypoints of shape {keypoints.shape}, not (N, 2, 4 or 6) within the limit")
    if descriptors is not None:
        is_usable = descriptors.dtype == np.uint8 or descriptors.dtype.kind == "f"
        if not is_usable or descriptors.ndim != 2 or len(descriptors) != len(keypoints):
            raise InvalidResult(
                f"{descriptors.dtype} descriptors of shape {descriptors.shape}, "
                f"not ({len(keypoints)}, D) uint8 or floats"
            )
    try:
        blobs.decode_keypoints(len(keypoints), keypoints.shape[1], keypoints.tobytes())
        descriptors, kind = blobs.decode_descriptors(*blobs.encode_descriptors(descriptors, kind))
    except ValueError as error:
        raise InvalidResult(f"features for {image.name}, and {error}") from error
    size = np.array([image.camera.width, image.camera.height])
    if (np.abs(keypoints[:, :2] - size / 2) > size / 2 + 1).any():  # detectors differ on pixel centres
        raise InvalidResult(f"keypoints outside {image.name}, which has {size[0]} x {size[1]} pixels")
    return Features(image, keypoints, descriptors, kind)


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


def check_graph(given: ViewGraph, graph: Any) -> ViewGraph:
    if not isinstance(graph, ViewGraph):
        raise InvalidResult(f"a {type(graph).__name__}, not a colmap_plugins.ViewGraph")
    pairs = _index_pairs(graph.pairs, "pairs")
    for pair in pairs[~np.isin(blobs.pair_id(*pairs.T), blobs.pair_id(*given.pairs.T))].tolist():
        raise InvalidResult(f"the pair of images {pair[0]} and {pair[1]}, which it was not given")
    return given.reduced_to(graph)


def check_models(images: Mapping[int, Image], models: Any) -> list[Any]:
    """A list of `pycolmap.Reconstruction`s of these images, from one, a list or a dict as pycolmap's."""
    import pycolmap

    from colmap_plugins.formats.models import name_of

    models = models.values() if isinstance(models, Mapping) else models
    models = list(models) if isinstance(models, Iterable) else [models]
    for model in models:
        if not isinstance(model, pycolmap.Reconstruction):
            raise InvalidResult(f"a {type(model).__name__}, not a pycolmap.Reconstruction")
        registered = [model.images[image_id] for image_id in model.reg_image_ids()]
        for image in registered:
            if image.image_id not in images or images[image.image_id].file_name != name_of(image):
                raise InvalidResult(f"{name_of(image)} as image {image.image_id}, which it was not given")
        numbers = [image.cam_from_world().matrix().ravel() for image in registered]
        numbers += [camera.params for camera in model.cameras.values()]
        if not np.isfinite(np.concatenate([[], *numbers, *(p.xyz for p in model.points3D.values())])).all():
            raise InvalidResult("a model whose poses, cameras or points are not finite")
    return models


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
