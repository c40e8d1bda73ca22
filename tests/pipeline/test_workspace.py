"""A second `run` redoes exactly what changed, and loses nothing."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp

import synthetic
from helpers import plugin
from photos import NUM_PHOTOS, photos  # noqa: F401
from synthetic import pair_tables, query

NUM_PAIRS = NUM_PHOTOS * (NUM_PHOTOS - 1) // 2


@pytest.fixture(scope="module")
def first_run(photos, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("first")
    shutil.copytree(photos, folder / "photos")
    assert cp.run(folder / "photos", folder / "work", single_camera=True).models
    return folder


@pytest.fixture
def here(first_run, tmp_path, monkeypatch):
    """The working folder: photos/, and work/ as a finished run left it."""
    shutil.copytree(first_run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def again(**arguments):
    return cp.run("photos", "work", **{"overwrite": True, "single_camera": True} | arguments)


def keypoints():
    return dict(query("work/database.db", "SELECT name, data FROM images JOIN keypoints USING (image_id)"))


def mapped():
    return sorted(image.name for image in pycolmap.Reconstruction("work/sparse/0").images.values())


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def file_limit(size):
    """Stands in for a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_copied_photos_are_unchanged_photos(here):
    before, summary = pair_tables("work/database.db"), again()
    assert (summary.changes, summary.matching.num_matched) == ({}, 0)
    assert pair_tables("work/database.db") == before


def test_a_changed_photo_is_redone_alone_even_with_its_old_date(here, caplog):
    path, before = here / "photos/0001.jpg", keypoints()
    status = path.stat()
    cv2.imwrite(path, np.roll(cv2.imread(path), 3, axis=1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    summary = again()
    assert summary.changes == {"changed": ["0001.jpg"]} and "the photo changed (1): 0001.jpg" in caplog.text
    assert [name for name, data in keypoints().items() if data != before[name]] == ["0001.jpg"]
    assert summary.matching.num_matched == NUM_PHOTOS - 1


def test_features_and_matches_follow_photos_that_swap_names(here):
    before = keypoints()
    for old, new in ("0000", "x"), ("0003", "0000"), ("x", "0003"), ("0001", "new"):
        (here / f"photos/{old}.jpg").rename(here / f"photos/{new}.jpg")
    summary, after = again(), keypoints()
    assert (summary.matching.num_matched, list(summary.changes)) == (0, ["renamed"])
    assert (after["0000.jpg"], after["new.jpg"]) == (before["0003.jpg"], before["0001.jpg"])
    assert mapped() == ["0000.jpg", "0002.jpg", "0003.jpg", "new.jpg"]


def test_a_removed_photo_leaves_and_the_users_own_image_stays(here):
    synthetic.add_views("work/database.db", [synthetic.View("mine.jpg", np.ones((3, 2), "f4"), None, None)])
    (here / "photos/0003.jpg").unlink()
    summary = again()
    assert sorted(keypoints()) == ["0000.jpg", "0001.jpg", "0002.jpg", "mine.jpg"]
    assert mapped() == sorted(keypoints())[:3] and "no such photo" in summary.left_out["mine.jpg"]


def test_a_new_mask_redoes_its_photo(here):
    (here / "masks").mkdir()
    mask = np.full((240, 320), 255, np.uint8)
    for path in (here / "photos").iterdir():
        cv2.imwrite(f"masks/{path.name}.png", mask)
    again(masks="masks")
    mask[:, :100] = 0
    cv2.imwrite("masks/0002.jpg.png", mask)
    assert again(masks="masks").changes == {"features": ["0002.jpg"]}
    assert np.frombuffer(keypoints()["0002.jpg"], "f4")[::6].min() >= 100


def test_a_camera_flag_keeps_the_features_and_matches(here):
    before = keypoints(), pair_tables("work/database.db")[0]
    summary = again(camera_model="OPENCV")
    assert list(summary.changes) == ["camera"] and summary.matching.num_matched == NUM_PAIRS
    assert (keypoints(), pair_tables("work/database.db")[0]) == before
    assert query("work/database.db", "SELECT model FROM cameras") == [(4,)]


def test_the_users_calibration_outlasts_a_camera_flag(here):
    params = np.array([350.0, 160, 120, 0]).tobytes()
    query("work/database.db", "UPDATE cameras SET params = ?, prior_focal_length = 1", [params])
    assert list(again(camera_model="OPENCV").changes) == ["kept"]
    assert query("work/database.db", "SELECT params FROM cameras") == [(params,)]


def test_a_workspace_without_a_record_keeps_its_matches_and_gains_one(here):
    (here / "work/database.db.photos.json").unlink()
    before = pair_tables("work/database.db")
    assert again().matching.num_matched == 0 and pair_tables("work/database.db") == before
    assert json.loads((here / "work/database.db.photos.json").read_text())["format_version"] == 1
    (here / "photos/0003.jpg").unlink()
    assert again().changes == {"removed": ["0003.jpg"]}


@pytest.mark.parametrize(("text", "message"), [("{", "is damaged"), ('{"format_version": 99}', "format 99")])
def test_a_record_that_cannot_be_read_stops_the_run(here, text, message):
    (here / "work/database.db.photos.json").write_text(text)
    with pytest.raises(cp.InputError, match=message):
        again()


def test_every_photo_is_used_or_named_with_its_cause(here):
    whole = (here / "photos/0000.jpg").read_bytes()
    (here / "photos/0001.jpg").rename("photos/0001.jfif")
    (here / "photos/0002.jpg").rename(os.fsdecode(b"photos/fa\xe7ade"))
    causes = {
        "empty.jpg": (b"", "an empty file"),
        "half.jpg": (whole[: len(whole) // 2], "truncated"),
        "phone.HEIC": (b"\0\0\0\x18ftypheic", "truncated or damaged HEIC"),
        "raw.NEF": (b"II*\0", "raw format"),
        "small.png": (cv2.imencode(".png", np.zeros((9, 9), "u1"))[1].tobytes(), "9 x 9 pixels"),
    }
    for name, (content, _) in causes.items():
        (here / "photos" / name).write_bytes(content)
    summary = again()
    assert summary.models[0].num_images == NUM_PHOTOS and summary.left_out.keys() == causes.keys()
    assert all(cause in summary.left_out[name] for name, (_, cause) in causes.items())


def test_overwriting_keeps_what_the_user_put_among_the_models(here):
    (here / "work/sparse/control.csv").write_text("mine")
    (here / "work/sparse/0/notes.txt").write_text("mine")
    shutil.copytree("work/sparse/0", "work/sparse/1")
    before = files(here / "work/sparse")
    again(seed=1)
    after = files(here / "work/sparse")
    assert after.keys() == before.keys()
    assert all(after[name] == data for name, data in before.items() if name.match("1/*") or data == b"mine")


def test_a_run_that_makes_no_model_keeps_the_old_one(here):
    before = files(here / "work/sparse")
    assert not again(min_num_inliers=5000).models
    assert files(here / "work/sparse") == before


def test_a_full_disk_keeps_the_old_model(here, command):
    before = files(here / "work/sparse")
    limit = file_limit(len((here / "work/sparse/0/images.bin").read_bytes()) - 1000)
    result = command("run", "photos", "work", "--single-camera", "--overwrite", preexec_fn=limit)
    assert result.returncode == 1 and "the disk is full" in result.stderr
    assert files(here / "work/sparse") == before


def test_a_full_disk_in_extraction_is_named_and_the_next_run_finishes(here, command):
    result = command("run", "photos", "new", preexec_fn=file_limit(200_000))
    assert result.returncode == 1 and "the disk is full" in result.stderr.splitlines()[-1]
    assert cp.run("photos", "new").models[0].num_images == NUM_PHOTOS


def test_a_model_that_appears_during_the_run_stays(here):
    shutil.move("work/sparse", "theirs")

    def arrive():
        shutil.copytree("theirs", "work/sparse")

    with pytest.raises(cp.InputError, match="was written during this run"):
        again(plugins=(each for each in [plugin(run_finished=arrive)]))
    assert files(here / "work/sparse") == files(here / "theirs")
    assert pycolmap.Reconstruction("work/sparse-2/0").num_reg_images() == NUM_PHOTOS


@pytest.mark.parametrize("stage", ["extraction", "mapping"])
def test_a_cancelled_run_replaces_nothing_and_resumes(here, stage):
    before, seen = files(here / "work/sparse"), []
    polls = iter([False] * (NUM_PHOTOS + 3))  # until extraction has begun
    is_cancelled = {"extraction": lambda: next(polls, True), "mapping": lambda: bool(seen)}[stage]
    watcher = plugin(run_finished=lambda: seen.append(True))
    summary = again(max_num_features=300, plugins=[watcher], is_cancelled=is_cancelled)
    assert summary.cancelled and not summary.models and files(here / "work/sparse") == before
    assert again(max_num_features=300).models[0].num_images == NUM_PHOTOS


def test_sigterm_in_extraction_is_an_interruption(here):
    words = [sys.executable, "-m", "colmap_plugins", "run", "photos", "new"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while not (here / "new/database.db").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Aborted" not in said
