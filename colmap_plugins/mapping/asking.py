"""Asking the deep pass for more matches, where photos did not register or models did not merge."""

from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import Protocol

import numpy as np

from colmap_plugins.kernels.pairs import distinct_pairs, merge_components, pair_rows, places_by_strength
from colmap_plugins.mapping.drafting import Draft, Drafter
from colmap_plugins.types import Found, Pair
from colmap_plugins.view_graph import ViewGraph

_FEW_IMAGES = 40  # so few are probably of one scene, whether they are linked or not
_NUM_LINKS = 8  # of an image, the strongest, along which its likeliest neighbours are sought
_MAX_NEIGHBORS = 20  # that are tried with a missing photo
_NUM_HOLDERS = 3  # placed photos that a missing one links to best; their own best pairs give it points
_TRIES_PER_IMAGE, _MIN_TRIES = 1, 400  # in each round, which then costs less than mapping did
_MAX_ROUNDS = 4  # each moves the rim outwards
_MIN_INLIERS = 30  # between the missing photos and the others; fewer could register none


class Ask(Protocol):
    """The key under which the pipeline leaves one in `ViewGraph.shared`."""

    def __call__(self, pairs: np.ndarray, usable: Mapping[int, np.ndarray]) -> dict[Pair, Found]:
        """Try (K, 2) image ids, where it can. `usable` is empty, or has each image's features to use."""


def extend(
    draft: Draft, drafter: Drafter, ask: Ask, usable: Mapping[int, np.ndarray] = MappingProxyType({})
) -> Draft:
    """A draft with fewer missing photos, on a graph with more matches; or else the same one."""
    image_ids = np.array(list(draft.graph.images))
    tried = {*draft.graph.reasons, *map(tuple, draft.graph.pairs[draft.graph.are_changed()].tolist())}
    is_settled = draft.problem.is_settled if draft.problem.is_lenient else ~missing_images(draft)
    for _ in range(_MAX_ROUNDS):
        if not (is_missing := missing_images(draft)).any():
            break
        wanted = np.sort(image_ids[_likeliest_pairs(draft.graph, is_missing)], axis=1).tolist()
        pairs = [pair for pair in map(tuple, wanted) if pair not in tried]
        tried.update(pairs := pairs[: max(_TRIES_PER_IMAGE * len(image_ids), _MIN_TRIES)])
        graph = _with_better(draft.graph, ask(np.array(pairs, np.int64).reshape(-1, 2), usable))
        if (
            graph.num_inliers @ (is_missing[pair_rows(graph)].sum(axis=1) == 1) < _MIN_INLIERS
            and draft.scenes
        ):
            break
        grown = drafter.draft(graph, starts=draft.scenes, is_settled=is_settled)
        if missing_images(grown).sum() >= is_missing.sum():
            break
        draft = grown
    return draft


def _with_better(graph: ViewGraph, found: Mapping[Pair, Found]) -> ViewGraph:
    known = dict(zip(map(tuple, graph.pairs.tolist()), graph.num_inliers.tolist(), strict=True))
    return graph.with_geometries(
        {pair: own for pair, (_, own) in found.items() if own.num_linking_inliers > known.get(pair, 0)}
    )


def missing_images(draft: Draft) -> np.ndarray:
    """(N,) those that are linked to a model, and are not in the largest that they are linked to."""
    size = len(draft.graph.images)
    labels = merge_components(np.arange(size), draft.problem.pairs) * (size > _FEW_IMAGES)
    is_missing, is_open = np.full(size, not draft.scenes), np.ones(size, np.bool_)
    for scene in draft.scenes:
        is_own = is_open & np.isin(labels, labels[scene.is_registered])
        is_missing, is_open = is_missing | (is_own & ~scene.is_registered), is_open & ~is_own
    return is_missing


def _likeliest_pairs(graph: ViewGraph, is_missing: np.ndarray) -> np.ndarray:
    """(K, 2) rows, first those of the missing photos that are best linked to the others."""
    pairs, inliers, size = pair_rows(graph), graph.num_inliers, len(is_missing)
    links: dict[int, dict[int, int]] = defaultdict(dict)  # the strongest first
    is_strong = places_by_strength(pairs, inliers).min(axis=1) < _NUM_LINKS
    for row in np.flatnonzero(is_strong)[np.argsort(-inliers[is_strong], kind="stable")].tolist():
        first, second = pairs[row].tolist()
        links[first][second] = links[second][first] = int(inliers[row])

    def holders(image: int) -> list[int]:
        return [other for other in links[image] if not is_missing[other]][:_NUM_HOLDERS]

    chosen = []
    missing = np.flatnonzero(is_missing).tolist()
    for image in sorted(missing, key=lambda image: -sum(links[image][each] for each in holders(image))):
        near = range(max(image - _MAX_NEIGHBORS, 0), min(image + _MAX_NEIGHBORS + 1, size))
        merits = {
            other: 1 / abs(other - image) for other in near if other != image
        }  # by name, if by nothing else
        for middle, first in links[image].items():
            for other, second in [(middle, np.inf), *links[middle].items()]:
                merits[other] = merits.get(other, 0) + min(first, second)
        merits.pop(image, None)
        chosen += [(image, other) for other in sorted(merits, key=merits.__getitem__)[-_MAX_NEIGHBORS:]]
        chosen += [(holder, other) for holder in holders(image) for other in holders(holder)]
    return distinct_pairs(np.array(chosen, np.int64).reshape(-1, 2))
