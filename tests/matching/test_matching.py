import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import colmap_plugins as cp
from colmap_plugins.matching import Hasher, MatchRules, match_cascade, match_exact
from colmap_plugins.matching.guided import epipolar_gate, homography_gate

import synthetic
from synthetic import twinned_views


def as_set(matches):
    return set(map(tuple, matches.indices[matches.strict].tolist()))


def reference(distances, rules):
    """COLMAP's rules on a full matrix of distances."""

    def one_way(matrix):
        best, second = np.sort(np.c_[matrix, np.full((len(matrix), 2), np.inf)], axis=1)[:, :2].T
        passing = np.flatnonzero((best <= rules.max_distance) & (best < rules.max_ratio * second))
        return {(int(i), int(matrix[i].argmin())) for i in passing}

    return (
        one_way(distances) & {(i, j) for j, i in one_way(distances.T)}
        if rules.cross_check
        else one_way(distances)
    )


def noisy_copies(size1, size2, seed=0, noise=0.45):
    rng = np.random.default_rng(seed)
    appearance = synthetic.random_appearance(rng, max(size1, size2) * 3 // 2)
    picks = (appearance[rng.permutation(len(appearance))[:size]] for size in (size1, size2))
    return [synthetic.sift_like(each + noise * rng.normal(size=each.shape)) for each in picks]


def cascade(first, second, *arguments):
    hasher = Hasher.train(np.vstack([first, second]))
    return match_cascade(hasher.index(first), hasher.index(second), *arguments)


rule_sets = st.builds(
    MatchRules,
    st.sampled_from([0.6, 0.8, 1.0]),
    st.sampled_from([0.45, 0.7, 2.0]),
    st.booleans(),
    st.just(0),
    st.just(0),
)


@given(st.integers(0, 600), st.integers(0, 70), st.integers(0, 99), rule_sets)
def test_the_exact_matcher_follows_colmaps_rules(size1, size2, seed, rules):
    first, second = noisy_copies(size1, size2, seed)
    assert as_set(match_exact(first, second, rules)) == reference(cdist(first, second) / 512, rules)


@given(st.integers(0, 200), st.integers(0, 200), st.integers(0, 99), rule_sets)
def test_cascade_matches_are_in_range_near_enough_and_one_to_one(size1, size2, seed, rules):
    first, second = noisy_copies(size1, size2, seed)
    i, j = cascade(first, second, rules).indices.T
    assert (cdist(first, second)[i, j] <= 512 * rules.max_distance).all()
    assert len(set(i)) == len(i)
    assert len(set(j)) == len(j) or not rules.cross_check


@pytest.mark.parametrize(("size1", "size2"), [(10, 10), (300, 300), (4000, 4000), (200, 5000), (5000, 200)])
def test_cascade_hashing_finds_what_exact_search_does(size1, size2):
    first, second = noisy_copies(size1, size2)
    exact, found = as_set(match_exact(first, second)), as_set(cascade(first, second))
    assert len(exact) >= min(size1, size2) / 4
    assert len(found & exact) >= 0.95 * len(exact)
    assert len(found & exact) >= 0.95 * len(found)


@pytest.mark.parametrize("length", [32, 128, 200, 256])
def test_float_descriptors_match_as_in_exact_search(length):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(1500, length))
    first, second = (7 * (shared + 0.3 * rng.normal(size=shared.shape)) for _ in range(2))
    exact, found = as_set(match_exact(first, second)), as_set(cascade(first, second))
    assert exact == reference(np.sqrt(2 * cdist(first, second, "cosine")), MatchRules())
    assert len(found & exact) >= 0.95 * max(len(exact), len(found), 1000)


def views_sharing(num_shared, seed, size=1500):
    """Two views of twice `size` features, of which only so many, in one patch, show the same points."""
    first, second = synthetic.orbit(2, size, seed=seed, clutter=size)
    pairs = synthetic.true_matches(first, second)
    spread = np.linalg.norm(first.keypoints[pairs[:, 0], :2] - first.keypoints[pairs[0, 0], :2], axis=1)
    hidden = pairs[np.argsort(spread)[num_shared:], 1]
    appearance = synthetic.random_appearance(np.random.default_rng(seed + 1000), len(hidden))
    second.descriptors[hidden] = synthetic.sift_like(appearance)
    return first, second


@pytest.mark.parametrize(("num_shared", "stops"), [(0, range(8, 11)), (15, [0]), (1000, [0])])
def test_the_early_stop_spares_unrelated_images_and_changes_no_other_result(num_shared, stops):
    num_stopped, rules = 0, MatchRules(proposal_ratio=0.75)
    for seed in range(10):
        views = views_sharing(num_shared, seed)
        hasher = Hasher.train(views[0].descriptors)
        indexes = [hasher.index(view.descriptors) for view in views]
        full = match_cascade(*indexes, rules)
        quick = match_cascade(*indexes, rules, frames=tuple(view.keypoints for view in views))
        num_stopped += len(quick.indices) == 0 < len(full.indices)
        assert not len(quick.indices) or np.array_equal(quick.indices, full.indices)
    assert num_stopped in stops


@pytest.mark.parametrize(
    ("options", "columns", "stops"),
    [
        ({}, 6, True),
        ({}, 2, False),
        ({"early_stop": False}, 6, False),
        ({"refiner": "rrwhm"}, 6, False),
        ({"refiner": "none"}, 6, False),
        ({"max_ratio": 0.8}, 6, False),
        ({"max_ratio": 0.9}, 6, True),
        ({"min_num_inliers": 8}, 6, False),
    ],
)
def test_the_early_stop_applies_only_where_rrwm_would_drop_the_pair(tmp_path, options, columns, stops):
    views, seen = views_sharing(0, 0), []
    for view in views:
        view.keypoints = view.keypoints[:, :columns].copy()
    views[1].descriptors[:3] = views[0].descriptors[:3]

    class Witness:
        @cp.hookimpl
        def refine_matches(self, matches):
            seen.append(len(matches.indices))

    cp.match(
        synthetic.write_database(tmp_path / "d.db", views), plugins=[Witness()], deep_pass=False, **options
    )
    assert (seen == [0]) == stops


def test_frames_that_do_not_fit_are_refused():
    index = Hasher.train(descriptors := noisy_copies(5, 5)[0]).index(descriptors)
    with pytest.raises(cp.InputError, match="frames must hold"):
        match_cascade(index, index, frames=(np.zeros((5, 6)), np.zeros((4, 6))))


@given(st.integers(0, 700), st.sampled_from([5, 32, 128, 200]), st.booleans(), st.integers(1, 12))
def test_the_tables_hold_the_signs_of_the_projections(size, length, as_floats, num_tables):
    rng = np.random.default_rng(size)
    shape = 50 + size, length
    drawn = rng.normal(size=shape) if as_floats else rng.integers(0, 256, shape, "u1")
    hasher, descriptors = Hasher.train(drawn[:50]), drawn[50:]
    index = hasher.index(descriptors, num_tables)
    values = (index.descriptors[:, :length] - 128.0) / index.unit if as_floats else descriptors.astype(float)
    projected = values @ hasher.projection - hasher.projected_mean
    codes = np.packbits(projected[:, :128] > 0, axis=1, bitorder="little").view("u4")
    key_signs = (projected[:, 128:] @ hasher.key_hyperplanes > 0).reshape(size, 12, 12)[:, : index.key_bits]
    assert len(index.planes) == num_tables
    for table, (planes, offsets) in enumerate(zip(index.planes, index.offsets, strict=True)):
        features, keys = planes[4, :size], key_signs[:, :, table] @ 2 ** np.arange(index.key_bits)[::-1]
        assert sorted(features) == list(range(size))
        # A projection near zero may round either way.
        assert np.sum(codes[features] != planes[:4, :size].T) <= 0.01 * size
        assert (
            np.sum(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)) != keys[features]) <= 0.01 * size
        )


def test_identical_descriptors_are_ambiguous():
    same = np.full((5000, 128), 45, np.uint8)
    assert not len(cascade(same, same).indices)


def test_a_repeated_feature_is_proposed_twice_and_is_not_strict():
    first, second = noisy_copies(500, 500, noise=0.1)
    second[:2] = first[0]
    second[1, 0] += 1
    first[0, 1] += 9
    matches = cascade(first, second, MatchRules(proposal_ratio=0.75))
    rows = matches.indices[:, 0] == 0
    assert len(matches.indices[rows]) == 2 and not matches.strict[rows].any()


@pytest.mark.parametrize("model", ["F", "H"])
def test_guided_matching_equals_exact_search_within_the_gate(model):
    rng = np.random.default_rng(0)
    appearance = np.repeat(synthetic.random_appearance(rng, 300), 10, axis=0)  # every feature has nine twins
    first, second = (
        synthetic.sift_like(appearance + 0.2 * rng.normal(size=appearance.shape)) for _ in range(2)
    )
    points1 = rng.uniform(0, 1000, (3000, 2))
    points2 = points1 + np.array([30, 5]) + rng.normal(0, 0.5, points1.shape)
    offsets = points2[None] - points1[:, None] - [30, 5]
    if model == "H":
        gate = homography_gate(points1, points2, -3 * np.array([[1.0, 0, 30], [0, 1, 5], [0, 0, 1]]), 4)
        errors = np.linalg.norm(offsets, axis=2)
    else:
        gate = epipolar_gate(points1, points2, 1e-3 * np.array([[0.0, 0, 0], [0, 0, 1], [0, -1, -5]]), 4)
        errors = np.abs(offsets[..., 1]) / np.sqrt(2)
    exact = reference(np.where(errors < 4, cdist(first, second) / 512, np.inf), MatchRules())
    found = as_set(cascade(first, second, MatchRules(), gate))
    assert len(as_set(cascade(first, second))) < 100 < 2500 < len(exact)
    assert len(found & exact) >= 0.98 * max(len(exact), len(found))


def test_guided_matching_adds_inliers_and_keeps_the_raw_matches(tmp_path):
    plain, guided = (synthetic.write_database(tmp_path / name, twinned_views()) for name in ("a.db", "b.db"))
    cp.match(plain, refiner="none")
    cp.match(guided, refiner="none", guided_matching=True)
    truth = set(map(tuple, synthetic.true_matches(*twinned_views()).tolist()))
    before, after = (set(map(tuple, synthetic.inliers(path)[1, 2].tolist())) for path in (plain, guided))
    assert synthetic.pair_tables(plain)[0] == synthetic.pair_tables(guided)[0]
    assert before < after and len(after & truth) > max(0.97 * len(after), 1.3 * len(before))


@pytest.mark.recompiles
def test_the_kernels_give_the_same_matches_without_vector_extensions(tmp_path):
    script = "from test_matching import *; print(sorted(as_set(cascade(*noisy_copies(900, 700)))))"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    environment["PYTHONPATH"] = str(Path(__file__).parent)
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[1]
    )
    assert output.decode().strip() == str(sorted(as_set(cascade(*noisy_copies(900, 700)))))


@pytest.mark.parametrize("second", [np.zeros((5, 64), "u1"), np.zeros(128, "u1"), np.full((5, 128), np.nan)])
def test_descriptors_that_do_not_fit_are_refused(second):
    first = noisy_copies(5, 5)[0]
    with pytest.raises(cp.InputError, match="descriptors"):
        match_exact(first, second)
    with pytest.raises(cp.InputError, match="descriptors"):
        Hasher.train(first).index(second)


def test_small_images_compare_all_their_codes():
    """With keys that put the two images in different buckets, which would find nothing."""
    first, second = noisy_copies(250, 250)
    hasher = Hasher.train(np.vstack([first, second]))
    index1, index2 = hasher.index(first), hasher.index(second)
    index1.offsets[:, 1:], index2.offsets[:, :-1] = 250, 0
    exact = as_set(match_exact(first, second))
    assert len(as_set(match_cascade(index1, index2)) & exact) >= 0.97 * len(exact) > 100


def test_small_images_stop_early_unless_they_share_enough_for_a_link():
    rules, stops = MatchRules(proposal_ratio=0.75), [0, 0]
    for seed in range(10):
        for is_linked in False, True:
            views = views_sharing(15 * is_linked, seed, 125)
            hasher = Hasher.train(views[0].descriptors)
            indexes = [hasher.index(view.descriptors) for view in views]
            quick = match_cascade(*indexes, rules, frames=tuple(view.keypoints for view in views))
            stops[is_linked] += len(quick.indices) == 0 < len(match_cascade(*indexes, rules).indices)
    assert stops[0] >= 5 and stops[1] == 0
