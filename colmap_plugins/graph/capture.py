"""What the links say about how the photos were taken."""

from collections.abc import Iterable
from itertools import pairwise

import networkx as nx

from colmap_plugins.formats.names import capture_order
from colmap_plugins.types import HOMOGRAPHY_CONFIGS


def is_sequence(graph: nx.Graph, images: Iterable[str]) -> bool:
    """Whether these images' names follow the camera's path: most are linked to the next."""
    linked = [graph.has_edge(*pair) for pair in pairwise(capture_order(images))]
    return sum(linked) >= 0.75 * len(linked)


def loop_closures(graph: nx.Graph, order: Iterable[str] | None = None) -> list[tuple[str, str]]:
    """One link for each return to an earlier place, longest loop first. `order` defaults to the names'.

    Links are taken by rising distance in that order. One closes a loop if those before it join its
    images only in four steps or more. Images missing from `order` are ignored.
    """
    names = capture_order(graph) if order is None else list(order)
    place = {name: number for number, name in enumerate(names)}
    links = sorted(
        (second - first, first, second)
        for name, first in place.items()
        for neighbor in graph.adj[name]
        if (second := place.get(neighbor, -1)) > first
    )
    neighbors: list[set[int]] = [set() for _ in names]
    joined = nx.utils.UnionFind()
    closures = []
    for _, first, second in links:
        near1, near2 = neighbors[first], neighbors[second]
        if near1.isdisjoint(near2) and all(neighbors[node].isdisjoint(near2) for node in near1):
            if joined[first] == joined[second]:
                closures.append((names[first], names[second]))
            joined.union(first, second)
        near1.add(second)
        near2.add(first)
    return closures[::-1]


def near_duplicates(graph: nx.Graph, *, min_share: float = 0.6) -> list[tuple[str, str]]:
    """Pairs in which one homography explains this share of the features of the image that has more."""
    features = dict(graph.nodes(data="num_features"))
    return [
        (name1, name2)
        for name1, name2, edge in graph.edges(data=True)
        if edge["config"] in HOMOGRAPHY_CONFIGS
        and edge["inliers"] >= min_share * max(features[name1], features[name2])
    ]
