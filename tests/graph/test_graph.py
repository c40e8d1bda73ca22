"""Loading the graph, and each analysis against NetworkX, scikit-learn or brute force."""

import json
import math
import sqlite3
from itertools import combinations

import networkx as nx
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

import colmap_plugins as cp
from colmap_plugins import graph as analyses
from colmap_plugins.graph.links import Links

import linked
import synthetic


def graph_of(links, size=0):
    graph = nx.empty_graph(linked.numbered(size))
    for (first, second), inliers in links.items():
        graph.add_edge(f"{first}.jpg", f"{second}.jpg", inliers=inliers)
    return graph


def clique(indices, inliers=200):
    return dict.fromkeys(combinations(indices, 2), inliers)


small_graphs = st.dictionaries(
    st.sampled_from(list(combinations(range(12), 2))), st.integers(15, 500), max_size=20
).map(lambda links: graph_of(links, 12))


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
def test_graph_holds_every_image_and_link(tmp_path, layout):
    path = linked.write_split_collection(tmp_path / "a.db", positions={0: (55.7, 13.2, 40)}, layout=layout)
    before = path.read_bytes()
    graph = cp.image_graph(path)
    assert isinstance(graph, nx.Graph)
    assert set(graph) == set(linked.numbered(18))
    expected = {"image_id": 1, "camera_id": 1, "num_features": 1000, "latitude": 55.7, "altitude": 40}
    assert graph.nodes["0.jpg"].items() >= expected.items()
    assert "latitude" not in graph.nodes["1.jpg"]
    edge = {"inliers": 77, "matches": 82, "config": cp.Config.UNCALIBRATED, "linked": True}
    assert graph.edges["0.jpg", "11.jpg"] == edge
    assert [len(part) for part in analyses.components(graph)] == [12, 5, 1]
    assert analyses.isolated_images(graph) == ["17.jpg"]
    assert analyses.loop_closures(graph) == [("0.jpg", "11.jpg")]
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_filters(tmp_path):
    links = {1: (60, 50, 2), 2: (30, 20, 6), 3: (90, 80, 7), 4: (25, 0, 1), 5: (40, None, 0), 6: (12, 10, 3)}
    path = linked.write(tmp_path / "a.db", "0123456", {(0, other): link for other, link in links.items()})

    def neighbors(**filters):
        return "".join(sorted(cp.image_graph(path, **filters)["0"]))

    assert neighbors() == "12"
    assert neighbors(min_inliers=21) == "1"
    assert neighbors(min_inliers=0) == "126"
    assert neighbors(configs=["watermark", cp.Config.CALIBRATED]) == "13"
    everything = cp.image_graph(path, include_failed=True)["0"]
    assert [everything[name]["linked"] for name in "123456"] == [True, True, False, False, False, False]
    assert (everything["5"]["matches"], everything["5"]["inliers"]) == (40, 0)
    with pytest.raises(cp.InputError, match="choose from undefined"):
        neighbors(configs=["flat"])


def test_loading_reads_no_blob_of_matches_or_features(tmp_path, monkeypatch):
    path, columns, connect = linked.write_split_collection(tmp_path / "a.db"), set(), sqlite3.connect

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_authorizer(lambda _, table, column, *__: columns.add(column) or sqlite3.SQLITE_OK)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    cp.image_graph(path, include_failed=True)
    assert "config" in columns
    assert "data" not in columns


def test_names_that_are_not_utf8_stay_separate_nodes(tmp_path):
    path = linked.write(tmp_path / "a.db", "ab", {(0, 1): 50})
    synthetic.query(path, "UPDATE images SET name = CAST(iif(name = 'a', x'e4', x'f6') AS TEXT)")
    assert [len(part) for part in analyses.components(cp.image_graph(path))] == [2]


@given(small_graphs)
def test_bridges_and_articulation_points_cut_off_what_they_say(graph):
    def parts_without(name, nodes=(), edges=()):
        component = graph.subgraph(nx.node_connected_component(graph, name))
        return sorted(map(len, nx.connected_components(nx.restricted_view(component, nodes, edges))))

    assert {bridge[:2]: bridge.cut_off for bridge in analyses.bridges(graph)} == {
        tuple(sorted(edge)): parts_without(edge[0], edges=[edge])[0] for edge in nx.bridges(graph)
    }
    assert dict(analyses.articulation_points(graph)) == {
        name: sum(parts_without(name, nodes=[name])[:-1]) for name in nx.articulation_points(graph)
    }


@given(small_graphs)
def test_spanning_tree_cover_and_communities(graph):
    tree = analyses.maximum_spanning_tree(graph)
    assert analyses.components(tree) == analyses.components(graph)
    assert tree.size("inliers") == nx.maximum_spanning_tree(graph, "inliers").size("inliers")
    cover = analyses.covering_images(graph)
    assert nx.is_dominating_set(graph, cover)
    assert nx.number_connected_components(graph.subgraph(cover)) == nx.number_connected_components(graph)
    communities = analyses.communities(graph)
    assert nx.community.is_partition(graph, communities)
    assert all(nx.is_connected(graph.subgraph(community)) for community in communities)


@given(small_graphs)
def test_ranks_keep_each_images_strongest_link(graph):
    links = Links.of(graph)
    kept = graph.edge_subgraph(links.select(links.ranks() <= 1).named_pairs())
    for name in set(graph) - set(nx.isolates(graph)):
        assert len({max(edge["inliers"] for edge in some[name].values()) for some in (graph, kept)}) == 1


def test_two_rooms_and_a_door():
    graph = graph_of(clique(range(20)) | clique(range(20, 35)) | {(3, 22): 40, (4, 23): 60})
    rooms = [sorted(linked.numbered(20)), linked.numbered(35)[20:]]
    assert analyses.communities(graph) == rooms
    cut = analyses.weakest_cut(graph)
    assert (cut.images, cut.links, cut.inliers) == (rooms[1], [("4.jpg", "23.jpg"), ("3.jpg", "22.jpg")], 100)
    assert cut.conductance == pytest.approx(nx.conductance(graph, rooms[1], weight="inliers"))
    assert len(analyses.covering_images(graph)) <= 3


@pytest.mark.parametrize(
    "links",
    [
        {(0, 1): 20},
        linked.walk(range(30)),
        linked.walk(range(900)),
        dict.fromkeys(nx.random_regular_graph(6, 300, seed=0).edges, 50),
        clique(range(210)),
    ],
    ids=["pair", "small", "long", "tangled", "complete"],
)
def test_algebraic_connectivity_matches_the_whole_spectrum(links):
    graph = graph_of(links)
    exact = sorted(nx.normalized_laplacian_spectrum(graph, weight="inliers"))[1]
    assert analyses.algebraic_connectivity(graph) == pytest.approx(exact, rel=1e-4)
    assert exact / 2 - 1e-9 <= analyses.weakest_cut(graph).conductance <= math.sqrt(2 * exact)  # Cheeger


def test_a_split_graph_has_no_connectivity_and_no_cut():
    graph = graph_of({(0, 1): 20, (2, 3): 20})
    assert analyses.algebraic_connectivity(graph) == analyses.algebraic_connectivity(nx.Graph()) == 0
    assert analyses.weakest_cut(graph, ["2.jpg", "3.jpg"]).inliers == 20
    with pytest.raises(cp.InputError, match="connected"):
        analyses.weakest_cut(graph)


def test_weak_images():
    graph = graph_of(clique(range(4)) | {(0, 4): 900, (0, 5): 20, (1, 5): 30}, 7)
    assert analyses.weak_images(graph) == ["5.jpg", "4.jpg"]


def test_a_loop_is_reported_once_and_a_straight_walk_never():
    walk = linked.walk(range(40), reach=4)
    assert analyses.loop_closures(graph_of(walk)) == []
    graph = graph_of(walk | {(0, 38): 50, (0, 39): 50, (1, 39): 50})
    assert analyses.loop_closures(graph) == [("0.jpg", "38.jpg")]
    assert analyses.loop_closures(graph, order=linked.numbered(30)) == []


def test_near_duplicates_share_most_features_and_a_viewpoint(tmp_path):
    links = {(0, 1): (950, 900, 6), (1, 2): (950, 900, 2), (2, 3): (300, 250, 6)}
    graph = cp.image_graph(linked.write(tmp_path / "a.db", "abcd", links))
    assert analyses.near_duplicates(graph) == [("a", "b")]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_nmi_matches_scikit_learn(labels):
    columns = list(zip(*labels, strict=True))
    partitions = [nx.utils.groups(dict(enumerate(column))).values() for column in columns]
    expected = normalized_mutual_info_score(*columns, average_method="max")
    assert analyses.normalized_mutual_information(*partitions) == pytest.approx(expected, abs=1e-9)


def test_entropy_and_mismatched_partitions():
    assert analyses.partition_entropy(graph_of({}, 8)) == pytest.approx(math.log(8))
    assert analyses.partition_entropy([[1, 2], [3, 4]]) == pytest.approx(math.log(2))
    assert analyses.partition_entropy([]) == 0
    with pytest.raises(cp.InputError, match="same images"):
        analyses.normalized_mutual_information([[1]], [[1, 2]])
    with pytest.raises(cp.InputError, match="two groups"):
        analyses.partition_entropy([[1], [1]])


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
@pytest.mark.parametrize("kind", ["graphml", "gexf", "gml"])
def test_networkx_writes_the_graph_as_it_is(tmp_path, layout, kind):
    positions = {0: (55.7, 13.2, 40), 1: (55.7, 13.3, math.nan)}
    path = linked.write_split_collection(tmp_path / "a.db", positions=positions, layout=layout)
    graph = cp.image_graph(path, include_failed=True)
    getattr(nx, f"write_{kind}")(graph, tmp_path / "graph")
    read = getattr(nx, f"read_{kind}")(tmp_path / "graph")
    assert read.nodes["1.jpg"]["longitude"] == 13.3
    assert read.edges["0.jpg", "11.jpg"].items() >= {"inliers": 77, "config": 3}.items()
    assert json.loads(json.dumps(nx.node_link_data(graph), allow_nan=False))["nodes"][0]["latitude"] == 55.7
    assert graph.copy().edges["0.jpg", "11.jpg"]["config"].name == "UNCALIBRATED"


def test_edges_gain_the_relative_pose_that_the_model_has(database, tmp_path):
    cp.match(database)
    cp.map_images(database, tmp_path / "sparse")
    synthetic.add_views(database, synthetic.orbit(1, seed=5, prefix="stray"))
    graph = cp.image_graph(database, min_inliers=100, poses=True, model=tmp_path / "sparse/0")
    nx.write_graphml(graph, tmp_path / "graph.graphml")
    assert [name for name, is_in in graph.nodes(data="registered") if not is_in] == ["stray0000.jpg"]

    def pose(values):
        rotation = pycolmap.Rotation3d([values[key] for key in ("qx", "qy", "qz", "qw")])
        return pycolmap.Rigid3d(rotation, [values[key] for key in ("tx", "ty", "tz")])

    assert len(graph.edges) >= 5
    for *names, edge in graph.edges(data=True):
        first, second = sorted((graph.nodes[name] for name in names), key=lambda node: node["image_id"])
        true = pose(second) * pose(first).inverse()
        assert math.degrees(true.rotation.angle_to(pose(edge).rotation)) < 2
        assert true.translation @ pose(edge).translation > 0.99 * math.hypot(*true.translation)
        assert pose(first).inverse().translation[0] == pytest.approx(first["center_x"])
