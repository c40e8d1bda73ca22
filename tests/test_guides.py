"""Each guide's shell commands are run as they stand, on a few rendered photos."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import FOCAL_LENGTH, render_scene

from photos import NUM_PHOTOS, photos  # noqa: F401
from videos import encode

GUIDES = Path(__file__).parents[1] / "docs/guides"


def clip(folder):
    encode(folder / "clip.mp4", [cv2.imread(path) for path in sorted(folder.glob("photos/*"))])


def flight(folder):
    (folder / "flight").symlink_to("photos")
    lines = ["WGS84 UTM 32N"]
    for number, pose in enumerate(render_scene(folder / "poses", NUM_PHOTOS, step_degrees=10)):
        for x, z in (-2, -2), (2, -2), (2, 2), (-2, 2):
            local = pose @ [x, 0, z, 1]
            column, row = FOCAL_LENGTH / 2 * local[:2] / local[2] + [159.5, 119.5]
            lines.append(f"{5e5 + x} {5e6 - z} 0 {column} {row} {number:04d}.jpg")
    (folder / "gcp_list.txt").write_text("\n".join(lines))


def turntable(folder):
    shutil.copytree(folder / "photos", folder / "turntable")
    (folder / "masks").mkdir()
    for path in folder.glob("photos/*"):
        cv2.imwrite(folder / f"masks/{path.name}.png", np.pad(np.full((220, 300), 255, np.uint8), 10))


def earlier_model(folder):
    cp.extract(folder / "photos", folder / "database.db", single_camera=True)
    cp.match(folder / "database.db")
    cp.incremental_mapping(folder / "database.db", folder / "photos", folder / "model")


#: What each guide takes for given, the model that it ends with, and another file that it writes.
CASES = {
    "colmap-script": (None, "dense/sparse", "shim/colmap"),
    "drone-survey": (flight, "survey/sparse/0", "survey/sparse/0/georeference-control.csv"),
    "first-plugin": (None, "plugged/sparse/0", "nearby.py"),
    "internet-photos": (None, "landmarks/sparse/0", "places/component-1.txt"),
    "split-or-folded": (earlier_model, "mended/0", "unfolded.db"),
    "turntable": (turntable, "object-splats/sparse/0", "object-splats/masks"),
    "video-to-splats": (clip, "splats/sparse/0", "splats/images_4"),
}


@pytest.mark.skipif(os.name == "nt", reason="the guides use a POSIX shell")
@pytest.mark.parametrize("guide", sorted(path.stem for path in GUIDES.glob("*.md")))
def test_a_guide_leads_to_a_whole_model(guide, photos, tmp_path):  # noqa: F811
    prepare, model, file = CASES[guide]
    (tmp_path / "photos").symlink_to(photos)
    if prepare:
        prepare(tmp_path)
    blocks = re.findall(
        r"^```sh\n(.*?)^```", (GUIDES / f"{guide}.md").read_text(encoding="utf-8"), re.M | re.S
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    variables = os.environ | {"PATH": path, "COLMAP_PLUGINS_COLMAP": "pycolmap"}
    result = subprocess.run(
        ["sh", "-ec", "".join(blocks)], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert (
        pycolmap.Reconstruction(tmp_path / model).num_reg_images() == NUM_PHOTOS
        and (tmp_path / file).exists()
    )
