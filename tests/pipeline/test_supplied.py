"""What the user's own programs opened, stored or asked for stays."""

import itertools
import shutil

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp

import box
import synthetic
from helpers import plugin
from synthetic import collection, pair_tables, query


def test_pycolmap_may_keep_the_database_open(tmp_path):
    path, views = tmp_path / "d.db", synthetic.orbit(9)
    with pycolmap.Database.open(path) as database:
        camera_id = database.write_camera(
            pycolmap.Camera.create_from_model_name(1, "PINHOLE", 900, 1024, 768)
        )
        for some in views[:6], views[6:]:
            for view in some:
                image_id = database.write_image(pycolmap.Image(name=view.name, camera_id=camera_id))
                database.write_keypoints(image_id, view.keypoints)
                sift = pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, view.descriptors)
                database.write_descriptors(image_id, sift)
            cp.match(path)
            assert len(cp.image_graph(path)) == database.num_images()
        assert database.num_matched_image_pairs() == 36
    assert query(path, "PRAGMA integrity_check") == [("ok",)] and len(pair_tables(path)[0]) == 36


def test_a_matcher_that_declines_leaves_imported_matches(database):
    cp.match(database)
    query(database, "DELETE FROM descriptors")
    before = pair_tables(database)[0]
    cp.match(database, rematch=True, plugins=[plugin(match_features=lambda: None)])
    assert pair_tables(database)[0] == before and len(synthetic.inliers(database)) == 15


def test_the_pruner_leaves_a_users_schedule_whole(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", views := collection())
    pairs = np.array(list(itertools.combinations(range(1, len(views) + 1), 2)))
    batches = np.array_split(np.random.default_rng(0).permutation(pairs)[:3000], 10)
    summary = cp.match(path, plugins=[plugin(schedule_pairs=lambda: batches)])
    assert len(views) > 100 and (summary.num_pruned, summary.num_matched) == (0, 3000)


def test_only_reverifying_restores_removed_lookalikes(tmp_path, command):
    cp.match(folded := synthetic.write_database(tmp_path / "d.db", box.ring()))
    path = tmp_path / "unfolded.db"
    assert cp.remove_lookalikes(folded, path).removed
    links = synthetic.inliers(path).keys()
    assert command("geometric_verifier", "--database_path", path).returncode == 0
    cp.geometric_verification(path)
    assert synthetic.inliers(path).keys() == links
    cp.match(path, reverify=True)
    assert synthetic.inliers(path).keys() == synthetic.inliers(folded).keys()


@pytest.mark.parametrize("has_matches", [True, False])
def test_geometries_as_hloc_writes_them_are_verified_and_triangulate(tmp_path, has_matches):
    path = tmp_path / "d.db"
    with pycolmap.Database.open(path) as database:
        options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=4, num_points3D=200)
        model = pycolmap.synthesize_dataset(options, database)
        for pair_id, geometry in zip(*database.read_two_view_geometries(), strict=True):
            pair = pycolmap.pair_id_to_image_pair(pair_id)
            database.delete_two_view_geometry(*pair)
            bare = pycolmap.TwoViewGeometry(inlier_matches=geometry.inlier_matches)
            database.write_two_view_geometry(*pair, bare)
    query(path, "DELETE FROM descriptors")
    query(path, "DELETE FROM matches WHERE ?", [not has_matches])
    assert query(path, "SELECT DISTINCT config FROM two_view_geometries") == [(0,)]
    assert cp.match(path).num_verified == 6 == cp.image_graph(path).number_of_edges()
    copy = shutil.copy(path, tmp_path / "copy.db")
    assert pycolmap.triangulate_points(model, copy, tmp_path, tmp_path).num_points3D() > 190
