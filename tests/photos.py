"""A few small rendered photos, and the real COLMAPs to try them on."""

import os
import shutil

import cv2
import pytest

from colmap_plugins.cli.demo_scene import render_scene

NUM_PHOTOS = 4
COLMAP = shutil.which("colmap")
#: More `colmap` programs, and Pythons that have other pycolmaps.
PEERS = [path for path in os.environ.get("COLMAP_PEERS", "").split(os.pathsep) if path]
needs_colmap = pytest.mark.skipif(not COLMAP, reason="no colmap is on PATH (Debian: apt-get install colmap)")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    render_scene(folder, NUM_PHOTOS, step_degrees=10)
    for path in folder.iterdir():
        cv2.imwrite(path, cv2.resize(cv2.imread(path), (320, 240), interpolation=cv2.INTER_AREA))
    return folder
