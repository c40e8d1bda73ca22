import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import render_scene
from colmap_plugins.formats.database import Database

import synthetic

QUICK = {"single_camera": True, "max_image_size": 400, "max_num_features": 800}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene") / "my photos"
    return folder, render_scene(folder, 6, step_degrees=12)


def test_the_demo_builds_one_model_and_leaves_a_folder_in_use_alone(tmp_path, command):
    (tmp_path / "notes.txt").write_text("mine")
    result = command("demo", tmp_path, "--json")
    (model,) = json.loads(result.stdout)["models"]
    assert model["path"] == str(tmp_path / "demo-2/sparse/0")
    assert pycolmap.Reconstruction(model["path"]).num_reg_images() == 24
    assert (tmp_path / "demo-2/report.html").exists() and (tmp_path / "notes.txt").read_text() == "mine"


def test_run_recovers_the_true_poses_and_replaces_nothing_unasked(scene, tmp_path):
    images, poses = scene
    summary = cp.run(images, tmp_path, camera_model="simple_pinhole", remove_lookalikes=True, **QUICK)
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    assert [camera.model_name for camera in model.cameras.values()] == ["SIMPLE_PINHOLE"]
    found = [model.find_image_with_name(f"{k:04d}.jpg").cam_from_world() for k in (0, 5)]
    true = pycolmap.Rigid3d(poses[5]) * pycolmap.Rigid3d(poses[0]).inverse()
    assert np.degrees((found[1] * found[0].inverse()).rotation.angle_to(true.rotation)) < 1
    assert "6 of 6 images" in str(summary) and (tmp_path / "pruned.db").exists()
    (tmp_path / "report.html").unlink()
    with pytest.raises(cp.InputError, match="another value of camera_model; pass --overwrite"):
        cp.run(images, tmp_path)


def test_added_photos_join_the_camera_and_unreadable_ones_are_named(scene, tmp_path, caplog):
    images = shutil.copytree(scene[0], tmp_path / "images", ignore=shutil.ignore_patterns("0005.jpg"))
    cp.run(images, tmp_path, **QUICK)
    shutil.copy(scene[0] / "0005.jpg", images / "0005.JPG")
    (images / "broken.jpg").write_text("no photo")
    (images / "notes.txt").write_text("no photo")
    summary = cp.run(images, tmp_path, overwrite=True, **QUICK)
    assert (summary.matching.num_stored, summary.matching.num_matched, summary.models[0].num_images) == (
        10,
        5,
        6,
    )
    assert len(synthetic.query(tmp_path / "database.db", "SELECT * FROM cameras")) == 1
    assert "broken.jpg" in caplog.text and "notes.txt" not in caplog.text


def test_a_walk_straight_ahead_is_mapped(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.uniform([-4, -3, 3], [4, 3, 14], (1500, 3))
    descriptors, views = synthetic.sift_like(synthetic.random_appearance(rng, len(points))), []
    for step in range(6):
        local = points - [0, 0, 0.5 * step]
        pixels = synthetic.FOCAL * local[:, :2] / local[:, 2:] + [synthetic.WIDTH / 2, synthetic.HEIGHT / 2]
        seen = np.flatnonzero(((pixels > 0) & (pixels < [synthetic.WIDTH, synthetic.HEIGHT])).all(axis=1))
        keypoints = (pixels[seen] + rng.normal(0, 0.2, (len(seen), 2))).astype("f4")
        views.append(synthetic.View(f"{step}.jpg", keypoints, descriptors[seen], seen))
    cp.match(database := synthetic.write_database(tmp_path / "walk.db", views))
    assert not pycolmap.incremental_mapping(shutil.copy(database, tmp_path / "copy.db"), tmp_path, tmp_path)
    assert [model.num_images for model in cp.map_images(database, tmp_path / "sparse").models] == [6]


def test_a_cuda_build_without_a_gpu_extracts_on_the_cpu(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(pycolmap, "has_cuda", True)
    monkeypatch.setattr(pycolmap, "get_num_cuda_devices", lambda: 0, raising=False)
    assert cp.run(scene[0], tmp_path, **QUICK).models  # this build's extractor refuses a GPU


def test_masks_keep_features_out(scene, tmp_path):
    mask = np.full((480, 640), 255, np.uint8)
    mask[:, :200] = 0
    (tmp_path / "masks").mkdir()
    for path in scene[0].iterdir():
        cv2.imwrite(tmp_path / "masks" / f"{path.name}.png", mask)
    cp.run(scene[0], tmp_path / "work", masks=tmp_path / "masks", **QUICK)
    with Database(tmp_path / "work/database.db") as database:
        assert all(database.read_features(i).keypoints[:, 0].min() >= 199 for i in database.images)


def test_photos_that_do_not_overlap_get_a_report_and_an_error(tmp_path, command):
    (tmp_path / "images").mkdir()
    for seed in range(2):
        noise = np.random.default_rng(seed).integers(0, 255, (30, 40), np.uint8)
        cv2.imwrite(tmp_path / f"images/{seed}.png", cv2.resize(noise, (320, 240)))
    result = command("run", tmp_path / "images", tmp_path / "work", "--remove-lookalikes")
    assert result.returncode == 1 and "made no usable model" in result.stderr
    assert (tmp_path / "work/report.html").exists()


def test_new_photos_are_not_extracted_into_an_older_layout(scene, tmp_path):
    path = synthetic.write_database(tmp_path / "database.db", synthetic.orbit(2, prefix="old"), layout="3.12")
    before = path.read_bytes()
    with pytest.raises(cp.DatabaseError, match=r"older than 4\.2"):
        cp.run(scene[0], tmp_path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera_model": "OPENCV_FISH"}, "did you mean 'OPENCV_FISHEYE'"),
        ({"masks": "nowhere"}, "not a folder of masks"),
        ({"max_num_features": 0}, "from 1 to"),
        ({"budget": -1}, "budget"),
        ({"pairs": "exhaustiv"}, "did you mean 'exhaustive'"),
        ({"images": "nowhere"}, "not a folder of photos"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(scene, tmp_path, options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.run(**{"images": scene[0], "workspace": tmp_path / "work"} | options)
    assert not (tmp_path / "work").exists()


def test_the_refinement_example_draws_a_pair(scene, tmp_path):
    script = Path(__file__).parents[2] / "examples/plot_refinement.py"
    words = [sys.executable, script, scene[0] / "0000.jpg", scene[0] / "0002.jpg", tmp_path / "pair.png"]
    num_candidates, _, num_inliers, _ = subprocess.check_output(words, text=True).split()
    assert int(num_candidates) > int(num_inliers) > 100
    assert cv2.imread(tmp_path / "pair.png").std() > 20
