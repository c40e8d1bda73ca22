import dataclasses

import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

import colmap_plugins as cp
from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.verification.two_view import estimate_two_view_geometry

import synthetic

PINHOLE = cp.Camera(1, 2, 1024, 768, (900.0, 512.0, 384.0, 0.0), False)
MOTION = pycolmap.Rigid3d(np.c_[Rotation.from_euler("y", -8, degrees=True).as_matrix(), [0.8, 0.1, 0.1]])


def observe(camera=PINHOLE, count=400, *, outliers=0.3, planar=0.0, motion=MOTION, seed=0):
    """Pixels in two views. The true correspondences come first."""
    rng = np.random.default_rng(seed)
    points = rng.uniform([-2, -1.5, 4], [2, 1.5, 8], (count, 3))
    points[: int(planar * count), 2] = 6
    views = [
        to_pycolmap(camera).img_from_cam(each) + rng.normal(0, 0.4, (count, 2))
        for each in (points, motion * points)
    ]
    return [np.r_[view, rng.uniform(0, [1024, 768], (int(outliers * count), 2))] for view in views]


def verify(pixels, camera=PINHOLE, strict=None, **options):
    features = [
        cp.Features(cp.Image(k, f"{k}.jpg", camera, len(p)), np.array(p, "f4"), None)
        for k, p in enumerate(pixels)
    ]
    matches = cp.Matches.from_indices(np.repeat(np.arange(len(pixels[0]), dtype="u4")[:, None], 2, axis=1))
    matches = matches if strict is None else matches._replace(strict=strict)
    return estimate_two_view_geometry(*features, matches, cp.MatchOptions(**options))


def stock(pixels, camera=PINHOLE):
    indices = np.repeat(np.arange(len(pixels[0]), dtype="u4")[:, None], 2, axis=1)
    both = to_pycolmap(camera), pixels[0], to_pycolmap(camera), pixels[1]
    return pycolmap.estimate_two_view_geometry(*both, indices, {"ransac": {"random_seed": 0}})


def num_true(geometry, count=400):
    return np.count_nonzero(geometry.inlier_matches[:, 0] < count)


def distance_up_to_scale(a, b):
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    return min(np.linalg.norm(a - b), np.linalg.norm(a + b))


@pytest.mark.parametrize(
    ("count", "outliers", "seed"), [(30, 1.0, 0), (60, 0, 1), (300, 1.2, 2), (1500, 0.4, 3)]
)
@pytest.mark.parametrize("planar", [0, 1])
@pytest.mark.parametrize("has_prior", [False, True])
def test_inliers_and_config_are_stock_colmaps(count, outliers, planar, has_prior, seed):
    camera = dataclasses.replace(PINHOLE, has_prior_focal_length=has_prior)
    pixels = observe(camera, count, outliers=outliers, planar=planar, seed=seed)
    ours, theirs = verify(pixels, camera), stock(pixels, camera)
    assert num_true(ours, count) >= 0.98 * num_true(theirs, count) - 1
    assert len(ours.inlier_matches) <= 1.03 * len(theirs.inlier_matches) + 3
    assert ours.config == int(theirs.config) or count < 100  # where one stray inlier decides


def test_the_matrices_describe_the_true_motion():
    camera = dataclasses.replace(PINHOLE, has_prior_focal_length=True)
    geometry, K = (
        verify(observe(camera), camera, compute_relative_pose=True),
        to_pycolmap(camera).calibration_matrix(),
    )
    E = pycolmap.essential_matrix_from_pose(MOTION)
    assert geometry.config == cp.Config.CALIBRATED
    assert distance_up_to_scale(geometry.E, E) < 0.02
    assert distance_up_to_scale(K.T @ geometry.F @ K, E) < 0.05
    assert np.allclose(np.linalg.svd(geometry.E)[1] / np.linalg.norm(geometry.E, 2), [1, 1, 0], atol=1e-5)
    assert np.allclose(geometry.qvec, np.roll(MOTION.rotation.quat, 1), atol=0.005)
    assert geometry.tvec @ MOTION.translation > 0.999 * np.linalg.norm(MOTION.translation)


@pytest.mark.parametrize("model", range(18))
@pytest.mark.parametrize("has_prior", [True, False])
def test_every_camera_model_verifies(model, has_prior):
    made = pycolmap.Camera.create_from_model_id(1, pycolmap.CameraModelId(model), 900.0, 1024, 768)
    params = np.array(made.params)
    if has_prior and made.extra_params_idxs():
        params[made.extra_params_idxs()[0]] = 0.3
    camera = cp.Camera(1, model, 1024, 768, tuple(params), has_prior)
    geometry = verify(observe(camera), camera)
    assert num_true(geometry) >= 390
    if has_prior:
        assert geometry.config == int(stock(observe(camera), camera).config)
        assert distance_up_to_scale(geometry.E, pycolmap.essential_matrix_from_pose(MOTION)) < 0.15


def test_a_wrong_focal_prior_leaves_the_pair_uncalibrated():
    motion = pycolmap.Rigid3d(
        np.c_[Rotation.from_euler("xy", [15, -25], degrees=True).as_matrix(), [2.5, 1.2, 1]]
    )
    wrong = dataclasses.replace(PINHOLE, params=(300.0, 512.0, 384.0, 0.0), has_prior_focal_length=True)
    geometry = verify(observe(motion=motion), wrong)
    assert geometry.config == cp.Config.UNCALIBRATED and num_true(geometry) >= 395


def test_a_panorama_gets_its_homography():
    pixels = observe(motion=pycolmap.Rigid3d(MOTION.rotation, [0, 0, 0]))
    geometry, K = verify(pixels), to_pycolmap(PINHOLE).calibration_matrix()
    assert geometry.config == cp.Config.PLANAR_OR_PANORAMIC
    assert distance_up_to_scale(np.linalg.inv(K) @ geometry.H @ K, MOTION.rotation.matrix()) < 0.002


@pytest.mark.parametrize("seed", range(8))
def test_a_dominant_plane_does_not_hide_the_rest(seed):
    assert num_true(verify(observe(count=2000, planar=0.98, outliers=0.02, seed=seed)), 2000) >= 1995


def test_random_matches_are_degenerate():
    geometry = verify(np.random.default_rng(0).uniform(0, 700, (2, 40, 2)))
    assert geometry.config == cp.Config.DEGENERATE and not len(geometry.inlier_matches)


@pytest.mark.parametrize("spread", [(0, 0), (1, 0), (1, 1)])
@pytest.mark.parametrize("has_prior", [True, False])
def test_degenerate_points_give_finite_matrices(spread, has_prior):
    points = 100 + np.random.default_rng(0).uniform(0, 600, (50, 2)) * spread
    for shift in (0, 40):
        geometry = verify(
            [points, points + shift], dataclasses.replace(PINHOLE, has_prior_focal_length=has_prior)
        )
        assert all(
            np.isfinite(matrix).all() for matrix in (geometry.F, geometry.E, geometry.H) if matrix is not None
        )
        assert len(geometry.inlier_matches) == 50 or spread != (1, 1)


def test_matches_that_are_not_strict_answer_to_a_tighter_bound():
    pixels = observe(outliers=0)
    pixels[1][:20, 1] += 4.3  # across the epipolar lines: a Sampson error of about 3
    assert np.isin(np.arange(20), verify(pixels).inlier_matches).sum() >= 18
    assert not np.isin(np.arange(20), verify(pixels, strict=np.arange(400) >= 20).inlier_matches).any()


def test_a_shifted_border_is_labelled_as_colmap_does():
    points = np.random.default_rng(0).uniform([0, 0], [900, 60], (60, 2))
    pixels = [points, points + np.array([50, 20])]
    assert verify(pixels).config == int(stock(pixels).config) == cp.Config.WATERMARK
    assert verify(pixels, detect_watermark=False).config == cp.Config.PLANAR_OR_PANORAMIC


def test_multiple_models_keeps_both_motions():
    other = pycolmap.Rigid3d(np.c_[np.eye(3), [0, -1.0, 0]])
    pixels = np.concatenate([observe(outliers=0), observe(outliers=0, motion=other, seed=1)], axis=1)
    geometry = verify(pixels, multiple_models=True)
    assert geometry.config == cp.Config.MULTIPLE and len(geometry.inlier_matches) > 780


def with_overlay(views, corner, size, count=60):
    rng = np.random.default_rng(7)
    overlay = synthetic.orbit(1, count, seed=77, clutter=0)[0]
    overlay.keypoints[:, :2] = np.add(corner, rng.uniform(0, size, (count, 2)))
    for view in views:
        view.keypoints = np.r_[view.keypoints, overlay.keypoints]
        view.keypoints[-count:, :2] += rng.normal(0, 0.15, (count, 2))
        view.descriptors = np.r_[view.descriptors, overlay.descriptors]
        view.point_ids = np.r_[view.point_ids, np.full(count, -1)]
    return views


@pytest.mark.parametrize("refiner", ["auto", "none"])
@pytest.mark.parametrize(
    ("corner", "size", "count"),
    [
        ((0, 700), (1024, 60), 60),
        ((400, 330), (220, 100), 60),
        ((0, 0), (1024, 768), 60),
        ((0, 560), (1024, 200), 700),
    ],
    ids=["timestamp", "central logo", "tiled logo", "vehicle"],
)
def test_an_overlay_links_nothing_and_real_pairs_keep_their_scene(tmp_path, corner, size, count, refiner):
    views = with_overlay(
        synthetic.orbit(2, seed=1, prefix="a") + synthetic.orbit(2, seed=2, prefix="b"), corner, size, count
    )
    path = synthetic.write_database(tmp_path / "d.db", views)
    cp.match(path, refiner=refiner)
    inliers = synthetic.inliers(path)
    assert set(inliers) == {(1, 2), (3, 4)}
    assert (views[0].point_ids[inliers[1, 2][:, 0]] >= 0).mean() > 0.99
    assert len(inliers[1, 2]) > 0.85 * len(synthetic.true_matches(*views[:2]))


def test_frames_taken_while_standing_still_are_linked(tmp_path):
    (view,) = synthetic.orbit(1)
    shaken = view.keypoints.copy()
    shaken[:, :2] += np.random.default_rng(0).normal(0, 0.2, (len(shaken), 2))
    views = [
        view,
        dataclasses.replace(view, name="same.jpg"),
        dataclasses.replace(view, name="shaken.jpg", keypoints=shaken),
    ]
    path = synthetic.write_database(tmp_path / "d.db", views)
    assert cp.match(path).num_verified == 3
    assert all(len(rows) > 0.95 * len(shaken) for rows in synthetic.inliers(path).values())


@pytest.mark.parametrize("backdrop", [200, 2000])
def test_a_turntable_is_matched_by_its_object(tmp_path, backdrop):
    views = behind_the_object(synthetic.orbit(2), backdrop)
    path = synthetic.write_database(tmp_path / "d.db", views)
    cp.match(path)
    inliers = synthetic.inliers(path)[1, 2]
    assert (views[0].point_ids[inliers[:, 0]] >= 0).mean() > 0.99
    assert len(inliers) > 0.85 * len(synthetic.true_matches(*views))


def behind_the_object(views, count):
    """With a backdrop that the object in the middle hides."""
    for view in with_overlay(views, (0, 0), (1024, 768), count):
        x, y = view.keypoints[:, :2].T
        is_seen = (np.arange(len(x)) < len(x) - count) | (abs(x - 512) > 270) | (abs(y - 384) > 290)
        view.keypoints, view.descriptors, view.point_ids = (
            a[is_seen] for a in (view.keypoints, view.descriptors, view.point_ids)
        )
    return views


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_backdrop_does_not_link_opposite_sides_but_a_repeated_view_is_linked(tmp_path, is_shuffled):
    views = synthetic.orbit(12, 1200, step=30)
    views = behind_the_object([*views, dataclasses.replace(views[0], name="again.jpg")], 1500)
    for view, number in zip(views, np.random.default_rng(0).permutation(13), strict=True):
        view.name = f"{number}.jpg" if is_shuffled else view.name
    cp.match(path := synthetic.write_database(tmp_path / "d.db", views))
    links = synthetic.inliers(path)
    assert all(len(synthetic.true_matches(views[a - 1], views[b - 1])) for a, b in links)
    assert {(k, k + 1) for k in range(1, 12)} | {(1, 13)} <= links.keys()


def test_a_slow_pan_along_a_thin_shore_is_linked(tmp_path):
    rng, (shore,) = np.random.default_rng(0), synthetic.orbit(1, 400, clutter=0)
    shore.keypoints[:, :2] = rng.uniform([50, 200], [950, 330], (len(shore.keypoints), 2))
    views = []
    for step in range(6):
        (water,) = synthetic.orbit(1, 800, seed=step + 1, clutter=0)
        water.keypoints[:, :2] = rng.uniform([0, 340], [1024, 768], (len(water.keypoints), 2))
        moved = shore.keypoints.copy()
        moved[:, :2] += rng.normal([0.25 * step, 0], 0.1, (len(moved), 2))
        features = np.r_[moved, water.keypoints], np.r_[shore.descriptors, water.descriptors]
        views.append(synthetic.View(f"{step}.jpg", *features, None))
    assert cp.match(synthetic.write_database(tmp_path / "d.db", views)).num_verified == 15
