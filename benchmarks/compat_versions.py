"""Each COLMAP extracts, we match, and the same COLMAP maps. Fails unless every model is whole.

python benchmarks/compat_versions.py IMAGES PEER...

A peer is a `colmap` program, or the Python of an environment that has pycolmap.
"""

import argparse
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np  # noqa: F401  loads zlib before pycolmap does
import pycolmap

OURS = [sys.executable, "-m", "colmap_plugins"]


def run(*words, **variables):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | variables)
    if result.returncode:
        sys.exit(f"{words} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


class Program:
    """Behind our commands, which keep to its layout. Flags are in the spelling of COLMAP 3.8."""

    def __init__(self, path):
        self.variables = {"COLMAP_PLUGINS_COLMAP": path}
        self.name = run(*OURS, "-h", **self.variables).split(" --")[0]

    def extract(self, database, images):
        flags = "--ImageReader.single_camera", 1, "--SiftExtraction.use_gpu", 0
        run(
            *OURS,
            "feature_extractor",
            "--database_path",
            database,
            "--image_path",
            images,
            *flags,
            **self.variables,
        )

    def map(self, database, images, output):
        paths = "--database_path", database, "--image_path", images, "--output_path", output
        run(*OURS, "mapper", *paths, **self.variables)


class Module:
    def __init__(self, python):
        self.python = python
        self.name = f"pycolmap {self.call('print(pycolmap.__version__)').strip()}"

    def call(self, statement, *paths):
        return run(
            self.python, "-c", f"import sys, zlib, pycolmap; paths = sys.argv[1:]; {statement}", *paths
        )

    def extract(self, *paths):
        self.call("pycolmap.extract_features(*paths, camera_mode=pycolmap.CameraMode.SINGLE)", *paths)

    def map(self, *paths):
        self.call("pycolmap.incremental_mapping(*paths)", *paths)


def layout_of(path):
    with closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return version, database.execute("SELECT * FROM sqlite_master").fetchall()


def round_trip(peer, images, folder):
    database = folder / "database.db"
    peer.extract(database, images)
    before = layout_of(database)
    run(*OURS, "exhaustive_matcher", "--database_path", database)
    is_unchanged = layout_of(database) == before
    peer.map(database, images, folder)
    models = [pycolmap.Reconstruction(path) for path in folder.iterdir() if path.is_dir()]
    model = max(models, key=lambda each: each.num_reg_images())
    num_images = len(list(images.iterdir()))
    print(
        f"| {peer.name} | {before[0]} | {'unchanged' if is_unchanged else 'CHANGED'} | "
        f"{model.num_reg_images()} of {num_images} | {model.num_points3D():,} |",
        flush=True,
    )
    return is_unchanged and model.num_reg_images() == num_images


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path)
    parser.add_argument("peers", nargs="+")
    arguments = parser.parse_args()
    print(
        "| Extracts and maps | user_version | Schema and version | Registered | Points |\n" + "|---" * 5 + "|"
    )
    outcomes = []
    for path in arguments.peers:
        peer = Module(path) if Path(path).name.startswith("python") else Program(path)
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(round_trip(peer, arguments.images, Path(folder)))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
