import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp

import synthetic


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    path = synthetic.write_database(tmp_path_factory.mktemp("graph") / "d.db", synthetic.orbit())
    cp.match(path)
    return path


def as_lists(graph):
    inliers = graph.inliers()
    assert np.diff(inliers.starts).tolist() == graph.num_inliers.tolist()
    return {tuple(pair): inliers.of(row).tolist() for row, pair in enumerate(graph.pairs.tolist())}


@given(st.integers(0, 2**16), st.integers(1, 3000))
def test_selections_and_batches_agree_with_plain_lists(matched, seed, batch_size):
    rng = np.random.default_rng(seed)
    expected = {pair: rows.tolist() for pair, rows in synthetic.inliers(matched).items() if len(rows)}
    with cp.ViewGraph.open(matched) as whole:
        graph = whole
        for _ in range(2):
            keep = rng.random(len(graph)) < 0.8
            graph = graph.select(keep, "a pair")
            expected = {pair: rows for (pair, rows), kept in zip(expected.items(), keep, strict=True) if kept}
            flags = iter(keep := rng.random(graph.num_inliers.sum()) < 0.7)
            graph = graph.select_inliers(keep, "an inlier")
            expected = {pair: [row for row in rows if next(flags)] for pair, rows in expected.items()}
        assert as_lists(graph) == as_lists(whole.reduced_to(graph)) == expected
        assert [g.inlier_matches.tolist() for g in graph.geometries()] == list(expected.values())
        batches = list(graph.batches(batch_size))
        assert {pair: rows for batch in batches for pair, rows in as_lists(batch).items()} == expected
        assert all(batch.num_inliers[:-1].sum() < batch_size for batch in batches)


def test_matrices_are_flat_arrays_with_nan_where_unset(matched):
    with cp.ViewGraph.open(matched) as graph:
        assert np.isfinite(graph.matrices("F")).all() and graph.matrices("F").shape == (len(graph), 3, 3)
        assert np.isnan(graph.matrices("qvec")).all()


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
def test_its_database_holds_just_the_graph_and_nothing_damaged(tmp_path, layout, caplog):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(4), layout=layout)
    cp.match(path)
    synthetic.query(path, "UPDATE two_view_geometries SET data = x'00' WHERE pair_id = 2147483649")
    before = path.read_bytes()
    with cp.ViewGraph.open(path) as graph:
        graph = graph.select_images([1, 2, 3])
        graph = graph.select_inliers(np.arange(len(graph.inliers().matches)) % 2 == 0)
        graph.write_database(tmp_path / "copy.db")
        halved = graph.inliers().of(2)
    with pycolmap.Database.open(tmp_path / "copy.db") as copy:
        assert (copy.num_images(), copy.num_descriptors()) == (3, 0)
        assert not len(copy.read_two_view_geometry(1, 2).inlier_matches)
        assert copy.read_two_view_geometry(2, 3).inlier_matches.tolist() == halved.tolist()
    assert caplog.text.count("is damaged") == 1 and path.read_bytes() == before
