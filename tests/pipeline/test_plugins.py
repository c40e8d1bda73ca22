import pickle
import threading

import numpy as np
import pytest

import colmap_plugins as cp
from colmap_plugins.hookspecs import PAIR_HOOKS
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.plugins.loading import load_plugins
from colmap_plugins.pipeline.workers.client import pickle_hooks

import synthetic
from helpers import plugin
from synthetic import pair_tables


def test_a_scheduler_hears_each_outcome_and_sloppy_pairs_are_tidied(database):
    heard = []

    def schedule():
        heard.append((yield [(2, 1), (1, 2), (3, 3), (5, 4)]))
        heard.append((yield []))
        heard.append((yield np.array([[1, 2], [1, 6]])))

    cp.match(database, plugins=[plugin(schedule_pairs=schedule, prune_pairs=lambda pairs: pairs[:, 1] != 6)])
    assert [[outcome[:3] for outcome in batch] for batch in heard] == [
        [(1, 2, "matched"), (4, 5, "matched")],
        [],
        [(1, 2, "stored"), (1, 6, "pruned")],
    ]
    inliers = synthetic.inliers(database)
    assert set(inliers) == {(1, 2), (4, 5)} and len(pair_tables(database)[0]) == 2
    assert heard[0][0].num_inliers == heard[2][0].num_inliers == len(inliers[1, 2])


def test_a_users_matcher_goes_first_and_its_repeated_rows_are_removed(tmp_path):
    views = synthetic.orbit(3)
    path = synthetic.write_database(tmp_path / "d.db", views)
    given = synthetic.true_matches(views[0], views[1])[:100]

    def match(features2):
        return np.r_[given, given].tolist() if features2.image.image_id == 2 else None

    cp.match(path, plugins=[plugin(match_features=match)], refiner="none")
    assert pair_tables(path)[0][0][3] == given.tobytes()
    assert len(synthetic.inliers(path)[1, 3]) > 300


def test_refiners_and_pruners_chain_in_the_order_given(database):
    sizes = []

    def halve(matches):
        sizes.append(len(matches.indices))
        return matches.select(np.arange(len(matches.indices) // 2))

    first = plugin("First", refine_matches=halve, prune_pairs=lambda pairs: pairs[:, 0] == 1)
    second = plugin("Second", refine_matches=halve, prune_pairs=lambda pairs: np.arange(5) == 0)
    summary = cp.match(database, plugins=[first, second], deep_pass=False)
    assert (summary.plugins, summary.num_pruned, summary.num_matched) == (["First", "Second"], 14, 1)
    assert sizes[1] == sizes[0] // 2 and 15 < summary.num_inliers <= sizes[0] // 4


def test_observers_run_on_the_calling_thread_and_cannot_change_what_is_stored(database):
    events = []

    def verified(image1, image2, geometry):
        events.append(
            (threading.current_thread(), image1.image_id, image2.image_id, geometry.inlier_matches.copy())
        )
        geometry.inlier_matches[:] = 10**9

    def finished(summary):
        events.append((summary.num_verified, len(pair_tables(database)[1])))

    cp.match(database, plugins=[plugin(pair_verified=verified, run_finished=finished)])
    assert events.pop() == (15, 15) and len(events) == 15
    stored = synthetic.inliers(database)
    assert all(
        thread is threading.current_thread() and np.array_equal(stored[a, b], rows)
        for thread, a, b, rows in events
    )


def test_changing_matches_in_place_changes_nothing(database):
    def spoil(matches):
        matches.indices.fill(10**9)

    assert cp.match(database, plugins=[plugin(refine_matches=spoil, verify_matches=spoil)]).num_verified == 15


def test_a_wrapper_surrounds_a_built_in(database):
    class Wrapper:
        @cp.hookimpl(wrapper=True)
        def verify_matches(self):
            geometry = yield
            return cp.TwoViewGeometry(geometry.config, geometry.inlier_matches[:20], F=geometry.F)

    assert cp.match(database, plugins=[Wrapper]).num_inliers == 15 * 20


def scored(scores, strict):
    return lambda: cp.Matches(np.array([[0, 0]]), scores, strict)


@pytest.mark.parametrize(
    ("hook", "function", "message"),
    [
        ("match_features", lambda: [(0, 99999)], r"index 99999 for 000\d\.jpg, which has \d+ features"),
        ("match_features", lambda: [(-1, 0)], "index -1"),
        ("match_features", lambda: [(0.5, 1)], "integers"),
        ("match_features", lambda: [1, 2, 3], "shape"),
        ("match_features", lambda: 1 / 0, "ZeroDivisionError"),
        ("match_features", lambda features1: features1.keypoints.fill(0), "read-only"),
        ("refine_matches", scored([np.nan], [True]), "scores"),
        ("refine_matches", scored([1], [True, False]), "booleans"),
        ("verify_matches", lambda: "good", "not a colmap_plugins.TwoViewGeometry"),
        ("verify_matches", lambda: cp.TwoViewGeometry(42), "config 42"),
        ("verify_matches", lambda: cp.TwoViewGeometry(3, F=np.eye(2)), "F is not"),
        ("verify_matches", lambda: cp.TwoViewGeometry(3, np.array([[0, 10**6]])), "index"),
        ("prune_pairs", lambda: [True], "booleans"),
        ("schedule_pairs", lambda: [[(1, 77)]], "unknown image id 77"),
        ("schedule_pairs", lambda: [(1, 2)], "batch of pairs"),
        ("schedule_pairs", lambda: 5, "not iterable"),
    ],
)
def test_a_fault_names_the_plugin_and_stores_nothing(database, hook, function, message):
    with pytest.raises(cp.PluginError, match=f"plugin 'Mine' failed in {hook}: .*({message})"):
        cp.match(database, plugins=[plugin(**{hook: function})])
    assert pair_tables(database) == [[], []]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (plugin(match_feature=lambda: None), "unknown hook 'match_feature'; did you mean 'match_features'"),
        (plugin(match_features=lambda featurs1: None), "Mine.*featurs1"),
        (plugin(), "no function marked"),
        ("no_such_module", "failed to load: ModuleNotFoundError"),
        ("no_such_file.py", "failed to load: FileNotFoundError"),
    ],
)
def test_a_plugin_that_cannot_work_is_refused(database, given, message):
    with pytest.raises(cp.PluginError, match=message):
        cp.match(database, plugins=[given])


def test_plugins_come_from_files_modules_and_entry_points(database, tmp_path, monkeypatch, command):
    source = "import colmap_plugins as cp\n@cp.hookimpl\ndef prune_pairs(pairs): return pairs[:, 0] != {}\n"
    for number, name in enumerate(["csv.py", "site/by_module.py", "site/by_entry_point.py"], 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source.format(number))
    (metadata := tmp_path / "site/extra-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[colmap_plugins]\nextra = by_entry_point\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    summary = cp.match(database, plugins=[tmp_path / "csv.py", "by_module"])
    assert (summary.plugins, summary.num_pruned) == (["csv", "by_module", "extra"], 12)
    assert cp.match(database, disable_plugins=["extra"]).num_matched == 12
    listing = command("plugins", env={"PYTHONPATH": str(tmp_path / "site")}).stdout.splitlines()
    assert listing[0].split() == ["extra", "installed", "prune_pairs"] and "built-in" in listing[-1]


def test_only_worker_plugins_are_pickled():
    hooks = pickle.loads(pickle_hooks(Hooks(load_plugins([plugin(pair_verified=lambda: None)])), PAIR_HOOKS))
    assert [each.name for each in hooks.plugins] == ["matcher", "refiner", "verifier"]


def test_a_file_that_a_plugin_leaves_open_is_flushed_on_exit(database, command, tmp_path):
    (tmp_path / "open_log.py").write_text(
        "import colmap_plugins as cp\n"
        "class Log:\n"
        "    def __init__(self): self.file = open('pairs.log', 'w')\n"
        "    @cp.hookimpl\n"
        "    def pair_verified(self, image1): print(image1.name, file=self.file)\n"
    )
    assert command("match", database, "--plugin", "open_log:Log", cwd=tmp_path).returncode == 0
    assert len((tmp_path / "pairs.log").read_text().split()) == 15


def test_a_hook_that_has_only_a_wrapper_is_called(database):
    calls = []

    class Around:
        @cp.hookimpl(wrapper=True)
        def batch_finished(self, outcomes):
            calls.append(len(outcomes))
            return (yield)

    cp.match(database, plugins=[Around])
    assert sum(calls) == 15


def test_an_interrupt_that_a_library_swallows_still_ends_the_command(database, command, tmp_path):
    (tmp_path / "careless.py").write_text(
        "import contextlib, signal, colmap_plugins as cp\n"
        "@cp.hookimpl\n"
        "def start_run():\n"
        "    with contextlib.suppress(BaseException): signal.raise_signal(signal.SIGTERM)\n"
    )
    result = command("match", database, "--plugin", tmp_path / "careless.py")
    assert result.returncode == 130 and "Interrupted" in result.stderr
