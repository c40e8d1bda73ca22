"""Matching point sets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colmap_plugins.errors import InputError
from colmap_plugins.refinement import all_pairs, match_points, triangle_affinities

methods = pytest.mark.parametrize("method", ["rrwm", "rrwhm"])


def moved_copy(points, outliers=0, noise=0.0, scale=1.0):
    """Return a turned, shifted and shuffled copy, and where each point went."""
    rng = np.random.default_rng(1)
    copy = np.vstack(
        [points + rng.normal(0, noise, points.shape), rng.normal(size=(outliers, points.shape[1]))]
    )
    copy[:, :2] = copy[:, :2] @ [[0.6, 0.8], [-0.8, 0.6]]
    order = rng.permutation(len(copy))
    return scale * (copy[order] + 7), np.argsort(order)[: len(points)]


def count_correct(matches, partners):
    return len(set(map(tuple, matches.tolist())) & set(enumerate(partners.tolist())))


def random_points(count, dimensions=2):
    return np.random.default_rng(0).normal(size=(count, dimensions))


@methods
@pytest.mark.parametrize("dimensions", [2, 3])
def test_matches_unequal_sets_in_both_directions(method, dimensions):
    points = random_points(18, dimensions)
    copy, partners = moved_copy(points, outliers=6, noise=0.005)
    assert count_correct(match_points(points, copy, method=method), partners) == 18
    assert count_correct(match_points(copy, points, method=method)[:, ::-1], partners) == 18


@pytest.mark.parametrize("scale", [1e-150, 0.3, 3, 1e150])
def test_only_rrwhm_survives_rescaling(scale):
    points = random_points(20)
    copy, partners = moved_copy(points, outliers=5, noise=0.005, scale=scale)
    assert count_correct(match_points(points, copy), partners) == 20
    assert count_correct(match_points(points, copy, method="rrwm"), partners) < 10


def test_min_score_leaves_outliers_unmatched():
    points = random_points(25)
    copy, partners = moved_copy(points[:20], outliers=5, noise=0.005)
    matches = match_points(points, copy, min_score=0.3)
    assert count_correct(matches, partners) == len(matches) == 20


def test_a_set_too_large_for_all_its_triangles():
    points = random_points(90)
    copy, partners = moved_copy(points, outliers=10, scale=2)
    assert count_correct(match_points(points, copy), partners) == 90


@pytest.mark.parametrize(("count", "wrong"), [(600, 3), (40, 15)])
def test_chooses_among_candidates_all_over_the_set(count, wrong):
    points = random_points(count)
    copy, partners = moved_copy(points, noise=0.001, scale=2)
    options = np.column_stack([partners, np.random.default_rng(2).integers(count, size=(count, wrong))])
    candidates = np.unique(np.column_stack([np.arange(count).repeat(wrong + 1), options.ravel()]), axis=0)
    assert count_correct(match_points(points, copy, candidates, min_score=0.05), partners) >= 0.97 * count


@pytest.mark.parametrize("count", [4, 10])
def test_triangle_weights_follow_their_definition(count):
    def shape(corners):
        sides = np.roll(corners, -1) - corners
        return np.append(np.sin(np.angle(-np.roll(sides, 1) / sides)), np.abs(sides) / np.abs(sides).sum())

    points = random_points(2 * count).reshape(2, count, 2)
    candidates = all_pairs(count, count)
    triples, weights = triangle_affinities(*points, candidates)
    checked = 0
    for members, weight in zip(candidates[triples[:200]], weights, strict=False):
        if len(set(members[:, 1])) == 3:
            first, second = (shape(points[k, members[:, k]] @ (1, 1j)) for k in range(2))
            assert weight == pytest.approx(np.exp(-np.abs(first - second).sum() / 0.25))
            checked += 1
    assert checked > 5


@methods
def test_collinear_points(method):
    points = random_points(12) * (1, 0)
    copy, partners = moved_copy(points)
    assert count_correct(match_points(points, copy, method=method), partners) == 12


@methods
def test_duplicate_points_go_to_either_twin(method):
    points = random_points(10)[[*range(10), 0, 0, 4]]
    copy, partners = moved_copy(points)
    matches = match_points(points, copy, method=method)
    np.testing.assert_allclose(copy[matches[:, 1]], copy[partners])


@methods
def test_empty_single_and_coincident_points(method):
    assert match_points([], random_points(4, 3), method=method).shape == (0, 2)
    assert match_points(random_points(4), np.empty((0, 2)), method=method).shape == (0, 2)
    assert match_points([[1, 2]], [[3, 4]], method=method).tolist() == [[0, 0]]
    assert len(match_points(np.ones((10, 2)), np.ones((12, 2)), method=method)) > 0


small_sets = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=11)


@methods
@settings(max_examples=40, deadline=None, derandomize=True)
@given(small_sets, small_sets)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_sets_give_a_one_to_one_matching(method, points1, points2):
    for side, points in zip(match_points(points1, points2, method=method).T, (points1, points2), strict=True):
        assert len(set(side)) == len(side) and set(side) <= set(range(len(points)))


@methods
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points1": [[0, np.nan]]}, "points1 holds NaN"),
        ({"points1": [1, 2, 3]}, "points1 must have shape"),
        ({"points2": np.ones((4, 3))}, "points2 must have shape"),
        ({"candidates": [[0, 4]]}, "candidates holds the index 4"),
        ({"sigma": 0}, "sigma"),
        ({"method": "spectral"}, "method must be one of rrwhm, rrwm"),
        ({"discretizer": "best"}, "discretizer"),
    ],
)
def test_bad_input_names_the_argument(method, arguments, message):
    with pytest.raises(InputError, match=message):
        match_points(
            **{"points1": random_points(4), "points2": random_points(4), "method": method} | arguments
        )


def test_dense_lengths_of_large_sets_are_refused():
    with pytest.raises(InputError, match="GB of memory"):
        match_points(random_points(1000), random_points(1000), method="rrwm")
