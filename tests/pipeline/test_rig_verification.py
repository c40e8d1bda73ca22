"""Rig verification, against the known poses of pycolmap's synthetic rigs."""

import shutil

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.formats.database import Database

import synthetic

RIG = {"rig_verification": True}


def write_rigs(path, **options):
    """Two cameras and three frames, with true matches only and no geometries."""
    pycolmap.set_random_seed(1)
    scene = {"num_rigs": 1, "num_cameras_per_rig": 2, "num_frames_per_rig": 3, "num_points3D": 80}
    scene |= {"camera_has_prior_focal_length": True, "sensor_from_rig_translation_stddev": 0.3} | options
    with pycolmap.Database.open(path) as database:
        model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(**scene), database)
    synthetic.query(path, "DELETE FROM two_view_geometries")
    return model


def geometries_between_frames(path):
    with Database(path) as database:
        pairs = [pair[:2] for pair in database.stored_pairs()]
        frames = {i: image.frame_id for i, image in database.images.items()}
        return {(a, b): database.read_geometry(a, b) for a, b in pairs if frames[a] != frames[b]}


def test_poses_are_metric_whichever_way_the_ids_run(tmp_path):
    path = tmp_path / "d.db"
    model = write_rigs(path)
    # Image 1 joins the last frame and image 5 the first, so ids and frames run in opposite directions.
    swap = "CASE {0} WHEN 1 THEN 5 WHEN 5 THEN 1 ELSE {0} END"
    with pycolmap.Database.open(path) as database:
        matches = {(a, b): database.read_matches(a, b) for a in range(1, 7) for b in range(a + 1, 7)}
        database.clear_matches()
        old = {1: 5, 5: 1}
        for (a, b), rows in matches.items():
            database.write_matches(old.get(a, a), old.get(b, b), rows)
    for table, column in ("keypoints", "image_id"), ("descriptors", "image_id"), ("frame_data", "data_id"):
        synthetic.query(path, f"UPDATE {table} SET {column} = 100 + {swap.format(column)}")
        synthetic.query(path, f"UPDATE {table} SET {column} = {column} - 100")
    cp.geometric_verification(path, RIG)
    geometries = geometries_between_frames(path)
    assert len(geometries) == 12
    for (a, b), geometry in geometries.items():
        first, second = (model.image(old.get(i, i)).cam_from_world() for i in (a, b))
        truth = second * first.inverse()
        assert geometry.config == cp.Config.CALIBRATED_RIG
        assert len(geometry.inlier_matches) == 80
        assert geometry.tvec == pytest.approx(truth.translation, abs=0.02)
        assert abs(geometry.qvec @ np.roll(truth.rotation.quat, 1)) == pytest.approx(1, abs=1e-5)


def test_the_inlier_minimum_applies_to_the_frames_as_in_pycolmap(tmp_path):
    ours, stock = tmp_path / "ours.db", tmp_path / "stock.db"
    write_rigs(ours)
    synthetic.query(ours, "UPDATE matches SET rows = 10, data = substr(data, 1, 80) WHERE pair_id % 2")
    shutil.copy(ours, stock)
    cp.geometric_verification(ours)
    assert len(synthetic.inliers(ours)) < 15
    cp.geometric_verification(ours, RIG)
    pycolmap.geometric_verification(stock, RIG)
    found, expected = geometries_between_frames(ours), geometries_between_frames(stock)
    assert {len(geometry.inlier_matches) for geometry in found.values()} == {10, 80}
    for pair, geometry in expected.items():
        assert found[pair].config == geometry.config
        assert found[pair].inlier_matches.tolist() == geometry.inlier_matches.tolist()


def test_a_pair_that_contradicts_the_rig_loses_its_inliers(tmp_path):
    path = tmp_path / "d.db"
    write_rigs(path)
    # Image 4 is replaced by a copy of image 6: a sound view, but not from where the rig puts it.
    with pycolmap.Database.open(path) as database:
        keypoints, matches = database.read_keypoints(6), database.read_matches(1, 6)
    synthetic.query(path, "UPDATE keypoints SET data = ? WHERE image_id = 4", [keypoints.tobytes()])
    synthetic.query(path, "DELETE FROM matches WHERE pair_id % ? = 4", [synthetic.PAIR_BASE])
    synthetic.import_matches(path, 1, 4, matches[:40])
    cp.geometric_verification(path)
    assert len(synthetic.inliers(path)[1, 4]) == 40
    cp.geometric_verification(path, RIG)
    assert len(synthetic.inliers(path).get((1, 4), [])) < 5


def test_cameras_that_share_a_centre_are_merely_calibrated(tmp_path):
    write_rigs(tmp_path / "d.db", sensor_from_rig_translation_stddev=0)
    cp.geometric_verification(tmp_path / "d.db", RIG)
    geometries = geometries_between_frames(tmp_path / "d.db").values()
    assert {(geometry.config, geometry.qvec is None) for geometry in geometries} == {
        (cp.Config.CALIBRATED, False)
    }


def test_an_uncalibrated_rig_keeps_its_geometries(tmp_path, caplog):
    path = tmp_path / "d.db"
    write_rigs(path)
    synthetic.query(path, "UPDATE rig_sensors SET sensor_from_rig = NULL")
    cp.geometric_verification(path)
    before = synthetic.pair_tables(path)
    cp.geometric_verification(path, RIG)
    assert synthetic.pair_tables(path) == before
    assert "leaves out 3 images" in caplog.text


@pytest.mark.parametrize("layout", ["3.8", "4.2"])
def test_without_rigs_there_is_a_notice(tmp_path, layout, caplog):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(2), layout=layout)
    assert cp.match_exhaustive(path, RIG).num_verified == 1
    assert "no rig of several cameras" in caplog.text


def test_pairs_within_a_frame_can_be_skipped(tmp_path):
    write_rigs(tmp_path / "d.db")
    summary = cp.match_exhaustive(tmp_path / "d.db", {"skip_image_pairs_in_same_frame": True})
    assert set(synthetic.inliers(tmp_path / "d.db")) == set(geometries_between_frames(tmp_path / "d.db"))
    assert summary.num_verified == 12
