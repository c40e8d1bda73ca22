import dataclasses
import itertools
import shutil
import socket

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.names import natural_key
from colmap_plugins.kernels.pairs import merge_components
from colmap_plugins.kernels.retrieval.neighbors import Vectors, find_neighbors
from colmap_plugins.pairing.miner import MinerParts
from colmap_plugins.pairing.priors import collect_hints

import synthetic
from helpers import plugin
from synthetic import collection, pair_tables, query


def walks(sizes, noise=0.6, seed=0):
    """Vectors along one walk a scene, and a verifier that links images up to five steps apart."""
    rng = np.random.default_rng(seed)
    steps = [np.cumsum(rng.normal(size=(size + 8, 64)), axis=0) for size in sizes]
    vectors = np.vstack([each[8:] - each[:-8] for each in steps])
    scene = np.repeat(np.arange(len(sizes)), sizes)

    def verify(pairs):
        gaps = np.abs(pairs[:, 0] - pairs[:, 1])
        return (scene[pairs[:, 0]] == scene[pairs[:, 1]]) * (gaps <= 5) * 300 // gaps

    return vectors + noise * np.sqrt(8) * rng.normal(size=vectors.shape), scene, verify


def groups(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels.tolist())}


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_components_are_networkxs(edges):
    graph = nx.empty_graph(30)
    graph.add_edges_from(edges)
    labels = merge_components(np.arange(30), np.array(edges, int).reshape(-1, 2))
    assert groups(labels) == set(map(frozenset, nx.connected_components(graph)))


@pytest.mark.parametrize(("size", "num_queries", "recall"), [(300, 300, 1), (300, 20, 1), (6000, 6000, 0.9)])
def test_neighbours_are_those_of_a_full_matrix(size, num_queries, recall):
    rng = np.random.default_rng(0)
    vectors = Vectors(
        (rng.normal(size=(size // 20, 32)).repeat(20, axis=0) + 0.5 * rng.normal(size=(size, 32))).astype(
            "f4"
        )
    )
    queries, labels = rng.permutation(size)[:num_queries], np.arange(size) // 2
    found = find_neighbors(vectors, 10, queries, labels=labels, threads=2).images[:200]
    full = np.where(labels[queries[:200], None] == labels, -2, vectors.block(queries[:200], np.arange(size)))
    expected = np.argsort(-full, axis=1)[:, :10]
    assert np.mean([len(set(a) & set(b)) for a, b in zip(found, expected, strict=True)]) >= 10 * recall


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.floats(0.5, 30), st.integers(0, 99))
def test_the_miner_keeps_its_budget_and_a_larger_one_carries_on(sizes, budget, seed):
    vectors, _, verify = walks(sizes, seed=seed)
    small, large = (
        cp.mine_pairs(vectors, verify, budget=b, threads=t) for b, t in ((budget, 1), (2 * budget, 3))
    )
    assert len(small.pairs) <= budget * len(vectors)
    assert np.array_equal(small.pairs, large.pairs[: len(small.pairs)])
    assert len(set(map(tuple, large.pairs.tolist()))) == len(large.pairs)
    assert (large.pairs[:, 0] < large.pairs[:, 1]).all()


@pytest.mark.parametrize("part", [None, "relevance_feedback", "rank_distance", "entropy"])
def test_the_miner_finds_the_scenes_and_leaves_no_bridge(part):
    vectors, scene, verify = walks([300, 100, 40, 5] + [1] * 50)
    mined = cp.mine_pairs(vectors, verify, parts=MinerParts(**{part: False} if part else {}))
    assert groups(mined.labels) == groups(scene)
    assert not nx.has_bridges(nx.Graph(mined.pairs[mined.inliers > 0].tolist()))


def test_the_miner_beats_retrieval_order_on_an_equal_budget():
    vectors, scene, verify = walks([200, 200, 100], noise=1.3)
    nearest = find_neighbors(Vectors(vectors.astype("f4")), 3, np.arange(500)).images
    top = np.c_[np.repeat(np.arange(500), 3), nearest.ravel()]
    retrieved = merge_components(np.arange(500), top[verify(top) > 0])
    assert (
        len(groups(scene))
        <= len(groups(cp.mine_pairs(vectors, verify, budget=3).labels))
        < 0.85 * len(groups(retrieved))
    )


@pytest.fixture(scope="module")
def among_distractors():
    """Weak vectors of a long scene and of many distractors, and which pairs link."""
    rng, gaps = np.random.default_rng(0), np.abs(np.subtract.outer(*[np.arange(300)] * 2))
    vectors, links = rng.normal(size=(1500, 128)), np.zeros((1500, 1500), bool)
    vectors += rng.exponential(0.25, (1500, 1)) * rng.normal(size=(12, 128))[rng.integers(12, size=1500)]
    vectors[:300] += 0.4 * ((gaps <= 8) @ rng.normal(size=(300, 128)) / 4 + 0.5 * rng.normal(size=128))
    links[:300, :300] = np.triu((gaps <= 8) & (rng.random(gaps.shape) < 0.5), 1)
    return vectors, links | links.T


@pytest.mark.parametrize("part", ["relevance_feedback", "rank_distance", "entropy"])
def test_each_of_the_papers_parts_pays_among_distractors(among_distractors, part):
    vectors, links = among_distractors

    def entropy(**parts):
        mined = cp.mine_pairs(vectors, lambda pairs: links[*pairs.T], budget=4, parts=MinerParts(**parts))
        return -np.log(np.bincount(mined.labels)[mined.labels]).sum()

    assert entropy() < entropy(**{part: False}) - 10


def test_a_bridge_outside_the_retrieved_lists_is_found():
    rng = np.random.default_rng(0)
    cluster = np.repeat([0, 1, 2], 100)
    vectors = 2 * rng.normal(size=(3, 256))[cluster] + rng.normal(size=(300, 256))
    vectors[[7, 150]] += rng.normal(size=256)  # the little that the two share

    def verify(pairs):
        return (cluster[pairs[:, 0]] == cluster[pairs[:, 1]]) | (pairs == [7, 150]).all(axis=1)

    assert 150 not in find_neighbors(Vectors(vectors.astype("f4")), 99, np.array([7])).images
    assert groups(cp.mine_pairs(vectors, verify).labels) == groups(cluster // 2)


def test_positions_link_what_looks_do_not_and_wrong_ones_cost_little():
    vectors, scene, verify = walks([300])
    rng, line = np.random.default_rng(0), np.c_[np.arange(300.0), np.zeros(300)]
    assert groups(
        cp.mine_pairs(rng.normal(size=(300, 64)), verify, positions=line, budget=5).labels
    ) == groups(scene)
    plain, misled = (
        cp.mine_pairs(vectors, verify, positions=p, budget=5) for p in (None, rng.permutation(line))
    )
    assert np.count_nonzero(misled.inliers) > 0.9 * np.count_nonzero(plain.inliers)


@pytest.mark.parametrize(
    ("vectors", "verify", "message"),
    [
        (np.ones(5), None, "vectors"),
        (np.full((5, 2), np.nan), None, "vectors"),
        (np.ones((5, 2)), lambda pairs: [1], "verify must return"),
        (np.ones((5, 2)), lambda pairs: -np.ones(len(pairs)), "verify must return"),
    ],
)
def test_bad_arguments_are_named(vectors, verify, message):
    with pytest.raises(cp.InputError, match=message):
        cp.mine_pairs(vectors, verify)


def test_names_hint_in_natural_order_within_each_folder_and_rigs_by_frame():
    names = ["a/10.jpg", "a/2.jpg", "a/9.jpg", "b/1.jpg"]
    images = [cp.Image(k, name, None, 0, frame_id=k % 3, rig_id=1) for k, name in enumerate(names)]
    found = [(hints.column.name, hints.pairs.tolist()) for hints in collect_hints(images) if len(hints.pairs)]
    assert found == [("SEQUENCE", [[1, 2], [2, 0]]), ("SEQUENCE", [[1, 0]]), ("RIG", [[0, 3]])]
    assert sorted(["x10", "X9", "x09b", "10", "x"], key=natural_key) == ["10", "x", "X9", "x09b", "x10"]


@pytest.fixture(scope="module")
def unmatched(tmp_path_factory):
    return synthetic.write_database(tmp_path_factory.mktemp("mining") / "unmatched.db", collection())


@pytest.fixture
def large(unmatched, tmp_path):
    return shutil.copy(unmatched, tmp_path / "large.db")


def test_a_large_collection_is_mined_without_a_network_and_only_once(large, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    summary = cp.match(large)
    assert summary.num_matched <= 20 * 120 and summary.num_pruned > 0
    assert [{name.split("/")[0] for name in names} for names in summary.components] == [
        {"orbit1"},
        {"orbit2"},
    ]
    assert [len(names) for names in summary.components] == [45, 45] and len(summary.isolated_images) == 30
    assert (
        nx.edge_connectivity(cp.image_graph(large).subgraph(summary.components[0])) >= 8
    )  # the loop is closed
    repeated = cp.match(large)
    assert (repeated.num_matched, repeated.num_stored) == (0, summary.num_matched)
    large.with_name("large.db.mining.npz").unlink()
    assert cp.match(large).num_matched == 0


def test_a_mined_run_resumes_to_the_same_tables_on_any_threads(large, unmatched, tmp_path):
    cp.match(large, threads=1)
    other = shutil.copy(unmatched, tmp_path / "other.db")
    for num_pairs in (0, 150, 500):
        heard = []
        listener = plugin(pair_verified=lambda geometry: heard.append(1))  # noqa: B023
        is_due = lambda: len(heard) >= num_pairs  # noqa: B023, E731
        assert cp.match(other, threads=3, plugins=[listener], is_cancelled=is_due).cancelled
    cp.match(other, threads=2, memory="4MiB")
    assert pair_tables(other) == pair_tables(large)


def test_pairs_that_a_removed_plugin_pruned_are_mined_later(large):
    class OneOrbit:
        @cp.hookimpl
        def prune_pairs(self, pairs):
            return pairs[:, 1] <= 45

    assert len(cp.match(large, plugins=[OneOrbit], budget=4).components) == 1
    assert len(cp.match(large, budget=4).components) == 2


def test_a_larger_budget_carries_on(large):
    first, before = cp.match(large, budget=2), pair_tables(large)[1]
    assert first.num_matched == 240
    second = cp.match(large, budget=6)
    assert second.num_matched > 240
    after, outside_budget = pair_tables(large)[1], first.num_deep_links + second.num_deep_links
    assert set(before) < set(after) and len(after) <= 6 * 120 + outside_budget


@pytest.mark.parametrize("by_name", [False, True])
def test_added_photos_cost_only_their_own_pairs(tmp_path, by_name):
    views = collection()
    added = views[10:13] + views[100:102]
    path = synthetic.write_database(
        tmp_path / "d.db", [view for view in views if not any(view is new for new in added)]
    )
    cp.match(path)
    before = pair_tables(path)
    synthetic.add_views(path, added)
    options = {"query_images": [view.name for view in added]} if by_name else {}
    summary = cp.match(path, **options)
    assert 20 < summary.num_matched <= 20 * 5 and [len(names) for names in summary.components] == [45, 45]
    for old, new in zip(before, pair_tables(path), strict=True):
        assert set(old) < set(new) and all(row[0] % synthetic.PAIR_BASE > 115 for row in set(new) - set(old))
    assert (116, 117) in synthetic.inliers(path)
    assert cp.match(path, **options).num_matched == 0


@pytest.mark.parametrize("change", ["rows", "features", "image", "file"])
def test_a_stale_record_is_not_trusted(large, change):
    cp.match(large, budget=4)
    record = large.with_name("large.db.mining.npz")
    if change == "rows":
        query(large, "DELETE FROM matches")
        query(large, "DELETE FROM two_view_geometries")
    elif change == "features":  # a stray becomes a copy of an orbit's photo
        for table in ("keypoints", "descriptors"):
            query(
                large,
                f"UPDATE {table} SET (rows, data) = "
                f"(SELECT rows, data FROM {table} WHERE image_id = 20) WHERE image_id = 50",
            )
    elif change == "image":
        query(large, "DELETE FROM images WHERE image_id = 50")
    else:
        record.write_bytes(record.read_bytes()[:5000])
    sizes = sorted(map(len, cp.match(large, budget=4).components))
    assert sizes == ([45, 46] if change == "features" else [45, 45])


def test_mining_also_verifies_imported_matches_and_reverifies_every_pair(large):
    synthetic.import_matches(large, 46, 47, np.c_[np.arange(20), np.arange(20)])
    synthetic.import_matches(large, 1, 120, np.c_[np.arange(20), np.arange(20)])
    cp.match(large, budget=1)
    assert len(pair_tables(large)[0]) == len(pair_tables(large)[1]) >= 121
    cp.match(large, budget=0.1, reverify=True, min_num_inliers=10_000)
    assert not synthetic.inliers(large)


def test_a_dry_run_lists_the_first_mined_pairs_and_writes_nothing(large):
    assert len(cp.match(large, dry_run=True).planned_pairs) > 50
    assert pair_tables(large) == [[], []] and list(large.parent.iterdir()) == [large]


@pytest.mark.parametrize("pairs", ["auto", "mined"])
@pytest.mark.parametrize("case", ["one", "two", "duplicates", "unrelated", "bad gps"])
def test_odd_collections_get_the_right_components(tmp_path, case, pairs):
    views = synthetic.orbit({"one": 1, "two": 2}.get(case, 12), 400, step=5)
    if case == "duplicates":
        views = [dataclasses.replace(views[0], name=view.name) for view in views]
    elif case == "unrelated":
        views = [synthetic.orbit(1, seed=seed, prefix=f"{seed}-")[0] for seed in range(12)]
    elif case == "bad gps":
        for view, position in zip(
            views, itertools.cycle([(0, 0, 0), (np.nan,) * 3, (48, 11, 0), (np.inf, 1, 1)])
        ):
            view.position = position
    summary = cp.match(synthetic.write_database(tmp_path / "d.db", views), pairs=pairs)
    assert [len(names) for names in summary.components] == (
        [] if case in ("one", "unrelated") else [len(views)]
    )
