"""Matching two NetworkX graphs by their structure and attributes."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from scipy.spatial.distance import cdist

from colmap_plugins.errors import InputError
from colmap_plugins.refinement import checks
from colmap_plugins.refinement.assignment import DISCRETIZERS, greedy
from colmap_plugins.refinement.solvers import all_pairs, rrwhm

# The default tolerance on a numeric attribute, as a share of its standard deviation.
_TOLERANCE = 0.5
# Unequal labels cost as much as numbers two tolerances apart.
_LABEL_COST = 4.0
# Per squared difference of log(1 + degree). It keeps hubs from attracting every node.
_DEGREE_COST = 2.0
# A node's attributes already scale its edges. On their own they need only place isolated nodes.
_ORDER_WEIGHTS = (1e-3, 1, 0)
_MAX_WALKS = 8  # Each settles one symmetry, and real graphs have few.
_SHORT_WALK = 4  # Steps: enough to hear of a node's surroundings, and too few for rounding to decide.
_TIE = 0.95  # A rival with this share of a match's score is as good as it.
_BYTES_PER_EDGE = 100  # At the solver's peak, for refusing what would not fit.


def match_graphs(
    graph1: nx.Graph,
    graph2: nx.Graph,
    *,
    node_attributes: str | Sequence[str] | None = None,
    edge_attributes: str | Sequence[str] | None = None,
    sigmas: Mapping[str, float] | None = None,
    discretizer: str = "hungarian",
    min_score: float = 0.0,
    **options: Any,
) -> dict[Hashable, Hashable]:
    """Map nodes of `graph1` to nodes of `graph2`, one-to-one, so that similar edges meet.

    Numbers and vectors d apart agree by exp(-(d / sigma)^2). Other values are labels, equal or not.

    Args:
        node_attributes: The names to compare. By default, those that every node of both graphs has.
        edge_attributes: The same for edges.
        sigmas: Tolerances by attribute name. By default, half the attribute's standard deviation.
        discretizer: "hungarian" or "greedy".
        min_score: Leave out matches below this share of the best score.
        options: Fields of `WalkOptions`.
    """
    for name, graph in (("graph1", graph1), ("graph2", graph2)):
        if not isinstance(graph, nx.Graph):
            raise InputError(f"{name} must be a NetworkX graph, not {type(graph).__name__}")
    if graph1.is_directed() != graph2.is_directed():
        raise InputError("graph1 and graph2 must both be directed, or both undirected")
    checks.check_choice("discretizer", discretizer, DISCRETIZERS)
    checks.check_memory(
        _BYTES_PER_EDGE * 2 * graph1.number_of_edges() * graph2.number_of_edges(),
        f"Comparing {graph1.number_of_edges():,} edges with {graph2.number_of_edges():,}",
        "Call rrwm with a few candidates for each node.",
    )
    candidates = all_pairs(len(graph1), len(graph2))
    nodes = [dict(graph.nodes(data=True)) for graph in (graph1, graph2)]
    links = [dict(graph.edges.items()) for graph in (graph1, graph2)]
    sigmas = sigmas or {}
    for name in sigmas:
        if not any(name in record for items in (*nodes, *links) for record in items.values()):
            raise InputError(f"sigmas names {name!r}, which no node or edge has")
    node_cost = _cost("node_attributes", node_attributes, nodes, sigmas)
    edge_cost = _cost("edge_attributes", edge_attributes, links, sigmas)
    degrees = [np.log1p([degree for _, degree in graph.degree]) for graph in (graph1, graph2)]
    node_cost += _DEGREE_COST * np.subtract.outer(*degrees) ** 2
    merit = np.exp(-node_cost.ravel())

    ends1, ends2 = _ends(graph1, links[0]), _ends(graph2, links[1])
    if not graph1.is_directed():
        ends2, edge_cost = np.concatenate([ends2, ends2[:, ::-1]]), np.tile(edge_cost, 2)
    edges = (ends1[:, None] * len(graph2) + ends2).reshape(-1, 2)
    agreement = np.exp(-edge_cost.ravel())

    # The walk hovers between the mappings of a symmetric graph. Settle one tie and walk again.
    best, best_total = candidates[:0], -1.0
    for _ in range(_MAX_WALKS):
        weights = agreement * np.sqrt(merit[edges[:, 0]] * merit[edges[:, 1]])
        walk = partial(
            rrwhm, candidates, unary=merit, edges=edges, edge_weights=weights, order_weights=_ORDER_WEIGHTS
        )
        matches = DISCRETIZERS[discretizer](walk(**options), candidates, min_score)
        chosen = np.zeros(len(candidates), bool)
        chosen[matches @ (len(graph2), 1)] = True
        kept = weights[chosen[edges[:, 0]] & chosen[edges[:, 1]]]
        if kept.sum() > best_total:
            best, best_total = matches, kept.sum()
        if len(kept) >= min(map(len, links)):
            break
        # Ties show only in a short walk. In a long one, rounding errors grow until they decide.
        scores = walk(max_iterations=_SHORT_WALK)
        tie = _strongest_tie(scores.reshape(node_cost.shape), greedy(scores, candidates))
        if tie is None:
            break
        merit[(candidates == tie).sum(axis=1) == 1] = 0
    names1, names2 = list(graph1), list(graph2)
    return {names1[i]: names2[j] for i, j in best}


def _strongest_tie(scores: np.ndarray, matches: np.ndarray) -> np.ndarray | None:
    """Return the best of the matches that have an equally good rival for either node."""
    left, right = matches.T
    own = scores[left, right]
    rivals = (scores[left] >= _TIE * own[:, None]).sum(axis=1) + (scores[:, right] >= _TIE * own).sum(axis=0)
    tied = rivals > 2  # Each match counted itself twice.
    return matches[tied][own[tied].argmax()] if tied.any() else None


def _ends(graph: nx.Graph, links: dict[tuple, dict]) -> np.ndarray:
    position = {node: index for index, node in enumerate(graph)}
    return np.array([(position[link[0]], position[link[1]]) for link in links], np.int64).reshape(-1, 2)


def _cost(
    argument: str, names: str | Sequence[str] | None, items: list[dict], sigmas: Mapping[str, float]
) -> np.ndarray:
    """Return how much each node or edge of the first graph differs from each of the second."""
    split = len(items[0])
    cost = np.zeros((split, len(items[1])))
    if cost.size == 0:
        return cost
    records = [*items[0].items(), *items[1].items()]
    if names is None:
        names = [name for name in records[0][1] if all(name in record for _, record in records)]
    for name in [names] if isinstance(names, str) else names:
        for index, (key, record) in enumerate(records):
            if name not in record:
                raise InputError(f"{argument}: {key!r} of graph{1 + (index >= split)} has no {name!r}")
        values = [record[name] for _, record in records]
        cost += _attribute_cost(f"{argument}: {name!r}", values, split, sigmas.get(name))
    return cost


def _attribute_cost(name: str, values: list, split: int, sigma: float | None) -> np.ndarray:
    """Compare the values before `split` with those after it."""
    if not all(np.asarray(value).dtype.kind in "iuf" for value in values):
        labels = np.unique([str(value) for value in values], return_inverse=True)[1]
        return _LABEL_COST * np.not_equal.outer(labels[:split], labels[split:])
    vectors = checks.as_points(name, [np.ravel(value) for value in values])
    if sigma is None:
        sigma = _TOLERANCE * np.sqrt(vectors.var(axis=0).sum()) or 1.0
    checks.check_positive(f"sigmas, for {name},", sigma)
    return cdist(vectors[:split] / sigma, vectors[split:] / sigma, "sqeuclidean")
