"""Property-based tests on damaged databases. test_faults.py also runs them with bounds checking on."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.database import Database

import synthetic

EFFORT = 5 if numba.config.BOUNDSCHECK else 1
COLUMNS = {
    "keypoints": ["rows", "cols", "data"],
    "descriptors": ["rows", "cols", "data", "type"],
    "matches": ["rows", "cols", "data"],
    "cameras": ["model", "width", "params", "prior_focal_length"],
    "images": ["camera_id"],
    "pose_priors": ["position", "coordinate_system"],
}
places = st.sampled_from([(table, column) for table, columns in COLUMNS.items() for column in columns])
constants = ["0", "1", "-1", "2", "4", "17", "128", "512", str(2**62), "1.5", "'text'", "x''", "x'00'"]
changes = ["{0} + 1", "{0} * 2", "{0} / 2", "substr({0}, 5)", "zeroblob(length({0}))"]
values = st.sampled_from([*constants, *changes, "CAST(replace({0}, x'3f', x'7f') AS BLOB)"])
runs = st.sampled_from(
    [
        {},
        {"pairs": "mined"},
        {"guided_matching": True},
        {"refiner": "rrwhm"},
        {"refiner": "none", "min_num_inliers": 0},
    ]
)


def run_and_check(views, options, statements=(), calibrated=False):
    with tempfile.TemporaryDirectory() as folder:
        path = synthetic.write_database(Path(folder, "d.db"), views, calibrated=calibrated)
        for statement in statements:
            synthetic.query(path, statement)
        with suppress(cp.DatabaseError):
            cp.match(path, threads=1, **options)
        with Database(path) as database:
            for pair in database.stored_pairs():
                geometry = database.read_geometry(*pair[:2])  # which checks the inliers' range
                assert all(m is None or np.isfinite(m).all() for m in (geometry.F, geometry.E, geometry.H))


@settings(max_examples=40 * EFFORT)
@given(st.lists(st.tuples(places, values, st.integers(1, 3)), min_size=1, max_size=3), runs, st.booleans())
def test_damaged_rows(damages, options, calibrated):
    views = synthetic.orbit(4, 150, clutter=10)
    views[0].position = (48.0, 11.0, 0.0)
    matches = synthetic.true_matches(*views[:2])
    imported = f"{synthetic.PAIR_BASE + 2}, {len(matches)}, 2, x'{matches.tobytes().hex()}'"
    statements = [f"INSERT INTO matches VALUES ({imported})"]
    for (table, column), value, row in damages:
        statements.append(
            f"UPDATE OR IGNORE {table} SET {column} = {value.format(column)} WHERE rowid % 3 = {row % 3}"
        )
    run_and_check(views, options, statements, calibrated)


@settings(max_examples=30 * EFFORT)
@given(
    st.lists(st.integers(0, 120), min_size=2, max_size=4),
    st.lists(
        st.tuples(st.integers(0, 5), st.sampled_from([0, 1, -1, 1e-30, 5e3]), st.booleans()), max_size=3
    ),
    runs,
    st.booleans(),
)
def test_extreme_keypoints(sizes, scalings, options, calibrated):
    views = synthetic.orbit(len(sizes), 120, step=2, clutter=0)
    for view, size in zip(views, sizes, strict=True):
        view.keypoints, view.descriptors = view.keypoints[:size], view.descriptors[:size]
        for column, factor, is_for_all in scalings:
            rows = view.keypoints[:: 1 if is_for_all else 3]
            rows[:, column] = (rows[:, column] * factor).clip(-9e6, 9e6)
    run_and_check(views, options, calibrated=calibrated)


@settings(max_examples=4 * EFFORT)
@given(st.integers(1000, 1100), st.sampled_from([1, 3, 50, 2000]), st.sampled_from([0, 1, 1e-30, 5e3]))
def test_extreme_features_in_the_early_stop(size, num_distinct, factor):
    views = [synthetic.orbit(1, 10, clutter=size, seed=seed)[0] for seed in range(2)]
    for view in views:
        view.descriptors = view.descriptors[np.arange(len(view.descriptors)) % num_distinct]
        view.keypoints[::2] *= factor
    views[1].name = "other.jpg"
    run_and_check(views, {})
