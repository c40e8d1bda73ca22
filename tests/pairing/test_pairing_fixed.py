"""Sequential, spatial and transitive pairs, beside pycolmap's generators."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.positions import Positions

import synthetic
from helpers import planned, stock_pairs
from synthetic import placeholder_views

names = st.lists(st.text("aB_/.019é", min_size=1, max_size=4), min_size=1, max_size=20, unique=True)


@given(names, st.integers(1, 7), st.booleans())
def test_sequential_pairs_equal_pycolmaps(names, overlap, quadratic):
    options = {"overlap": overlap, "quadratic_overlap": quadratic}
    with tempfile.TemporaryDirectory() as folder:
        path = synthetic.write_database(Path(folder, "d.db"), placeholder_views(names))
        assert planned(path, pairs="sequential", **options) == stock_pairs(path, "Sequential", **options)


@given(
    st.integers(1, 2), st.integers(1, 3), st.integers(1, 6), st.integers(1, 4), st.booleans(), st.booleans()
)
def test_sequential_pairs_of_rigs_equal_pycolmaps(rigs, cameras, frames, overlap, quadratic, expand):
    options = {"overlap": overlap, "quadratic_overlap": quadratic, "expand_rig_images": expand}
    scene = {
        "num_rigs": rigs,
        "num_cameras_per_rig": cameras,
        "num_frames_per_rig": frames,
        "num_points3D": 5,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "d.db")
        with pycolmap.Database.open(path) as database:
            pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(**scene), database)
        assert planned(path, pairs="sequential", **options) == stock_pairs(path, "Sequential", **options)


@given(
    st.integers(0, 1000),
    st.sampled_from([0, 1, -1]),
    st.integers(1, 8),
    st.integers(0, 3),
    st.sampled_from([5.0, 40.0, 100.0]),
    st.booleans(),
)
def test_spatial_pairs_equal_pycolmaps(seed, system, most, least, distance, ignore_z):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-80, 80, (rng.integers(2, 25), 3))
    if system == 0:
        points = [rng.uniform(-70, 70), rng.uniform(-179, 179), 300] + points * [1e-5, 1e-5, 1]
    positions = [tuple(point) if rng.random() < 0.85 else None for point in points]
    views = placeholder_views([f"{i}.jpg" for i in range(len(points))], positions)
    options = {
        "max_num_neighbors": most,
        "min_num_neighbors": min(least, most),
        "max_distance": distance,
        "ignore_z": ignore_z,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = synthetic.write_database(Path(folder, "d.db"), views)
        synthetic.query(path, "UPDATE pose_priors SET coordinate_system = ?", [system])
        ours = planned(path, pairs="spatial", **{f"spatial_{name}": value for name, value in options.items()})
        assert ours == stock_pairs(path, "Spatial", **options)


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
def test_gps_is_read_in_every_layout(tmp_path, layout, caplog):
    positions = [(47 + 0.0006 * step, 8.5, 400) for step in range(3)] + [None]  # 67 m apart
    path = synthetic.write_database(tmp_path / "d.db", placeholder_views("abcd", positions), layout=layout)
    assert planned(path, pairs="spatial") == {frozenset("ab"), frozenset("bc")}
    assert "1 of 4 images have no position" in caplog.text


def test_old_priors_are_cartesian_when_told_or_when_they_cannot_be_degrees(tmp_path):
    for offset, options in (1, {"spatial_is_gps": False}), (500_000, {}):
        views = placeholder_views("abc", [(offset + x, 1, 0) for x in (0, 2, 50)])
        path = synthetic.write_database(tmp_path / f"{offset}.db", views, layout="3.8")
        assert planned(path, pairs="spatial", spatial_max_distance=3, **options) == {frozenset("ab")}


def test_positions_are_metres_across_the_date_line(tmp_path):
    positions = [(0.0001, 179.9995, np.nan), (0.0001, -179.9995, 12), None]
    with Database(
        synthetic.write_database(tmp_path / "d.db", placeholder_views("abc", positions))
    ) as database:
        first, second, unknown = Positions.of(database.images.values()).in_metres()
    assert np.linalg.norm(first - second) == pytest.approx(111.32, abs=0.01)
    assert np.isnan(unknown).all()


@pytest.mark.parametrize("quadratic", [True, False])
def test_unpadded_numbers_give_stock_pairs_a_preview_and_a_warning(tmp_path, command, quadratic):
    numbers = np.random.default_rng(0).permutation(40) + 1
    path = synthetic.write_database(tmp_path / "d.db", placeholder_views([f"{n}.jpg" for n in numbers]))
    flags = ("--SequentialMatching.quadratic_overlap", int(quadratic), "--dry-run")
    result = command("sequential_matcher", "--database_path", path, *flags)
    assert "19.jpg comes just before 2.jpg" in result.stderr
    assert synthetic.pair_tables(path) == [[], []]
    listed = {frozenset(line.split()) for line in result.stdout.splitlines()}
    assert listed == stock_pairs(path, "Sequential", quadratic_overlap=quadratic)


def test_padded_numbers_give_no_warning(tmp_path, caplog):
    views = placeholder_views([f"{folder}/{n:02d}.jpg" for folder in ("cam1", "cam2") for n in range(12)])
    planned(synthetic.write_database(tmp_path / "d.db", views), pairs="sequential")
    assert not caplog.text


@pytest.mark.parametrize(("rounds", "reach"), [(1, 2), (2, 4), (9, 5)])
def test_each_transitive_round_doubles_the_reach_of_a_chain(database, rounds, reach):
    cp.match(database, pairs="sequential", overlap=1)
    summary = cp.match(database, pairs="transitive", transitive_num_iterations=rounds)
    expected = {(a, b) for a, b in itertools.combinations(range(1, 7), 2) if b - a <= reach}
    assert set(synthetic.inliers(database)) == expected
    assert (summary.num_matched, summary.num_stored) == (len(expected) - 5, 0)


def test_transitive_pairs_need_links(database, caplog):
    assert cp.match(database, pairs="transitive").num_matched == 0
    assert "has none" in caplog.text


def test_matched_pairs_are_those_with_stored_matches(database):
    assert planned(database, pairs="matched") == set()
    synthetic.import_matches(database, 2, 5, [[0, 0]])
    assert planned(database, pairs="matched") == {frozenset(("0001.jpg", "0004.jpg"))}


def test_loop_detection_closes_a_ring(tmp_path):
    views = synthetic.orbit(24, 1500, step=15, clutter=20, reach=30)
    path = synthetic.write_database(tmp_path / "d.db", views)
    options = {"pairs": "sequential", "overlap": 1}
    cp.match(path, **options)
    assert (1, 24) not in synthetic.inliers(path)
    cp.match(
        path, **options, loop_detection=True, loop_detection_period=8, loop_detection_min_index_distance=5
    )
    added = {(a, b) for a, b in synthetic.inliers(path) if b - a > 1}
    assert (1, 24) in added
    assert all(b - a >= 5 and {a, b} & {1, 9, 17} for a, b in added)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("sequental", "did you mean 'sequential'"),
        (Path("missing.txt"), "cannot be read"),
        ([("0000.jpg", "0001.png")], "no image '0001.png'"),
        ([(1, 2)], "pairs of image names"),
        (["0000.jpg", "0001.jpg"], "pairs of image names"),
        (7, "pairs must be"),
    ],
)
def test_bad_pairs_are_refused(database, pairs, message):
    with pytest.raises(cp.InputError, match=message):
        cp.match(database, pairs=pairs)
