"""Running again without `overwrite`."""

import shutil

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import render_scene
from colmap_plugins.mapping import earlier

QUICK = {"max_image_size": 400, "max_num_features": 800}  # and a camera for each photo, which they then share
FIRST, ALL = 5, 8


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("adding")
    poses = render_scene(root / "all", ALL, step_degrees=9)
    add(root, range(FIRST))
    cp.run(root / "photos", root / "workspace", **QUICK)
    return root, poses


@pytest.fixture
def root(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "moved")


def add(root, numbers):
    (root / "photos").mkdir(exist_ok=True)
    for number in numbers:
        shutil.copy(root / f"all/{number:04d}.jpg", root / "photos")


def again(root, **arguments):
    return cp.run(root / "photos", root / "workspace", **QUICK, **arguments)


def centres(root):
    images = sorted(
        pycolmap.Reconstruction(root / "workspace/sparse/0").images.values(), key=lambda e: e.name
    )
    return np.array([image.projection_center() for image in images])


def contents(root):
    files = (root / "workspace").rglob("*")
    return {file: file.read_bytes() for file in files if file.is_file() and "database.db-" not in file.name}


@pytest.mark.parametrize(("count", "tolerance"), [(FIRST + 1, 1e-9), (ALL, 0.05)])
def test_new_photos_join_the_model_in_its_frame(root, first_run, monkeypatch, count, tolerance):
    monkeypatch.setattr(earlier, "_MIN_SIZE", FIRST)
    before = centres(root)
    add(root, range(FIRST, count))
    assert again(root).models[0].num_images == count
    after, poses = centres(root), first_run[1][:count]
    assert np.abs(after[:FIRST] - before).max() < tolerance * np.ptp(before)
    truth = -np.einsum("nij,ni->nj", poses[:, :, :3], poses[:, :, 3])
    assert np.abs(pycolmap.estimate_sim3d(after, truth) * after - truth).max() < 0.1
    assert again(root).is_up_to_date


def test_nothing_new_is_no_error_and_changes_nothing(root, command):
    before = contents(root)
    flags = "--max-image-size", 400, "--max-num-features", 800, "--threads", 1
    result = command("run", root / "photos", root / "workspace", *flags)
    assert result.returncode == 0 and "Nothing is new" in result.stdout and "all 5 photos" in result.stdout
    assert contents(root) == before


def test_a_flag_that_redoes_work_need_not_be_repeated(root):
    again(root, overwrite=True, reverify=True)
    assert again(root).is_up_to_date


def edit_model(root):
    model = pycolmap.Reconstruction(root / "workspace/sparse/0")
    model.delete_point3D(min(model.point3D_ids()))
    model.write(root / "workspace/sparse/0")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (edit_model, "images.bin is not as `run` left it"),
        (lambda root: shutil.copytree(root / "workspace/sparse/0", root / "workspace/sparse/1"), "not as"),
        (lambda root: (root / "workspace/report.html").write_text("mine"), "report.html is not as"),
        (lambda root: (root / "workspace/.run.json").unlink(), "sparse already exists"),
        (lambda root: (root / "photos/0001.jpg").unlink(), "changed or are gone: 0001.jpg"),
        (lambda root: shutil.copy(root / "all/0007.jpg", root / "photos/0001.jpg"), "gone: 0001.jpg"),
    ],
)
def test_any_other_change_is_refused_and_nothing_is_lost(root, change, cause):
    add(root, [FIRST])
    change(root)
    before = contents(root)
    with pytest.raises(cp.InputError, match=f"{cause}.*--overwrite"):
        again(root)
    assert contents(root) == before


def test_a_run_that_fails_keeps_the_model_and_the_next_carries_on(root):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = centres(root)
    add(root, [FIRST])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("colmap_plugins.pipeline.mapping.Site", interrupt)
        again(root)
    assert np.array_equal(centres(root), before) and again(root).models[0].num_images == FIRST + 1
