"""Verifying a chunk's pairs: most by the compiled estimate, and the rarer kinds one at a time."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from colmap_plugins.kernels import cameras
from colmap_plugins.kernels.chunks import Chunk, ChunkMatches
from colmap_plugins.kernels.pinning import as_table
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import NO_GEOMETRY, Config, Features, Matches, TwoViewGeometry
from colmap_plugins.verification import overlays
from colmap_plugins.verification.estimation import ESTIMATE, MIN_MATCHES, Settings, estimate_chunk, pin_view

_CONFIGS = list(Config)  # by value


def estimate_two_view_geometry(
    features1: Features, features2: Features, matches: Matches, options: MatchOptions
) -> TwoViewGeometry:
    """Verify matches whose indices are within range."""
    return next(verify_chunk(Chunk.of_pair(features1, features2), ChunkMatches.join([matches]), options))


def verify_chunk(chunk: Chunk, matches: ChunkMatches, options: MatchOptions) -> Iterator[TwoViewGeometry]:
    """The rarer kinds can be slow, so each is verified only when its turn comes."""
    is_special = _need_stock(chunk, options) | options.filter_stationary_matches
    found = _estimate(chunk, matches, ~is_special, options, seeks_fixed=options.detect_watermark)
    geometries = (
        each or _verify_alone(*chunk.both(row), matches.of(row), options) for row, each in enumerate(found)
    )
    if options.compute_relative_pose:
        from colmap_plugins.verification import stock

        return (stock.add_relative_pose(*chunk.both(row), each) for row, each in enumerate(geometries))
    return geometries


def _verify_alone(
    features1: Features, features2: Features, matches: Matches, options: MatchOptions
) -> TwoViewGeometry:
    """Use what moves, such as the scene behind a watermark or the object on a turntable.

    Where little does, one pair cannot tell a backdrop from a scene that stood still, so both answers go on.
    """
    points = overlays.matched_points(features1, features2, matches.indices)
    if options.filter_stationary_matches:
        fixed = np.hypot(*(points[2:] - points[:2])) <= options.stationary_matches_max_error
    else:
        fixed = overlays.find_fixed(features1, features2, points) if options.detect_watermark else None
    if fixed is None:
        return _estimate_pair(features1, features2, matches, options)
    moving = _estimate_pair(features1, features2, matches.select(~fixed), options)
    if options.filter_stationary_matches or np.count_nonzero(fixed) < options.min_num_inliers:
        return moving
    # Among many still matches, a few strays may agree by chance, but they are not strict.
    num_moving = min(int(np.count_nonzero(matches.strict & ~fixed)), len(moving.inlier_matches))
    if num_moving >= 2 * options.min_num_inliers:
        return moving
    if_overlay = moving if len(moving.inlier_matches) else TwoViewGeometry(Config.WATERMARK)
    if overlays.may_be_scene(features1, points[:, fixed]):
        still = _estimate_pair(features1, features2, matches, options)
        if still.num_linking_inliers:
            return dataclasses.replace(still, if_overlay=if_overlay)
    return if_overlay


def _estimate_pair(
    features1: Features, features2: Features, matches: Matches, options: MatchOptions
) -> TwoViewGeometry:
    chunk = Chunk.of_pair(features1, features2)
    if geometry := _estimate(chunk, ChunkMatches.join([matches]), ~_need_stock(chunk, options), options)[0]:
        return geometry
    from colmap_plugins.verification import stock

    return stock.estimate_geometry(features1, features2, matches.indices, options)


def _estimate(
    chunk: Chunk,
    matches: ChunkMatches,
    is_due: np.ndarray,
    options: MatchOptions,
    *,
    seeks_fixed: bool = False,
) -> list[TwoViewGeometry | None]:
    """None for a pair with enough matches that is not due, or that has fixed ones."""
    has_enough = matches.counts >= max(options.min_num_inliers, MIN_MATCHES)
    found: list[TwoViewGeometry | None] = [
        None if each else NO_GEOMETRY for each in (has_enough & ~is_due).tolist()
    ]
    if not len(rows := np.flatnonzero(has_enough & is_due)):
        return found
    chunk, matches = chunk.take(rows), matches.take(rows)
    estimates, models = np.zeros(len(rows), ESTIMATE), np.empty((len(rows), 3, 3, 3))
    inliers, images = np.empty((matches.counts.sum(), 2), np.uint32), chunk.derive(pin_view)
    settings = Settings(*(kind(getattr(options, name)) for name, kind in Settings.__annotations__.items()))
    given = chunk.pairs, matches.indices, matches.strict, matches.bounds, bool(seeks_fixed)
    estimate_chunk(as_table(images), *given, settings, estimates, models, inliers)
    for k in np.flatnonzero(estimates["has_fixed"]).tolist():
        found[rows[k]] = None
    linked = np.flatnonzero(estimates["end"])
    columns = rows[linked].tolist(), chunk.pairs[linked].tolist(), estimates[linked].tolist(), models[linked]
    for row, (first, second), (_, config, start, end, has, focal_length, border), own in zip(
        *columns, strict=True
    ):
        both, indices = (chunk.features[first], chunk.features[second]), inliers[start:end]
        F, E, H = own[0] if has & 1 else None, own[1] if has & 2 else None, own[2] if has & 4 else None
        is_at_border = options.detect_watermark and border >= options.watermark_min_inlier_ratio
        if is_at_border and overlays.moves_as_one(overlays.matched_points(*both, indices), options):
            found[row] = TwoViewGeometry(Config.WATERMARK, indices, F, None if focal_length else E, H)
        elif focal_length:
            free = both[both[0].image.camera.has_prior_focal_length].image.camera
            camera = cameras.with_focal_length(free, focal_length)
            camera1, camera2 = (None if each.image.camera.has_prior_focal_length else camera for each in both)
            found[row] = TwoViewGeometry(
                Config.UNCALIBRATED, indices, F, E, H, camera1=camera1, camera2=camera2
            )
        else:
            found[row] = TwoViewGeometry(_CONFIGS[config], indices, F, E, H)
    return found


def _need_stock(chunk: Chunk, options: MatchOptions) -> np.ndarray:
    """(K,) for pycolmap's estimators. A fisheye without a focal prior gets our F, where COLMAP gives up."""
    is_pinhole, is_calibrated, is_spherical = np.moveaxis(chunk.by_side(_describe_camera), 2, 0)
    have_rays = (is_pinhole | is_calibrated).all(axis=1) | is_spherical.any(axis=1)
    is_asked = options.multiple_models or options.force_H_use or options.use_degensac
    return (have_rays & ~is_pinhole.all(axis=1)) | is_asked


def _describe_camera(features: Features) -> tuple[bool, bool, bool]:
    camera = features.image.camera
    return cameras.is_pinhole(camera), bool(cameras.is_calibrated(camera)), cameras.is_spherical(camera)
