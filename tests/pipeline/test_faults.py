import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.machine import container_limits
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.workers.memory import footprint, order_for_cache

import synthetic
from helpers import plugin
from synthetic import collection, pair_tables, query


def start(*arguments, **settings):
    words = [sys.executable, "-m", "colmap_plugins", "match", *map(str, arguments)]
    # A shell's background jobs ignore SIGINT, and so would their children.
    settings.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings)


def count_pairs(path):
    return query(path, "SELECT count(*) FROM matches")[0][0]


def wait_for_more_than(count, path, process):
    while count_pairs(path) <= count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def sleeper(folder, seconds):
    path = folder / "sleeper.py"
    path.write_text(
        "import time, colmap_plugins as cp\n"
        f"@cp.hookimpl\ndef match_features(features1, features2):\n    time.sleep({seconds})\n"
    )
    return path


def test_a_killed_mining_run_resumes_to_the_same_tables(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", collection())
    whole = shutil.copy(path, tmp_path / "whole.db")
    total = cp.match(whole).num_matched
    for share, kind in (
        (0, signal.SIGINT),
        (0.2, signal.SIGKILL),
        (0.3, signal.SIGTERM),
        (0.5, signal.SIGKILL),
    ):
        with start(path, "--plugin", sleeper(tmp_path, 0.002), "--threads", 2) as process:
            wait_for_more_than(max(count_pairs(path), share * total), path, process)
            process.send_signal(kind)
        assert query(path, "PRAGMA integrity_check") == [("ok",)]
        matches, geometries = pair_tables(path)
        assert [row[0] for row in matches] == [row[0] for row in geometries] and len(matches) < total
    cp.match(path)
    assert pair_tables(path) == pair_tables(whole)


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_commits_and_exits_while_a_plugin_is_still_busy(database, tmp_path, kind):
    slow = sleeper(tmp_path, "0.6 if features2.image.image_id < 4 else 600")
    with start(database, "--plugin", slow, "--threads", 1, "--set", "lock_timeout=5") as process:
        wait_for_more_than(0, database, process)
        time.sleep(2)
        process.send_signal(kind)
        assert process.wait(30) == 130
        assert "Finished work is saved" in process.stderr.read()
    assert sorted(path.name for path in tmp_path.glob("database*")) == ["database.db"]


def test_a_short_lock_is_waited_out_and_a_long_one_is_named(database):
    with closing(sqlite3.connect(database, isolation_level=None, check_same_thread=False)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(cp.DatabaseError, match=r"database\.db is locked by another program"):
            cp.match(database, lock_timeout=0.3)
        threading.Timer(1.5, holder.rollback).start()
        assert cp.match(database).num_verified == 15
    assert count_pairs(database) == 15


def test_two_runs_at_once_write_the_tables_of_one(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(25, 300))
    alone = shutil.copy(path, tmp_path / "alone.db")
    cp.match(alone)
    processes = [start(path, "--plugin", sleeper(tmp_path, 0.01)) for _ in range(2)]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    assert pair_tables(path) == pair_tables(alone)


def test_a_full_disk_is_named_and_damages_nothing(database, tmp_path):
    cp.match(shutil.copy(database, tmp_path / "warm.db"))  # so that no kernel is left to cache

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    message = start(database, preexec_fn=limit_file_size).communicate()[1]
    assert f"Error: {database} cannot" in message and "the disk is full" in message
    assert query(database, "PRAGMA integrity_check") == [("ok",)]
    cp.match(database)
    assert pair_tables(database) == pair_tables(tmp_path / "warm.db")


def test_a_read_only_file_is_named_and_can_still_be_read(database, monkeypatch):
    database.chmod(0o444)
    if os.geteuid() == 0:  # root may write to anything
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(cp.DatabaseError, match=r"database\.db is read-only"):
        cp.match(database)
    assert len(cp.match(database, dry_run=True).planned_pairs) == 15


@pytest.mark.parametrize(("raised", "seen"), [(MemoryError, MemoryError), (OSError, cp.PluginError)])
def test_a_pair_that_raised_is_not_stored_and_old_rows_survive_a_rematch(database, raised, seen):
    def fail(features1, features2):
        if (features1.image.image_id, features2.image.image_id) == (5, 6):
            raise raised

    failing = plugin(refine_matches=fail)
    with pytest.raises(seen):
        cp.match(database, plugins=[failing], threads=1)
    assert 0 < count_pairs(database) == len(synthetic.inliers(database)) < 15
    cp.match(database)
    before = pair_tables(database)
    with pytest.raises(seen):
        cp.match(database, plugins=[failing], rematch=True)
    assert pair_tables(database) == before


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE keypoints SET rows = rows + 1 WHERE image_id = 3", "does not fit"),
        ("UPDATE keypoints SET rows = 2 * rows, cols = 3 WHERE image_id = 3", "3 columns"),
        ("UPDATE keypoints SET rows = 1, cols = 2, data = x'0000c07f0000c07f' WHERE image_id = 3", "NaN"),
        ("UPDATE keypoints SET rows = 3000000 WHERE image_id = 3", "limit of 2,000,000"),
        (
            "UPDATE descriptors SET rows = 5, data = substr(data, 1, 640) WHERE image_id = 3",
            "but 5 descriptors",
        ),
        ("UPDATE descriptors SET data = 'text' WHERE image_id = 3", "not stored as an array"),
        ("UPDATE images SET camera_id = 9 WHERE image_id = 3", "camera 9 is missing"),
    ],
)
def test_an_unusable_image_is_named_and_the_rest_finish(database, statement, cause):
    query(database, statement)
    summary = cp.match(database)
    assert cause in summary.unusable_images["0002.jpg"] and len(summary.unusable_images) == 1
    assert (summary.num_verified, summary.num_skipped, count_pairs(database)) == (10, 5, 10)


def test_imported_matches_out_of_range_are_named_and_left(database, caplog):
    synthetic.import_matches(database, 1, 2, [[0, 99999]] * 20)
    summary = cp.match(database)
    assert (summary.num_verified, summary.num_skipped) == (14, 1)
    assert "feature 99999 of 0001.jpg" in caplog.text


@pytest.mark.recompiles
def test_damaged_databases_never_make_a_kernel_leave_its_arrays(tmp_path):
    """In a process of its own, since bounds checking is chosen when Numba loads."""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n0",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("test_damage.py"),
    ]
    result = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "3 passed" in result.stdout, result.stdout[-4000:]


def test_the_cache_keeps_its_limit_and_the_order_loads_each_image_few_times(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(200, 400, step=1, clutter=0))
    ids = np.random.default_rng(0).permutation(200) + 1
    band = np.sort([(ids[k], ids[k + gap]) for gap in range(1, 6) for k in range(200 - gap)], axis=1)
    with Database(path) as database:
        limit = 30 * footprint(database.read_features(100))
        cached, loaded = DatabaseCollection(database, limit), {}
        for image_id in band[order_for_cache(band, 30)].ravel().tolist():
            features = cached.features(image_id)
            loaded[id(features)] = features
        assert sum(map(footprint, cached._cache.values())) <= limit
    assert 200 <= len(loaded) < 260


def test_the_default_limit_follows_the_container(tmp_path):
    (tmp_path / "own").write_text("4:memory:/old/job\n0::/new/job\n")
    limits = {
        "new/memory.max": "2147483648\n",
        "new/job/memory.max": "max\n",
        "memory/old/job/memory.limit_in_bytes": "5",
    }
    for name, text in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sorted(container_limits(tmp_path, tmp_path / "own")) == [5, 2**31]
