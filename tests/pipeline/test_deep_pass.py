"""The deep pass, in `match` and for the mapper."""

import functools
import shutil

import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.lookalikes import unfolding
from colmap_plugins.mapping import hinges
from colmap_plugins.mapping.finishing import Finisher
from colmap_plugins.mapping.problem import Problem
from colmap_plugins.pairing.weak_links import link_weak_photos
from colmap_plugins.pipeline import deep_tries
from colmap_plugins.refinement import outliers

import street
import synthetic
from helpers import plugin
from synthetic import FOCAL, HEIGHT, WIDTH, View, pair_tables, sift_like


def ambiguous(view):
    """Each feature has a twin somewhere else, so none passes the ratio test."""
    rng, elsewhere = np.random.default_rng(0), view.keypoints.copy()
    elsewhere[:, :2] = rng.permutation(elsewhere[:, :2]) + rng.uniform(-9, 9, (len(elsewhere), 2))
    descriptors = sift_like(np.tile(view.descriptors, (2, 1)) + rng.normal(0, 4, (2 * len(elsewhere), 128)))
    point_ids = np.r_[view.point_ids, np.full(len(elsewhere), -1)]
    return View(view.name, np.r_[view.keypoints, elsewhere], descriptors, point_ids, pose=view.pose)


@pytest.fixture
def views():
    *others, last = synthetic.orbit(6, 500, clutter=30)
    return [*others, ambiguous(last)]


@pytest.fixture
def hard(tmp_path, views):
    return synthetic.write_database(tmp_path / "d.db", views)


def mapped(database, **options):
    summary = cp.map_images(database, database.with_name("sparse"), overwrite=True, **options)
    return summary, pycolmap.Reconstruction(summary.models[0].path)


def test_it_links_a_photo_that_the_ratio_test_drops_and_a_second_run_adds_nothing(hard, views):
    assert cp.match(hard, deep_pass=False).isolated_images == ["0005.jpg"]
    heard = []
    summary = cp.match(hard, plugins=[plugin(pair_verified=lambda image2: heard.append(image2.name))])
    assert (summary.isolated_images, summary.num_deep_links, heard) == ([], 5, ["0005.jpg"] * 5)
    assert "The deep pass linked 5 of 5 pairs." in str(summary)
    inliers = synthetic.inliers(hard)[5, 6]
    assert len(inliers) > 200
    assert np.mean(views[4].point_ids[inliers[:, 0]] == views[5].point_ids[inliers[:, 1]]) > 0.98
    tables = pair_tables(hard)
    assert cp.match(hard).num_deep_links == 0 and pair_tables(hard) == tables


def test_the_walk_is_what_finds_the_link(hard, monkeypatch):
    monkeypatch.setattr(outliers, "mark_supported", lambda _, __, matches: matches)
    assert cp.match(hard).isolated_images == ["0005.jpg"]


@pytest.mark.parametrize(
    "call",
    [
        cp.match_exhaustive,
        lambda path: cp.match(path, pairs="sequential"),
        lambda path: cp.match(path, max_ratio=0.8),
        lambda path: cp.match(path, plugins=[plugin(prune_pairs=lambda pairs: pairs[:, 1] < 6)]),
        lambda path: cp.match(
            path, plugins=[plugin(refine_matches=lambda features2: _unless_last(features2))]
        ),
    ],
)
def test_it_keeps_to_what_the_user_has_named_or_ruled_out(hard, call):
    assert call(hard).isolated_images == ["0005.jpg"]


def _unless_last(features):
    return np.empty((0, 2), int) if features.image.name == "0005.jpg" else None


def test_imported_matches_are_never_replaced(hard):
    synthetic.import_matches(hard, 5, 6, [[0, 0], [1, 1]])
    assert cp.match(hard).num_deep_links == 4
    assert pair_tables(hard)[0][-1][1] == 2


def test_a_mined_run_that_is_cut_short_in_it_ends_in_the_same_tables(tmp_path):
    views = synthetic.orbit(30, 900, clutter=30, reach=35)
    views[12] = ambiguous(views[12])
    path = synthetic.write_database(tmp_path / "d.db", views)
    whole, links = shutil.copy(path, tmp_path / "whole.db"), []
    assert cp.match(whole, budget=5, threads=1).num_deep_links
    call = deep_tries.NewLinks.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            deep_tries.NewLinks, "__call__", lambda self, pairs: links.append(self) or call(self, pairs)
        )
        assert cp.match(path, budget=5, is_cancelled=lambda: links and links[0].found).cancelled
    cp.match(path, budget=5)
    assert pair_tables(path) == pair_tables(whole)
    again = cp.match(path, budget=5)
    assert (again.num_matched, again.num_deep_tries) == (0, 0)


def test_a_few_agreeing_matches_that_nothing_else_bears_out_are_no_link(tmp_path, monkeypatch):
    first, second = (synthetic.orbit(1, 500, seed=seed, prefix=f"{seed}/")[0] for seed in (1, 2))
    patch = np.argsort(np.hypot(*(first.keypoints[:, :2] - [WIDTH / 2, HEIGHT / 2]).T))[:24]
    second.keypoints[:24], second.descriptors[:24] = first.keypoints[patch], first.descriptors[patch]
    second.keypoints[:24, :2] += 40
    path = synthetic.write_database(tmp_path / "d.db", [first, ambiguous(second)])
    assert cp.match(path).num_deep_links == 0
    monkeypatch.setattr(deep_tries, "is_borne_out", lambda *_: True)
    assert cp.match(path).num_deep_links == 1


@given(
    st.sets(st.tuples(st.integers(1, 7), st.integers(1, 7)).filter(lambda pair: pair[0] < pair[1])), st.data()
)
def test_no_pair_is_tried_twice_or_if_it_is_linked(possible, data):
    linked = {pair for pair in sorted(possible) if data.draw(st.booleans())}
    tried = []

    class Collection:
        images, is_mining = dict.fromkeys(range(1, 8)), False

        def links(self):
            return np.array(sorted(linked), int).reshape(-1, 2)

        def try_deeply(self, pairs):
            tried.extend(map(tuple, pairs.tolist()))
            return np.array([20 * (pair in possible) for pair in tried[-len(pairs) :]])

    found = {(a, b) for a, b, _ in link_weak_photos(Collection(), cp.MatchOptions()).tolist()}
    assert len(tried) == len(set(tried) - linked) and found == possible & set(tried)
    alone = set(range(1, 8)) - {image for pair in linked | found for image in pair}
    assert not [pair for pair in possible if alone & set(pair)]


@pytest.mark.parametrize("remove_lookalikes", [True, False])
def test_the_mapper_asks_for_a_missing_photo_and_writes_nothing(hard, views, remove_lookalikes):
    cp.match(hard, deep_pass=False)
    tables = pair_tables(hard)
    summary, model = mapped(hard, remove_lookalikes=remove_lookalikes)
    assert model.num_reg_images() == 6 and street.misfit(model, views) < 0.05
    assert summary.verdict.level == "good" and pair_tables(hard) == tables


def test_it_does_not_ask_past_a_users_filter_and_a_users_mapper_sees_what_it_found(hard):
    cp.match(hard, deep_pass=False)
    assert mapped(hard, plugins=[plugin(filter_graph=lambda graph: graph)])[1].num_reg_images() == 5
    assert mapped(hard, deep_pass=False)[1].num_reg_images() == 5
    seen = []
    mapped(hard, plugins=[plugin(map_images=lambda database: seen.extend(synthetic.inliers(database())))])
    assert (5, 6) in seen


def weakly_held(tmp_path):
    views = street.views([*np.arange(-1, 3, 0.7), 1], has_copy=False)
    shared = np.flatnonzero(
        np.isin(views[-1].point_ids, np.intersect1d(views[2].point_ids, views[3].point_ids))
    )
    views[-1].point_ids[np.setdiff1d(np.arange(len(views[-1].point_ids)), shared[:: len(shared) // 24])] = -1
    return street.write(tmp_path / "d.db", views), views


def test_fewer_points_register_a_photo_that_several_pairs_confirm(tmp_path, monkeypatch):
    path, views = weakly_held(tmp_path)
    model = mapped(path)[1]
    assert model.num_reg_images() == 7 and street.misfit(model, views) < 0.1
    monkeypatch.setattr(Problem, "is_lenient", False)
    assert mapped(path)[1].num_reg_images() == 6


def test_a_weak_photo_that_its_pairs_do_not_quite_confirm_is_left_out(tmp_path, monkeypatch):
    (path, views), finish = weakly_held(tmp_path), Finisher.finish

    def tilted(self, scene):
        scene, points = finish(self, scene)
        row = [image.name for image in scene.images].index(views[-1].name)
        scene.poses[row] = pycolmap.Rotation3d([0.005, 0, 0]).matrix() @ scene.poses[row]  # four pixels
        return scene, points

    monkeypatch.setattr(Finisher, "finish", tilted)
    assert mapped(path)[0].unregistered == {views[-1].name: hinges.LOOSE}


def test_a_model_whose_photos_are_all_weak_is_kept(tmp_path):
    views = street.views(np.arange(-1, 2, 0.7), has_copy=False)
    common = functools.reduce(np.intersect1d, [view.point_ids for view in views])
    for view in views:
        view.point_ids[~np.isin(view.point_ids, common[:: len(common) // 44][:45])] = -1
    assert mapped(street.write(tmp_path / "d.db", views))[1].num_reg_images() == 5


def on_a_carpet(num_views=9):
    """A column before a wall of tiles, of which each view has found features on a few."""
    rng, views = np.random.default_rng(0), synthetic.orbit(num_views, 330, step=9, clutter=0)
    pattern, looks = rng.uniform(0, 2, (260, 2)), synthetic.random_appearance(rng, 260)
    angles = rng.uniform(-np.pi, np.pi, 260)
    corners = np.array([(x, y) for x in range(-14, 8, 2) for y in (-4, 2)])
    for view in views:
        places = corners[:, None] + pattern
        local = np.dstack([places, np.full(places.shape[:2], 3.0)]) @ view.pose[:, :3].T + view.pose[:, 3]
        pixels = (
            FOCAL * local[..., :2] / local[..., 2:]
            + [WIDTH / 2, HEIGHT / 2]
            + rng.normal(0, 0.3, places.shape)
        )
        is_inside = ((pixels > 0) & (pixels < [WIDTH, HEIGHT])).all(axis=2)
        tiles = rng.permutation(np.argsort(-is_inside.sum(axis=1))[:5])
        rows = np.r_[:260, rng.permutation(260)[:110]]
        own = np.repeat(tiles[:2], [260, 110]), rows
        scales = 20 / local[own][:, 2]
        cos, sin = scales * np.cos(angles[rows]), scales * np.sin(angles[rows])
        view.keypoints = np.r_[
            view.keypoints, np.c_[pixels[own], cos, -sin, sin, cos][is_inside[own]]
        ].astype("f4")
        view.descriptors = np.r_[
            view.descriptors, sift_like(looks[rows] + rng.normal(0, 0.2, (len(rows), 128)))[is_inside[own]]
        ]
    return views


def test_a_repeated_texture_misplaces_no_photo(tmp_path, monkeypatch):
    views = on_a_carpet()
    cp.match(path := synthetic.write_database(tmp_path / "d.db", views, calibrated=True))
    summary, model = mapped(path)
    assert model.num_reg_images() == len(views) and street.misfit(model, views) < 0.05
    assert summary.verdict.level == "good"
    monkeypatch.setattr(unfolding, "_is_torn", lambda *_: False)
    model = mapped(path)[1]
    assert model.num_reg_images() < len(views) or street.misfit(model, views) > 0.3
