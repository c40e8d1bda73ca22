import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colmap_plugins.errors import InputError
from colmap_plugins.lookalikes import Evidence, find_lookalikes
from colmap_plugins.lookalikes.links import Links
from colmap_plugins.lookalikes.tracks import Tracks

import box
import synthetic

K = np.array(
    [[synthetic.FOCAL, 0, synthetic.WIDTH / 2], [0, synthetic.FOCAL, synthetic.HEIGHT / 2], [0, 0, 1]]
)


def judge(views, **evidence):
    """What is found in these views, and the rows of the pairs that are really false."""
    pairs, inliers = box.ideal_matches(views)
    found = find_lookalikes([view.keypoints for view in views], pairs, inliers, **evidence)
    is_true = [box.is_true(views[a], views[b], rows) for (a, b), rows in zip(pairs, inliers, strict=True)]
    return found, set(np.flatnonzero(np.logical_not(is_true)).tolist())


def causes(found):
    return {lookalike.evidence for lookalike in found.values()} - {Evidence.REPEATED}


@pytest.mark.parametrize("relief", [0, 0.1])
@pytest.mark.parametrize("num_images", [8, 12, 36])
def test_a_repeated_face_is_given_away_by_the_faces_beside_it(num_images, relief):
    found, false = judge(box.ring(num_images, relief=relief))
    assert false and set(found) == false
    assert Evidence.MISSING in causes(found)
    assert all(found[each.culprit].culprit is None for each in found.values() if each.culprit is not None)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_images_is_not_needed_where_each_sees_something_of_its_own(seed):
    views = box.ring(twins=(0, 1), signs=True, seed=seed)
    found, false = judge([views[index] for index in np.random.default_rng(seed).permutation(len(views))])
    assert false and set(found) == false


@pytest.mark.parametrize("relief", [0, 0.1])
def test_calibrated_cameras_tell_half_a_turn_around_a_symmetric_box_from_a_whole_one(relief):
    found, false = judge(box.ring(12, twins=(0, 1), relief=relief), calibrations=[K] * 12)
    assert false and set(found) == false
    assert Evidence.ROTATIONS in causes(found)


@pytest.mark.parametrize("laps", [1, 2])
@pytest.mark.parametrize("focal_error", [0.8, 1, 1.25])
def test_true_loops_stay_closed(laps, focal_error):
    views = box.ring(16, twins=()) * laps
    assert judge(
        views, calibrations=[K * [[focal_error, 1, 1], [1, focal_error, 1], [1, 1, 1]]] * len(views)
    ) == ({}, set())


def walk(num_images, period):
    """Views of a wall, a quarter of their width apart, whose features repeat after `period` views."""
    rng = np.random.default_rng(0)
    tile = rng.uniform(0, [250 * period, 700], (100 * period, 2))
    wall = np.vstack([tile + np.array([250 * period * copy, 0]) for copy in range(num_images // period + 2)])
    seen = [np.flatnonzero(abs(wall[:, 0] - 250 * index - 500) < 500) for index in range(num_images)]
    common = {
        (a, b): np.column_stack(
            np.intersect1d(seen[a] % len(tile), seen[b] % len(tile), return_indices=True)[1:]
        )
        for a in range(num_images)
        for b in range(a + 1, num_images)
    }
    common = {pair: rows for pair, rows in common.items() if len(rows) >= 15}
    keypoints = [wall[rows] - [250 * index, 0] for index, rows in enumerate(seen)]
    return keypoints, np.array(list(common)), list(common.values())


def test_positions_tell_a_long_street_from_a_second_lap():
    keypoints, pairs, inliers = walk(22, period=16)
    assert not find_lookalikes(keypoints, pairs, inliers)
    positions = np.arange(22)[:, None] * [20.0, 0, 0]
    found = find_lookalikes(keypoints, pairs, inliers, positions=positions)
    assert set(found) == set(np.flatnonzero(np.ptp(pairs, axis=1) > 4))
    assert Evidence.POSITIONS in causes(found)


@pytest.mark.parametrize("glitch", [5000, np.nan])
def test_a_wrong_or_missing_position_costs_no_link(glitch):
    positions = np.arange(12)[:, None] * [20.0, 0, 0]
    positions[5] = glitch
    assert not find_lookalikes(*walk(12, period=40), positions=positions)


def test_a_link_whose_features_no_other_link_has_is_kept_if_it_shows_the_same_place():
    keypoints, pairs, inliers = walk(6, period=40)
    row = pairs.tolist().index([1, 3])
    # As under other light: new features, in one corner of the overlap only.
    corner = np.random.default_rng(1).uniform([500, 0], [700, 200], (30, 2))
    inliers[row] = np.arange(30)[:, None] + [len(keypoints[1]), len(keypoints[3])]
    for shift, expected in (500, set()), (0, {row}):
        changed = [*keypoints]
        changed[1], changed[3] = np.r_[keypoints[1], corner], np.r_[keypoints[3], corner - [shift, 0]]
        assert set(find_lookalikes(changed, pairs, inliers)) == expected


def test_tracks_confirm_contradict_and_remember():
    keypoints = [np.array([[0, 0], [50, 50], [100, 100], [0, 100]])] * 4
    pairs = np.array([[0, 1], [1, 2], [0, 2], [2, 3], [1, 3]])
    inliers = [
        [[0, 0], [1, 1]],
        [[0, 0], [1, 1], [2, 2]],
        [[0, 0], [1, 2], [3, 3], [2, 3]],
        [[0, 0]],
        [[0, 0]],
    ]
    tracks = Tracks(Links(keypoints, pairs, inliers))
    tracks.join(0)
    tracks.join(1)
    assert tracks.examine(2) == (0.25, 0.25, 0, -1)
    assert tracks.shared(2).tolist() == [[0, 8], [1, 9]]
    tracks.keep_apart(3, culprit=3)
    tracks.join(4)
    assert tracks.examine(4) == (0, 0, 1, 3)


@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(1, 60), st.sampled_from([0, 1, 1000]))
def test_any_graph_stays_as_connected_as_it_was(seed, num_images, num_features, extent):
    rng = np.random.default_rng(seed)
    keypoints = list(rng.uniform(0, extent, (num_images, num_features, 2)))
    graph = nx.gnp_random_graph(num_images, 0.7, seed=seed)
    pairs = np.array([rng.permutation(pair) for pair in graph.edges])
    inliers = [rng.integers(num_features, size=(rng.integers(1, 80), 2)) for _ in pairs]
    evidence = {"positions": rng.normal(0, 100, (num_images, 3)), "calibrations": [K] * num_images}
    found = find_lookalikes(keypoints, pairs, inliers, **evidence)
    assert found == find_lookalikes(keypoints, pairs, inliers, **evidence)
    before = nx.number_connected_components(graph)
    graph.remove_edges_from(pairs[row].tolist() for row in found)
    assert nx.number_connected_components(graph) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": [np.full((3, 2), np.nan)] * 2}, "finite"),
        ({"pairs": [[0, 2]]}, "from 0 to 1"),
        ({"pairs": [[1, 1]]}, "different images"),
        ({"pairs": [[0, 1], [1, 0]]}, "for each array"),
        ({"pairs": [[0, 1], [1, 0]], "inliers": [[[0, 0]]] * 2}, "twice"),
        ({"inliers": [[[0, 3]]]}, "does not have"),
        ({"inliers": [[[-1, 0]]]}, "does not have"),
        ({"inliers": [[[0.5, 0]]]}, "feature indices"),
        ({"positions": np.zeros((2, 2))}, "x, y and z"),
        ({"calibrations": [K]}, "3 x 3"),
    ],
)
def test_bad_arrays_are_named(change, message):
    arguments = {"keypoints": [np.eye(3)] * 2, "pairs": [[0, 1]], "inliers": [[[0, 0]]]}
    with pytest.raises(InputError, match=message):
        find_lookalikes(**arguments | change)
