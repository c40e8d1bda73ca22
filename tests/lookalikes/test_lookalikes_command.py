import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import colmap_plugins as cp
from colmap_plugins.cli.analysis import prune
from colmap_plugins.errors import DatabaseError, InputError
from colmap_plugins.lookalikes import remove_lookalikes

import box
import synthetic


def matched(path, views, **options):
    cp.match(synthetic.write_database(path, views, **options), pairs="exhaustive", threads=1)
    return path


def false_pairs(path, views):
    inliers = synthetic.inliers(path)
    return {(a, b) for (a, b), rows in inliers.items() if not box.is_true(views[a - 1], views[b - 1], rows)}


@pytest.fixture(scope="module")
def views():
    return box.ring(16)


@pytest.fixture(scope="module")
def original(tmp_path_factory, views):
    return matched(tmp_path_factory.mktemp("box") / "box.db", views)


@pytest.fixture
def folded(tmp_path, original):
    return shutil.copy(original, tmp_path / "folded.db")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "pruned.db"


def test_pairs_of_opposite_faces_are_removed_with_reasons_and_reversibly(folded, output, views):
    contents, before, false = folded.read_bytes(), synthetic.inliers(folded), false_pairs(folded, views)
    summary = remove_lookalikes(folded, output)
    assert len(false) > 20 and set(before) - set(synthetic.inliers(output)) == false
    assert {(pair.name1, pair.name2, pair.num_inliers) for pair in summary.removed} == {
        (views[a - 1].name, views[b - 1].name, len(before[a, b])) for a, b in false
    }
    assert all("%" in pair.reason for pair in summary.removed)
    assert f"Removed {len(false)} of {len(before)} verified pairs" in str(summary)
    assert folded.read_bytes() == contents
    assert {path.name for path in output.parent.iterdir()} == {folded.name, output.name}

    pruned = synthetic.pair_tables(output)
    assert pruned[0] == synthetic.pair_tables(folded)[0]
    assert cp.match(output, pairs="exhaustive").num_matched == 0
    assert synthetic.pair_tables(output) == pruned
    cp.match(output, pairs="exhaustive", reverify=True)
    assert false <= set(synthetic.inliers(output))


def test_a_box_without_duplicates_loses_nothing(tmp_path, output):
    control = matched(tmp_path / "control.db", box.ring(16, twins=()), calibrated=True)
    assert remove_lookalikes(control, output).removed == []
    assert synthetic.pair_tables(output) == synthetic.pair_tables(control)


@pytest.mark.parametrize("layout", ["3.8", "3.12"])
def test_older_layouts_are_kept_and_names_give_the_order(tmp_path, output, layout):
    views = box.ring(12, twins=(0, 1))
    for index, view in enumerate(views):
        view.name = f"{index}.jpg"
    views = views[::2] + views[1::2]
    source = matched(tmp_path / "old.db", views, layout=layout, calibrated=True)
    remove_lookalikes(source, output)
    assert set(synthetic.inliers(output)) == set(synthetic.inliers(source)) - false_pairs(source, views)
    for sql in "SELECT sql FROM sqlite_master", "PRAGMA user_version":
        assert synthetic.query(output, sql) == synthetic.query(source, sql)


def test_imported_geometries_without_matches_or_descriptors_stay_removed(folded, output):
    synthetic.query(folded, "DELETE FROM matches")
    synthetic.query(folded, "DELETE FROM descriptors")
    removed = remove_lookalikes(folded, output).removed
    sql = "SELECT m.rows FROM matches m JOIN two_view_geometries g USING (pair_id) WHERE g.rows = 0"
    assert removed and sorted(synthetic.query(output, sql)) == sorted((p.num_inliers,) for p in removed)


def test_damaged_rows_are_named_and_left_alone(folded, output, caplog):
    synthetic.query(folded, "UPDATE keypoints SET data = x'00' WHERE image_id = 5")
    synthetic.query(
        folded, "UPDATE two_view_geometries SET cols = 3 WHERE pair_id = ?", [synthetic.PAIR_BASE + 9]
    )
    removed = remove_lookalikes(folded, output).removed
    assert "0004.jpg is unusable" in caplog.text and "0000.jpg, 0008.jpg is damaged" in caplog.text
    assert removed and (1, 9) in synthetic.inliers(output)


def test_outputs_are_replaced_only_on_request(folded, output):
    output.write_text("mine")
    for target, overwrite, message in [
        (output, False, "--overwrite"),
        (folded, True, "replace the input"),
        (output.parent, True, "is a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            remove_lookalikes(folded, target, overwrite=overwrite)
    assert output.read_text() == "mine"
    assert remove_lookalikes(folded, output, overwrite=True).removed
    assert synthetic.inliers(output)


def test_the_log_of_a_replaced_database_is_not_replayed(folded, output, tmp_path):
    crashed = shutil.copy(folded, tmp_path / "crashed.db")
    with closing(sqlite3.connect(crashed, isolation_level=None)) as db:
        db.execute("DELETE FROM two_view_geometries")
        for suffix in "", "-wal":
            shutil.copy(f"{crashed}{suffix}", f"{output}{suffix}")
    summary = remove_lookalikes(folded, output, overwrite=True)
    assert len(synthetic.inliers(output)) == summary.num_pairs - len(summary.removed)


def test_an_unmatched_or_missing_database_writes_nothing(database, output):
    with pytest.raises(InputError, match="no verified pairs"):
        remove_lookalikes(database, output)
    with pytest.raises(DatabaseError, match="does not exist"):
        remove_lookalikes(database.with_name("typo.db"), output)
    assert not output.exists()


def test_the_command_lists_each_pair_as_text_or_json(folded, output):
    arguments = [str(folded), "--output", str(output)]
    *lines, last = CliRunner().invoke(prune, arguments).stdout.splitlines()
    report = json.loads(CliRunner().invoke(prune, [*arguments, "--overwrite", "--json"]).stdout)
    assert last.startswith(f"Removed {len(lines)} of {report['num_pairs']}")
    assert lines == [
        "{name1} {name2} ({num_inliers} inliers): {reason}".format(**p) for p in report["removed"]
    ]
    assert {pair["evidence"] for pair in report["removed"]} >= {"missing", "repeated"}
