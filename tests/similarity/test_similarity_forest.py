import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colmap_plugins.errors import InputError
from colmap_plugins.similarity.forest import Forest, grow_forest


def correspondences(count, seed=0, evidence=("appearance", "geometry")):
    """Random correspondences, of which the "same" ones agree in appearance or lie in a region."""
    random = np.random.default_rng(seed)
    appearance1, appearance2 = random.integers(256, size=(2, count, 8), dtype=np.uint8)
    geometry = random.random((count, 3), dtype=np.float32)
    same = np.arange(count) % 2 == 0
    if "appearance" in evidence:
        appearance2[same] = appearance1[same]
    if "geometry" in evidence:
        geometry[same, :2] *= 0.3
    return (appearance1, appearance2, geometry), same


def reference_leaves(forest, appearance1, appearance2, geometry):
    """The leaf of one correspondence in each tree."""
    for link in forest.roots:
        while link >= 0:
            (dimension, *axes), bounds = forest.columns[link], forest.bounds[link]
            values = [appearance1[dimension], appearance2[dimension], *geometry[axes]]
            inside = all(
                low <= v <= high for v, (low, high) in zip(values, [bounds[0], *bounds], strict=True)
            )
            link = forest.children[link, int(inside)]
        yield ~link


def leaves(forest, data):
    """(K, T) leaves, each correspondence being a pair of its own."""
    return forest.leaf_vectors(*data, np.arange(len(data[0]) + 1))[0].reshape(len(data[0]), -1)


@pytest.fixture(scope="module")
def forest():
    data, same = correspondences(400)
    return grow_forest(*data, same, num_trees=3)


@given(
    sizes=st.lists(st.integers(0, 12), max_size=6),
    count=st.integers(2, 200),
    min_leaf_size=st.integers(1, 30),
    samples_per_test=st.integers(1, 64),
    seed=st.integers(0, 1000),
)
def test_vectors_and_sums_equal_a_plain_walk(sizes, count, min_leaf_size, samples_per_test, seed):
    data, same = correspondences(count, seed)
    forest = grow_forest(
        *data, same, min_leaf_size=min_leaf_size, samples_per_test=samples_per_test, seed=seed
    )
    data, _ = correspondences(sum(sizes), seed + 1)
    offsets = np.cumsum([0, *sizes])
    weights = np.random.default_rng(seed).normal(size=forest.num_leaves)

    indices, indptr = forest.leaf_vectors(*data, offsets)
    sums = forest.weighted_sums(*data, offsets, weights)

    assert len(sums) == len(indptr) - 1 == len(sizes)
    for pair in range(len(sizes)):
        rows = range(offsets[pair], offsets[pair + 1])
        expected = sorted({leaf for k in rows for leaf in reference_leaves(forest, *(a[k] for a in data))})
        assert sorted(indices[indptr[pair] : indptr[pair + 1]]) == expected
        assert sums[pair] == pytest.approx(weights[expected].sum())


def test_leaves_are_pure_without_limits(forest):
    data, same = correspondences(400)
    reached = leaves(forest, data)
    assert not set(reached[same].ravel()) & set(reached[~same].ravel())
    assert len(np.unique(reached)) == forest.num_leaves


def test_limits_on_depth_leaf_size_and_samples_hold():
    data, same = correspondences(2000, evidence=())
    assert 4 < grow_forest(*data, same, num_trees=1, max_depth=3).num_leaves <= 8
    assert 4 < grow_forest(*data, same, num_trees=1, samples_per_tree=30).num_leaves <= 30
    sizes = np.bincount(leaves(grow_forest(*data, same, min_leaf_size=25), data).ravel())
    assert 25 <= sizes.min() < 50


@pytest.mark.parametrize("evidence", ["appearance", "geometry"])
@pytest.mark.parametrize("splits", ["appearance", "geometry"])
def test_each_kind_of_split_learns_its_own_evidence_only(evidence, splits):
    data, same = correspondences(4000, evidence=[evidence])
    forest = grow_forest(
        *data, same, appearance_splits=splits == "appearance", geometry_splits=splits == "geometry"
    )
    votes = np.zeros(forest.num_leaves)
    votes[leaves(forest, data)] = np.where(same, 1, -1)[:, None]

    data, same = correspondences(1000, seed=1, evidence=[evidence])
    accuracy = np.mean((forest.weighted_sums(*data, np.arange(1001), votes) > 0) == same)

    assert accuracy > 0.85 if evidence == splits else accuracy < 0.56


def test_identical_correspondences_give_one_leaf_a_tree():
    data = np.zeros((10, 4), np.uint8), np.zeros((10, 4), np.uint8), np.zeros((10, 1), np.float32)
    forest = grow_forest(*data, np.arange(10) < 5, num_trees=2)
    assert forest.weighted_sums(*data, [0, 10], [1, 2]).tolist() == [3]


def test_the_seed_decides_the_forest(forest):
    data, same = correspondences(400)
    assert np.array_equal(grow_forest(*data, same, num_trees=3).bounds, forest.bounds)
    assert not np.array_equal(grow_forest(*data, same, num_trees=3, seed=1).bounds, forest.bounds)


def test_a_saved_forest_gives_the_same_leaves(forest, tmp_path):
    np.savez(tmp_path / "forest.npz", version=1, **forest.to_arrays())
    with np.load(tmp_path / "forest.npz") as arrays:
        loaded = Forest.from_arrays(arrays)
    data, _ = correspondences(50, seed=2)
    assert np.array_equal(leaves(loaded, data), leaves(forest, data))


@pytest.mark.parametrize("name", ["widths", "roots", "children", "columns", "bounds"])
def test_missing_truncated_and_retyped_arrays_are_refused(forest, name):
    arrays = forest.to_arrays()
    array = arrays.pop(name)
    with pytest.raises(InputError, match=f"lacks {name}"):
        Forest.from_arrays(arrays)
    for damaged in array[:-1], array[:0], array.astype(np.float64), array.ravel()[0]:
        with pytest.raises(InputError, match="forest"):
            Forest.from_arrays(arrays | {name: damaged})


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("roots", 0, 10**6, "linked exactly once"),
        ("children", (1, 0), 0, "linked exactly once"),
        ("children", (1, 0), -(10**6), "linked exactly once"),
        ("columns", (0, 0), 8, "does not exist"),
        ("columns", (0, 3), 3, "does not exist"),
        ("bounds", (0, 0, 0), np.nan, "out of order"),
    ],
)
def test_damaged_values_are_refused(forest, name, index, value, cause):
    damaged = getattr(forest, name).copy()
    damaged[index] = value
    with pytest.raises(InputError, match=cause):
        Forest.from_arrays(forest.to_arrays() | {name: damaged})


def test_a_loop_is_refused(forest):
    roots, children = forest.roots.copy(), forest.children.copy()
    roots[0], children[0, 0] = children[0, 0], roots[0]
    with pytest.raises(InputError, match="links back"):
        Forest.from_arrays(forest.to_arrays() | {"roots": roots, "children": children})


def test_bad_input_to_growing_names_its_cause():
    (first, second, geometry), same = correspondences(20)
    for arguments, options, cause in [
        ((first, second, geometry, np.ones(20)), {}, "both classes"),
        ((first, second, geometry, same[1:]), {}, "labels"),
        ((first, second[1:], geometry, same), {}, "uint8 twice"),
        ((first / 2, second, geometry, same), {}, "float64"),
        ((first, second, geometry * np.nan, same), {}, "not finite"),
        ((first, second, geometry, same), {"min_leaf_size": 0}, "min_leaf_size"),
        ((first, second, geometry, same), {"appearance_splits": False, "geometry_splits": False}, "splits"),
    ]:
        with pytest.raises(InputError, match=cause):
            grow_forest(*arguments, **options)


def test_bad_input_to_walking_names_its_cause(forest):
    data, _ = correspondences(20)
    for offsets in [], [1, 20], [0, 21], [0, 30, 20], [[0, 20]]:
        with pytest.raises(InputError, match="offsets"):
            forest.leaf_vectors(*data, offsets)
    with pytest.raises(InputError, match=r"lengths \[8, 3\], not \[4, 3\]"):
        forest.leaf_vectors(data[0][:, :4], data[1][:, :4], data[2], [0, 20])
    with pytest.raises(InputError, match="weights"):
        forest.weighted_sums(*data, [0, 20], [1.0])


def test_the_forest_loads_neither_scikit_learn_nor_opencv():
    code = "import sys, colmap_plugins.similarity.forest; print({'sklearn', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
