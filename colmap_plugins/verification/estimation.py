"""The compiled estimate of a chunk's geometries, with the configurations that COLMAP's mapper expects."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import cameras, kernel, large_subroutine, leaf, subroutine
from colmap_plugins.kernels.pinning import Pinned, arrays_of, pin
from colmap_plugins.types import Config, Features
from colmap_plugins.verification.focal import fit_focal_length
from colmap_plugins.verification.overlays import border_share, mark_fixed
from colmap_plugins.verification.ransac import fit_essential, fit_fundamental_and_homography

MIN_MATCHES = 7  # the fewest that determine a fundamental matrix
_FREE_OUTLIERS, _CHANCE_OF_OUTLIER = 4, 0.05  # that a free epipole takes in: a few, and a share of the rest
_MIN_STRICT_MATCHES = 30  # for RANSAC to draw from them alone
# A match that is not strict must lie within this many times the strict inliers' mean error, or this
# share of `max_error`. The bound thus follows the lens and the image size. A tighter one drops the
# distorted periphery, which calibration needs most.
_TIGHT_MEAN_ERRORS, _TIGHT_MIN_SHARE = 4.0, 0.5


class Settings(NamedTuple):
    """The `MatchOptions` of these names."""

    min_num_inliers: int
    min_inlier_ratio: float
    max_error: float
    confidence: float
    max_num_trials: int
    ransac_min_inlier_ratio: float
    min_E_F_inlier_ratio: float
    max_H_inlier_ratio: float
    watermark_border_size: float
    seed: int


class _Lens(IntEnum):
    """The values that describe a camera, after a pinhole's fx, fy, cx and cy."""

    WIDTH = 4
    HEIGHT = 5
    CAMERA_ID = 6
    IS_PINHOLE = 7
    HAS_PRIOR = 8
    IS_DISTORTED = 9  # by a calibration that is known


#: What is found of each pair.
ESTIMATE = np.dtype(
    [
        ("has_fixed", np.bool_),  # matches that stand still in the frame; nothing else is found then
        ("config", np.int64),
        ("start", np.int64),  # of its rows among the inliers
        ("end", np.int64),
        ("models", np.int64),  # a bit for each of F, E and H that it has
        ("focal_length", np.float64),  # of the cameras without a prior, or 0
        ("border_share", np.float64),
    ],
    align=True,
)
_F, _E, _H = range(3)


def pin_view(features: Features) -> Pinned:
    """The keypoints, those without the distortion that a calibration tells of, and the `_Lens`."""
    camera = features.image.camera
    is_pinhole, has_prior = cameras.is_pinhole(camera), camera.has_prior_focal_length
    is_distorted = is_pinhole and has_prior and cameras.is_distorted(camera)
    intrinsics = cameras.intrinsics(camera) if is_pinhole else (1, 1, 0, 0)
    lens = [*intrinsics, camera.width, camera.height, camera.camera_id, is_pinhole, has_prior, is_distorted]
    straight = cameras.undistorted_pixels(features) if is_distorted else features.keypoints
    return pin(features.keypoints, straight, np.array(lens, np.float64))


@kernel
def estimate_chunk(
    table: tuple,
    pairs: np.ndarray,
    indices: np.ndarray,
    strict: np.ndarray,
    bounds: np.ndarray,
    seeks_fixed: bool,
    settings: Settings,
    estimates: np.ndarray,
    models: np.ndarray,
    inliers: np.ndarray,
) -> None:
    """Fill (K,) zeroed `estimates`, (K, 3, 3, 3) `models` and `inliers`. Pairs have MIN_MATCHES or more."""
    size = 0
    for row in range(len(pairs)):
        view1, view2 = arrays_of(table, pairs[row, 0]), arrays_of(table, pairs[row, 1])
        own, estimate = slice(bounds[row, 0], bounds[row, 1]), estimates[row]
        sizes = *_size(view1[2]), *_size(view2[2])
        points = _gather(view1[0], view2[0], indices[own])
        is_marked = np.empty(points.shape[1], np.bool_)
        estimate["has_fixed"] = seeks_fixed and mark_fixed(
            points, (sizes[2] - sizes[0], sizes[3] - sizes[1]), is_marked
        )
        if estimate["has_fixed"]:
            continue
        errors = _estimate(view1, view2, indices[own], strict[own], points, settings, estimate, models[row])
        count = _select_inliers(
            indices[own], strict[own], errors, settings.max_error, is_marked, inliers[size:]
        )
        if count >= max(settings.min_num_inliers, settings.min_inlier_ratio * len(errors), 1):
            estimate["border_share"] = border_share(points, is_marked, sizes, settings.watermark_border_size)
            estimate["start"], estimate["end"] = size, size + count
            size += count


@large_subroutine
def _estimate(
    view1: tuple,
    view2: tuple,
    indices: np.ndarray,
    strict: np.ndarray,
    points: np.ndarray,
    settings: Settings,
    estimate: np.void,
    models: np.ndarray,
) -> np.ndarray:
    """Write a pair's configuration and models. Returns the squared errors under the model that counts."""
    lens1, lens2, ratio = view1[2], view2[2], settings.min_E_F_inlier_ratio
    are_pinholes = _count(lens1, lens2, _Lens.IS_PINHOLE.value) == 2
    # COLMAP recovers the pose from F and H as if they related undistorted pixels, so they are fitted again.
    is_bent = are_pinholes and _count(lens1, lens2, _Lens.IS_DISTORTED.value) > 0
    F = straight_F = H = np.empty((3, 3)), np.empty(0, np.float32), np.intp(0)
    for is_straightened in range(1 + is_bent):
        if is_straightened:
            points = _gather(view1[1], view2[1], indices)
        straight_F, H = _fit(points, strict, settings)
        if not is_straightened or straight_F[2] > ratio * F[2]:
            F = straight_F
    _keep(F, np.intp(_F), estimate, models)
    _keep(H, np.intp(_H), estimate, models)
    config, epipolar = Config.UNCALIBRATED.value, F
    if _count(lens1, lens2, _Lens.HAS_PRIOR.value) == 2:
        E = fit_essential(points, straight_F, settings.max_error, (_intrinsics(lens1), _intrinsics(lens2)))
        _keep(E, np.intp(_E), estimate, models)
        if E[2] > ratio * F[2]:
            config, epipolar = Config.CALIBRATED.value, E if E[2] >= F[2] else F
    best = epipolar
    if H[2] > settings.max_H_inlier_ratio * epipolar[2]:
        # A plane leaves the epipole free, so F takes in a few outliers by chance.
        by_chance = _FREE_OUTLIERS + _CHANCE_OF_OUTLIER * (len(indices) - H[2])
        is_flat = H[2] >= max(epipolar[2] - by_chance, settings.min_num_inliers)
        config, best = Config.PLANAR_OR_PANORAMIC.value, H if is_flat else epipolar
    elif config == Config.UNCALIBRATED.value and are_pinholes and F[2] >= settings.min_num_inliers:
        _fit_focal(lens1, lens2, points, straight_F, settings, estimate, models)
    estimate["config"] = config
    return best[1]


@subroutine
def _fit(points: np.ndarray, strict: np.ndarray, settings: Settings) -> tuple:
    num_strict = 0
    for k in range(len(strict)):
        num_strict += strict[k]
    return fit_fundamental_and_homography(
        points,
        strict if num_strict >= _MIN_STRICT_MATCHES else strict[:0],
        settings.max_error,
        settings.confidence,
        # A model with too few inliers is refused anyway, so the search need not be able to find it.
        max(settings.ransac_min_inlier_ratio, settings.min_num_inliers / len(strict)),
        settings.max_num_trials,
        settings.max_H_inlier_ratio,
        settings.seed,
    )


@subroutine
def _fit_focal(
    lens1: np.ndarray,
    lens2: np.ndarray,
    pixels: np.ndarray,
    F: tuple,
    settings: Settings,
    estimate: np.void,
    models: np.ndarray,
) -> None:
    """Write E and the focal length, if the pair has one that is unknown, and fixes it."""
    is_free = int(not lens1[_Lens.HAS_PRIOR.value]), int(not lens2[_Lens.HAS_PRIOR.value])
    is_shared = lens1[_Lens.CAMERA_ID.value] == lens2[_Lens.CAMERA_ID.value]
    if is_free[0] + is_free[1] == 1 + is_shared:
        width, height = _size(lens1 if is_free[0] else lens2)
        side = max(width, height, 1.0)
        first = (side, side, lens1[2], lens1[3]) if is_free[0] else _intrinsics(lens1)
        second = (side, side, lens2[2], lens2[3]) if is_free[1] else _intrinsics(lens2)
        E, factor, num_inliers = fit_focal_length(pixels, F, settings.max_error, (first, second), is_free)
        if num_inliers > settings.min_E_F_inlier_ratio * F[2]:
            _keep((E, F[1], num_inliers), np.intp(_E), estimate, models)
            estimate["focal_length"] = factor * side


@leaf
def _keep(fit: tuple, kind: int, estimate: np.void, models: np.ndarray) -> None:
    estimate["models"] |= (fit[2] > 0) << kind
    for j in range(9):
        models[kind, j // 3, j % 3] = fit[0][j // 3, j % 3]


@leaf
def _count(lens1: np.ndarray, lens2: np.ndarray, flag: int) -> int:
    return int(lens1[flag] + lens2[flag])


@leaf
def _intrinsics(lens: np.ndarray) -> tuple:
    return lens[0], lens[1], lens[2], lens[3]


@leaf
def _size(lens: np.ndarray) -> tuple:
    return lens[_Lens.WIDTH.value], lens[_Lens.HEIGHT.value]


@subroutine
def _gather(keypoints1: np.ndarray, keypoints2: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """(4, M) float32 rows x1, y1, x2, y2."""
    points = np.empty((4, len(indices)), np.float32)
    for k in range(len(indices)):
        for axis in range(2):
            points[axis, k] = keypoints1[indices[k, 0], axis]
            points[2 + axis, k] = keypoints2[indices[k, 1], axis]
    return points


@subroutine
def _select_inliers(
    indices: np.ndarray,
    strict: np.ndarray,
    errors: np.ndarray,
    max_error: float,
    is_inlier: np.ndarray,
    inliers: np.ndarray,
) -> int:
    total, count = 0.0, 0
    for k in range(len(errors)):
        if strict[k] and errors[k] <= max_error**2:
            total += np.sqrt(errors[k])
            count += 1
    tight = min(max(_TIGHT_MEAN_ERRORS * total / max(count, 1), _TIGHT_MIN_SHARE * max_error), max_error)
    count = 0
    for k in range(len(errors)):
        is_inlier[k] = errors[k] <= (max_error if strict[k] else tight) ** 2
        inliers[count, 0], inliers[count, 1] = indices[k, 0], indices[k, 1]
        count += is_inlier[k]
    return count
