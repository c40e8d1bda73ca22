"""Pairs in chunks: the same tables as through the hooks, few calls, and bounded work in flight."""

import itertools
import shutil
import time
import weakref
from collections import defaultdict
from concurrent.futures import Future

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.chunks import ChunkMatches
from colmap_plugins.matching import cascade
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.workers.dispatch import Dispatcher
from colmap_plugins.pipeline.workers.memory import footprint, order_for_cache
from colmap_plugins.pipeline.workers.worker import Finished, Task, Worker
from colmap_plugins.verification import two_view

import synthetic
from helpers import plugin
from synthetic import pair_tables


@pytest.fixture
def orbit(tmp_path):
    """435 pairs."""
    return synthetic.write_database(tmp_path / "orbit.db", synthetic.orbit(30, 300))


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or function(*given))
    return calls


class OneByOne:
    """A wrapper makes the pipeline call the built-in hooks, a pair at a time."""

    @cp.hookimpl(wrapper=True)
    def match_features(self):
        return (yield)

    refine_matches = verify_matches = match_features


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("options", [{}, {"refiner": "none"}, {"refiner": "rrwhm"}, {"max_ratio": 0.8}])
def test_chunks_write_the_tables_of_the_hooks(tmp_path, monkeypatch, calibrated, options):
    views = synthetic.orbit(9, 900, noise=1.0) + synthetic.orbit(2, 200, seed=1, prefix="other/")
    views[3].keypoints = views[3].keypoints[:, :2].copy()
    chunked = synthetic.write_database(tmp_path / "chunked.db", views, calibrated=calibrated)
    single = shutil.copy(chunked, tmp_path / "single.db")
    assert cp.match(chunked, **options).num_verified > 20
    calls = count_calls(monkeypatch, cascade, "_match")
    cp.match(single, plugins=[OneByOne], **options)
    assert len(calls) == 55 and pair_tables(single) == pair_tables(chunked)


def test_a_plugin_on_one_hook_leaves_the_other_stages_in_chunks(orbit, monkeypatch):
    cp.match(orbit)  # a first task that compiles would make the next ones small
    calls = count_calls(monkeypatch, cascade, "_match"), count_calls(monkeypatch, two_view, "estimate_chunk")
    refined = []
    cp.match(
        orbit, plugins=[plugin(refine_matches=lambda matches: refined.append(1))], rematch=True, threads=1
    )
    assert len(refined) == 435 and all(0 < len(each) < 100 for each in calls)


def test_a_failing_pair_is_named(database):
    def fail(features1, features2):
        assert (features1.image.image_id, features2.image.image_id) != (2, 5)

    with pytest.raises(cp.PluginError, match=r"(?s)failed in verify_matches.* \(on 0001.jpg and 0004.jpg\)"):
        cp.match(database, plugins=[plugin(verify_matches=fail)])
    assert (2, 5) not in synthetic.inliers(database)


def test_many_threads_keep_within_the_memory_limit(orbit, monkeypatch):
    alive, peaks, read = weakref.WeakValueDictionary(), [], Database.read_features

    def watched(self, image_id):
        alive[object()] = features = read(self, image_id)
        peaks.append(sum(footprint(each) for ref in alive.valuerefs() if (each := ref())))
        return features

    with Database(orbit) as database:
        limit = 12 * footprint(database.read_features(1))
    monkeypatch.setattr(Database, "read_features", watched)
    assert cp.match(orbit, threads=64, memory=limit).num_matched == 435
    assert 0.5 * limit < max(peaks) < 1.2 * limit


def test_workers_wait_for_a_slow_disk(orbit, monkeypatch):
    started, write, during = count_calls(monkeypatch, Worker, "run_task"), Database.write_rows, []

    def slow(self, parts):
        before = len(started)
        time.sleep(0.3)
        during.append(len(started) - before)
        write(self, parts)

    monkeypatch.setattr(Database, "write_rows", slow)
    cp.match(orbit, threads=2, plugins=[plugin(refine_matches=lambda matches: time.sleep(0.003))])
    assert len(during) > 1 and max(during) <= 4 < len(started)


def test_each_place_of_a_cluster_is_sent_few_of_the_images(tmp_path):
    needed = defaultdict(set)

    class Places:
        task_seconds = 20

        def slots(self):
            return dict.fromkeys(range(16), 1)

        def submit(self, place, task, load):
            needed[place].update(task.pairs.flat)
            (future := Future()).set_result(
                Finished(np.zeros(len(task.pairs)), None, [], {}, len(task.pairs))
            )
            return future

    pairs, done = np.array(list(itertools.combinations(range(1, 161), 2))), []
    pairs = pairs[order_for_cache(pairs, 0)]
    with Database(
        synthetic.write_database(tmp_path / "d.db", synthetic.orbit(160, 20, step=0, clutter=0))
    ) as database:
        dispatcher = Dispatcher(Places(), DatabaseCollection(database, 2**30), lambda: None)
        dispatcher.finish(
            dispatcher.start(pairs, lambda rows: Task(pairs[rows], {}), lambda rows, _: done.extend(rows))
        )
    assert sorted(done) == list(range(len(pairs)))
    assert len(needed) == 16 and np.mean([*map(len, needed.values())]) < 0.6 * 160


def test_only_the_miner_plans_a_batch_while_the_last_one_runs(orbit):
    def events(**hooks):
        log = []
        watcher = plugin(
            prune_pairs=lambda pairs: log.append("("),
            batch_finished=lambda outcomes: log.append(")"),
            **hooks,
        )
        cp.match(orbit, pairs="mined", budget=8, rematch=True, plugins=[watcher])
        return "".join(log)

    def schedule():
        for second in 2, 3:
            assert [outcome[:3] for outcome in (yield [(1, second)])] == [(1, second, cp.Status.MATCHED)]

    mined = events()
    assert mined.startswith("(()") and "(((" not in mined and mined.count("(") == mined.count(")")
    assert events(schedule_pairs=schedule) == "()()"


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6), st.data())
def test_replacing_some_pairs_matches_leaves_the_others(sizes, data):
    def matches(size, value):
        return cp.Matches.from_indices(np.full((size, 2), value, "u4"))

    expected = [matches(size, row) for row, size in enumerate(sizes)]
    chunk = ChunkMatches.join(expected)
    for value in 10, 20:
        new = data.draw(st.dictionaries(st.integers(0, len(sizes) - 1), st.integers(0, 3)))
        for row, size in new.items():
            expected[row] = matches(size, value + row)
        chunk = chunk.replace(np.array(list(new), int), ChunkMatches.join(expected[row] for row in new))
        assert [chunk.of(row).indices.tolist() for row in range(len(sizes))] == [
            each.indices.tolist() for each in expected
        ]
