"""Fitting F, E and H to points, for kernels.

A model is 9 float64 values, row by row. Points are (4, capacity) float32, with rows x1, y1, x2, y2, of
which the first `count` columns are in use. They are scaled to about 1, alike in both images.
"""

import math

import numpy as np

from colmap_plugins.kernels import large_subroutine, leaf, subroutine

FUNDAMENTAL, ESSENTIAL, HOMOGRAPHY = 0, 1, 2
_TERMS = (0, 1, 3, 1, 2, 4, 3, 4, 5)  # the outer product of (x, y, 1), as places in (xx, xy, yy, x, y, 1)


@leaf
def _as_floats(model: np.ndarray) -> tuple:
    first = np.float32(model[0]), np.float32(model[1]), np.float32(model[2])
    second = np.float32(model[3]), np.float32(model[4]), np.float32(model[5])
    return *first, *second, np.float32(model[6]), np.float32(model[7]), np.float32(model[8])


@subroutine
def squared_errors(kind: int, model: np.ndarray, points: np.ndarray, count: int, errors: np.ndarray) -> None:
    """COLMAP's residuals: the transfer error into image 2 for H, and the Sampson error for F and E."""
    a, b, c, d, e, f, g, h, i = _as_floats(model)
    for k in range(count):
        x1, y1, x2, y2 = points[0, k], points[1, k], points[2, k], points[3, k]
        u, v, w = a * x1 + b * y1 + c, d * x1 + e * y1 + f, g * x1 + h * y1 + i
        if kind == HOMOGRAPHY:
            s, t = u - x2 * w, v - y2 * w
            errors[k] = (s * s + t * t) / (w * w)
        else:
            s, t, residual = a * x2 + d * y2 + g, b * x2 + e * y2 + h, u * x2 + v * y2 + w
            errors[k] = residual * residual / (u * u + v * v + s * s + t * t)


@leaf
def write_equations(kind: int, points: np.ndarray, k: int, rows: np.ndarray, at: int) -> int:
    """Write point k's linear equations into (9, capacity) `rows`, from column `at`. Return the next."""
    x2, y2 = np.float64(points[2, k]), np.float64(points[3, k])
    for j in range(3):
        value = points[j, k] if j < 2 else 1.0
        if kind == HOMOGRAPHY:
            rows[j, at], rows[3 + j, at], rows[6 + j, at] = value, 0, -x2 * value
            rows[j, at + 1], rows[3 + j, at + 1], rows[6 + j, at + 1] = 0, value, -y2 * value
        else:
            rows[j, at], rows[3 + j, at], rows[6 + j, at] = x2 * value, y2 * value, value
    return at + (2 if kind == HOMOGRAPHY else 1)


@subroutine
def solve_minimal(rows: np.ndarray, num_equations: int, models: np.ndarray) -> int:
    """Write the solutions of 8 equations (H) or 7 and det = 0 (F) to (5, 9) `models`. Return how many."""
    for column in range(num_equations):  # Gauss-Jordan elimination; `rows` is transposed
        pivot = column
        for row in range(column + 1, num_equations):
            if abs(rows[column, row]) > abs(rows[column, pivot]):
                pivot = row
        if not abs(rows[column, pivot]) > 1e-14:  # any solution will do, as for two identical views
            rows[column, pivot] = 1e-14
        inverse = 1 / rows[column, pivot]
        for j in range(column, 9):
            rows[j, pivot], rows[j, column] = rows[j, column], rows[j, pivot] * inverse
        rows[column, column] = 0
        for j in range(column + 1, 9):
            leading = rows[j, column]
            for row in range(num_equations):
                rows[j, row] -= rows[column, row] * leading
    for free in range(num_equations, 9):
        norm = 1.0
        for j in range(num_equations):
            norm += rows[free, j] ** 2
        for j in range(9):
            value = -rows[free, j] if j < num_equations else 1.0 * (j == free)
            models[0 if num_equations == 8 else free - 4, j] = value / math.sqrt(norm)
    if num_equations == 8:
        return 1
    # det(A + t B) is a cubic in t, which four of its values determine.
    d0, d3 = _determinant(models, 1.0, 0.0), _determinant(models, 0.0, 1.0)
    plus, minus = _determinant(models, 1.0, 1.0), _determinant(models, 1.0, -1.0)
    a, b, c = ((plus + minus) / 2 - d0) / d3, ((plus - minus) / 2 - d3) / d3, d0 / d3
    q, r = (a * a - 3 * b) / 9, (2 * a * a * a - 9 * a * b + 27 * c) / 54
    num_roots = 3 if r * r < q * q * q else 1
    for root in range(num_roots):
        if num_roots == 3:
            t = -2 * math.sqrt(q) * math.cos((math.acos(r / math.sqrt(q * q * q)) + 2 * math.pi * root) / 3)
        else:
            t = -math.copysign((abs(r) + math.sqrt(r * r - q * q * q)) ** (1 / 3), r)
            t += q / t
        t = t - a / 3 if math.isfinite(t) else 0.0
        for j in range(9):
            models[root, j] = (models[3, j] + t * models[4, j]) / (1 + abs(t))
    return num_roots


@leaf
def _determinant(models: np.ndarray, s: float, t: float) -> float:
    total = 0.0
    for j in range(3):
        k, m = (j + 1) % 3, (j + 2) % 3
        minor = (s * models[3, 3 + k] + t * models[4, 3 + k]) * (s * models[3, 6 + m] + t * models[4, 6 + m])
        minor -= (s * models[3, 3 + m] + t * models[4, 3 + m]) * (s * models[3, 6 + k] + t * models[4, 6 + k])
        total += (s * models[3, j] + t * models[4, j]) * minor
    return total


@large_subroutine
def refit(
    kind: int,
    model: np.ndarray,
    points: np.ndarray,
    count: int,
    errors: np.ndarray,
    limit: float,
    scale: float,
) -> None:
    """One step of reweighted least squares on the points whose squared error is under `limit`.

    Weights are Cauchy's, of squared `scale`. F and E move along their manifolds, which fits far better
    than a free solution that is projected afterwards.
    """
    normal = normal_matrix(kind, points, sampson_weights(kind, model, points, count, errors, limit, scale))
    if kind == HOMOGRAPHY:
        least_eigenvector(normal, model)
        return
    forbidden, stiffened = np.empty((3, 9)), np.empty((9, 9))
    stiffness = 100 * (normal[8, 8] + normal[2, 2] + normal[6, 6])
    for _ in range(3 if kind == ESSENTIAL else 1):
        project(kind, model, forbidden)
        for i in range(9):
            for j in range(i + 1):
                stiffened[i, j] = normal[i, j]
                for direction in range(3 if kind == ESSENTIAL else 1):
                    stiffened[i, j] += stiffness * forbidden[direction, i] * forbidden[direction, j]
        least_eigenvector(stiffened, model)
    project(kind, model, forbidden)


@subroutine
def sampson_weights(
    kind: int,
    model: np.ndarray,
    points: np.ndarray,
    count: int,
    errors: np.ndarray,
    limit: float,
    scale: float,
) -> np.ndarray:
    """What turns each point's squared algebraic residual into its weighted squared error."""
    a, b, c, d, e, f, g, h, i = _as_floats(model)
    bound, inverse_scale, weights = np.float32(limit), np.float32(1 / scale), np.empty(count, np.float32)
    for k in range(count):
        x1, y1, x2, y2 = points[0, k], points[1, k], points[2, k], points[3, k]
        u, v, w = a * x1 + b * y1 + c, d * x1 + e * y1 + f, g * x1 + h * y1 + i
        s, t = a * x2 + d * y2 + g, b * x2 + e * y2 + h
        gradient = np.float32(1e-6) + (w * w if kind == HOMOGRAPHY else u * u + v * v + s * s + t * t)
        weight = np.float32(1) / (gradient + gradient * errors[k] * inverse_scale)
        weights[k] = weight if errors[k] < bound else np.float32(0)
    return weights


@large_subroutine
def normal_matrix(kind: int, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(9, 9): the weighted sum of the outer products of the points' equations.

    Each entry sums a product of two coordinates of image 2 and two of image 1, so 36 sums give them all.
    """
    sums = np.empty((6, 6))  # by xx, xy, yy, x, y and 1 of image 2, then of image 1
    for term in range(6):
        xx = xy = yy = x = y = one = 0.0
        for k in range(len(weights)):
            x1, y1 = np.float64(points[0, k]), np.float64(points[1, k])
            x2, y2 = np.float64(points[2, k]), np.float64(points[3, k])
            w = weights[k] * (x2 if term in (0, 1, 3) else 1.0 if term == 5 else y2)
            w *= x2 if term == 0 else y2 if term < 3 else 1.0
            xx, xy, yy = xx + w * x1 * x1, xy + w * x1 * y1, yy + w * y1 * y1
            x, y, one = x + w * x1, y + w * y1, one + w
        for column, total in enumerate((xx, xy, yy, x, y, one)):
            sums[term, column] = total
    normal = np.empty((9, 9))
    for row in range(9):
        for column in range(9):
            term2, term1 = _TERMS[row // 3 * 3 + column // 3], _TERMS[row % 3 * 3 + column % 3]
            if kind != HOMOGRAPHY:
                normal[row, column] = sums[term2, term1]
            elif term2 < 3:  # H's equations are (p, 0, -x2 p) and (0, p, -y2 p), for p = (x1, y1, 1)
                normal[row, column] = 0 if term2 == 1 else sums[5, term1]
            else:
                normal[row, column] = sums[0, term1] + sums[2, term1] if term2 == 5 else -sums[term2, term1]
    return normal


@large_subroutine
def least_eigenvector(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Inverse iteration from `vector`, on a symmetric matrix's lower triangle, which is destroyed."""
    size = len(vector)
    floor = 1e-30
    for i in range(size):
        floor += 1e-15 * matrix[i, i]
    for i in range(size):  # Cholesky, with the diagonal inverted
        for j in range(i + 1):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = value * matrix[j, j] if j < i else 1 / math.sqrt(max(value, floor))
    for _ in range(3):
        for i in range(size):
            for k in range(i):
                vector[i] -= matrix[i, k] * vector[k]
            vector[i] *= matrix[i, i]
        norm = 0.0
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                vector[i] -= matrix[k, i] * vector[k]
            vector[i] *= matrix[i, i]
            norm += vector[i] * vector[i]
        for i in range(size):
            vector[i] /= math.sqrt(norm)


@large_subroutine
def project(kind: int, model: np.ndarray, forbidden: np.ndarray) -> None:
    """Move a model to the nearest F or E, and write the directions that leave that manifold."""
    frames, gram = np.empty((2, 3, 3)), np.empty((3, 3))  # left and right frames; row 2 is the epipole
    for side in range(2):
        across, along = (3, 1) if side == 0 else (1, 3)
        for i in range(3):
            frames[side, 2, i] = 0.5 + 0.23 * i
            for j in range(3):
                gram[i, j] = 0
                for k in range(3):
                    gram[i, j] += model[i * across + k * along] * model[j * across + k * along]
        least_eigenvector(gram, frames[side, 2])
        # An orthonormal basis around a unit vector (Duff et al. 2017).
        x, y, z = frames[side, 2, 0], frames[side, 2, 1], frames[side, 2, 2]
        sign = math.copysign(1.0, z)
        a = -1 / (sign + z)
        frames[side, 0, 0] = 1 + sign * x * x * a
        frames[side, 0, 1] = sign * x * y * a
        frames[side, 0, 2] = -sign * x
        frames[side, 1, 0], frames[side, 1, 1], frames[side, 1, 2] = x * y * a, sign + y * y * a, -y
    p = q = r = s = 0.0  # the model between those frames is [[p, q, 0], [r, s, 0], [0, 0, 0]]
    for j in range(9):
        u0, u1, v0, v1 = frames[0, 0, j // 3], frames[0, 1, j // 3], frames[1, 0, j % 3], frames[1, 1, j % 3]
        p, q = p + u0 * v0 * model[j], q + u0 * v1 * model[j]
        r, s = r + u1 * v0 * model[j], s + u1 * v1 * model[j]
    turn = math.copysign(1.0, p * s - q * r)
    if kind == ESSENTIAL:  # a scaled rotation or reflection
        p, q = (p + turn * s) / 2, (q - turn * r) / 2
        r, s = -turn * q, turn * p
    for j in range(9):
        u0, u1, v0, v1 = frames[0, 0, j // 3], frames[0, 1, j // 3], frames[1, 0, j % 3], frames[1, 1, j % 3]
        model[j] = u0 * (p * v0 + q * v1) + u1 * (r * v0 + s * v1)
        forbidden[0, j] = frames[0, 2, j // 3] * frames[1, 2, j % 3]
        forbidden[1, j], forbidden[2, j] = u0 * v0 - turn * u1 * v1, u0 * v1 + turn * u1 * v0


@large_subroutine
def calibrate(pixels: np.ndarray, F: tuple, intrinsics: tuple, pixel: float) -> tuple:
    """The points, the model and the squared errors of F's fit, in the image planes of two cameras.

    `intrinsics` are each camera's fx, fy, cx, cy, and `pixel` is the length of one in those planes.
    """
    count, model = pixels.shape[1], np.zeros(9)
    points, errors = np.empty((4, count), np.float32), np.empty(count, np.float32)
    for row in range(4):
        camera = intrinsics[row // 2]
        centre, scale = np.float32(camera[2 + row % 2]), np.float32(1 / camera[row % 2])
        for k in range(count):
            points[row, k] = (pixels[row, k] - centre) * scale
    for k in range(count):
        errors[k] = F[1][k] * np.float32(pixel**2)
    for j in range(9):
        for k in range(9):
            left = _calibration(intrinsics[1], k // 3, j // 3)
            right = _calibration(intrinsics[0], k % 3, j % 3)
            model[j] += left * F[0][k // 3, k % 3] * right
    return points, model, errors


@leaf
def _calibration(camera: tuple, row: int, column: int) -> float:
    if row == 2:
        return 1.0 * (column == 2)
    return camera[2 + row] if column == 2 else camera[row] * (row == column)
