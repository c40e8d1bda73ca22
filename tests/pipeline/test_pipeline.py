import dataclasses
import gc
import itertools
import json
import re
import shutil
import weakref
from contextlib import suppress

import numpy as np
import pytest

import colmap_plugins as cp
from colmap_plugins.options import parse_size

import synthetic
from helpers import plugin
from synthetic import pair_tables, query


def test_overlapping_views_are_linked_by_true_matches(tmp_path):
    views = (
        synthetic.orbit(4, prefix="a")
        + synthetic.orbit(3, seed=1, prefix="b")
        + synthetic.orbit(1, seed=2, prefix="c")
    )
    path = synthetic.write_database(tmp_path / "d.db", views)
    summary = cp.match(path)
    assert (summary.num_matched, summary.num_verified) == (28, 9)
    assert summary.components == [[view.name for view in views[:4]], [view.name for view in views[4:7]]]
    assert summary.isolated_images == ["c0000.jpg"]
    assert "Left out: 1 images (c0000.jpg)" in str(summary)
    for (first, second), inliers in synthetic.inliers(path).items():
        view1, view2 = views[first - 1], views[second - 1]
        assert (view1.point_ids[inliers[:, 0]] == view2.point_ids[inliers[:, 1]]).mean() > 0.99
        assert len(inliers) > 0.9 * len(synthetic.true_matches(view1, view2))
    failed = query(path, "SELECT DISTINCT rows, cols, data, config FROM two_view_geometries WHERE rows = 0")
    assert failed == [(0, 2, None, cp.Config.DEGENERATE)]


def test_the_exact_matcher_finds_as_much(database, tmp_path):
    exact = cp.match(shutil.copy(database, tmp_path / "exact.db"), matcher="exact")
    assert cp.match(database).num_inliers == pytest.approx(exact.num_inliers, rel=0.02)


def test_tables_do_not_depend_on_threads_order_memory_or_interruption(tmp_path):
    views = synthetic.orbit(10, noise=1.5)
    shuffled = [pair[::-1] for pair in itertools.combinations([view.name for view in views], 2)]
    np.random.default_rng(0).shuffle(shuffled)
    paths = [synthetic.write_database(tmp_path / f"{k}.db", views) for k in range(5)]
    cp.match(paths[0], threads=1)
    cp.match(paths[1], threads=4)
    cp.match(paths[2], pairs=shuffled)
    cp.match(paths[3], memory="1MiB")
    heard = []
    listener = plugin(pair_verified=lambda geometry: heard.append(geometry))
    first = cp.match(paths[4], threads=1, plugins=[listener], is_cancelled=lambda: len(heard) > 2)
    assert first.cancelled and 0 < first.num_matched < 45
    assert cp.match(paths[4]).num_stored == first.num_matched
    assert all(pair_tables(path) == pair_tables(paths[0]) for path in paths[1:])


def test_finished_pairs_are_counted_and_can_be_redone(database):
    cp.match(database)
    matches, geometries = pair_tables(database)
    again = cp.match(database, min_num_inliers=400)
    assert (again.num_stored, again.num_matched) == (15, 0) and "--reverify" in str(again)
    assert pair_tables(database) == [matches, geometries]
    assert 0 < cp.match(database, min_num_inliers=400, reverify=True).num_verified < 15
    assert pair_tables(database)[0] == matches
    assert cp.match(database, rematch=True).num_verified == 15
    assert pair_tables(database) == [matches, geometries]


def test_an_image_that_gets_features_later_is_matched_then(database):
    keypoints, descriptors = (
        query(database, f"SELECT * FROM {t} WHERE image_id = 1")[0] for t in ("keypoints", "descriptors")
    )
    for table in ("keypoints", "descriptors"):
        query(database, f"UPDATE {table} SET rows = 0, data = NULL WHERE image_id = 1")
    assert cp.match(database).num_skipped == 5
    query(database, "REPLACE INTO keypoints VALUES (?, ?, ?, ?)", keypoints)
    query(database, "REPLACE INTO descriptors VALUES (?, ?, ?, ?, ?)", descriptors)
    assert cp.match(database).num_verified == 5


@pytest.mark.parametrize("descriptors", ["real", "missing", "zeros"])
def test_imported_matches_yield_only_to_a_rematch_that_can_replace_them(tmp_path, descriptors):
    views = synthetic.orbit(3)
    for view in views:
        view.descriptors = {"real": view.descriptors, "missing": None, "zeros": 0 * view.descriptors}[
            descriptors
        ]
    path = synthetic.write_database(tmp_path / "d.db", views)
    many = synthetic.true_matches(views[0], views[1])[:200]
    synthetic.import_matches(path, 1, 2, np.r_[many, many[:5]])
    synthetic.import_matches(path, 1, 3, synthetic.true_matches(views[0], views[2])[:10])
    imported = pair_tables(path)[0]
    for options in ({}, {"reverify": True}, {"guided_matching": True}):
        cp.match(path, **options)
        assert pair_tables(path)[0][:2] == imported
        assert len(synthetic.inliers(path)[1, 2]) == 200 and (1, 3) not in synthetic.inliers(path)
    cp.match(path, rematch=True)
    assert (pair_tables(path)[0][:2] == imported) == (descriptors != "real")


def test_imported_inliers_without_matches_are_kept(database):
    cp.match(database)
    query(database, "DELETE FROM matches")
    before = pair_tables(database)
    assert cp.match(database).num_stored == cp.match(database, reverify=True).num_stored == 15
    assert pair_tables(database) == before


def test_verification_can_be_left_for_later(database):
    cp.match(database, skip_geometric_verification=True)
    matches, geometries = pair_tables(database)
    assert (len(matches), geometries) == (15, [])
    assert cp.match(database).num_verified == 15
    cp.match(database, skip_geometric_verification=True, rematch=True)
    assert pair_tables(database) == [matches, []]


def test_the_command_line_gives_the_same_tables_and_a_json_summary(database, tmp_path, command):
    copy = shutil.copy(database, tmp_path / "copy.db")
    cp.match(copy, seed=3, max_error=2.5, detect_watermark=False)
    flags = [
        "--pairs",
        "exhaustive",
        "--seed",
        "3",
        "--max-error",
        "2.5",
        "--set",
        "detect_watermark=no",
        "--json",
    ]
    summary = json.loads(command("match", database, *flags).stdout)
    assert (summary["num_matched"], len(summary["components"][0])) == (15, 6)
    assert pair_tables(database) == pair_tables(copy)


def test_a_flag_set_to_zero_is_not_taken_for_unset(database, command):
    result = command("match", database, "--threads", "0")
    assert result.returncode == 1 and "threads must be a whole number from 1" in result.stderr


def test_slow_work_reports_progress_when_redirected(tmp_path, command):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(10, 100))
    plugin = tmp_path / "slow.py"
    plugin.write_text(
        "import time, colmap_plugins as cp\n@cp.hookimpl\ndef match_features(): time.sleep(0.1)\n"
    )
    result = command("match", path, "--plugin", plugin, "--threads", "1")
    assert re.search(
        r"^Matching: [1-9]\d*/45 pairs, 00:\d\d elapsed, 00:\d\d remaining$", result.stderr, re.M
    )
    assert "Plugins: slow" in result.stderr


def test_help_loads_no_heavy_library(command):
    result = command("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "match" in result.stdout and " click" in result.stderr
    assert not re.search(r"\| +(numpy|numba|pycolmap|scipy)$", result.stderr, re.M)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_ration": 0.8}, "did you mean 'max_ratio'"),
        ({"matcher": "fast"}, "cascade, exact"),
        ({"budget": -1}, "budget must be a number"),
        ({"max_error": float("nan")}, "max_error"),
        ({"min_num_inliers": 1.5}, "whole number"),
        ({"cross_check": "no"}, "True or False"),
        ({"memory": "lots"}, "such as 4GiB"),
        ({"rematch": True, "reverify": True}, "choose one"),
    ],
)
def test_a_bad_option_is_named(database, options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.match(database, **options)


def test_sizes_are_read_as_people_type_them():
    assert {parse_size(size) for size in ("1.5G", "1.5 GB", "1.5gib", "1536M", 3 * 2**29)} == {3 * 2**29}


def test_features_are_freed_when_the_run_ends(database):
    held = []

    class Watcher:
        @cp.hookimpl
        def run_finished(self, collection):
            held.append(weakref.ref(collection.features(1)))

    gc.disable()
    try:
        cp.match(database, plugins=[Watcher()], pruner="learned")
        assert held[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("setting", ["rematch", "rematch=", "max_error=inf", "overlap=" + "9" * 400])
def test_a_setting_without_a_usable_value_is_an_error(database, command, setting):
    result = command("match", database, "--set", setting)
    assert result.returncode == 1 and result.stderr.startswith("Error: ")


@pytest.mark.parametrize("value", [0, 1e-300, 2**31, 2**63, 1e300])
def test_no_number_in_an_option_crashes_or_hangs(tmp_path, value):
    views = synthetic.orbit(3, 100, clutter=10)
    for index, view in enumerate(views):
        view.position = (48.0, 11 + index / 1e4, 0.0)
    path = synthetic.write_database(tmp_path / "d.db", views)
    pairings = {"overlap": "sequential", "loop": "sequential", "budget": "mined"}
    pairings |= {"spatial": "spatial", "transitive": "transitive"}
    for name in (field.name for field in dataclasses.fields(cp.MatchOptions) if "range" in field.metadata):
        pairs = pairings.get(name.split("_")[0], "auto")
        with suppress(cp.InputError):
            summary = cp.match(path, pairs=pairs, rematch=True, loop_detection=True, **{name: value})
            assert summary.num_skipped == 0
