"""Locally optimised RANSAC for F and H, and the refinement of E.

pycolmap's and OpenCV's estimators take several times as long as matching a pair does here. Constants are
passed through `np.intp`, since Numba would compile a subroutine again for each literal.

A fit is a tuple: the (3, 3) float64 model, its (M,) float32 squared errors, and its number of inliers.
"""

import math

import numpy as np

from colmap_plugins.kernels import large_subroutine, subroutine
from colmap_plugins.kernels.sampling import random_below
from colmap_plugins.verification.algebra import (
    ESSENTIAL,
    FUNDAMENTAL,
    HOMOGRAPHY,
    calibrate,
    refit,
    solve_minimal,
    squared_errors,
    write_equations,
)

_SCORED_POINTS = 384  # hypotheses are compared on this many random matches; the winner is refitted on all
_MIN_TRIALS = 20  # the first samples of a mostly flat scene may all lie on its plane
_TRIALS_MULTIPLIER = 2.0  # a sample of inliers is not yet a good model, since they are noisy
_PARALLAX_TRIALS = 40  # each needs two matches off the plane, which may be a minority


@large_subroutine
def fit_fundamental_and_homography(
    points: np.ndarray,
    is_drawn: np.ndarray,
    max_error: float,
    confidence: float,
    min_inlier_ratio: float,
    max_trials: int,
    planar_ratio: float,
    seed: int,
) -> tuple:
    """The fits of F and H, for (4, M) float32 points.

    Hypotheses come from the points in `is_drawn`, at least 7, or from all if that is empty. H is sought only
    as hard as it takes to find one with `planar_ratio` of F's inliers.
    """
    count = points.shape[1]
    state = np.empty(1, np.uint64)
    state[0] = seed
    frame = np.empty(5)
    scaled = _normalize(points, frame)
    limit = (max_error * frame[4]) ** 2
    sample = np.empty((4, count), np.float32)
    errors_F, errors_H = np.empty(count, np.float32), np.empty(count, np.float32)
    for k in range(count):
        errors_F[k] = 0 if not len(is_drawn) or is_drawn[k] else np.inf
    F, H = np.zeros(9), np.zeros(9)

    size = _shuffled_subset(scaled, errors_F, -1.0, limit, state, sample)
    _ransac(np.intp(FUNDAMENTAL), sample, size, limit, confidence, min_inlier_ratio, max_trials, state, F)
    num_F = _polish(np.intp(FUNDAMENTAL), F, scaled, count, limit, np.intp(2), errors_F)
    if num_F >= 7:
        size = _shuffled_subset(scaled, errors_F, -1.0, limit, state, sample)
    _ransac(np.intp(HOMOGRAPHY), sample, size, limit, confidence, planar_ratio, max_trials, state, H)
    num_H = _polish(np.intp(HOMOGRAPHY), H, scaled, count, limit, np.intp(1), errors_H)

    # A dominant plane fits a whole family of F, of which one fits the rest (Chum et al. 2005).
    if 2 * num_H > num_F and count - num_F >= 3:
        size = _shuffled_subset(scaled, errors_H, limit, np.inf, state, sample)
        if _plane_and_parallax(H, sample, size, limit, state, F):
            num_F = _polish(np.intp(FUNDAMENTAL), F, scaled, count, limit, np.intp(3), errors_F)
    return (
        (_denormalize(np.intp(FUNDAMENTAL), F, frame, errors_F), errors_F, num_F),
        (_denormalize(np.intp(HOMOGRAPHY), H, frame, errors_H), errors_H, num_H),
    )


@large_subroutine
def fit_essential(pixels: np.ndarray, F: tuple, max_error: float, intrinsics: tuple) -> tuple:
    """The fit of E, with its errors in pixels, from that of F. `intrinsics` are as for `calibrate`."""
    pixel = 1 / (intrinsics[0][0] + intrinsics[0][1]) + 1 / (intrinsics[1][0] + intrinsics[1][1])
    points, model, errors = calibrate(pixels, F, intrinsics, pixel)
    count, limit = points.shape[1], (max_error * pixel) ** 2
    for _ in range(2):  # on F's inliers, which its nearest E may miss by far
        refit(np.intp(ESSENTIAL), model, points, count, errors, limit, limit / 16)
    num_inliers = _polish(np.intp(ESSENTIAL), model, points, count, limit, np.intp(2), errors)
    for k in range(count):
        errors[k] *= np.float32(1 / pixel**2)
    return model.reshape(3, 3), errors, num_inliers


@subroutine
def _normalize(points: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Centre both images' points and scale them alike. `frame` gets the four means and the scale."""
    count, spread = points.shape[1], 1e-12
    for row in range(4):
        total = squares = 0.0
        for k in range(count):
            total += points[row, k]
            squares += np.float64(points[row, k]) * points[row, k]
        frame[row] = total / count
        spread += max(squares / count - frame[row] ** 2, 0.0) / 4
    frame[4] = 1 / math.sqrt(spread)
    scaled = np.empty((4, count), np.float32)
    for row in range(4):
        mean, scale = frame[row], frame[4]
        for k in range(count):
            scaled[row, k] = (points[row, k] - mean) * scale
    return scaled


@large_subroutine
def _denormalize(kind: int, model: np.ndarray, frame: np.ndarray, errors: np.ndarray) -> np.ndarray:
    scale, result = frame[4], np.empty((3, 3))
    for i in range(3):
        result[i, 0], result[i, 1] = scale * model[3 * i], scale * model[3 * i + 1]
        result[i, 2] = model[3 * i + 2] - frame[0] * result[i, 0] - frame[1] * result[i, 1]
    for j in range(3):
        for i in range(2):
            if kind == HOMOGRAPHY:
                result[i, j] = result[i, j] / scale + frame[2 + i] * result[2, j]
            else:
                result[i, j] *= scale
                result[2, j] -= frame[2 + i] * result[i, j]
    for k in range(len(errors)):
        errors[k] *= np.float32(1 / (scale * scale))
    return result


@large_subroutine
def _shuffled_subset(
    points: np.ndarray, errors: np.ndarray, above: float, up_to: float, state: np.ndarray, subset: np.ndarray
) -> int:
    """Copy the points whose errors lie in a range, in random order. Return how many."""
    size = 0
    for k in range(points.shape[1]):
        if above < errors[k] <= up_to:
            other = random_below(state, size + 1)
            for row in range(4):
                subset[row, size] = subset[row, other]
                subset[row, other] = points[row, k]
            size += 1
    return size


@subroutine
def _score(
    kind: int, model: np.ndarray, points: np.ndarray, count: int, limit: float, errors: np.ndarray
) -> tuple[float, int]:
    """MSAC's score, where higher is better, and the number of inliers."""
    squared_errors(kind, model, points, count, errors)
    bound, total, num_inliers = np.float32(limit), np.float32(0), np.int32(0)
    for k in range(count):
        is_inlier = errors[k] <= bound
        total += bound - errors[k] if is_inlier else np.float32(0)
        num_inliers = np.int32(num_inliers + is_inlier)
    return total / limit, int(num_inliers)  # type: ignore[return-value]


@large_subroutine
def _polish(
    kind: int, model: np.ndarray, points: np.ndarray, count: int, limit: float, steps: int, errors: np.ndarray
) -> int:
    """Refit a model to its inliers. Return how many it then has."""
    for step in range(steps + 1):
        num_inliers = _score(kind, model, points, count, limit, errors)[1]
        if step == steps or num_inliers < 8:
            break
        refit(kind, model, points, count, errors, limit, limit / 16)
    return num_inliers


@subroutine
def _trials_needed(inlier_ratio: float, sample_size: int, confidence: float) -> float:
    chance = min(max(inlier_ratio**sample_size, 1e-12), 1 - 1e-12)
    return _TRIALS_MULTIPLIER * math.log(max(1 - confidence, 1e-300)) / math.log(1 - chance)


@large_subroutine
def _ransac(
    kind: int,
    points: np.ndarray,
    count: int,
    limit: float,
    confidence: float,
    min_inlier_ratio: float,
    max_trials: int,
    state: np.ndarray,
    best: np.ndarray,
) -> None:
    """Write the best model of shuffled points to `best`."""
    sample_size = 4 if kind == HOMOGRAPHY else 7
    scored = min(count, _SCORED_POINTS)
    rows, models = np.empty((9, 8)), np.empty((5, 9))
    errors, chosen = np.empty(scored, np.float32), np.empty(7, np.intp)
    best_score = best_minimal_score = 0.0
    needed = _trials_needed(min_inlier_ratio, sample_size, confidence)
    for trial in range(max_trials):
        if trial >= needed and (trial >= _MIN_TRIALS or kind == HOMOGRAPHY):
            break
        drawn = num_equations = 0
        while drawn < sample_size:
            chosen[drawn] = random_below(state, count)
            is_new = True
            for earlier in range(drawn):
                is_new &= chosen[earlier] != chosen[drawn]
            if is_new:
                num_equations = write_equations(kind, points, chosen[drawn], rows, num_equations)
                drawn += 1
        for solution in range(solve_minimal(rows, num_equations, models)):
            model = models[solution]
            score, num_inliers = _score(kind, model, points, scored, limit, errors)
            if not score > best_minimal_score:
                continue
            best_minimal_score = score
            for step in range(6):  # local optimisation, for as long as it helps
                if step > 1 and score < best_score + 0.5:
                    break
                if score > best_score:
                    best_score = score
                    needed = min(needed, _trials_needed(num_inliers / scored, sample_size, confidence))
                    for j in range(9):
                        best[j] = model[j]
                if num_inliers <= sample_size + 1:
                    break
                refit(kind, model, points, scored, errors, 4 * limit, limit / 2)
                score, num_inliers = _score(kind, model, points, scored, limit, errors)


@large_subroutine
def _plane_and_parallax(
    H: np.ndarray, points: np.ndarray, count: int, limit: float, state: np.ndarray, F: np.ndarray
) -> bool:
    """Replace F by some [e]x H if that explains clearly more of the points off the plane."""
    scored = min(count, _SCORED_POINTS)
    errors, model, lines = np.empty(scored, np.float32), np.empty(9), np.empty((3, 3))
    best_score, replaced = 1.1 * _score(np.intp(FUNDAMENTAL), F, points, scored, limit, errors)[0] + 2, False
    for _ in range(_PARALLAX_TRIALS if best_score < scored else 0):
        for line in range(2):  # from where the plane puts a point to where it is seen
            k = random_below(state, count)
            x1, y1, x2, y2 = points[0, k], points[1, k], points[2, k], points[3, k]
            u, v, w = H[0] * x1 + H[1] * y1 + H[2], H[3] * x1 + H[4] * y1 + H[5], H[6] * x1 + H[7] * y1 + H[8]
            lines[line, 0], lines[line, 1], lines[line, 2] = v - w * y2, w * x2 - u, u * y2 - v * x2
        for i in range(3):  # the lines meet in the epipole
            j, k = (i + 1) % 3, (i + 2) % 3
            lines[2, i] = lines[0, j] * lines[1, k] - lines[0, k] * lines[1, j]
        norm = abs(lines[2, 0]) + abs(lines[2, 1]) + abs(lines[2, 2])
        for i in range(9):
            j, k = (i // 3 + 1) % 3, (i // 3 + 2) % 3
            model[i] = (lines[2, j] * H[3 * k + i % 3] - lines[2, k] * H[3 * j + i % 3]) / norm
        score = _score(np.intp(FUNDAMENTAL), model, points, scored, limit, errors)[0]
        if score > best_score:
            best_score, replaced = score, True
            for i in range(9):
                F[i] = model[i]
    return replaced
