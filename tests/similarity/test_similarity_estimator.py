import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from colmap_plugins.errors import InputError
from colmap_plugins.similarity.estimator import MAX_TRAINING_PAIRS, PairSimilarity

EXAMPLE = Path(__file__).parents[2] / "examples" / "similarity_map.py"
example = runpy.run_path(str(EXAMPLE))
IMAGE = np.zeros((16, 16), np.uint8)


def quick(**parameters):
    return PairSimilarity(num_patches=60, num_trees=4, samples_per_tree=10_000).set_params(**parameters)


def label_pairs(objects, count):
    return example["label_pairs"](objects, count, np.random.default_rng(0))


@pytest.fixture(scope="module")
def vases():
    random = np.random.default_rng(1)
    return [example["render_vase"](random, 4) for _ in range(50)]


@pytest.fixture(scope="module")
def training(vases):
    return label_pairs(vases[:35], 120)


@pytest.fixture(scope="module")
def unseen(vases):
    return label_pairs(vases[35:], 60)


@pytest.fixture(scope="module")
def model(training):
    return quick().fit(*training)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"colour": False}, {"appearance_splits": False}, {"geometry_splits": False}, {"residuals": False}],
    ids=str,
)
def test_it_tells_unseen_objects_apart(training, unseen, parameters):
    assert quick(**parameters).fit(*training).score(*unseen) > 0.85


def test_only_colour_tells_apart_objects_of_equal_grey():
    random = np.random.default_rng(0)

    def view(chroma):
        luma = random.integers(100, 156, (32, 32))
        return cv2.cvtColor(
            np.dstack(np.broadcast_arrays(luma, *chroma)).astype(np.uint8), cv2.COLOR_YCrCb2RGB
        )

    objects = [[view(chroma) for _ in range(4)] for chroma in random.integers(90, 166, (80, 2))]
    training, unseen = label_pairs(objects[:50], 100), label_pairs(objects[50:], 100)
    assert quick().fit(*training).score(*unseen) > 0.9
    assert quick(colour=False).fit(*training).score(*unseen) < 0.65


def test_the_score_is_a_weighted_sum_of_a_binary_vector(model, unseen):
    vectors = model.leaf_vectors(unseen[0])
    assert set(vectors.toarray().ravel()) == {0, 1}
    assert vectors @ model.coef_ + model.intercept_ == pytest.approx(model.decision_function(unseen[0]))


shapes = st.tuples(st.integers(8, 200), st.integers(8, 200), st.sampled_from([(), (3,)]))
images = shapes.flatmap(lambda shape: arrays(np.uint8, (*shape[:2], *shape[2])))


@given(images, images)
def test_any_two_images_score_the_same_in_either_order_and_any_company(model, first, second):
    scores = model.decision_function([(first, second), (first, first), (second, first)])
    assert np.isfinite(scores).all()
    assert scores[[0, 2]] == pytest.approx(model.decision_function([(first, second)])[0])


def test_the_matrix_holds_each_pair_s_score(model, vases):
    images = vases[-1][:2] + vases[-2][:2]
    expected = model.decision_function([(first, second) for first in images for second in images])
    assert model.similarity_matrix(images) == pytest.approx(expected.reshape(4, 4))


def test_no_pairs_give_no_scores(model):
    assert model.predict([]).shape == (0,)
    assert model.leaf_vectors([]).shape == (0, len(model.coef_))
    assert model.similarity_matrix([]).shape == (0, 0)


@pytest.mark.parametrize("names", [(False, True), (0, 1), (-1.0, 1.0)])
def test_arrays_and_every_kind_of_label_give_the_same_model(model, training, unseen, names):
    pairs, labels = training
    other = clone(model).fit(np.array(pairs), [names[label == "same"] for label in labels])
    assert np.array_equal(other.coef_, model.coef_)
    assert other.predict(unseen[0]).tolist() == [names[label == "same"] for label in model.predict(unseen[0])]


def test_it_works_in_a_grid_search(training):
    pairs, labels = training
    search = GridSearchCV(quick(), {"num_patches": [1, 60]}, scoring="roc_auc", cv=2, error_score="raise")
    search.fit(pairs[:60], labels[:60])
    assert search.best_params_ == {"num_patches": 60}


@pytest.mark.parametrize(
    ("count", "labels", "cause"),
    [
        (10, [1] * 10, r"both classes.*found \[1\]"),
        (0, [], "both classes"),
        (12, [0, 1, 2] * 4, r"found \[0, 1, 2\]"),
        (12, [0, 1, None] * 4, "None"),
        (12, [0, 1, np.nan] * 4, "nan"),
        (10, ["match", "no match"] * 5, "'same' and 'different'"),
        (10, [1] * 7 + [0] * 3, "too few pairs: 7 same and 3 different"),
        (10, [0, 1] * 6, "10 pairs"),
        (MAX_TRAINING_PAIRS + 2, [0, 1] * (MAX_TRAINING_PAIRS // 2 + 1), "too many"),
    ],
)
def test_bad_labels_name_their_cause(count, labels, cause):
    with pytest.raises(InputError, match=cause):
        quick().fit([(IMAGE, IMAGE)] * count, labels)


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (IMAGE, "sample 1 is not a pair"),
        ((IMAGE, None), "pair 1 is a NoneType"),
        ((IMAGE, "a.jpg"), "pair 1 is a str"),
        ((IMAGE, IMAGE / 255), "float64"),
        ((IMAGE, np.zeros((16, 16, 4), np.uint8)), r"\(16, 16, 4\)"),
        ((IMAGE, IMAGE[:0]), "8 pixels"),
    ],
)
def test_bad_images_name_their_cause(model, sample, cause):
    with pytest.raises(InputError, match=cause):
        model.predict([(IMAGE, IMAGE), sample])


@pytest.mark.parametrize("name", ["num_patches", "num_trees", "min_leaf_size", "samples_per_tree", "C"])
def test_bad_parameters_are_named(name):
    with pytest.raises(ValueError, match=name):
        quick(**{name: 0}).fit([(IMAGE, IMAGE)] * 10, [0, 1] * 5)


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        quick().predict([(IMAGE, IMAGE)])


def run_example(*arguments, cwd):
    return subprocess.run([sys.executable, EXAMPLE, *arguments], cwd=cwd, capture_output=True, text=True)


def test_the_example_draws_a_map_and_keeps_it(tmp_path):
    result = run_example(cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split("%")[0].split()[-1]) >= 90
    assert 0.03 < (cv2.imread(str(tmp_path / "similarity-map.png")) < 255).mean() < 0.2
    assert "pass --overwrite" in run_example(cwd=tmp_path).stderr


def test_the_example_reads_a_folder_of_objects(tmp_path, vases):
    for number, views in enumerate(vases[:4]):
        folder = tmp_path / "objects" / str(number)
        folder.mkdir(parents=True)
        (folder / "notes.txt").write_text("not a picture")
        for index, view in enumerate(views):
            cv2.imwrite(str(folder / f"{index}.PNG"), view[..., ::-1])
    assert np.array_equal(example["read_objects"](tmp_path / "objects"), vases[:4])
    with pytest.raises(InputError, match="four or more subfolders"):
        example["read_objects"](tmp_path / "absent")
