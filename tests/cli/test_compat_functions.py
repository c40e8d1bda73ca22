"""pycolmap's functions, and other people's features."""

import inspect
import re
import shutil
import threading

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp

import synthetic

HLOC_OPTIONS = {"ransac": {"max_num_trials": 20000, "min_inlier_ratio": 0.1}}
PAIRINGS = {
    "match_exhaustive": "Exhaustive",
    "match_sequential": "Sequential",
    "match_spatial": "Spatial",
    "match_vocabtree": "VocabTree",
    "match_image_pairs": "Imported",
}


class Spy:
    @cp.hookimpl
    def start_run(self, options):
        self.options = options


@pytest.mark.parametrize("name", [*PAIRINGS, "verify_matches", "geometric_verification"])
def test_signatures_are_pycolmaps(name):
    stock = re.findall(r"[(,] ?(\w+): ", getattr(pycolmap, name).__doc__.splitlines()[0])
    assert list(inspect.signature(getattr(cp, name)).parameters) == [*stock, "own"]


@pytest.mark.parametrize("name", PAIRINGS)
def test_default_option_objects_change_nothing(database, tmp_path, name, caplog):
    pairing, listed = getattr(pycolmap, f"{PAIRINGS[name]}PairingOptions")(), {}
    if name == "match_image_pairs":
        (tmp_path / "pairs.txt").write_text("0000.jpg 0001.jpg")
        pairing.match_list_path = listed["match_list_path"] = tmp_path / "pairs.txt"
    objects = (
        pycolmap.FeatureMatchingOptions(),
        pairing,
        pycolmap.TwoViewGeometryOptions(),
        pycolmap.Device.cpu,
    )
    with_objects, bare = Spy(), Spy()
    getattr(cp, name)(bytes(database), *objects, pycolmap.CancellationToken(), plugins=[with_objects])
    getattr(cp, name)(database, pairing_options=listed, plugins=[bare])
    assert with_objects.options == bare.options
    assert "No effect" not in caplog.text


def test_the_verifiers_option_objects(database, caplog):
    objects = pycolmap.GeometricVerifierOptions(num_threads=1), pycolmap.ExistingMatchedPairingOptions()
    cp.geometric_verification(database, *objects, pycolmap.TwoViewGeometryOptions(), plugins=[spy := Spy()])
    assert spy.options == cp.MatchOptions(pairs=[], reverify=True, threads=1, deep_pass=False)
    assert "No effect" not in caplog.text


@pytest.mark.parametrize("as_objects", [False, True])
def test_nested_options_arrive(database, as_objects):
    matching = {"guided_matching": True, "sift": {"max_ratio": 0.7, "cpu_brute_force_matcher": True}}
    verification = {"min_inlier_ratio": 0.4, "ransac": {"min_inlier_ratio": 0.1, "random_seed": 5}}
    options = [matching, {"overlap": np.int64(2)}, verification]
    if as_objects:
        kinds = (
            pycolmap.FeatureMatchingOptions,
            pycolmap.SequentialPairingOptions,
            pycolmap.TwoViewGeometryOptions,
        )
        options = [kind(each) for kind, each in zip(kinds, options, strict=True)]
    cp.match_sequential(database, *options, plugins=[spy := Spy()], refiner="none", max_ratio=0.6)
    assert spy.options == cp.MatchOptions(
        pairs="sequential",
        overlap=2,
        guided_matching=True,
        matcher="exact",
        min_inlier_ratio=0.4,
        ransac_min_inlier_ratio=0.1,
        seed=5,
        refiner="none",
        max_ratio=0.6,
        deep_pass=False,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: cp.match_exhaustive(path, {"sift": {"max_ration": 1}}), "did you mean 'max_ratio'"),
        (lambda path: cp.match_exhaustive(path, "fast"), "options or a dict"),
        (lambda path: cp.match_exhaustive(path, refinr="none"), "did you mean 'refiner'"),
        (
            lambda path: cp.match_exhaustive(path, {"type": pycolmap.FeatureMatcherType.SIFT_LIGHTGLUE}),
            "neural",
        ),
        (lambda path: cp.match_exhaustive(path.with_name("missing.db")), "does not exist"),
        (lambda path: cp.match_image_pairs(path), "match_list_path is required"),
        (lambda path: cp.geometric_verification(path, {"use_existing_relative_pose": True}), "not supported"),
    ],
)
def test_mistakes_raise_value_errors(database, call, message):
    with pytest.raises(ValueError, match=message):
        call(database)
    assert synthetic.pair_tables(database) == [[], []]


def test_a_gpu_gets_one_notice(database, caplog):
    assert cp.match_exhaustive(database, device=pycolmap.Device.cuda).num_verified == 15
    assert caplog.text.count("matching runs on the CPU") == 1


def test_a_cancelled_run_keeps_its_pairs_and_resumes(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(20, 200, step=2, clutter=10))
    token = pycolmap.CancellationToken()

    class Cancel:
        @cp.hookimpl
        def pair_verified(self):
            token.cancel()

    first = cp.match_exhaustive(path, cancellation_token=token, plugins=[Cancel], threads=1)
    assert first.cancelled
    assert 0 < first.num_matched == len(synthetic.inliers(path)) < 190
    assert cp.match_exhaustive(path).num_matched == 190 - first.num_matched


def test_hlocs_matches_are_verified_in_parallel_and_survive(tmp_path, monkeypatch):
    views = synthetic.orbit(4)
    for view in views:
        view.keypoints, view.descriptors = view.keypoints[:, :2].copy(), None
    path = synthetic.write_database(tmp_path / "d.db", views)
    for a, b, count in (1, 2, 200), (2, 3, 200), (3, 4, 10):
        synthetic.import_matches(path, a, b, synthetic.true_matches(views[a - 1], views[b - 1])[:count])
    (tmp_path / "pairs.txt").write_text(
        "0000.jpg 0001.jpg\n0002.jpg 0001.jpg\n0002.jpg 0003.jpg\n0000.jpg 0003.jpg"
    )
    stock = shutil.copy(path, tmp_path / "stock.db")
    pycolmap.verify_matches(stock, tmp_path / "pairs.txt", options=HLOC_OPTIONS)
    imported, both_verifying = synthetic.pair_tables(path)[0], threading.Barrier(2)

    class Meet:
        @cp.hookimpl
        def verify_matches(self):
            both_verifying.wait(timeout=60)

    monkeypatch.setattr(pycolmap, "verify_matches", cp.verify_matches)  # the documented switch
    pycolmap.verify_matches(path, tmp_path / "pairs.txt", options=HLOC_OPTIONS, plugins=[Meet], threads=2)
    assert synthetic.pair_tables(path)[0] == imported
    ours, theirs = (
        {pair: rows.tolist() for pair, rows in synthetic.inliers(p).items()} for p in (path, stock)
    )
    assert ours == theirs
    assert len(ours) == 2


def as_floats(views, length):
    """Unit vectors with signed values, as networks make them."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(length, length)))[0][:128]
    for view in views:
        vectors = (view.descriptors - view.descriptors.mean()) @ rotation
        view.descriptors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f4")


def assert_matched_well(path, views):
    found, truth = (
        set(map(tuple, m)) for m in (synthetic.inliers(path)[1, 2], synthetic.true_matches(*views))
    )
    assert len(found & truth) > 0.9 * len(found | truth)


@pytest.mark.parametrize(
    ("length", "in_bytes", "layout", "kind"),
    [(128, True, "4.2", 1), (256, True, "4.2", 3), (256, True, "3.12", None), (256, False, "3.8", None)],
    ids=["ALIKED", "LoMa", "SuperPoint in bytes", "SuperPoint in floats"],
)
def test_float_descriptors(tmp_path, length, in_bytes, layout, kind):
    views = synthetic.orbit(2)
    as_floats(views, length)
    for view in views:
        view.keypoints = view.keypoints[:, :2].copy()
        view.descriptors = view.descriptors.view("u1") if in_bytes else view.descriptors
    path = synthetic.write_database(tmp_path / "d.db", views, layout=layout)
    if kind:
        synthetic.query(path, "UPDATE descriptors SET type = ?", [kind])
    cp.match_exhaustive(path, {"type": "ALIKED_BRUTEFORCE"} if kind == 1 else None)
    assert_matched_well(path, views)


@pytest.mark.parametrize("columns", [(2, 2), (4, 4), (6, 6), (2, 6), (6, 4)])
def test_keypoints_of_any_width(tmp_path, columns):
    views = synthetic.orbit(2)
    for view, width in zip(views, columns, strict=True):
        x, y, cos, _, sin, _ = view.keypoints.T
        if width < 6:
            view.keypoints = np.c_[x, y, np.hypot(cos, sin), np.arctan2(sin, cos)][:, :width].copy()
    cp.match_exhaustive(path := synthetic.write_database(tmp_path / "d.db", views))
    assert_matched_well(path, views)
