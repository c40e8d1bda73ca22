"""Tracks, their thinning and their triangulation, against plain references."""

import networkx as nx
import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.mapping.calibration import _costs
from colmap_plugins.mapping.correspondences import _matches
from colmap_plugins.mapping.loops import propose_closures
from colmap_plugins.mapping.merging import merge
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.mapping.thinning import choose_keyframes, thin
from colmap_plugins.mapping.tracks import build_tracks
from colmap_plugins.mapping.triangulation import Limits, triangulate
from colmap_plugins.types import PairResult

import synthetic


def as_tracks(members, pixels=None):
    """From a list of images for each track."""
    images = np.array([image for each in members for image in each], "i4")
    pixels = np.zeros((len(images), 2), "f4") if pixels is None else np.asarray(pixels, "f4")
    return Tracks(np.cumsum([0, *map(len, members)]), images, np.arange(len(images), dtype="i4"), pixels)


def scene_of(poses):
    camera = cp.Camera(1, 0, synthetic.WIDTH, synthetic.HEIGHT, (synthetic.FOCAL, 512.0, 384.0), True)
    images = [cp.Image(row + 1, f"{row}.jpg", camera, 0) for row in range(len(poses))]
    return Scene.of(images, {})._replace(poses=np.array(poses))


@given(st.integers(0, 2**16))
def test_tracks_are_what_joining_the_strongest_pairs_first_gives(tmp_path_factory, seed):
    rng, views = np.random.default_rng(seed), synthetic.orbit(5, 20, clutter=30)
    path = synthetic.write_database(tmp_path_factory.mktemp("tracks") / "d.db", views)
    pairs = {
        (a, b): rng.integers(0, 30, (rng.integers(1, 25), 2)).astype("u4") for b in range(5) for a in range(b)
    }
    with Database(path, write=True) as database:
        geometries = {pair: cp.TwoViewGeometry(cp.Config.CALIBRATED, rows) for pair, rows in pairs.items()}
        database.write_pairs([PairResult(a + 1, b + 1, None, each) for (a, b), each in geometries.items()])
    sets = nx.utils.UnionFind()
    for a, b in sorted(sorted(pairs), key=lambda pair: -len(pairs[pair])):
        for i, j in pairs[a, b].tolist():
            roots = sets[a, i], sets[b, j]
            images = [image for image, feature in list(sets) if sets[image, feature] in roots]
            if len(images) == len(set(images)):
                sets.union(*roots)
    with cp.ViewGraph.open(path, min_inliers=1) as graph:
        tracks = build_tracks(graph, [view.keypoints[:, :2] for view in views], lambda: None)
    members = np.split(np.c_[tracks.images, tracks.features], tracks.starts[1:-1])
    assert {frozenset(map(tuple, each.tolist())) for each in members} == {
        frozenset(each) for each in sets.to_sets() if len(each) > 1
    }
    assert (np.diff(tracks.lengths) <= 0).all()


def test_thinning_keeps_the_rim_a_bridge_and_a_loop_closure():
    members = [(0, 1, 2)] * 500 + [(3, 4, 5)] * 500 + [(2, 3)] * 100 + [(0, 5)] * 20 + [(0, 1)]
    tracks, scene = as_tracks(members), scene_of(np.zeros((6, 3, 4)))
    tracks.pixels[-2:] = 1000, 700
    pairs = np.array([(0, 1), (1, 2), (3, 4), (4, 5), (2, 3), (0, 5)])
    chosen = tracks.count(thin(tracks, scene, pairs, 100, np.ones(6, bool))) > 0
    assert [part.sum() for part in np.split(chosen, [500, 1000, 1100, 1120])] == [100, 100, 60, 8, 1]


@pytest.mark.parametrize(("span", "least", "most"), [(4, 200, 200), (60, 20, 40)])
def test_only_a_dense_capture_has_keyframes_and_they_leave_no_gap(span, least, most):
    tracks = as_tracks([sorted(np.arange(first, first + span) % 200) for first in range(200)])
    keyframes = np.flatnonzero(choose_keyframes(tracks, scene_of(np.zeros((200, 3, 4))), 20))
    assert least <= len(keyframes) <= most and np.diff(keyframes).max() <= max(span / 3, 1)


@given(st.lists(st.integers(2, 40), min_size=1, max_size=5), st.integers(0, 99))
def test_matches_lie_within_a_track_come_once_and_reach_a_keyframe(lengths, seed):
    tracks, is_keyframe = as_tracks([range(n) for n in lengths]), np.random.default_rng(seed).random(40) < 0.5
    first, second = _matches(tracks, is_keyframe)
    assert (tracks.numbers[first] == tracks.numbers[second]).all() and (first < second).all()
    assert len({*zip(first, second, strict=True)}) == len(first)
    is_key = is_keyframe[tracks.images]
    assert {*first, *second} == {*np.flatnonzero(tracks.count(is_key)[tracks.numbers] > 0)}


def project(poses, points):
    """(points x poses, 2), a point at a time."""
    local = np.einsum("nij,pj->pni", np.array(poses), np.c_[points, np.ones(len(points))]).reshape(-1, 3)
    return synthetic.FOCAL * local[:, :2] / local[:, 2:] + [512, 384]


def test_points_are_as_good_as_a_bundle_adjustments():
    rng, poses = np.random.default_rng(0), [view.pose for view in synthetic.orbit(5, step=3)]
    pixels = project(poses, rng.uniform(-1.5, 1.5, (200, 3))) + rng.normal(0, 0.7, (1000, 2))
    scene = scene_of(poses)
    points = triangulate(as_tracks([range(5)] * 200, pixels), scene, Limits(4, 1.5), 2)
    keypoints = {row: points.tracks.keypoints(row) for row in range(5)}
    model = scene.to_pycolmap(points, keypoints, points.tracks.ranks)
    fixed = {"refine_rig_from_world": False, "refine_focal_length": False, "print_summary": False}
    pycolmap.bundle_adjustment(model, fixed)
    exact = points._replace(xyz=np.array([model.point3D(number + 1).xyz for number in range(200)]))
    costs = [np.square(scene.residuals(each)).sum() for each in (points, exact)]
    assert len(points.tracks.images) == 1000 and costs[1] <= costs[0] < 1.005 * costs[1]


def test_triangulation_drops_outliers_splits_joined_tracks_and_filters_as_colmap_does():
    poses = [view.pose for view in synthetic.orbit(8)]
    true = np.array([[0, 0, 0], [0.5, 0.5, 0], [-0.5, 0, 0], [0, 0, 3000], [0, 0, -9]])
    outlier, first, second, far, behind = project(poses, true).reshape(5, 8, 2)
    outlier[3] += 6
    pixels = np.r_[outlier, first[:5], second[5:], far, behind[:3]]
    points = triangulate(as_tracks([range(8)] * 3 + [range(3)], pixels), scene_of(poses), Limits(4, 1.5), 1)
    assert points.tracks.lengths.tolist() == [7, 5, 3]
    np.testing.assert_allclose(points.xyz, true[:3], atol=1e-3)


@pytest.mark.parametrize("turn", [0, 10])
def test_models_merge_only_where_their_shared_images_agree(turn):
    poses, rows = np.array([view.pose for view in synthetic.orbit(9)]), np.arange(9)
    moved = pycolmap.Sim3d(3.0, pycolmap.Rotation3d([0.3, 0.2, 1.0]), [1, 2, 3])
    elsewhere = np.array([moved.transform_camera_world(pycolmap.Rigid3d(pose)).matrix() for pose in poses])
    elsewhere[4] = pycolmap.Rotation3d([0, np.radians(turn), 0]).matrix() @ elsewhere[4]
    merged = merge(scene_of(poses).without(rows > 5), scene_of(elsewhere).without(rows < 3))
    assert merged is None if turn else np.allclose(merged.poses, poses)


@pytest.mark.parametrize(("drift", "closes"), [(0.0, False), (1.0, True), (12.0, False)])
def test_a_loop_is_closed_if_its_ends_have_only_drifted_apart(drift, closes):
    count, rng = 400, np.random.default_rng(0)
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    true = np.array([synthetic.look_at(6 * np.array([np.sin(a), 0, -np.cos(a)])) for a in turns])
    members = [np.sort(np.arange(first, first + 12) % count) for first in range(count) for _ in range(4)]
    pixels = np.vstack([project(true[rows], rng.uniform(-1, 1, (1, 3))) for rows in members])
    drifted = true.copy()
    drifted[:, :, 3] -= true[:, :, 1] * np.linspace(0, drift, count)[:, None]  # it rises as it goes round
    tracks, scene = as_tracks(members, pixels), scene_of(drifted)
    proposals = list(propose_closures(scene, tracks, points := triangulate(tracks, scene, Limits(30, 1), 1)))
    assert len(proposals) == closes and (drift == 0) == (len(points.xyz) == len(members))
    for bent, joined in proposals:
        assert np.ptp(bent.centers[:, 1]) < 0.15 * drift and len(joined.xyz) < len(points.xyz)


def test_an_object_that_all_images_see_does_not_outvote_their_background():
    background = [sorted(np.arange(first, first + 4) % 60) for first in range(60)]
    tracks = as_tracks([range(60)] * 100 + background)
    tracks.pixels[6000:] = 1000, 700
    assert choose_keyframes(tracks, scene_of(np.zeros((60, 3, 4))), 20).all()


def test_one_point_behind_its_camera_does_not_decide_between_two_calibrations():
    tracks, xyz = as_tracks([[0]] * 1000, [[512.3, 384]] * 1000), np.tile([0.0, 0, 1], (1000, 1))
    scene, slipped = scene_of([np.eye(3, 4)]), np.r_[-xyz[:1], xyz[1:]]
    assert _costs(scene, Points(tracks, slipped)) < 1.05 * _costs(scene, Points(tracks, xyz))
