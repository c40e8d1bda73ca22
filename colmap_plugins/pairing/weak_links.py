"""Choosing the pairs of the deep pass: those that would join components, hold a weak photo or close a loop.

The choice depends only on the links, and is made again until it adds none. So a repeated run adds nothing.
"""

from collections import defaultdict

import numpy as np

from colmap_plugins.kernels.pairs import ImageRows, distinct_pairs, merge_components, places_in_groups
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Collection

_MIN_LINKS = 3  # of a photo; with fewer, its points are seldom seen three times
_NUM_RETRIEVED = 6  # for each photo; further down, a link is more often false than true
_MAX_BY_COMPONENT = 24  # tries, so that two large scenes do not take them all
_TRIES_PER_IMAGE, _MIN_TRIES = 1, 64  # each costs as much as three ordinary pairs
_WITHIN_SHARE = 0.2  # of those, at least; a photo that is apart gains more than a weak one


def link_weak_photos(
    collection: Collection, options: MatchOptions, queries: np.ndarray | None = None
) -> np.ndarray:
    """(K, 3) the image ids and inliers of the new links. Each has one of the `queries`, which are rows."""
    rows, found = ImageRows(collection.images), np.empty((0, 3), np.int64)
    if not collection.try_deeply:
        return found
    links, tried = rows.of(collection.links()), set[tuple]()
    while True:
        chosen = _choose(collection, options, links, np.arange(len(rows)) if queries is None else queries)
        new = [
            pair for pair in map(tuple, np.sort(rows.image_ids[chosen], axis=1).tolist()) if pair not in tried
        ]
        if not new or not (inliers := collection.try_deeply(pairs := np.array(new))).any():
            return found
        tried.update(new)
        added = np.c_[pairs, inliers][inliers > 0]
        links, found = np.r_[links, rows.of(added[:, :2])], np.r_[found, added]


def _choose(
    collection: Collection, options: MatchOptions, links: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """(K, 2) rows of images, the most promising first."""
    size = len(collection.images)
    labels = merge_components(np.arange(size), links)
    is_apart = labels != np.bincount(labels).argmax()
    is_weak = np.bincount(links.ravel(), minlength=size) < _MIN_LINKS
    needy = queries[(is_apart | is_weak)[queries]]
    if not collection.is_mining and len(needy) * size <= _MIN_TRIES:  # fewer than retrieval is worth
        return _unlinked(np.c_[needy.repeat(size), np.tile(np.arange(size), len(needy))], links)

    from colmap_plugins.kernels.retrieval.index import RetrievalIndex
    from colmap_plugins.kernels.retrieval.neighbors import find_neighbors

    def retrieve(askers: np.ndarray, apart: np.ndarray | None) -> np.ndarray:
        signatures = RetrievalIndex.of(collection, options).signatures
        found = find_neighbors(signatures, _NUM_RETRIEVED, askers, labels=apart, threads=options.num_threads)
        order = np.argsort(-found.similarities.ravel(), kind="stable")[: np.count_nonzero(found.images >= 0)]
        return np.c_[askers.repeat(_NUM_RETRIEVED), found.images.ravel()][order]

    allowance = max(_TRIES_PER_IMAGE * len(queries), _MIN_TRIES)
    across = retrieve(queries if is_apart.any() else queries[:0], labels)
    across = across[places_in_groups(labels[across[:, 0]], np.arange(len(across))) < _MAX_BY_COMPONENT]
    within, neighbors = _unlinked(retrieve(queries, None), links), defaultdict(set)
    for first, second in np.r_[links, links[:, ::-1]][np.isin(links.T.ravel(), within)].tolist():
        neighbors[first].add(second)
    is_loop = np.array([neighbors[a].isdisjoint(neighbors[b]) for a, b in within.tolist()], np.bool_)
    within = within[(is_weak[within].any(axis=1) | is_loop) & (np.ptp(labels[within], axis=1) == 0)]
    first = int(_WITHIN_SHARE * allowance)
    return distinct_pairs(np.r_[within[:first], across, within[first:]])[:allowance]


def _unlinked(pairs: np.ndarray, links: np.ndarray) -> np.ndarray:
    return distinct_pairs(np.r_[links, pairs])[len(links) :]
