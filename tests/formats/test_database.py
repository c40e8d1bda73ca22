import hashlib
import os
import sqlite3

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.images import NUM_CAMERA_PARAMS
from colmap_plugins.types import CoordinateSystem, DescriptorType, PairResult

import synthetic
from synthetic import query


def schema(path):
    return query(path, "SELECT sql FROM sqlite_master"), query(path, "PRAGMA user_version")


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
def test_every_layout_is_matched_and_keeps_its_schema(tmp_path, layout):
    views = synthetic.orbit(3)
    views[0].position, views[1].position = (48.1, 11.5, 520.0), (48.2, 11.6, np.nan)
    path = synthetic.write_database(tmp_path / "d.db", views, layout=layout)
    before = schema(path)
    assert cp.match(path).num_verified == 3
    assert schema(path) == before
    assert [each.name for each in tmp_path.iterdir()] == ["d.db"]
    with Database(path) as database:
        first, second, third = database.images.values()
    assert (first.position, second.position[:2], third.position) == ((48.1, 11.5, 520.0), (48.2, 11.6), None)
    assert first.coordinate_system == (
        CoordinateSystem.UNKNOWN if layout == "3.8" else CoordinateSystem.WGS84
    )


def test_a_layout_without_pose_columns_is_written(database):
    for column in ("qvec", "tvec", "camera1", "camera2"):
        query(database, f"ALTER TABLE two_view_geometries DROP COLUMN {column}")
    assert cp.match(database, compute_relative_pose=True).num_verified == 15


def test_pycolmap_reads_what_we_write(database):
    cp.match(database)
    with Database(database) as ours:
        expected = ours.read_geometry(1, 2)
    with pycolmap.Database.open(database) as theirs:
        geometry = theirs.read_two_view_geometry(1, 2)
    assert int(geometry.config) == expected.config == cp.Config.UNCALIBRATED
    assert np.array_equal(geometry.F, expected.F)
    assert np.array_equal(geometry.inlier_matches, expected.inlier_matches)


def test_the_number_of_camera_parameters_is_pycolmaps():
    cameras = (pycolmap.Camera.create_from_model_id(1, pycolmap.CameraModelId(m), 9, 9, 9) for m in range(18))
    assert tuple(len(camera.params) for camera in cameras) == NUM_CAMERA_PARAMS


def test_a_pairs_two_rows_are_committed_together(database):
    query(
        database, "CREATE TRIGGER t BEFORE INSERT ON two_view_geometries BEGIN SELECT RAISE(FAIL, 'no'); END"
    )
    with Database(database, write=True) as opened, pytest.raises(cp.DatabaseError):
        opened.write_pairs([PairResult(1, 2, np.zeros((1, 2), "u4"), cp.TwoViewGeometry())])
    assert synthetic.pair_tables(database) == [[], []]


@pytest.mark.parametrize(("columns", "stored_type"), [(256, 0), (1024, 0), (1024, 2)])
def test_float_descriptors_are_recognised(database, columns, stored_type):
    count = query(database, "SELECT rows FROM keypoints WHERE image_id = 1")[0][0]
    floats = np.random.default_rng(0).normal(size=(count, 256)).astype("f4")
    floats /= np.linalg.norm(floats, axis=1, keepdims=True)
    query(
        database,
        "UPDATE descriptors SET cols = ?, type = ?, data = ?",
        (columns, stored_type, floats.tobytes()),
    )
    with Database(database) as opened:
        features = opened.read_features(1)
    assert np.array_equal(features.descriptors, floats)
    assert features.descriptor_type == (stored_type or DescriptorType.OTHER)


def test_images_come_in_bytewise_name_order(tmp_path):
    views = synthetic.orbit(4)
    for view, name in zip(views, ["é.jpg", "a10.jpg", "a2.jpg", "Z.jpg"], strict=True):
        view.name = name
    with Database(synthetic.write_database(tmp_path / "odd #name?.db", views)) as database:
        assert [image.name for image in database.images.values()] == ["Z.jpg", "a10.jpg", "a2.jpg", "é.jpg"]


def after(statement):
    return lambda path: query(synthetic.write_database(path, synthetic.orbit(2)), statement)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("name1 name2\n" * 100), "is not a COLMAP database"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: query(path, "CREATE TABLE notes (text)"), "has no table cameras"),
        (lambda path: synthetic.write_database(path, []), "has no images"),
        (after("DELETE FROM keypoints"), "has no keypoints"),
        (after("DELETE FROM descriptors"), "neither descriptors to match nor matches"),
        (after("UPDATE descriptors SET data = zeroblob(length(data))"), "neither descriptors"),
        (after("ALTER TABLE two_view_geometries RENAME TO inlier_matches"), "COLMAP 3.4 or older"),
    ],
)
def test_an_unusable_file_gets_one_line_and_stays_unchanged(tmp_path, command, make, message):
    path = tmp_path / "d.db"
    make(path)
    before = hashlib.sha256(path.read_bytes()).digest()
    result = command("match", path)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert str(path) in line and message in line
    assert hashlib.sha256(path.read_bytes()).digest() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_path_is_never_created(tmp_path):
    with pytest.raises(cp.DatabaseError, match="does not exist"):
        cp.match(tmp_path / "missing.db")
    with pytest.raises(cp.DatabaseError, match="is a folder"):
        cp.match(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_truncated_file_is_called_corrupt(database):
    os.truncate(database, database.stat().st_size // 2)
    with pytest.raises(cp.DatabaseError, match=r"database\.db is corrupt"):
        cp.match(database)


def test_a_database_without_a_log_keeps_its_journal_mode(database):
    query(database, "PRAGMA journal_mode = DELETE")
    cp.match(database)
    assert query(database, "PRAGMA journal_mode") == [("delete",)]


def test_a_reader_cannot_write(database):
    with Database(database) as opened, pytest.raises(cp.DatabaseError, match="read-only") as caught:
        opened.write_pairs([PairResult(1, 2, np.zeros((1, 2), "u4"), None)])
    assert isinstance(caught.value.__cause__, sqlite3.Error)
