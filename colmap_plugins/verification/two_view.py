"""Two-view geometry, with the configurations that COLMAP's mapper expects."""

import dataclasses

import numpy as np

from colmap_plugins.kernels import kernel
from colmap_plugins.options import MatchOptions
from colmap_plugins.scene import cameras
from colmap_plugins.types import NO_GEOMETRY, Config, Features, Matches, TwoViewGeometry
from colmap_plugins.verification import overlays
from colmap_plugins.verification.ransac import Fit, fit_essential, fit_fundamental_and_homography

_MIN_MATCHES = 7  # that determine F
_FREE_OUTLIERS, _CHANCE_OF_OUTLIER = 4, 0.05
_MIN_STRICT_MATCHES = 30  # for RANSAC to draw from them alone
# A match that is not strict must lie within this many times the strict inliers' mean error, or this
# share of `max_error`. The bound thus follows the lens and the image size. A tighter one drops the
# distorted periphery, which calibration needs most.
_TIGHT_MEAN_ERRORS = 4.0
_TIGHT_MIN_SHARE = 0.5


def estimate_two_view_geometry(
    features1: Features, features2: Features, matches: Matches, options: MatchOptions
) -> TwoViewGeometry:
    """Verify matches whose indices are within range."""
    points = _gather(features1.keypoints, features2.keypoints, matches.indices)
    if options.filter_stationary_matches:
        fixed = np.hypot(*(points[2:] - points[:2])) <= options.stationary_matches_max_error
    else:
        fixed = overlays.find_fixed(features1, features2, points) if options.detect_watermark else None
    if fixed is None:
        geometry = _estimate(features1, features2, matches, points, options)
    else:
        geometry = _estimate_beside_fixed(features1, features2, matches, points, fixed, options)
    if options.compute_relative_pose and len(geometry.inlier_matches):
        from colmap_plugins.verification import stock

        return stock.add_relative_pose(features1, features2, geometry)
    return geometry


def _estimate_beside_fixed(
    features1: Features,
    features2: Features,
    matches: Matches,
    points: np.ndarray,
    fixed: np.ndarray,
    options: MatchOptions,
) -> TwoViewGeometry:
    """Use what moves, such as the scene behind a watermark or the object on a turntable."""
    moving = _estimate(features1, features2, matches.select(~fixed), points.compress(~fixed, axis=1), options)
    if options.filter_stationary_matches:
        return moving
    if overlays.is_standing_still(features1, points[:2, fixed]):
        # Among many still matches, a few strays may agree by chance, but they are not strict.
        num_strict = int(np.count_nonzero(matches.strict & ~fixed))
        if min(num_strict, len(moving.inlier_matches)) < 2 * options.min_num_inliers:
            return _estimate(features1, features2, matches, points, options)
    is_overlay_only = not len(moving.inlier_matches) and np.count_nonzero(fixed) >= options.min_num_inliers
    return TwoViewGeometry(Config.WATERMARK) if is_overlay_only else moving


def _estimate(
    features1: Features, features2: Features, matches: Matches, points: np.ndarray, options: MatchOptions
) -> TwoViewGeometry:
    count = len(matches.indices)
    if count < max(options.min_num_inliers, _MIN_MATCHES):
        return NO_GEOMETRY
    camera1, camera2 = features1.image.camera, features2.image.camera
    has_priors = camera1.has_prior_focal_length and camera2.has_prior_focal_length
    are_pinholes = cameras.is_pinhole(camera1) and cameras.is_pinhole(camera2)
    needs_rays = not are_pinholes and (
        has_priors or cameras.is_spherical(camera1) or cameras.is_spherical(camera2)
    )
    if needs_rays or options.multiple_models or options.force_H_use or options.use_degensac:
        from colmap_plugins.verification import stock

        return stock.estimate_geometry(features1, features2, matches.indices, options)

    F, H = _fit(points, matches, options.max_error, options)
    E = _fit_calibrated(features1, features2, matches, F, options) if has_priors else None
    config, epipolar = Config.UNCALIBRATED, F
    if E and E.num_inliers > options.min_E_F_inlier_ratio * F.num_inliers:
        config, epipolar = Config.CALIBRATED, E if E.num_inliers >= F.num_inliers else F
    best = epipolar
    if H.num_inliers > options.max_H_inlier_ratio * epipolar.num_inliers:
        # A plane leaves the epipole free, so F takes in a few outliers by chance.
        by_chance = _FREE_OUTLIERS + _CHANCE_OF_OUTLIER * (count - H.num_inliers)
        is_flat = H.num_inliers >= max(epipolar.num_inliers - by_chance, options.min_num_inliers)
        config, best = Config.PLANAR_OR_PANORAMIC, H if is_flat else epipolar
    is_inlier, inliers = _select_inliers(
        matches.indices, matches.strict, best.errors, float(options.max_error)
    )
    if len(inliers) < max(options.min_num_inliers, options.min_inlier_ratio * count, 1):
        return NO_GEOMETRY
    geometry = TwoViewGeometry(config, inliers, F=_model(F), E=_model(E), H=_model(H))
    if options.detect_watermark and overlays.is_watermark(features1, features2, points, is_inlier, options):
        return dataclasses.replace(geometry, config=Config.WATERMARK)
    return geometry


def _model(fit: Fit | None) -> np.ndarray | None:
    return fit.model if fit and fit.num_inliers else None


def _fit(points: np.ndarray, matches: Matches, max_error: float, options: MatchOptions) -> tuple[Fit, Fit]:
    # A model with too few inliers is refused anyway, so the search need not be able to find it.
    least_ratio = max(options.ransac_min_inlier_ratio, options.min_num_inliers / points.shape[1])
    has_enough_strict = np.count_nonzero(matches.strict) >= _MIN_STRICT_MATCHES
    F, H = fit_fundamental_and_homography(
        points,
        matches.strict if has_enough_strict else np.ones_like(matches.strict),
        float(max_error),
        float(options.confidence),
        float(least_ratio),
        int(options.max_num_trials),
        float(options.max_H_inlier_ratio),
        int(options.seed),
    )
    return Fit(*F), Fit(*H)


def _fit_calibrated(
    features1: Features, features2: Features, matches: Matches, F: Fit, options: MatchOptions
) -> Fit:
    """E, with its errors in pixels."""
    camera1, camera2 = features1.image.camera, features2.image.camera
    K1, K2 = cameras.calibration_matrix(camera1), cameras.calibration_matrix(camera2)
    pixel = float(1 / (K1[0, 0] + K1[1, 1]) + 1 / (K2[0, 0] + K2[1, 1]))
    plane1, plane2 = (features.derive(cameras.calibrated_points) for features in (features1, features2))
    points = _gather(plane1, plane2, matches.indices)
    if cameras.is_distorted(camera1) or cameras.is_distorted(camera2):
        start, start_errors, _ = _fit(points, matches, pixel * options.max_error, options)[0]
    else:
        start, start_errors = K2.T @ F.model @ K1, F.errors * np.float32(pixel**2)
    model, errors, num_inliers = fit_essential(points, start, start_errors, pixel * options.max_error)
    return Fit(model, errors / np.float32(pixel**2), num_inliers)


@kernel
def _gather(keypoints1: np.ndarray, keypoints2: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """(4, M) float32 rows x1, y1, x2, y2."""
    points = np.empty((4, len(indices)), np.float32)
    for k in range(len(indices)):
        for axis in range(2):
            points[axis, k] = keypoints1[indices[k, 0], axis]
            points[2 + axis, k] = keypoints2[indices[k, 1], axis]
    return points


@kernel
def _select_inliers(
    indices: np.ndarray, strict: np.ndarray, errors: np.ndarray, max_error: float
) -> tuple[np.ndarray, np.ndarray]:
    total, count = 0.0, 0
    for k in range(len(errors)):
        if strict[k] and errors[k] <= max_error**2:
            total += np.sqrt(errors[k])
            count += 1
    tight = min(max(_TIGHT_MEAN_ERRORS * total / max(count, 1), _TIGHT_MIN_SHARE * max_error), max_error)
    is_inlier, inliers = np.empty(len(errors), np.bool_), np.empty((len(errors), 2), np.uint32)
    count = 0
    for k in range(len(errors)):
        is_inlier[k] = errors[k] <= (max_error if strict[k] else tight) ** 2
        inliers[count, 0], inliers[count, 1] = indices[k, 0], indices[k, 1]
        count += is_inlier[k]
    return is_inlier, inliers[:count]
