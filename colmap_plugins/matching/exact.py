"""Brute-force matching, the reference for cascade hashing."""

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels import kernel
from colmap_plugins.kernels.hashing.hasher import BYTE_NORM, comparable
from colmap_plugins.kernels.hashing.ranking import NUM_NEIGHBORS
from colmap_plugins.kernels.lanes import NUM_LANES
from colmap_plugins.matching.rules import FAR, MatchRules, apply_rules_to_arrays
from colmap_plugins.types import Matches

_FLOAT_UNIT = 4096.0  # the rules take a difference of 1 in squared distance for nothing
_TILE = 512  # features a side; a tile of distances then stays in the processor's cache


def match_exact(
    descriptors1: np.ndarray, descriptors2: np.ndarray, rules: MatchRules = MatchRules()
) -> Matches:
    """Match (N1, D) and (N2, D) descriptors, both uint8 or both float, by comparing all of them."""
    values1, values2 = comparable(descriptors1), comparable(descriptors2)
    if values1.shape[1] != values2.shape[1] or values1.dtype != values2.dtype:
        raise InputError("the two images have different kinds of descriptors")
    unit, scale = (BYTE_NORM, 1.0) if values1.dtype == np.uint8 else (_FLOAT_UNIT, _FLOAT_UNIT)
    values1, values2 = (values * np.float32(scale) for values in (values1, values2))
    norms1, norms2 = (np.einsum("nd,nd->n", values, values) for values in (values1, values2))
    targets = np.zeros((NUM_NEIGHBORS, len(values1) + NUM_LANES), np.uint32)
    distances, reverse = np.full(targets.shape, FAR), np.full((len(values2), 2), FAR)
    for start1 in range(0, len(values1), _TILE):
        for start2 in range(0, len(values2), _TILE):
            products = values1[start1 : start1 + _TILE] @ values2[start2 : start2 + _TILE].T
            _keep_nearest(products, norms1, norms2, start1, start2, targets, distances, reverse)
    return Matches(*apply_rules_to_arrays(targets, distances, reverse, rules.squared(unit)))


@kernel
def _keep_nearest(
    products: np.ndarray,
    norms1: np.ndarray,
    norms2: np.ndarray,
    start1: int,
    start2: int,
    targets: np.ndarray,
    distances: np.ndarray,
    reverse: np.ndarray,
) -> None:
    """Merge one tile of dot products into the sorted neighbours of both images."""
    for row in range(products.shape[0]):
        query = np.uint32(start1 + row)
        for column in range(products.shape[1]):
            target = np.uint32(start2 + column)
            distance = np.float32(max(norms1[query] + norms2[target] - 2.0 * products[row, column], 0.0))
            if distance < reverse[target, 1]:
                reverse[target, 1] = max(reverse[target, 0], distance)
                reverse[target, 0] = min(reverse[target, 0], distance)
            rank = NUM_NEIGHBORS - 1
            if distance < distances[rank, query]:
                while rank and distance < distances[rank - 1, query]:
                    distances[rank, query] = distances[rank - 1, query]
                    targets[rank, query] = targets[rank - 1, query]
                    rank -= 1
                distances[rank, query], targets[rank, query] = distance, target
