"""Matching NetworkX graphs."""

import networkx as nx
import numpy as np
import pytest

from colmap_plugins.errors import InputError
from colmap_plugins.refinement import match_graphs


def shuffled(graph):
    """Return a copy whose nodes have other names and another order, and the true mapping."""
    mapping = dict(
        zip(graph, (f"n{i:02}" for i in np.random.default_rng(0).permutation(len(graph))), strict=True)
    )
    copy = type(graph)()
    copy.add_nodes_from(sorted(mapping.values()))
    copy.update(nx.relabel_nodes(graph, mapping))
    return copy, mapping


@pytest.mark.parametrize(
    "graph",
    [
        nx.path_graph(12),
        nx.cycle_graph(10),
        nx.grid_2d_graph(4, 5),
        nx.petersen_graph(),
        nx.karate_club_graph(),
        nx.balanced_tree(2, 3),
        nx.gnp_random_graph(25, 0.15, seed=1, directed=True),
        nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 3), (3, 3)]),
    ],
)
def test_finds_an_isomorphism(graph):
    copy, _ = shuffled(graph)
    mapping = match_graphs(graph, copy)
    assert all(
        copy.number_of_edges(mapping[a], mapping[b]) == graph.number_of_edges(a, b) for a, b in graph.edges()
    )


@pytest.mark.parametrize("discretizer", ["greedy", "hungarian"])
def test_noisy_edge_attributes_place_a_subgraph(discretizer):
    rng = np.random.default_rng(0)
    graph = nx.complete_graph(15)
    nx.set_edge_attributes(graph, {edge: rng.random() for edge in graph.edges}, "length")
    copy, mapping = shuffled(graph)
    for _, _, attributes in copy.edges(data=True):
        attributes["length"] += rng.normal(0, 0.02)
    found = match_graphs(graph.subgraph(range(10)), copy, edge_attributes="length", discretizer=discretizer)
    assert found == {node: mapping[node] for node in range(10)}


@pytest.mark.parametrize("graph", [nx.cycle_graph(6), nx.empty_graph(6)])
@pytest.mark.parametrize("values", ["abcdef", np.arange(6.0), np.eye(6)])
def test_node_attributes_decide_where_structure_cannot(graph, values):
    graph = graph.copy()
    nx.set_node_attributes(graph, dict(enumerate(values)), "value")
    copy, mapping = shuffled(graph)
    assert match_graphs(graph, copy) == mapping


def test_only_the_named_attributes_count():
    first, second = nx.empty_graph(2), nx.empty_graph(2)
    nx.set_node_attributes(first, {0: {"size": 1, "kind": "a"}, 1: {"size": 2, "kind": "b"}})
    nx.set_node_attributes(second, {0: {"size": 1, "kind": "b"}, 1: {"size": 2, "kind": "a"}})
    assert match_graphs(first, second, node_attributes="size") == {0: 0, 1: 1}
    assert match_graphs(first, second, node_attributes=["kind"]) == {0: 1, 1: 0}
    assert match_graphs(first, second, sigmas={"size": 10}) == {0: 1, 1: 0}


def test_empty_and_single_graphs():
    assert match_graphs(nx.Graph(), nx.path_graph(3)) == match_graphs(nx.Graph(), nx.Graph()) == {}
    assert match_graphs(nx.empty_graph(["a"]), nx.empty_graph(["b"])) == {"a": "b"}
    assert len(match_graphs(nx.empty_graph(1), nx.path_graph(3))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph2": {}}, "graph2 must be a NetworkX graph"),
        ({"graph2": nx.DiGraph()}, "both be directed"),
        ({"node_attributes": "colour"}, "node_attributes: 0 of graph1 has no 'colour'"),
        ({"graph2": nx.Graph([(0, 1, {"weight": np.nan})])}, "edge_attributes: 'weight' holds NaN"),
        ({"sigmas": {"wieght": 1}}, "sigmas names 'wieght'"),
        ({"sigmas": {"weight": -1}}, "sigmas"),
    ],
)
def test_bad_input_names_the_argument(arguments, message):
    graph = nx.Graph([(0, 1, {"weight": 1})])
    with pytest.raises(InputError, match=message):
        match_graphs(**{"graph1": graph, "graph2": graph} | arguments)


def test_graphs_with_too_many_edges_are_refused():
    graph = nx.complete_graph(600)
    with pytest.raises(InputError, match="GB of memory"):
        match_graphs(graph, graph)
