"""Small, large and unusual databases to time the interfaces on. They are made once, in --work."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pycolmap

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import render_scene
from colmap_plugins.formats.lists import format_pairs

from measuring import stock

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import synthetic


class Inputs:
    def __init__(self, scenes):
        self.scenes, self.work = scenes, scenes.work

    def synthetic(self, num_images, num_features, *, step=8.0, change=None):
        path = self.work / f"synthetic-{num_images}-{num_features}-{change.__name__ if change else 'sift'}.db"
        if not path.exists():
            span = min(360, step * (num_images - 1) + 120)
            views = synthetic.orbit(
                num_images, int(num_features * span / 360), step=step, clutter=2 * num_features // 3
            )
            synthetic.write_database(path, [change(view) or view for view in views] if change else views)
        return path

    def rendered(self, num_images, step):
        if not (path := self.work / f"rendered-{num_images}.db").exists():
            render_scene(folder := path.with_suffix(""), num_images, step_degrees=step, seed=5)
            pycolmap.extract_features(path, folder, camera_mode=pycolmap.CameraMode.SINGLE)
        return path

    def some_photos(self, scene, count):
        (folder := self.work / f"photos-{count}-{scene.replace('/', '-')}").mkdir(exist_ok=True)
        for path in sorted((self.scenes.root.parent / scene / "images").iterdir())[:count]:
            shutil.copy(path, folder)
        return str(folder)

    def matched(self, source, label, **options):
        cp.match(path := self.scenes.fresh_copy(source, label), progress=False, **options)
        return path

    def mixed(self):
        """All scenes, mined."""
        return self.matched(self.scenes.combine("mixed", self.scenes.photos())[0], "large")

    def like_hloc(self, name):
        """Stock's raw matches of a scene, with bare keypoints and no descriptors."""
        if not (path := self.work / f"hloc-{name}.db").exists():
            stock("match_exhaustive", copy := self.scenes.fresh_copy(self.scenes.features(name)))
            with closing(sqlite3.connect(copy)) as db, db:
                db.executescript("DELETE FROM descriptors; DELETE FROM two_view_geometries")
                for image_id, rows, data in db.execute(
                    "SELECT image_id, rows, data FROM keypoints"
                ).fetchall():
                    points = np.frombuffer(data, "f4").reshape(rows, -1)[:, :2].tobytes()
                    db.execute(
                        "UPDATE keypoints SET cols = 2, data = ? WHERE image_id = ?", (points, image_id)
                    )
            copy.rename(path)
        return path

    def pair_list(self, label, database):
        """A list of the pairs that a database has tried."""
        path = self.work / f"pairs-{label}.txt"
        path.write_text("".join(format_pairs(cp.image_graph(database, include_failed=True).edges)))
        return str(path)


def bare(view):
    view.keypoints = view.keypoints[:, :2].copy()


def floats(view):
    view.descriptors = (view.descriptors / 512).astype(np.float32)
