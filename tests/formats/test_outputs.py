"""Outputs are replaced by whole ones, and never are an input."""

import os
import shutil
from pathlib import Path

import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.models import PARTS, read_model, replace_models
from colmap_plugins.outputs import check_output, replacing


def write_model(folder, num_points):
    folder.mkdir(parents=True)
    options = {"num_rigs": 1, "num_cameras_per_rig": 2, "num_frames_per_rig": 2, "num_points3D": num_points}
    pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(**options)).write(folder)
    return folder


@given(part=st.sampled_from(PARTS), share=st.floats(0, 0.999))
def test_a_model_cut_anywhere_replaces_nothing(tmp_path_factory, part, share):
    root = tmp_path_factory.mktemp("cut")
    old, new = write_model(root / "old", 10), write_model(root / "new", 20)
    os.truncate(new / f"{part}.bin", int(share * (new / f"{part}.bin").stat().st_size))
    with pytest.raises(cp.InputError, match=f"{part}.bin could not be written whole"):
        replace_models(old, new)
    assert read_model(old).num_points3D() == 10


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("num_moves", range(2 * len(PARTS)))
def test_a_signal_between_two_renames_leaves_the_old_model(tmp_path, monkeypatch, num_moves, is_killed):
    old, new = write_model(tmp_path / "old", 10), write_model(tmp_path / "new", 20)
    move, moves = shutil.move, iter(range(100))

    def interrupted_move(source, target):
        if next(moves) == num_moves:
            shutil.copytree(old, tmp_path / "killed")  # as a process that cannot tidy up leaves it
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(shutil, "move", interrupted_move)
    with pytest.raises(KeyboardInterrupt):
        replace_models(old, new)
    folder = tmp_path / "killed" if is_killed else old
    assert read_model(folder).num_points3D() == 10
    assert sorted(path.stem for path in folder.iterdir()) == sorted(PARTS)


@pytest.mark.parametrize("output", ["new/../d.db", "d.db-wal", "d.db-journal", "link/d.db", "hard.db", "."])
def test_no_spelling_of_an_input_is_an_output(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    Path("d.db").touch()
    Path("link").symlink_to(tmp_path)
    Path("hard.db").hardlink_to("d.db")
    with pytest.raises(cp.InputError, match="would replace the input"):
        check_output(Path(output), overwrite=True, inputs=[Path("d.db")])


def test_a_file_that_appears_meanwhile_stays(tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(cp.InputError, match="appeared"), replacing(path, overwrite=False) as scratch:
        scratch.write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"
