import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import colmap_plugins as cp
from colmap_plugins.similarity.model import PrunerModel

import synthetic
from synthetic import pair_tables


def scenes(first_seed, count, size):
    seeds = range(first_seed, first_seed + count)
    return [
        view
        for s in seeds
        for view in synthetic.orbit(size, 400, step=15, seed=s, prefix=f"{s}/", clutter=40)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    path = synthetic.write_database(folder / "training.db", scenes(1, 6, 6))
    cp.match(path)
    before = path.read_bytes()
    cp.train_pruner(path, folder / "pruner.model")
    assert path.read_bytes() == before
    return folder / "pruner.model"


def strong(path):
    return {pair for pair, rows in synthetic.inliers(path).items() if len(rows) >= 50}


def test_the_pruner_learns_during_a_run_and_leaves_pruned_pairs_for_later(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", scenes(1, 25, 6))
    summary = cp.match(path, pairs="exhaustive", pruner="learned")
    kept, rows = strong(path), len(pair_tables(path)[1])
    assert summary.num_pruned > 0.5 * 150 * 149 / 2 and rows == summary.num_matched
    assert cp.match(path, pairs="exhaustive", pruner="learned").num_matched == 0
    assert cp.match(path, pairs="exhaustive").num_matched == summary.num_pruned
    assert len(kept) >= 0.99 * len(strong(path)) > 300


def test_too_little_to_learn_from_means_no_pruning(database):
    summary = cp.match(database, pruner="learned")
    assert (summary.num_pruned, summary.num_verified) == (0, 15)


@pytest.mark.parametrize("stored", [None, "pruner-v1.npz"])  # trained as `model` is, by release 0.1.0
def test_a_saved_model_prunes_another_collection(tmp_path, model, stored):
    model = Path(__file__).parent.with_name("data") / stored if stored else model
    path = synthetic.write_database(tmp_path / "d.db", scenes(50, 8, 5))
    whole = shutil.copy(path, tmp_path / "whole.db")
    cp.match(whole)
    assert cp.match(path, pruner_model=model).num_pruned > 500
    assert strong(path) == strong(whole)


def changed(model, path, **arrays):
    with np.load(model) as stored, path.open("wb") as file:
        np.savez(
            file, **{name: value for name, value in (dict(stored) | arrays).items() if value is not None}
        )
    return path


@pytest.mark.parametrize("pairs", ["exhaustive", "mined"])
def test_a_model_that_rejects_everything_leaves_each_image_its_best_chance(tmp_path, model, pairs):
    path = synthetic.write_database(tmp_path / "d.db", scenes(50, 10, 2))
    harsh = changed(model, tmp_path / "harsh.model", threshold=1e9)
    summary = cp.match(path, pruner_model=harsh, pairs=pairs, deep_pass=False)
    assert summary.num_pruned > 100 and len(summary.components) == 10


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"format_version": 99}, "format is 99"),
        ({"weights": None}, "weights"),
        ({"weights": np.zeros(3)}, "do not fit"),
        ({"threshold": np.nan}, "not finite"),
        ({"key_hyperplanes": np.zeros((16, 3), "f4")}, "do not fit"),
        ({"roots": np.array([10**6], "i4")}, "damaged"),
        ({"weights": np.array([print], object)}, "allow_pickle"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, model, arrays, message):
    with pytest.raises(cp.InputError, match=f"bad.model is not a whole model.*{message}"):
        PrunerModel.load(changed(model, tmp_path / "bad.model", **arrays))


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999, "pickle"])
def test_a_truncated_or_foreign_file_is_refused(tmp_path, database, model, kept):
    data = model.read_bytes()
    (tmp_path / "bad").write_bytes(pickle.dumps([1]) if kept == "pickle" else data[: int(kept * len(data))])
    with pytest.raises(cp.InputError, match="not a whole model"):
        cp.match(database, pruner_model=tmp_path / "bad")
    assert pair_tables(database) == [[], []]


def test_a_model_for_other_descriptors_is_refused(tmp_path, model):
    views = synthetic.orbit(3)
    for view in views:
        view.descriptors = view.descriptors[:, :64].astype("f4")
    with pytest.raises(cp.InputError, match=r"is for SIFT descriptors of 128 bytes, but .* 64 floats"):
        cp.match(synthetic.write_database(tmp_path / "d.db", views), pruner_model=model)


def test_train_needs_both_classes_and_replaces_nothing(database, model, tmp_path, command):
    cp.match(database)
    assert "15 linked and 0 failed pairs" in command("train", database, "--output", tmp_path / "m").stderr
    assert not (tmp_path / "m").exists()
    assert "--overwrite" in command("train", database, "--output", model).stderr
    assert "would replace the input" in command("train", database, "--output", database, "--overwrite").stderr
