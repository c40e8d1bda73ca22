import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import render_scene
from colmap_plugins.kernels.frames import keypoint_frames
from colmap_plugins.refinement.refiner import refine

import synthetic
from synthetic import twinned_views


def pairs_of(indices):
    return set(map(tuple, indices.tolist()))


def refine_views(views, indices, strict, has_frames):
    matches = cp.Matches(indices.astype("u4"), np.full(len(indices), 0.6, "f4"), strict)
    frames = [keypoint_frames(view.keypoints if has_frames else view.keypoints[:, :2]) for view in views]
    for each in frames:
        each.flags.writeable = False
    return refine(*frames, matches, has_frames=has_frames)


@pytest.mark.parametrize("has_frames", [True, False])
@pytest.mark.parametrize("num_points", [60, 600, 8000])
def test_the_walk_keeps_true_matches_among_rivals(num_points, has_frames):
    views, rng = synthetic.orbit(2, num_points, clutter=num_points), np.random.default_rng(0)
    truth = synthetic.true_matches(*views)
    rivals = np.c_[np.tile(truth[:, 0], 2), rng.integers(len(views[1].keypoints), size=2 * len(truth))]
    strict = np.r_[rng.random(len(truth)) < 0.7, rng.random(len(rivals)) < 0.1]
    kept = refine_views(views, np.r_[truth, rivals], strict, has_frames).indices
    assert len(set(kept[:, 0])) == len(set(kept[:, 1])) == len(kept)
    assert len(pairs_of(kept) & pairs_of(truth)) >= max(0.8 * len(truth), 0.98 * len(kept))


@given(st.integers(0, 400), st.integers(0, 99), st.booleans())
def test_random_matches_stop_before_ransac(count, seed, has_frames):
    views = synthetic.orbit(2, 10, clutter=500, seed=seed)
    indices = np.random.default_rng(seed).integers(500, size=(count, 2))
    assert len(refine_views(views, indices, np.ones(count, bool), has_frames).indices) < 15


@pytest.mark.parametrize("columns", ["affine", "scale and angle", "positions", "constant frames"])
def test_the_default_rescues_repeated_features_with_any_keypoints(tmp_path, columns):
    views = twinned_views()
    for view in views:
        x, y, cos, _, sin, _ = view.keypoints.T
        view.keypoints = {
            "affine": view.keypoints,
            "scale and angle": np.c_[x, y, np.hypot(cos, sin), np.arctan2(sin, cos)],
            "positions": np.c_[x, y],
            "constant frames": keypoint_frames(np.c_[x, y]),
        }[columns]
    found = {}
    for refiner in ("none", "auto"):
        path = synthetic.write_database(tmp_path / f"{refiner}.db", views)
        cp.match(path, refiner=refiner)
        found[refiner] = pairs_of(synthetic.inliers(path)[1, 2])
    correct = found["auto"] & pairs_of(synthetic.true_matches(*views))
    assert len(correct) >= max(1.4 * len(found["none"]), 0.99 * len(found["auto"]))


@pytest.mark.parametrize(("option", "value"), [("max_ratio", 0.5), ("max_distance", 0.25)])
def test_an_explicit_ratio_or_distance_bounds_what_is_stored(tmp_path, option, value):
    views = twinned_views()
    path = synthetic.write_database(tmp_path / "d.db", views)
    cp.match(path, **{option: value})
    i, j = np.frombuffer(synthetic.query(path, "SELECT data FROM matches")[0][0], "u4").reshape(-1, 2).T
    distances = (
        np.linalg.norm(views[0].descriptors[i, None].astype(float) - views[1].descriptors, axis=2) / 512
    )
    own = distances[np.arange(len(i)), j]
    assert len(i) > 50
    assert (own <= (value if option == "max_distance" else value * np.sort(distances, axis=1)[:, 1])).all()


def test_rrwm_on_bare_positions_names_the_remedy(tmp_path):
    views = synthetic.orbit(2)
    views[1].keypoints = views[1].keypoints[:, :2].copy()
    path = synthetic.write_database(tmp_path / "d.db", views)
    with pytest.raises(cp.InputError, match=r"0001\.jpg have no scale and orientation.*rrwhm"):
        cp.match(path, refiner="rrwm")
    assert cp.match(path).num_verified == 1


@pytest.mark.parametrize("factor", [180 / np.pi, -1, -180 / np.pi], ids=["degrees", "clockwise", "both"])
def test_any_convention_of_angles_links_what_the_right_one_does(tmp_path, factor):
    found = []
    for name, each in ("right", 1), ("other", factor):
        views = synthetic.orbit(5, 2500, step=15)
        for view in views[1::2]:  # held upright, so that the sense of the angles matters
            x, y, a11, a12, a21, a22 = view.keypoints.T
            view.keypoints = np.c_[y, 1024 - x, a21, a22, -a11, -a12]
        for view in views:
            x, y, a11, _, a21, _ = view.keypoints.T
            view.keypoints = np.c_[x, y, np.hypot(a11, a21), each * np.arctan2(a21, a11)].astype("f4")
        found.append(cp.match(synthetic.write_database(tmp_path / f"{name}.db", views)))
    assert found[1].num_verified == found[0].num_verified == 10
    assert found[1].num_inliers > 0.85 * found[0].num_inliers


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    """Features of four rendered photos, of which the last is rolled by 50 degrees."""
    render_scene(folder := tmp_path_factory.mktemp("turned") / "photos", 4, step_degrees=12)
    pixels = cv2.imread(folder / "0003.jpg")
    roll = cv2.getRotationMatrix2D(np.divide(pixels.shape[1::-1], 2), 50, 1)
    cv2.imwrite(folder / "0003.jpg", cv2.warpAffine(pixels, roll, pixels.shape[1::-1]))
    cp.extract(folder, database := folder.with_name("d.db"))
    return database


@pytest.mark.parametrize("image_ids", [(1, 2, 3, 4), (4,)], ids=["all", "one"])
def test_the_gpus_angles_give_the_tables_that_the_cpus_do(turned, tmp_path, image_ids):
    cpu, gpu = (shutil.copy(turned, tmp_path / name) for name in ("cpu.db", "gpu.db"))
    for image_id in image_ids:
        [(data,)] = synthetic.query(gpu, "SELECT data FROM keypoints WHERE image_id = ?", [image_id])
        keypoints = np.frombuffer(data, "f4").reshape(-1, 6) * np.float32([1, 1, 1, -1, -1, 1])
        synthetic.query(
            gpu, "UPDATE keypoints SET data = ? WHERE image_id = ?", [keypoints.tobytes(), image_id]
        )
    assert cp.match(cpu).num_verified == cp.match(gpu).num_verified == 6
    assert synthetic.pair_tables(cpu) == synthetic.pair_tables(gpu)


def test_a_looser_ratio_never_gives_fewer_inliers(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", twinned_views())
    counts = [
        cp.match(path, max_ratio=ratio, rematch=True).num_inliers for ratio in (0.7, 0.8, None, 0.85, 0.95)
    ]
    assert counts == sorted(counts)
