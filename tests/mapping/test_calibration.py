"""What the mapper finds out about lenses."""

import numpy as np
import pytest

from colmap_plugins.mapping import finishing
from colmap_plugins.mapping.finishing import Finisher

import synthetic
from mappable import (
    cloud,
    linked,
    mapped,
    small,  # noqa: F401
    worst_rotation,
)
from synthetic import FOCAL, HEIGHT, WIDTH, query


@pytest.fixture
def few_keyframes(monkeypatch):
    """So that forty photos are enough for some to be no keyframe."""
    monkeypatch.setattr(finishing, "_MIN_KEYFRAMES", 20)


def test_the_principal_point_moves_only_where_it_is_pinned_down_and_the_summary_says_so(small, tmp_path):  # noqa: F811
    views = cloud(6, shift=(12, -9))
    (summary, model), (_, fixed) = mapped(small), mapped(small, refine_principal_point=False)
    assert summary.models[0].principal_points[1] == pytest.approx([WIDTH / 2 + 12, HEIGHT / 2 - 9], abs=1.5)
    assert (
        "splat trainers" in str(summary) and worst_rotation(model, views) < worst_rotation(fixed, views) / 3
    )
    assert not mapped(linked(tmp_path / "centred.db", cloud(6)))[0].models[0].principal_points
    separate = linked(tmp_path / "separate.db", views, own_cameras=True)
    assert not mapped(separate, share_cameras=False)[0].models[0].principal_points


@pytest.mark.parametrize("count", [9, 40])
def test_photos_of_one_lens_share_a_camera_and_zoomed_ones_keep_theirs(tmp_path, count, few_keyframes):
    views = cloud(count, shift=(8, 5), zooms=(1.4, 1, 1, 1.04))
    summary, model = mapped(linked(tmp_path / "d.db", views, own_cameras=True))
    focals = [model.find_image_with_name(view.name).camera.focal_length / FOCAL for view in views[:4]]
    assert model.num_cameras() == 3 and focals == pytest.approx([1.4, 1, 1, 1.04], rel=0.01)
    assert summary.models[0].num_shared == count - 3


def test_photos_of_many_lenses_share_none_although_some_agree(tmp_path):
    views = cloud(10, zooms=(1.4, 1.2, 0.8, 1.3))
    assert mapped(linked(tmp_path / "d.db", views, own_cameras=True))[1].num_cameras() == 10


def test_photos_with_their_own_lenses_are_all_in_the_last_adjustment(tmp_path, monkeypatch, few_keyframes):
    adjusted, adjust = [], Finisher._adjust

    def watched(self, scene, points, freedom):
        adjusted.append(len(points.tracks.by_image) if freedom.images is None else 0)
        return adjust(self, scene, points, freedom)

    monkeypatch.setattr(Finisher, "_adjust", watched)
    mapped(linked(tmp_path / "one.db", cloud(40)))
    assert max(adjusted) < 40
    mapped(linked(tmp_path / "own.db", cloud(40), own_cameras=True), share_cameras=False)
    assert adjusted[-1] == 40


def test_a_distortion_that_runs_away_is_held_and_the_model_is_kept(tmp_path):
    views = cloud(7)
    for view in views:
        plane = (view.keypoints - [WIDTH / 2, HEIGHT / 2]) / FOCAL
        view.keypoints += (0.01 * FOCAL * plane * np.square(plane).sum(axis=1, keepdims=True)).astype("f4")
    model = mapped(linked(tmp_path / "d.db", views), mapper_options={"max_extra_param": 0.005})[1]
    assert model.num_reg_images() == 7 and abs(model.cameras[1].params[3]) <= 0.005


def test_a_fisheye_without_a_focal_length_is_mapped(tmp_path):
    rng, views = np.random.default_rng(0), []
    points = rng.normal(size=(1200, 3))
    points *= rng.uniform(3, 6, (1200, 1)) / np.linalg.norm(points, axis=1, keepdims=True)
    for index in range(6):
        center = np.array([0.5 * index - 1, rng.normal(0, 0.3), rng.normal(0, 0.3)])
        pose = synthetic.look_at(center, center + rng.normal([0, 0, 1], 0.3))
        local = points @ pose[:, :3].T + pose[:, 3]
        angles = np.arctan2(radii := np.hypot(*local[:, :2].T), local[:, 2])
        pixels = 230 * (angles / radii)[:, None] * local[:, :2] + rng.normal(
            [WIDTH / 2, HEIGHT / 2], 0.3, (1200, 2)
        )
        seen = np.flatnonzero(angles < 1.65)
        views.append(synthetic.View(f"{index}.jpg", pixels[seen].astype("f4"), None, seen, pose=pose))
    guess = np.array([1.2 * WIDTH, 1.2 * WIDTH, WIDTH / 2, HEIGHT / 2, 0, 0, 0, 0]).tobytes()
    query(database := linked(tmp_path / "d.db", views), "UPDATE cameras SET model = 5, params = ?", [guess])
    _, model = mapped(database)
    assert worst_rotation(model, views) < 0.3 and model.camera(1).params[0] == pytest.approx(230, rel=0.02)
