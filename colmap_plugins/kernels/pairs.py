"""Arrays of pairs of images, and the components that they form."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from colmap_plugins.types import Collection

if TYPE_CHECKING:
    from colmap_plugins.view_graph import ViewGraph

_MIN_STRONG_SHARE = 0.4  # of the inliers of its images' best pairs; a weaker false pair folds nothing


def first_occurrences(pairs: np.ndarray) -> np.ndarray:
    """The rows of (K, 2) int64 pairs that repeat no earlier one, in order."""
    return np.sort(np.unique(pairs[:, 0] << 32 | pairs[:, 1], return_index=True)[1])


def distinct_pairs(pairs: np.ndarray) -> np.ndarray:
    """(K, 2) int64: each pair of two different images once, the smaller id first, in their first order."""
    pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]].astype(np.int64), axis=1)
    return pairs[first_occurrences(pairs)]


def places_in_groups(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """(K,) each row's place among those of its group, from 0 for the least key."""
    order = np.lexsort((keys, groups))
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places


def places_by_strength(pairs: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """(K, 2) each pair's place among those of each of its two images, from 0 for the strongest."""
    return places_in_groups(pairs.ravel(), -strengths.repeat(2)).reshape(-1, 2)


def stored_inliers(collection: Collection) -> np.ndarray:
    """(K, 3): the two image ids and the linking inliers of every pair that has a stored geometry."""
    return np.fromiter(((a, b, inliers) for a, b, _, inliers in collection.stored_outcomes()), (np.int64, 3))


class ImageRows:
    """Numbers images from 0, in the order given, for arrays that have a row for each."""

    def __init__(self, image_ids: Iterable[int]) -> None:
        self.image_ids = np.fromiter(image_ids, np.int64)
        self._by_id = np.argsort(self.image_ids)

    def __len__(self) -> int:
        return len(self.image_ids)

    def of(self, image_ids: np.ndarray) -> np.ndarray:
        """The rows of an array of known image ids."""
        return self._by_id[np.searchsorted(self.image_ids, image_ids, sorter=self._by_id)]


def pair_rows(graph: ViewGraph) -> np.ndarray:
    """(P, 2) a graph's pairs, as rows of its images."""
    return ImageRows(graph.images).of(graph.pairs)


def strong_part(graph: ViewGraph) -> ViewGraph:
    """The pairs that are not much weaker than the best of one of their images."""
    pairs, most = pair_rows(graph), np.zeros(len(graph.images), np.int64)
    np.maximum.at(most, pairs, graph.num_inliers[:, None])
    return graph.select(graph.num_inliers >= _MIN_STRONG_SHARE * most[pairs].min(axis=1))


def merge_components(labels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Labels after adding (E, 2) edges. A label is its component's least node, so start from `arange`.

    Importing SciPy's would add a fifth to a whole `match` of thirty photos.
    """
    labels = labels.copy()
    while len(edges := np.sort(labels[edges], axis=1)) and (edges[:, 0] != edges[:, 1]).any():
        edges = edges[edges[:, 0] != edges[:, 1]]
        np.minimum.at(labels, edges[:, 1], edges[:, 0])
        while (labels != (parents := labels[labels])).any():
            labels = parents
    return labels
