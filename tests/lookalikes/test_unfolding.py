"""Models of scenes with two copies of a structure, whose photos have shuffled names."""

from contextlib import closing

import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.lookalikes.folds import SUSPECT, worst_fold
from colmap_plugins.lookalikes.rules import Rules, main_motions
from colmap_plugins.mapping.drafting import Drafter
from colmap_plugins.mapping.registration import Registration

import street
import synthetic

#: The walk hurries between the posters, so the false pairs are stronger than the true ones there.
HURRIED = [-1.6, -0.9, -0.2, 0.5, 1.2, 4.4, 7.6, 8.3, 9.0, 9.7, 10.4]
BROKEN = [-2.2, *HURRIED[:5], *HURRIED[6:]]


def mapped(folder, views, **options):
    summary = cp.map_images(street.write(folder / "d.db", views), folder / "sparse", **options)
    return summary, pycolmap.Reconstruction(summary.models[0].path)


def test_a_fold_is_named_if_kept_and_undone_by_default_and_by_prune(tmp_path):
    views = street.views(HURRIED)
    summary, model = mapped(tmp_path, views, remove_lookalikes=False)
    assert street.misfit(model, views) > 2 and summary.verdict.level == "bad"
    places = dict(zip((view.name for view in views), HURRIED, strict=True))
    doubt = summary.models[0].doubts[0]
    assert doubt.title == "Suspected fold" and np.ptp([*map(places.get, doubt.items[0].images)]) > 6

    database, before = tmp_path / "d.db", (tmp_path / "d.db").read_bytes()
    summary = cp.map_images(database, tmp_path / "default")
    assert street.misfit(pycolmap.Reconstruction(tmp_path / "default/0"), views) < 0.1
    assert summary.verdict.headline == "One model holds all 11 photos." and database.read_bytes() == before
    false = {
        (views[a - 1].name, views[b - 1].name)
        for (a, b), rows in synthetic.inliers(database).items()
        if len(rows) >= 15 and views[a - 1].true_ids[rows[0, 0]] != views[b - 1].true_ids[rows[0, 1]]
    }
    assert {(a, b) for a, b, _ in summary.removed_pairs} == false

    removed = cp.remove_lookalikes(database, tmp_path / "pruned.db").removed
    assert [(pair.name1, pair.name2, pair.reason) for pair in removed] == summary.removed_pairs


def test_without_a_true_way_between_the_copies_the_model_splits_and_says_why(tmp_path):
    views = street.views(BROKEN)
    summary, model = mapped(tmp_path, views)
    assert model.num_reg_images() == 6 and street.misfit(model, views) < 0.1
    assert len(summary.unregistered) == 5 and summary.verdict.level != "good"
    assert any("in one place" in reason for *_, reason in summary.removed_pairs)


def test_a_scene_without_copies_loses_no_pair_and_is_registered_once(tmp_path, monkeypatch):
    runs, run = [], Registration.run
    monkeypatch.setattr(Registration, "run", lambda *given: runs.append(1) or run(*given))
    summary, _ = mapped(
        tmp_path, street.views([*np.arange(0, 9, 1.2), *np.arange(8.5, 0, -2)], has_copy=False)
    )
    assert (summary.removed_pairs, summary.verdict.level, runs) == ([], "good", [1])


def test_a_thing_that_is_taken_away_between_two_visits_is_no_fold(tmp_path):
    views = street.views([*np.arange(-1.5, 2, 0.7), *np.arange(-1.2, 2, 0.7)], has_copy=False)
    for view in views[5:]:
        view.point_ids = np.where(view.point_ids < 900, -1, view.point_ids)
    summary, _ = mapped(tmp_path, views)
    assert (summary.removed_pairs, summary.verdict.level) == ([], "good")


@pytest.mark.parametrize(("is_steady", "size"), [(True, 5), (False, 9)])
def test_gps_tells_two_places_that_are_wholly_alike_unless_it_jumps_about(tmp_path, is_steady, size):
    places = [*np.arange(-1.5, 2, 0.7), *np.arange(-1.2, 2, 0.9)]
    views, rng = street.views(places, has_copy=False), np.random.default_rng(0)
    for number, (view, place) in enumerate(zip(views, places, strict=True)):
        view.position = 50 + 0.003 * (number >= 5), 8 + 1e-4 * (place if is_steady else rng.normal()), 0
    assert mapped(tmp_path, views)[1].num_reg_images() == size


def test_matches_to_the_next_copy_are_taken_out_of_a_true_pair(tmp_path):
    path = street.write(tmp_path / "d.db", street.views([0, 0.5]))
    with cp.ViewGraph.open(path) as graph:
        keypoints, true = [graph.keypoints(each).copy() for each in graph.images], graph.inliers().matches
        keypoints[list(graph.images).index(2)][true[::4, 1], 0] += 400
        kept = main_motions(graph, keypoints, np.ones(2, bool)).inliers().matches
    assert kept.tolist() == np.delete(true, np.s_[::4], axis=0).tolist()


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """The views in name order, their graph and keypoints, and a folded model's scene, points and pairs."""
    views = street.views([-0.9, -0.6, -0.3, 0, 0.3, 2.4, 4.5, 6.6, 8.7, 9, 9.3, 9.6, 9.9])
    path = street.write(tmp_path_factory.mktemp("folded") / "d.db", views)
    with (
        cp.ViewGraph.open(path) as graph,
        closing(Drafter(graph, cp.MapOptions(), lambda _: None)) as drafter,
    ):
        _, problem, (scene, *_) = drafter.draft(graph)
        model = scene, problem.triangulate(problem.tracks, scene), problem.pairs
        yield [views[image_id - 1] for image_id in graph.images], graph, drafter.keypoints, model


def test_what_a_folded_model_lacks_tells_the_copies_apart(folded):
    views, _, _, model = folded
    tracks = worst_fold(*model).telling
    ids = np.concatenate([views[row].point_ids[tracks.features[at]] for row, at in tracks.by_image.items()])
    assert len(tracks) > 100 and np.mean(ids < 900) < 0.02  # which are the poster's


def test_the_backbone_prefers_a_weak_pair_that_matches_telling_features(folded):
    _, graph, keypoints, _ = folded
    rules = Rules(graph, keypoints)
    row = np.flatnonzero(~rules.core()[0] & (graph.num_inliers > 200))[0]
    telling, matches = [np.zeros(len(each), bool) for each in keypoints], graph.inliers().of(row)
    for image_id, features in zip(graph.pairs[row], matches.T, strict=True):
        telling[list(graph.images).index(image_id)][features] = True
    assert rules.core(telling)[0][row]


@given(st.integers(0, 999), st.floats(-3, 3))
def test_a_folds_score_does_not_depend_on_the_models_frame(folded, seed, log_scale):
    scene, points, pairs = folded[3]
    rng, scale = np.random.default_rng(seed), 10**log_scale
    turn, shift = pycolmap.Rotation3d(rng.normal(size=3)).matrix(), rng.normal(0, scale, 3)
    rotations = scene.poses[:, :, :3] @ turn.T
    moved = scene._replace(poses=np.dstack([rotations, scale * scene.poses[:, :, 3] - rotations @ shift]))
    score = worst_fold(moved, points._replace(xyz=scale * points.xyz @ turn.T + shift), pairs).score
    assert score == pytest.approx(worst_fold(scene, points, pairs).score, rel=0.02) and score > SUSPECT
