"""What hangs together, and by what. Every edge of the given graph counts as a link."""

from collections.abc import Iterable
from typing import NamedTuple

import networkx as nx

from colmap_plugins.graph.links import Links

_COMMUNITY_LINKS_PER_IMAGE = 10  # the strongest; Louvain's method is slow on a dense graph


class Bridge(NamedTuple):
    image1: str
    image2: str
    inliers: int
    cut_off: int  # the images on its smaller side


class ArticulationPoint(NamedTuple):
    image: str
    cut_off: int  # the images that would leave the largest remaining part


def components(graph: nx.Graph) -> list[list[str]]:
    """Connected components, largest first, isolated images included."""
    return _largest_first(nx.connected_components(graph))


def communities(graph: nx.Graph, *, resolution: float = 1.0, seed: int = 0) -> list[list[str]]:
    """Densely linked, connected groups, largest first: Louvain's method on each image's strongest links."""
    links = Links.of(graph)
    links = links.select(links.ranks() <= _COMMUNITY_LINKS_PER_IMAGE)
    # Numbered nodes, since the order of a set of strings differs from run to run.
    numbered = nx.from_scipy_sparse_array(links.matrix(links.inliers))
    found = nx.community.louvain_communities(numbered, resolution=resolution, seed=seed)
    labels = {node: label for label, community in enumerate(found) for node in community}
    numbered.remove_edges_from([edge for edge in numbered.edges if labels[edge[0]] != labels[edge[1]]])
    return _largest_first([links.names[node] for node in part] for part in nx.connected_components(numbered))


def group_numbers(groups: Iterable[Iterable[str]]) -> dict[str, int]:
    """The number of each image's group, from 1."""
    return {name: number for number, group in enumerate(groups, 1) for name in group}


def isolated_images(graph: nx.Graph) -> list[str]:
    return list(nx.isolates(graph))


def weak_images(graph: nx.Graph, *, min_links: int = 2, min_inliers: int = 100) -> list[str]:
    """Linked images with too few links, or too few inliers over all of them, weakest first."""
    inliers = dict(graph.degree(weight="inliers"))
    weak = (
        name for name, links in graph.degree if links and (links < min_links or inliers[name] < min_inliers)
    )
    return sorted(weak, key=inliers.__getitem__)


def bridges(graph: nx.Graph) -> list[Bridge]:
    """The links whose loss would split a component, those that cut off most first."""
    return single_points_of_failure(graph)[0]


def articulation_points(graph: nx.Graph) -> list[ArticulationPoint]:
    """The images whose loss would split a component, those that cut off most first."""
    return single_points_of_failure(graph)[1]


def single_points_of_failure(graph: nx.Graph) -> tuple[list[Bridge], list[ArticulationPoint]]:
    """Bridges and articulation points, from the forest that joins each image to its biconnected blocks."""
    blocks = [frozenset(block) for block in nx.biconnected_components(graph)]
    forest = nx.Graph((block, name) for block in blocks for name in block)
    found_bridges, found_points = [], []
    for tree in nx.connected_components(forest):
        root = next(iter(tree))
        descents = list(nx.bfs_edges(forest, root))
        below = {node: int(node in graph) for node in tree}
        branches: dict = {node: [] for node in tree}  # how many images lie in each direction from a node
        for parent, child in reversed(descents):
            below[parent] += below[child]
        for parent, child in descents:
            branches[parent].append(below[child])
            branches[child].append(below[root] - below[child])
        for node, sizes in branches.items():
            if node in graph and len(sizes) > 1:
                found_points.append(ArticulationPoint(node, sum(sizes) - max(sizes)))
            elif node not in graph and len(node) == 2:
                name1, name2 = sorted(node)
                found_bridges.append(Bridge(name1, name2, graph[name1][name2]["inliers"], min(sizes)))
    return (
        sorted(found_bridges, key=lambda bridge: (-bridge.cut_off, bridge)),
        sorted(found_points, key=lambda point: (-point.cut_off, point)),
    )


def maximum_spanning_tree(graph: nx.Graph) -> nx.Graph:
    """The links with most inliers that keep each component connected: one tree for each."""
    links = Links.of(graph)
    tree = nx.create_empty_copy(graph)
    pairs = links.select(links.in_spanning_tree()).named_pairs()
    tree.add_edges_from((*pair, graph.edges[pair]) for pair in pairs)
    return tree


def covering_images(graph: nx.Graph) -> list[str]:
    """A few images that every other is linked to, and that are connected within each component."""
    cover = []
    for component in components(graph):
        links = Links.of(graph, component)
        numbered = nx.empty_graph(len(component))
        numbered.add_edges_from(links.ends.tolist())
        cover += [component[node] for node in nx.connected_dominating_set(numbered)]
    return sorted(cover)


def _largest_first(groups: Iterable[Iterable[str]]) -> list[list[str]]:
    return sorted(map(sorted, groups), key=lambda group: (-len(group), group[0]))
