"""Whole models from synthetic captures, through each way in."""

import dataclasses
import itertools
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import psutil
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.mapping import plugin
from colmap_plugins.mapping.registration import Registration
from colmap_plugins.types import PairResult

import synthetic
from mappable import (
    cloud,
    linked,
    mapped,
    small,  # noqa: F401
    worst_rotation,
)
from synthetic import FOCAL, HEIGHT, WIDTH


def test_a_dense_orbit_gets_all_its_poses_and_points(tmp_path):
    views = synthetic.orbit(90, 1500, step=4, clutter=5)
    _, model = mapped(linked(tmp_path / "d.db", views))
    assert model.num_reg_images() == 90 and worst_rotation(model, views) < 0.2
    assert 1490 <= model.num_points3D() <= 1510 and model.compute_mean_reprojection_error() < 0.42
    assert model.compute_num_observations() > 0.99 * sum((view.point_ids >= 0).sum() for view in views)


def test_a_start_whose_lens_has_diverged_is_not_grown_while_another_can_be(tmp_path, monkeypatch):
    starts, grown, run, grow = [], [], Registration._run, Registration._grow

    def first_diverges(self, *call):
        starts.append(scene := run(self, *call))
        if len(starts) == 1:
            camera = scene.images[0].camera
            return scene.with_cameras([dataclasses.replace(camera, params=(*camera.params[:3], 1.01))])
        return scene

    monkeypatch.setattr(Registration, "_run", first_diverges)
    monkeypatch.setattr(Registration, "_support", lambda *_, **__: 1.0)
    monkeypatch.setattr(Registration, "_grow", lambda *given: grown.append(given[1]) or grow(*given))
    mapped(linked(tmp_path / "d.db", cloud(6)))
    assert abs(grown[0].images[0].camera.params[3]) < 0.1


def test_a_photo_that_thinning_starves_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(plugin, "find_misplaced", lambda *_: {})  # which its wrong matches would make it
    monkeypatch.setattr(plugin, "find_loose", lambda *_: np.False_)
    views = cloud(8)
    rare = views[0].point_ids[np.isin(views[0].point_ids, views[1].point_ids)][-45:]
    for view in views[2:-1]:  # its few tracks are the shortest, and lie among the others
        view.point_ids = np.where(np.isin(view.point_ids, rare), -1, view.point_ids)
    weak = views[-1]
    weak.point_ids = np.where(np.isin(weak.point_ids, rare), weak.point_ids, -1)
    junk = np.flatnonzero(weak.point_ids < 0)[:200]  # and its long ones are wrong
    weak.point_ids[junk] = np.random.default_rng(0).permutation(np.setdiff1d(views[3].point_ids, [-1]))[:200]
    options = {"mapper": {"abs_pose_min_inlier_ratio": 0.1}}
    _, model = mapped(linked(tmp_path / "d.db", views), mapper_options=options, remove_lookalikes=False)
    assert model.num_reg_images() == 8 and worst_rotation(model, views) < 0.5


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
def test_one_thread_and_one_seed_give_one_model_from_any_layout(tmp_path, layout):
    database = linked(tmp_path / "d.db", cloud(4), layout=layout)
    before, models = database.read_bytes(), []
    for _ in range(2):
        mapped(database, threads=1, seed=3)
        models.append({path.name: path.read_bytes() for path in (tmp_path / "sparse/0").iterdir()})
    assert models[0] == models[1] and database.read_bytes() == before


def test_two_photos_make_a_model(tmp_path):
    assert mapped(linked(tmp_path / "d.db", cloud(4)[::3]))[1].num_points3D() > 500


def test_points_take_their_photos_colours_and_missing_photos_are_named(small, tmp_path, caplog):  # noqa: F811
    for number in range(1, 6):
        cv2.imwrite(
            tmp_path / f"{number:04d}.jpg", np.full((HEIGHT // 2, WIDTH // 2, 3), (10, 100, 200), "u1")
        )
    colors = [point.color for point in mapped(small, images=tmp_path)[1].points3D.values()]
    assert np.abs(np.array(colors, int) - (200, 100, 10)).max() <= 2 and "such as 0000.jpg" in caplog.text


@pytest.mark.parametrize(("inliers", "message"), [(15, "no usable model"), (5000, "nothing to map")])
def test_no_baseline_or_no_pair_is_one_line_and_no_model(tmp_path, caplog, inliers, message):
    views = cloud(1) * 4
    views = [
        synthetic.View(f"{k}.jpg", view.keypoints + np.float32(k), None, view.point_ids)
        for k, view in enumerate(views)
    ]
    summary = cp.map_images(linked(tmp_path / "d.db", views), tmp_path / "sparse", min_num_inliers=inliers)
    assert not summary.models and not (tmp_path / "sparse").exists()
    assert message in f"{caplog.text} {summary}"


@pytest.fixture
def rigged(tmp_path):
    """A database of a rig of two cameras with position priors, and the true model."""
    options = pycolmap.SyntheticDatasetOptions(
        num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=6, num_points3D=400, prior_position=True
    )
    pycolmap.set_random_seed(0)
    with pycolmap.Database.open(tmp_path / "rig.db") as database:
        return tmp_path / "rig.db", pycolmap.synthesize_dataset(options, database)


def centers(model):
    return np.array([model.image(image_id).projection_center() for image_id in sorted(model.images)])


def test_a_rig_keeps_its_frames_and_its_scale(rigged, caplog):
    model = mapped(rigged[0])[1]
    assert (model.num_reg_frames(), model.num_reg_images()) == (6, 12) and "Handing over" not in caplog.text
    assert pycolmap.estimate_sim3d(centers(model), centers(rigged[1])).scale == pytest.approx(1, rel=0.01)


def test_pose_priors_go_to_colmaps_mapper_with_one_notice(rigged, tmp_path, caplog):
    models = cp.incremental_mapping(rigged[0], tmp_path, tmp_path / "out", {"use_prior_position": True})
    assert (
        np.abs(centers(models[0]) - centers(rigged[1])).max() < 0.1 and caplog.text.count("Handing over") == 1
    )


def test_an_interrupt_ends_the_solver_and_leaves_the_old_model(small, tmp_path):  # noqa: F811
    mapped(small)
    before = (tmp_path / "sparse/0/images.bin").read_bytes()
    large = linked(tmp_path / "large.db", synthetic.orbit(150, 3000, step=2.4, reach=10, clutter=5))
    words = [sys.executable, "-m", "colmap_plugins", "map", large, "-o", tmp_path / "sparse", "--overwrite"]
    # A shell's background jobs ignore SIGINT, and so would their children.
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not (children := psutil.Process(process.pid).children()):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]
    assert b"Interrupted" in said
    assert process.returncode == 130 and (tmp_path / "sparse/0/images.bin").read_bytes() == before
    assert not psutil.wait_procs(children, 5)[1]


@pytest.mark.parametrize(("step", "num_models"), [(0.0, 0), (0.5, 1)])
def test_a_wall_makes_a_model_only_if_the_camera_moved(tmp_path, caplog, step, num_models):
    rng, views = np.random.default_rng(0), []
    points = np.c_[rng.uniform(-5, 5, (3000, 2)), np.full(3000, 4.0)]
    for index in range(8):
        local = (points - [step * (index - 4), 0, 0]) @ pycolmap.Rotation3d(
            [0, 0.05 * index - 0.2, 0]
        ).matrix()
        xy = 700 * local[:, :2] / local[:, 2:] + [WIDTH / 2, HEIGHT / 2] + rng.normal(0, 0.4, (3000, 2))
        seen = np.flatnonzero(((xy > 0) & (xy < [WIDTH, HEIGHT])).all(axis=1))
        views.append(synthetic.View(f"{index}.jpg", xy[seen].astype("f4"), None, seen))
    summary = cp.map_images(linked(tmp_path / "d.db", views), tmp_path / "sparse")
    assert len(summary.models) == num_models and ("turned without moving" in summary.verdict.text) == (
        not num_models
    )


def test_a_long_strip_is_as_straight_as_a_full_adjustment_makes_it(tmp_path):
    rng, views = np.random.default_rng(0), []
    points = rng.uniform([-3, -2, 3], [45, 2, 5], (9000, 3))
    for index in range(60):
        rotation = pycolmap.Rotation3d(rng.normal(0, 0.03, 3)).matrix()
        local = (points - [0.7 * index, 0, 0]) @ rotation.T
        plane = local[:, :2] / local[:, 2:]
        xy = FOCAL * plane * (1 - 0.05 * np.square(plane).sum(axis=1, keepdims=True)) + [
            WIDTH / 2,
            HEIGHT / 2,
        ]
        seen = np.flatnonzero((np.abs(plane) < [0.55, 0.42]).all(axis=1) & (local[:, 2] > 0))
        noisy = (xy[seen] + rng.normal(0, 0.4, (len(seen), 2))).astype("f4")
        views.append(synthetic.View(f"{index:02d}.jpg", noisy, None, seen))
    model = mapped(linked(tmp_path / "d.db", views))[1]
    for view in views:
        view.pose = model.find_image_with_name(view.name).cam_from_world().matrix()
    solver = {"max_num_iterations": 40, "initial_trust_region_radius": 1e10}
    exact = {"loss_function_type": "SOFT_L1", "loss_function_scale": 0.3, "solver_options": solver}
    pycolmap.bundle_adjustment(model, {"print_summary": False, "ceres": exact})
    assert worst_rotation(model, views) < 0.05


@pytest.mark.parametrize(("count", "spoilt"), [(8, "start"), (60, "resume")])
def test_a_start_or_a_model_that_contradicts_its_matches_is_made_again(tmp_path, monkeypatch, count, spoilt):
    run, calls = Registration._run, []

    def run_badly_once(self, call, *arguments):
        scene = run(self, call, *arguments)
        if call == spoilt and scene.size and not calls:
            calls.append(call)
            scene.poses[np.flatnonzero(scene.is_registered)[::3], :, 3] *= 3
        return scene

    monkeypatch.setattr(Registration, "_run", run_badly_once)
    views = synthetic.orbit(count, 900, step=4, clutter=5)
    model = mapped(linked(tmp_path / "d.db", views))[1]
    assert calls and model.num_reg_images() == count and worst_rotation(model, views) < 0.3


def test_weak_pairs_between_copies_of_a_texture_do_not_tear_a_dense_model(tmp_path):
    views = synthetic.orbit(60, 1500, step=6, clutter=5, reach=30)
    database, rng = linked(tmp_path / "d.db", views), np.random.default_rng(0)
    seen = np.array([np.isin(np.arange(1500), view.point_ids) for view in views])
    order = np.argsort(np.angle(np.exp(2j * np.pi * np.arange(60) / 60) @ seen), kind="stable")
    copies = np.full(1501, -1)  # two points in three have one, a quarter turn on
    copies[order] = np.where(np.arange(1500) % 3, np.roll(order, -375), -1)
    with Database(database, write=True) as opened:
        for first, step in itertools.product(range(60), range(12, 19)):
            second = (first + step) % 60
            copied = dataclasses.replace(views[first], point_ids=copies[views[first].point_ids])
            matches = rng.permutation(synthetic.true_matches(copied, views[second]))[:40]
            ends, matches = sorted([first + 1, second + 1]), matches[:, :: 1 if first < second else -1]
            opened.write_pairs([PairResult(*ends, None, cp.TwoViewGeometry(cp.Config.CALIBRATED, matches))])
    model = mapped(database, remove_lookalikes=False)[1]
    assert model.num_reg_images() == 60 and worst_rotation(model, views) < 0.5
