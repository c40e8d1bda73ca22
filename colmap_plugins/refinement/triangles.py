"""Third-order affinities: triples of candidates whose triangles have nearly the same angles.

After Duchenne, Bach, Kweon and Ponce, "A Tensor-Based Algorithm for High-Order Graph Matching", CVPR 2009.
"""

import math
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from colmap_plugins.refinement import checks

_SIGMA = 0.25  # Of the difference in shape: half the paper's, so that chance likeness counts little.
_TRIANGLES_PER_POINT = 30  # Enough that some hold only inliers where many points are outliers.
# Triangles of the second set that each one of the first is paired with.
_PARTNERS = 200
# The second set offers all its triangles up to about this many, and only local ones beyond.
_MAX_TRIANGLES = 200_000
_MIN_NEIGHBORS = 12  # Of a point, so that outliers do not crowd out its true triangles.
# With this many candidates a point or fewer, trying every combination is cheaper than a search.
_FEW_CANDIDATES = 8
_MAX_DISTANCE = 1.0  # Combinations whose shapes differ more are dropped.
_BLOCK = 2**18  # Combinations compared at once, which bounds the memory.
_BYTES_PER_TRIPLE = 150  # At the solver's peak, for refusing what would not fit.


def triangle_affinities(
    points1: ArrayLike,
    points2: ArrayLike,
    candidates: ArrayLike,
    *,
    sigma: float | None = None,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Sample triangles of `points1` and pair each with the most similar ones of `points2`.

    Moving, turning or rescaling either set changes no weight. In the plane, a mirror image does.

    Args:
        points1: (N1, D) coordinates.
        points2: (N2, D) coordinates.
        candidates: (M, 2) indices into the two sets.
        sigma: A triple weighs exp(-d / sigma), d being the summed difference of its triangles' shapes.
            By default 0.25.
        seed: Fixes which triangles are sampled.

    Returns:
        (T, 3) rows of `candidates` and their (T,) weights, for `rrwhm`.
    """
    points1, points2 = checks.as_point_sets(points1, points2)
    candidates = checks.as_indices("candidates", candidates, (len(points1), len(points2)))
    sigma = _SIGMA if sigma is None else sigma
    checks.check_positive("sigma", sigma)
    nodes, num_left, num_right = checks.renumber_candidates(candidates)
    if min(num_left, num_right) < 3:
        return np.empty((0, 3), np.int64), np.empty(0)
    points1 = _rescale(points1[np.unique(candidates[:, 0])])
    points2 = _rescale(points2[np.unique(candidates[:, 1])])

    per_point = len(nodes) / num_left
    checks.check_memory(
        _BYTES_PER_TRIPLE * _TRIANGLES_PER_POINT * num_left * min(per_point**3, _PARTNERS),
        f"Comparing the triangles of {num_left:,} points",
        "Give fewer points, or fewer candidates for each.",
    )
    compare = _compare_combinations if per_point <= _FEW_CANDIDATES else _search_shapes
    triples, distances = compare(points1, points2, nodes, np.random.default_rng(seed))
    return triples, np.exp(-distances / sigma)


def _rescale(points: np.ndarray) -> np.ndarray:
    """Shapes multiply up to four lengths, which must neither overflow nor vanish."""
    return points / (np.ptp(points, axis=0).max() or 1)


def _compare_combinations(
    points1: np.ndarray, points2: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give each corner of a triangle each of its candidates in turn."""
    corners = _sample_triangles(points1, _count_neighbors(len(points1)), rng)
    shapes = _shapes(points1, corners)
    by_point, counts = np.argsort(nodes[:, 0], kind="stable"), np.bincount(nodes[:, 0])
    starts = np.cumsum(counts) - counts
    ends = np.cumsum(counts[corners].prod(axis=1))
    triples, distances = [], []
    for start in range(0, ends[-1], _BLOCK):
        serial = np.arange(start, min(start + _BLOCK, ends[-1]))
        triangle = np.searchsorted(ends, serial, side="right")
        # The distance from the triangle's last serial number, in mixed radix, picks one candidate a corner.
        rest, members = ends[triangle] - 1 - serial, np.empty((len(serial), 3), np.int64)
        for position, corner in enumerate(corners[triangle].T):
            rest, choice = np.divmod(rest, counts[corner])
            members[:, position] = by_point[starts[corner] + choice]
        distance = np.abs(shapes[triangle] - _shapes(points2, nodes[members, 1])).sum(axis=1)
        close = distance < _MAX_DISTANCE
        triples.append(members[close])
        distances.append(distance[close])
    return np.concatenate(triples), np.concatenate(distances)


def _search_shapes(
    points1: np.ndarray, points2: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Look each triangle up among the second set's, and keep the finds whose corners are candidates."""
    neighbors = _count_neighbors(len(points2))
    offered = _local_triangles(points2, neighbors)
    offered = offered[:, list(permutations(range(3)))].reshape(-1, 3)
    # Where the second set offers only local triangles, smaller ones of the first are likelier among them.
    reach = len(points1) if neighbors >= len(points2) - 1 else neighbors * 2 // 3
    corners = _sample_triangles(points1, min(reach, _count_neighbors(len(points1))), rng)
    partners = min(_PARTNERS, len(offered))
    tree = KDTree(_shapes(points2, offered), balanced_tree=False)
    distances, found = tree.query(_shapes(points1, corners), partners, p=1)

    keys = nodes[:, 0].astype(np.int64) * len(points2) + nodes[:, 1]
    order = np.argsort(keys)
    wanted = (corners[:, None] * len(points2) + offered[found]).reshape(-1, 3)
    members = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    listed = (keys[members] == wanted).all(axis=1)
    return members[listed], distances.ravel()[listed]


def _count_neighbors(num_points: int) -> int:
    """How many neighbours each point can form triangles with, within the budget."""
    if num_points**3 <= _MAX_TRIANGLES:
        return num_points - 1
    return max(_MIN_NEIGHBORS, math.isqrt(_MAX_TRIANGLES // (3 * num_points)))


def _local_triangles(points: np.ndarray, neighbors: int) -> np.ndarray:
    """Return (T, 3) distinct triangles, each of a point and two of its nearest neighbours."""
    _, nearest = KDTree(points).query(points, neighbors + 1)
    second, third = np.triu_indices(neighbors, 1)
    corners = np.sort(nearest[:, np.column_stack([0 * second, second + 1, third + 1])].reshape(-1, 3))
    _, first = np.unique(np.ravel_multi_index(tuple(corners.T), (len(points),) * 3), return_index=True)
    return corners[first]


def _sample_triangles(points: np.ndarray, neighbors: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(_local_triangles(points, neighbors))[: _TRIANGLES_PER_POINT * len(points)]


def _shapes(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return (T, 6): the sines of each triangle's angles, and its sides' shares of the perimeter.

    The sines of collinear points are all 0. The shares still tell such triangles apart.
    """
    a, b, c = points[corners.T]
    sides = np.stack([b - c, c - a, a - b])  # (3, T, D), each opposite its corner
    lengths = np.linalg.norm(sides, axis=2)
    if points.shape[1] == 2:
        double_area = sides[0, :, 0] * sides[1, :, 1] - sides[0, :, 1] * sides[1, :, 0]
    else:
        gram = (lengths[0] * lengths[1]) ** 2 - (sides[0] * sides[1]).sum(axis=1) ** 2
        double_area = np.sqrt(gram.clip(min=0))
    numerators = np.concatenate([double_area * lengths, lengths])
    denominators = np.repeat([lengths.prod(axis=0), lengths.sum(axis=0)], 3, axis=0)
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=denominators > 0).T
