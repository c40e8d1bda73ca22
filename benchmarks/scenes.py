"""Databases of features, extracted once from DATA/scenes/NAME/images and kept in --work."""

import argparse
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pycolmap

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.sampling import largest_features
from colmap_plugins.outputs import replacing

LARGE = ("temple", "bonsai", "seneca", "oxford")
SMALL = ("fountain", "castle", "sacre-coeur", "lund", "books", "street")
INTERNET_PHOTOS = ("sacre-coeur", "oxford")  # the others have one camera
SAME_PLACE = {"fountain", "castle"}
pycolmap.logging.minloglevel = 2


def parser(description):
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    arguments.add_argument(
        "data", type=Path, help="holds scenes/NAME/images, and scenes/NAME/poses.txt if known"
    )
    arguments.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "colmap-plugins-benchmarks")
    )
    return arguments


class Scenes:
    def __init__(self, arguments):
        self.root, self.work = arguments.data / "scenes", arguments.work
        self.work.mkdir(parents=True, exist_ok=True)

    def features(self, name):
        path = self.work / f"{name}.db"
        if not path.exists():
            mode = pycolmap.CameraMode.AUTO if name in INTERNET_PHOTOS else pycolmap.CameraMode.SINGLE
            with replacing(path) as scratch:
                pycolmap.extract_features(scratch, self.root / name / "images", camera_mode=mode)
        return path

    def cut_down(self, name, count=250):
        """With only each photo's largest features."""
        if not (path := self.work / f"{name}-largest-{count}.db").exists():
            with (
                replacing(path) as scratch,
                Database(self.features(name)) as source,
                closing(sqlite3.connect(shutil.copy(source.path, scratch))) as db,
                db,
            ):
                for image_id in source.images:
                    features = source.read_features(image_id)
                    rows = np.sort(largest_features(features.keypoints, count))
                    for table in "keypoints", "descriptors":
                        sql = f"UPDATE {table} SET rows = ?, data = ? WHERE image_id = ?"
                        db.execute(sql, [len(rows), getattr(features, table)[rows].tobytes(), image_id])
        return path

    def matched_by_stock(self, name):
        """All pairs, or only those known to link if the scene lists them in stock-edges.txt."""
        if not (path := self.work / f"stock-{name}.db").exists():
            with replacing(path) as scratch:
                shutil.copy(self.features(name), scratch)
                if (edges := self.root / name / "stock-edges.txt").exists():
                    lines = (line.rsplit(maxsplit=1)[0] for line in edges.read_text().splitlines())
                    (pairs := scratch.with_name("pairs.txt")).write_text("\n".join(lines))
                    pycolmap.match_image_pairs(scratch, pairing_options={"match_list_path": pairs})
                else:
                    pycolmap.match_exhaustive(scratch)
        return path

    def matched_by_us(self, name):
        if not (path := self.work / f"ours-{name}.db").exists():
            with replacing(path) as scratch:
                cp.match(shutil.copy(self.features(name), scratch), progress=False)
        return path

    def photos(self, *names):
        """(scene, image) for each image of these scenes, or of all, in name order."""
        found = []
        for name in names or sorted(folder.name for folder in self.root.iterdir()):
            with Database(self.features(name)) as database:
                found += [(name, image) for image in database.images.values()]
        return found

    def combine(self, label, photos, *, shuffle=False):
        """A database of these photos, and each one's name within DATA/scenes by its name there.

        Shuffling drops GPS, and gives names and ids in two random orders, in one folder.
        """
        path, rng = self.work / f"combined-{label}{'-shuffled' * shuffle}.db", np.random.default_rng(0)
        photos = [photos[k] for k in rng.permutation(len(photos))] if shuffle else photos
        originals = [f"{scene}/images/{image.name}" for scene, image in photos]
        names = [f"{number:05d}.jpg" for number in rng.permutation(len(photos))] if shuffle else originals
        if not path.exists():
            with replacing(path) as scratch:
                pycolmap.Database.open(scratch).close()
                self.append(scratch, photos, names, with_gps=not shuffle)
        return path, dict(zip(names, originals, strict=True))

    def exhaustive(self, label, photos):
        """These photos with all pairs matched by us, none of them cut short."""
        path = self.work / f"exhaustive-{label}.db"
        if not path.exists():
            copy = self.fresh_copy(self.combine(label, photos)[0])
            cp.match(copy, pairs="exhaustive", early_stop=False)
            copy.rename(path)
        return path

    def vocabulary_tree(self, database, num_words):
        """A tree for stock's retrieval, trained on this database."""
        if not (path := self.work / f"tree-{database.stem}.bin").exists():
            with pycolmap.Database.open(self.fresh_copy(database)) as opened:
                parts = [
                    opened.read_descriptors(image.image_id).data[::12] for image in opened.read_all_images()
                ]
            kind, index = pycolmap.FeatureExtractorType.SIFT, pycolmap.VisualIndex.create(128, 64)
            options = pycolmap.VisualIndex.BuildOptions(
                num_visual_words=num_words, num_iterations=10, num_rounds=1
            )
            index.build(options, pycolmap.FeatureDescriptorsFloat(kind, np.vstack(parts).astype(np.float32)))
            index.write(path)
        return path

    @staticmethod
    def show_one_place(name1, name2):
        scenes = {name.split("/")[0] for name in (name1, name2)}
        return len(scenes) == 1 or scenes == SAME_PLACE

    def append(self, path, photos, names, *, with_gps=True):
        cameras = {}
        with closing(sqlite3.connect(path)) as db, db:
            for (scene, image), name in zip(photos, names, strict=True):
                with closing(sqlite3.connect(self.features(scene))) as source:
                    if (scene, image.camera) not in cameras:
                        camera = _copy_row(source, db, "cameras", "camera_id", image.camera.camera_id, [None])
                        db.execute("INSERT INTO rigs VALUES (?, ?, 0)", [camera, camera])
                        cameras[scene, image.camera] = camera
                    camera = cameras[scene, image.camera]
                    new = db.execute("INSERT INTO images VALUES (NULL, ?, ?)", [name, camera]).lastrowid
                    db.execute("INSERT INTO frames VALUES (?, ?)", [new, camera])
                    db.execute("INSERT INTO frame_data VALUES (?, ?, ?, 0)", [new, new, camera])
                    for table in ("keypoints", "descriptors"):
                        _copy_row(source, db, table, "image_id", image.image_id, [new])
                    if with_gps and image.position:
                        _copy_row(
                            source, db, "pose_priors", "corr_data_id", image.image_id, [new, new, camera]
                        )

    def fresh_copy(self, source, label="scratch"):
        path = self.work / f"copy-{label}.db"
        for leftover in self.work.glob(f"{path.name}*"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        return Path(shutil.copy(source, path))


def _copy_row(source, target, table, key, value, first_columns):
    row = source.execute(f"SELECT * FROM {table} WHERE {key} = ?", [value]).fetchone()
    sql = f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"
    return target.execute(sql, [*first_columns, *row[len(first_columns) :]]).lastrowid
