"""The focal length that makes a pair's F essential, for one camera that took both images, or one of two.

COLMAP 4.2 stores it with the pair, and recovers the pose with it. Where COLMAP draws six-point samples, this
starts from F and moves along the models that some focal length makes essential.
"""

import math

import numpy as np

from colmap_plugins.kernels import large_subroutine, leaf, subroutine
from colmap_plugins.verification.algebra import (
    ESSENTIAL,
    FUNDAMENTAL,
    calibrate,
    least_eigenvector,
    normal_matrix,
    project,
    sampson_weights,
    squared_errors,
)

# A focal length over the image's longer side: from 157 degrees of view to 5, in steps of an eighth.
_MIN_RATIO, _RATIO_STEP, _NUM_RATIOS = 0.1, 1.125, 41
_NUM_STEPS = 4  # each about squares the remaining error, so four are ample
_MAX_STEP = 0.3  # of the focal length's logarithm, beyond which the linearisation misleads
# COLMAP's bounds. Optical axes that are parallel, or meet equally far from both cameras, fit any shared focal
# length (Sturm, CVPR 2001).
_MIN_SKEW, _MIN_ASYMMETRY = 0.05, 0.05


@large_subroutine
def fit_focal_length(
    pixels: np.ndarray, F: tuple, max_error: float, intrinsics: tuple, is_free: tuple
) -> tuple[np.ndarray, float, int]:
    """E, the factor on the free focal lengths, and E's inliers, of which it has none if any factor fits.

    Args:
        pixels: (4, M) float32 rows x1, y1, x2, y2.
        F: Their fit of a fundamental matrix.
        intrinsics: fx, fy, cx, cy of each camera. A free focal length is given as the image's longer side.
        is_free: For each camera, 1 if its focal length is sought and 0 if it is known.
    """
    count, pixel = pixels.shape[1], 2 / (intrinsics[0][0] + intrinsics[1][0])
    points, G, scaled_errors = calibrate(pixels, F, intrinsics, pixel)
    # The model G acts on (x, y, 1). The rays are (x, y, factor), so G = E * factor ** powers.
    E, powers = np.empty(9), np.empty(9, np.intp)
    for j in range(9):
        powers[j] = is_free[0] * (j % 3 == 2) + is_free[1] * (j // 3 == 2)
    _rescale(G, powers, 1.0, G)
    limit = (max_error * pixel) ** 2
    weights = sampson_weights(np.intp(FUNDAMENTAL), G, points, count, scaled_errors, limit, limit / 16)
    factor = _refine(normal_matrix(np.intp(FUNDAMENTAL), points, weights), powers, _scan(G, powers, E), E)
    is_in_range = _MIN_RATIO < factor < _MIN_RATIO * _RATIO_STEP**_NUM_RATIOS
    num_inliers = 0
    if is_in_range and (is_free[0] != is_free[1] or _fixes_shared_focal_length(E)):
        _rescale(E, powers, factor, G)
        squared_errors(np.intp(FUNDAMENTAL), G, points, count, scaled_errors)
        for k in range(count):
            num_inliers += scaled_errors[k] <= limit
    return E.reshape(3, 3), factor, num_inliers


@leaf
def _power(factor: float, power: int) -> float:
    return 1.0 if power == 0 else factor if power == 1 else factor * factor


@leaf
def _rescale(model: np.ndarray, powers: np.ndarray, factor: float, result: np.ndarray) -> None:
    """`result` = `model` * factor ** powers, of norm 1."""
    norm = 0.0
    for j in range(9):
        result[j] = model[j] * _power(factor, powers[j])
        norm += result[j] ** 2
    for j in range(9):
        result[j] /= math.sqrt(norm)


@subroutine
def _scan(G: np.ndarray, powers: np.ndarray, E: np.ndarray) -> float:
    """The factor at which the two singular values are most alike. `E` gets the model for it."""
    best, least, factor = 1.0, np.inf, _MIN_RATIO
    for _ in range(_NUM_RATIOS):
        _rescale(G, powers, 1 / factor, E)
        fourth_powers = 0.0  # of the singular values, whose squares sum to 1
        for j in range(9):
            a, b = j // 3 * 3, j % 3 * 3
            fourth_powers += (E[a] * E[b] + E[a + 1] * E[b + 1] + E[a + 2] * E[b + 2]) ** 2
        if fourth_powers < least:
            best, least = factor, fourth_powers
        factor *= _RATIO_STEP
    _rescale(G, powers, 1 / best, E)
    return best


@subroutine
def _refine(normal: np.ndarray, powers: np.ndarray, factor: float, E: np.ndarray) -> float:
    """Least squares over E and the factor, for G's (9, 9) normal matrix. Returns the factor.

    Three directions leave the essential matrices. A change of the factor moves along one mix of them, so that
    one is allowed and read off as the step, and the other two are held stiff.
    """
    forbidden, stiffened = np.empty((3, 9)), np.empty((9, 9))
    along, rates = np.empty(9), np.empty(3)
    for step in range(_NUM_STEPS + 1):
        project(np.intp(ESSENTIAL), E, forbidden)
        _rescale(E, powers, 1.0, E)
        if step == _NUM_STEPS:
            break
        speed = 1e-12
        for direction in range(3):
            _rescale(forbidden[direction], powers, 1.0, forbidden[direction])
            rates[direction] = 0
            for j in range(9):
                rates[direction] += forbidden[direction, j] * powers[j] * E[j]
            speed += rates[direction] ** 2
        stiffness = 0.0
        for j in range(9):
            along[j] = rates[0] * forbidden[0, j] + rates[1] * forbidden[1, j] + rates[2] * forbidden[2, j]
            stiffness += 100 * normal[j, j] * _power(factor, powers[j]) ** 2
        for i in range(9):
            for j in range(i + 1):
                held = -along[i] * along[j] / speed
                for direction in range(3):
                    held += forbidden[direction, i] * forbidden[direction, j]
                scale = _power(factor, powers[i]) * _power(factor, powers[j])
                stiffened[i, j] = normal[i, j] * scale + stiffness * held
        least_eigenvector(stiffened, E)
        change = 0.0
        for j in range(9):
            change += along[j] * E[j] / speed
        change = math.exp(min(max(change, -_MAX_STEP), _MAX_STEP))
        factor *= change
        _rescale(E, powers, 1 / change, E)
    return factor


@leaf
def _fixes_shared_focal_length(E: np.ndarray) -> bool:
    """For E of norm 1, whose last entry is the axes' skew and whose last column and row give their sines."""
    sine1 = math.sqrt(E[2] ** 2 + E[5] ** 2 + E[8] ** 2)
    sine2 = math.sqrt(E[6] ** 2 + E[7] ** 2 + E[8] ** 2)
    return math.sqrt(2) * abs(E[8]) > _MIN_SKEW or abs(sine1 - sine2) > _MIN_ASYMMETRY * (sine1 + sine2)
