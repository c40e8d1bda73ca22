"""The plugins in hooks/, and the hook reference."""

import csv
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import colmap_plugins as cp
from colmap_plugins import hookspecs
from colmap_plugins.cli.demo_scene import render_scene

import synthetic

ROOT = Path(__file__).parents[1]
HOOKS = ROOT / "hooks"


def test_every_hook_is_documented_with_its_arguments_and_an_example():
    page = (ROOT / "docs/hooks.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL))
    specs = {name: f for name, f in vars(hookspecs).items() if hasattr(f, f"{hookspecs.PROJECT}_spec")}
    assert sections.keys() == specs.keys()
    for name, spec in specs.items():
        arguments = spec.__code__.co_varnames[: spec.__code__.co_argcount]
        assert f"`{name}({', '.join(arguments)})`" in sections[name]
        assert re.search(rf"```python\n[^`]*def {name}\(", sections[name])


@pytest.mark.parametrize("path", sorted(HOOKS.glob("*.py")), ids=lambda path: path.name)
def test_every_ready_made_plugin_is_documented_and_tested(path):
    assert path.name in (ROOT / "docs/hooks.md").read_text(encoding="utf-8")
    assert f'"{path.name}"' in Path(__file__).read_text(encoding="utf-8")


@pytest.mark.parametrize("guided", [False, True])
def test_masks(tmp_path, monkeypatch, guided):
    views = synthetic.orbit(3)
    path = synthetic.write_database(tmp_path / "d.db", views)
    monkeypatch.setenv("MASKS_FOLDER", str(tmp_path))
    with pytest.raises(cp.InputError, match="MASKS_FOLDER"):
        cp.match(path, plugins=[HOOKS / "masks.py"])
    cv2.imwrite(tmp_path / "0000.jpg.png", np.array([[0, 255]], "u1"))
    cv2.imwrite(tmp_path / "0001.png", np.array([[255], [0]], "u1"))
    cp.match(path, plugins=[HOOKS / "masks.py"], guided_matching=guided)
    inliers = synthetic.inliers(path)
    assert views[0].keypoints[inliers[1, 3][:, 0], 0].min() >= synthetic.WIDTH / 2
    assert views[1].keypoints[inliers[2, 3][:, 0], 1].max() < synthetic.HEIGHT / 2
    assert views[1].keypoints[inliers[2, 3][:, 0], 0].min() < synthetic.WIDTH / 2


@pytest.mark.parametrize("norm", ["l2", "hamming"])
def test_opencv_matcher(tmp_path, monkeypatch, norm):
    views = synthetic.orbit(2)
    if norm == "hamming":
        for view in views:
            view.descriptors = np.packbits(view.descriptors > 30, axis=1)
    path = synthetic.write_database(tmp_path / "d.db", views)
    monkeypatch.setenv("OPENCV_NORM", norm)
    cp.match(path, plugins=[HOOKS / "opencv_matcher.py"], disable_plugins=["matcher"])
    found, truth = (
        set(map(tuple, m)) for m in (synthetic.inliers(path)[1, 2], synthetic.true_matches(*views))
    )
    assert len(found & truth) > 0.95 * len(found | truth)


def test_time_window(database, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("IMAGES_FOLDER", str(tmp_path))
    monkeypatch.setenv("MAX_SECONDS", "60")
    with pytest.raises(cp.InputError, match="capture time"):
        cp.match(database, plugins=[HOOKS / "time_window.py"])
    for index, moment in enumerate(
        ["01 23:59:30", "02 00:00:20", "02 00:01:20", "02 09:00:00", "02 09:00:01"]
    ):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:{moment}"
        Image.new("L", (8, 8)).save(tmp_path / f"{index:04d}.jpg", exif=exif)
    cp.match(database, plugins=[HOOKS / "time_window.py"])
    assert set(synthetic.inliers(database)) == {(1, 2), (2, 3), (4, 5)} | {(i, 6) for i in range(1, 6)}
    assert "1 photos have no capture time" in caplog.text


def test_pair_log(tmp_path, monkeypatch):
    views = synthetic.orbit(2, prefix="=") + synthetic.orbit(1, seed=1)
    path = synthetic.write_database(tmp_path / "d.db", views)
    for pairs in [("=0000.jpg", "=0001.jpg")], "exhaustive":
        cp.match(path, pairs=pairs, plugins=[HOOKS / "pair_log.py"])
    first, *others = csv.DictReader((tmp_path / "d.pairs.csv").read_text().splitlines())
    assert (first["image1"], int(first["inliers"])) == ("'=0000.jpg", len(synthetic.inliers(path)[1, 2]))
    assert [(row["inliers"], row["config"]) for row in others] == [("0", "degenerate")] * 2
    monkeypatch.setenv("PAIR_LOG", str(path))
    with pytest.raises(cp.InputError, match="not a log"):
        cp.match(path, plugins=[HOOKS / "pair_log.py"])


def test_folder_rule(tmp_path, monkeypatch):
    views = synthetic.orbit(4)
    for view, folder in zip(views, ["hall/", "hall/north/", "kitchen/", "stairs/"], strict=True):
        view.name = folder + view.name
    path = synthetic.write_database(tmp_path / "d.db", views)
    monkeypatch.setenv("FOLDER_LINKS", "stairs : kitchen,")
    cp.match(path, plugins=[HOOKS / "folder_rule.py"])
    assert set(synthetic.inliers(path)) == {(1, 2), (3, 4)}
    monkeypatch.setenv("FOLDER_LINKS", "hall:cellar")
    with pytest.raises(cp.InputError, match="cellar:hall is not two of"):
        cp.match(path, plugins=[HOOKS / "folder_rule.py"])


def test_follow_video_finds_every_link_with_fewer_pairs(tmp_path):
    views = synthetic.orbit(14, 1200, step=18, reach=30, clutter=10)
    followed, exhaustive = (synthetic.write_database(tmp_path / name, views) for name in "ab")
    summary = cp.match(followed, plugins=[HOOKS / "follow_video.py"])
    assert summary.num_matched < 0.7 * cp.match(exhaustive, pairs="exhaustive").num_matched
    assert synthetic.inliers(followed).keys() == synthetic.inliers(exhaustive).keys()


def test_opencv_extractor_runs_to_a_model(tmp_path, monkeypatch):
    render_scene(tmp_path / "photos", 4, step_degrees=8)
    monkeypatch.setenv("OPENCV_NORM", "hamming")
    plugins = [HOOKS / "opencv_extractor.py", HOOKS / "opencv_matcher.py"]
    summary = cp.run(
        tmp_path / "photos", tmp_path, plugins=plugins, single_camera=True, max_num_features=2000
    )
    assert summary.models[0].num_images == 4 and summary.models[0].num_points > 200
    assert synthetic.query(tmp_path / "database.db", "SELECT DISTINCT cols FROM descriptors") == [(32,)]


@pytest.mark.parametrize("has_prior", [0, 1])
def test_global_mapper(database, tmp_path, has_prior):
    synthetic.query(database, "UPDATE cameras SET prior_focal_length = ?", [has_prior])
    cp.match(database)
    before, plugins = database.read_bytes(), [HOOKS / "global_mapper.py"]
    summary = cp.map_images(
        database, tmp_path / "sparse", plugins=plugins, disable_plugins=["mapper", "colmap-mapper"]
    )
    assert [model.num_images for model in summary.models] == [6] and database.read_bytes() == before
