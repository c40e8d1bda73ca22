"""Two-view geometry, with the configurations that COLMAP's mapper expects."""

import dataclasses

import numpy as np

from colmap_plugins.kernels import cameras, kernel
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import NO_GEOMETRY, Camera, Config, Features, Matches, TwoViewGeometry
from colmap_plugins.verification import overlays
from colmap_plugins.verification.focal import fit_focal_length
from colmap_plugins.verification.ransac import Fit, fit_essential, fit_fundamental_and_homography

_MIN_MATCHES = 7  # the fewest that determine a fundamental matrix
_FREE_OUTLIERS, _CHANCE_OF_OUTLIER = 4, 0.05  # that a free epipole takes in: a few, and a share of the rest
_MIN_STRICT_MATCHES = 30  # for RANSAC to draw from them alone
# A match that is not strict must lie within this many times the strict inliers' mean error, or this
# share of `max_error`. The bound thus follows the lens and the image size. A tighter one drops the
# distorted periphery, which calibration needs most.
_TIGHT_MEAN_ERRORS, _TIGHT_MIN_SHARE = 4.0, 0.5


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
    if options.compute_relative_pose:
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
    """Use what moves, such as the scene behind a watermark or the object on a turntable.

    Where little does, one pair cannot tell a backdrop from a scene that stood still, so both answers go on.
    """
    moving = _estimate(features1, features2, matches.select(~fixed), points.compress(~fixed, axis=1), options)
    if options.filter_stationary_matches or np.count_nonzero(fixed) < options.min_num_inliers:
        return moving
    # Among many still matches, a few strays may agree by chance, but they are not strict.
    num_moving = min(int(np.count_nonzero(matches.strict & ~fixed)), len(moving.inlier_matches))
    if num_moving >= 2 * options.min_num_inliers:
        return moving
    if_overlay = moving if len(moving.inlier_matches) else TwoViewGeometry(Config.WATERMARK)
    if overlays.may_be_scene(features1, points[:, fixed]):
        still = _estimate(features1, features2, matches, points, options)
        if still.num_linking_inliers:
            return dataclasses.replace(still, if_overlay=if_overlay)
    return if_overlay


def _estimate(
    features1: Features, features2: Features, matches: Matches, points: np.ndarray, options: MatchOptions
) -> TwoViewGeometry:
    count = len(matches.indices)
    if count < max(options.min_num_inliers, _MIN_MATCHES):
        return NO_GEOMETRY
    both = camera1, camera2 = features1.image.camera, features2.image.camera
    has_priors = camera1.has_prior_focal_length and camera2.has_prior_focal_length
    are_pinholes = cameras.is_pinhole(camera1) and cameras.is_pinhole(camera2)
    if (
        (not are_pinholes and _needs_rays(*both))
        or options.multiple_models
        or options.force_H_use
        or options.use_degensac
    ):
        from colmap_plugins.verification import stock

        return stock.estimate_geometry(features1, features2, matches.indices, options)

    F, H = _fit(points, matches, options)
    straight, straight_F = points, F  # without the distortion that a calibration tells of
    if are_pinholes and (_has_known_distortion(camera1) or _has_known_distortion(camera2)):
        straight = _gather(_straighten(features1), _straighten(features2), matches.indices)
        # COLMAP recovers the pose from F and H as if they related undistorted pixels.
        straight_F, H = _fit(straight, matches, options)
        F = straight_F if straight_F.num_inliers > options.min_E_F_inlier_ratio * F.num_inliers else F
    E = _fit_calibrated(both, straight, straight_F, options) if has_priors else None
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
    if options.detect_watermark and overlays.is_watermark(features1, features2, points, is_inlier, options):
        config = Config.WATERMARK
    if (
        config == Config.UNCALIBRATED
        and are_pinholes
        and (found := _fit_focal(both, straight, straight_F, options))
    ):
        return TwoViewGeometry(
            config, inliers, F.model, found[0], _model(H), camera1=found[1], camera2=found[2]
        )
    return TwoViewGeometry(config, inliers, _model(F), _model(E), _model(H))


def _needs_rays(*both: Camera) -> bool:
    """For two that are not both pinholes. A fisheye without a focal prior gets F, where COLMAP gives up."""
    has_rays = all(cameras.is_calibrated(camera) or cameras.is_pinhole(camera) for camera in both)
    return has_rays or any(map(cameras.is_spherical, both))


def _has_known_distortion(pinhole: Camera) -> bool:
    return pinhole.has_prior_focal_length and cameras.is_distorted(pinhole)


def _straighten(features: Features) -> np.ndarray:
    is_distorted = _has_known_distortion(features.image.camera)
    return features.derive(cameras.undistorted_pixels) if is_distorted else features.keypoints


def _model(fit: Fit | None) -> np.ndarray | None:
    return fit.model if fit and fit.num_inliers else None


def _fit(points: np.ndarray, matches: Matches, options: MatchOptions) -> tuple[Fit, Fit]:
    # A model with too few inliers is refused anyway, so the search need not be able to find it.
    least_ratio = max(options.ransac_min_inlier_ratio, options.min_num_inliers / points.shape[1])
    has_enough_strict = np.count_nonzero(matches.strict) >= _MIN_STRICT_MATCHES
    F, H = fit_fundamental_and_homography(
        points,
        matches.strict if has_enough_strict else np.ones_like(matches.strict),
        float(options.max_error),
        float(options.confidence),
        float(least_ratio),
        int(options.max_num_trials),
        float(options.max_H_inlier_ratio),
        int(options.seed),
    )
    return Fit(*F), Fit(*H)


def _fit_calibrated(both: tuple[Camera, Camera], pixels: np.ndarray, F: Fit, options: MatchOptions) -> Fit:
    """E for (4, M) undistorted pixels and their F, with its errors in pixels."""
    K1, K2 = map(cameras.calibration_matrix, both)
    (fx1, fy1, cx1, cy1), (fx2, fy2, cx2, cy2) = map(cameras.intrinsics, both)
    centres, focal_lengths = np.array([[cx1, cy1, cx2, cy2], [fx1, fy1, fx2, fy2]], np.float32)[..., None]
    pixel = 1 / (fx1 + fy1) + 1 / (fx2 + fy2)
    model, errors, num_inliers = fit_essential(
        (pixels - centres) / focal_lengths,
        K2.T @ F.model @ K1,
        F.errors * np.float32(pixel**2),
        pixel * options.max_error,
    )
    return Fit(model, errors / np.float32(pixel**2), num_inliers)


def _fit_focal(
    both: tuple[Camera, Camera], pixels: np.ndarray, F: Fit, options: MatchOptions
) -> tuple[np.ndarray, Camera | None, Camera | None] | None:
    """E and the cameras that it refers to, if the pair fixes its one unknown focal length."""
    is_free = int(not both[0].has_prior_focal_length), int(not both[1].has_prior_focal_length)
    if sum(is_free) != (2 if both[0].camera_id == both[1].camera_id else 1):
        return None
    free = both[is_free.index(1)]
    side = float(max(free.width, free.height, 1))
    intrinsics = tuple(
        (side, side, *cameras.intrinsics(camera)[2:]) if is_sought else cameras.intrinsics(camera)
        for camera, is_sought in zip(both, is_free, strict=True)
    )
    E, factor, num_inliers = fit_focal_length(
        pixels, F.model, F.errors, float(options.max_error), intrinsics, is_free
    )
    if not num_inliers > options.min_E_F_inlier_ratio * F.num_inliers:
        return None
    found = cameras.with_focal_length(free, factor * side)
    return E, found if is_free[0] else None, found if is_free[1] else None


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
