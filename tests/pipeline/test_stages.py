"""The stages around matching, their hooks, and the one pipeline that runs them."""

import dataclasses
import json
import shutil

import cv2
import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins import hookspecs
from colmap_plugins.formats.database import Database

import synthetic
from helpers import plugin
from photos import NUM_PHOTOS, photos  # noqa: F401
from synthetic import query

POINTS = np.array([[10, 20, 2, 0, 0, 2], [200, 100, 3, 0, 0, 3]], "f4")


@pytest.fixture
def matched(database):
    cp.match(database)
    return database


def test_one_plugin_is_made_once_and_sees_every_stage_in_order(photos, tmp_path):  # noqa: F811
    seen = []
    names = [name for name, spec in vars(hookspecs).items() if hasattr(spec, "colmap_plugins_spec")]

    def watcher(name):
        return staticmethod(cp.hookimpl(lambda: seen.append(name)))

    everything = type("All", (), {"__init__": lambda _: seen.append("made")} | {n: watcher(n) for n in names})
    assert cp.run(photos, tmp_path, plugins=[everything], guided_matching=True).models
    assert list(dict.fromkeys(seen)) == ["made", *names] and seen.count("made") == 1


def test_three_commands_do_what_run_does_and_hooks_find_the_photos(photos, tmp_path, command):  # noqa: F811
    database, paths = tmp_path / "d.db", set()
    result = command("extract", photos, database, "--single-camera", "--extractor", "colmap", "--json")
    assert json.loads(result.stdout)["num_extracted"] == NUM_PHOTOS
    result = command("map", database, "--output", tmp_path / "sparse")
    assert result.returncode == 1 and "run `colmap-plugins match` on it first" in result.stderr
    cp.match(database, plugins=[plugin(pair_verified=lambda image1: paths.add(image1.path))])
    assert paths == set(sorted(photos.iterdir())[:-1])
    assert command("map", database, "--output", tmp_path / "sparse", "--mapper", "colmap").returncode == 0
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    assert model.num_reg_images() == NUM_PHOTOS and any(p.color.any() for p in model.points3D.values())
    cp.run(photos, tmp_path / "work", single_camera=True, extractor="colmap")
    assert synthetic.pair_tables(tmp_path / "work/database.db") == synthetic.pair_tables(database)
    with pytest.raises(cp.InputError, match="already exists"):
        cp.map_images(database, tmp_path / "sparse")


def test_an_images_path_is_known_only_where_its_file_is(database, tmp_path):
    (tmp_path / "0000.jpg").touch()
    found = []
    watcher = plugin(start_run=lambda collection: found.append([collection.images[i].path for i in (1, 2)]))
    cp.match(database, plugins=[watcher])
    cp.match(database, plugins=[watcher], images=tmp_path)
    assert found == [[None, None], [tmp_path / "0000.jpg", None]]


@pytest.mark.parametrize("columns", [2, 4, 6])
@pytest.mark.parametrize(("dtype", "length"), [("u1", 32), ("u1", 128), ("f4", 32), ("f8", 128), ("f2", 61)])
def test_an_extractors_features_read_back_as_they_were(photos, tmp_path, columns, dtype, length):  # noqa: F811
    descriptors = np.random.default_rng(0).uniform(1, 200, (2, length)).astype(dtype)
    cp.extract(
        photos,
        tmp_path / "d.db",
        plugins=[plugin(extract_features=lambda: (POINTS[:, :columns], descriptors))],
    )
    with Database(tmp_path / "d.db") as database:
        features = database.read_features(1)
    assert features.keypoints.tolist() == POINTS[:, :columns].tolist()
    np.testing.assert_allclose(features.descriptors, descriptors, rtol=1e-6)


def test_an_extractor_gets_pixels_and_a_mask_which_is_applied_for_it(photos, tmp_path):  # noqa: F811
    cv2.imwrite(tmp_path / "mask.png", np.repeat([[0, 255]], 160, axis=1).repeat(240, axis=0).astype("u1"))

    def extract(image, pixels, mask):
        assert pixels().shape == mask.shape == (image.camera.height, image.camera.width)
        assert (pixels(color=True) == cv2.imread(image.path)[:, :, ::-1]).all()
        return POINTS, None

    cp.extract(
        photos,
        tmp_path / "d.db",
        plugins=[plugin(extract_features=extract)],
        camera_mask=tmp_path / "mask.png",
    )
    assert query(tmp_path / "d.db", "SELECT DISTINCT data FROM keypoints") == [(POINTS[1].tobytes(),)]


def test_another_extractor_redoes_the_features_and_another_folder_only_adds(photos, tmp_path):  # noqa: F811
    def extract(folder, name):
        return cp.extract(
            folder, tmp_path / "d.db", plugins=[plugin(name, extract_features=lambda: (POINTS, None))]
        )

    assert [extract(photos, name).num_extracted for name in "AAB"] == [NUM_PHOTOS, 0, NUM_PHOTOS]
    (tmp_path / "more").mkdir()
    for name in "0000.jpg", "new.jpg":
        cv2.imwrite(tmp_path / "more" / name, np.full((240, 320), len(name), "u1"))
    assert "another photo of that name" in extract(tmp_path / "more", "B").left_out["0000.jpg"]
    assert query(tmp_path / "d.db", "SELECT count(*) FROM keypoints") == [(NUM_PHOTOS + 1,)]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (POINTS, "not keypoints and descriptors"),
        ((POINTS[:, :3], None), "3 columns"),
        ((POINTS * np.nan, None), "NaN"),
        ((POINTS * 2, None), "outside 0000.jpg"),
        ((POINTS, np.ones((3, 8), "u1")), r"shape \(3, 8\)"),
        ((POINTS, np.ones((2, 8), int)), "int64 descriptors"),
        ((POINTS, np.full((2, 8), np.inf)), "infinite"),
    ],
)
def test_bad_features_name_the_plugin_and_are_not_stored(photos, tmp_path, result, message):  # noqa: F811
    with pytest.raises(cp.PluginError, match=f"'Mine' failed in extract_features.*{message}"):
        cp.extract(photos, tmp_path / "d.db", plugins=[plugin(extract_features=lambda: result)])
    assert query(tmp_path / "d.db", "SELECT count(*) FROM images") == [(0,)]


def test_filters_chain_and_reach_the_mapper_but_not_the_database(matched, tmp_path):
    before, heard = matched.read_bytes(), []
    first = plugin("First", filter_graph=lambda graph: graph.select(graph.pairs[:, 1] != 6, "not the last"))
    second = plugin(
        "Second",
        filter_graph=lambda graph: graph.select_inliers(graph.inliers().matches[:, 0] % 2 == 0),
        map_images=lambda database: heard.append(synthetic.inliers(database())),
        model_finished=lambda model, verdict: heard.append((model.num_reg_images(), verdict)),
    )
    summary = cp.map_images(matched, tmp_path / "sparse", plugins=[first, second])
    assert heard[1] == (5, summary.models[0]) and matched.read_bytes() == before
    assert heard[0] and all(6 not in pair and not (rows[:, 0] % 2).any() for pair, rows in heard[0].items())
    assert ("0004.jpg", "0005.jpg", "not the last") in summary.removed_pairs
    assert {path.name for path in tmp_path.iterdir()} == {"database.db", "sparse"}


def foreign_model():
    return pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=2))


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"filter_graph": lambda graph: graph.pairs}, "not a colmap_plugins.ViewGraph"),
        ({"filter_graph": lambda graph: graph.select([True])}, "booleans"),
        ({"filter_graph": lambda graph: graph.select_inliers([0, 1])}, "booleans"),
        ({"filter_graph": lambda graph: dataclasses.replace(graph, pairs=graph.pairs + 1)}, "not given"),
        ({"filter_graph": lambda graph: graph.pairs.fill(1)}, "read-only"),
        ({"map_images": lambda: ["sparse/0"]}, "not a pycolmap.Reconstruction"),
        ({"map_images": foreign_model}, "not given"),
    ],
)
def test_a_bad_graph_or_model_names_the_plugin_and_nothing_is_written(matched, tmp_path, hooks, message):
    with pytest.raises(cp.PluginError, match=f"'Mine' failed in {next(iter(hooks))}.*{message}"):
        cp.map_images(matched, tmp_path / "sparse", plugins=[plugin(**hooks)])
    assert [*tmp_path.iterdir()] == [matched]


def test_cancelling_stops_the_mapper_midway(matched, tmp_path):
    polls = iter([False] * 3)
    summary = cp.map_images(matched, tmp_path / "sparse", is_cancelled=lambda: next(polls, True))
    assert summary.cancelled and [*tmp_path.iterdir()] == [matched]


def test_only_our_own_further_models_are_removed(tmp_path):
    views = synthetic.orbit(11, step=8) + synthetic.orbit(11, step=8, seed=1, prefix="other")
    cp.match(database := synthetic.write_database(tmp_path / "d.db", views))
    sparse = tmp_path / "sparse"
    assert len(cp.map_images(database, sparse).models) == 2
    shutil.copytree(sparse / "1", sparse / "2")
    one = plugin(filter_graph=lambda graph: graph.select(graph.pairs[:, 1] < 6))
    cp.map_images(database, sparse, overwrite=True, plugins=[one])
    assert sorted(path.name for path in sparse.iterdir()) == ["0", "2"]


def test_an_image_without_a_frame_is_mapped(matched, tmp_path):
    query(matched, "DELETE FROM frame_data WHERE data_id = 3")
    query(matched, "DELETE FROM frames WHERE frame_id NOT IN (SELECT frame_id FROM frame_data)")
    assert cp.map_images(matched, tmp_path / "sparse").models[0].num_images == 6
