"""A few small rendered photos, and the real COLMAPs to try them on."""

import os
import shutil

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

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


def agreement(reference, found):
    """The share of the reference's keypoints that are found, and their descriptors' median distance."""
    gaps, nearest = KDTree(found[0]).query(reference[0])
    is_found = gaps < 0.25 * np.hypot(reference[0][:, 2], reference[0][:, 4])
    distances = np.linalg.norm(reference[1].astype(float) - found[1][nearest], axis=1)
    return is_found.mean(), np.median(distances[is_found])
