"""Synthetic scenes with known correspondences, written as COLMAP databases of any layout."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT, FOCAL = 1024, 768, 900.0
LAYOUTS = ("3.8", "3.11", "3.12", "4.0", "4.2")
PAIR_BASE = 2147483647


@dataclass
class View:
    name: str
    keypoints: np.ndarray  # (N, 2, 4 or 6) float32
    descriptors: np.ndarray | None  # (N, 128) uint8, or float32
    point_ids: np.ndarray  # (N,) the 3D point that each feature shows, or -1
    position: tuple | None = None  # latitude, longitude, altitude
    pose: np.ndarray | None = None  # (3, 4) camera from world


def sift_like(values):
    """Non-negative rows of norm 512, as uint8."""
    values = np.maximum(values, 0)
    return np.minimum(512 * values / np.linalg.norm(values, axis=1, keepdims=True), 255).round().astype("u1")


def random_appearance(rng, count):
    """Like SIFT, most of the variance lies in a few directions."""
    basis = np.random.default_rng(128).normal(size=(24, 128)) / np.sqrt(24)
    return 0.5 + rng.normal(size=(count, 24)) @ basis + 0.4 * rng.normal(size=(count, 128))


def look_at(center, target=(0, 0, 0)):
    forward = (target - center) / np.linalg.norm(target - center)
    right = np.cross([0, 1, 0], forward)
    right /= np.linalg.norm(right)
    rotation = np.array([right, np.cross(forward, right), forward])
    return np.c_[rotation, -rotation @ center]


def orbit(num_images=6, num_points=600, *, step=8.0, seed=0, prefix="", clutter=100, noise=0.3, reach=60.0):
    """Views `step` degrees apart of a bumpy column. Each sees the points within `reach` degrees of it."""
    rng = np.random.default_rng(seed)
    span = min(360.0, step * (num_images - 1) + 2 * reach)
    azimuth = np.radians(rng.uniform(-reach, span - reach, num_points))
    height = rng.uniform(-1.3, 1.3, num_points)
    radius = 1.5 + 0.25 * np.sin(3 * azimuth + seed) * np.cos(2.5 * height)
    points = np.c_[radius * np.sin(azimuth), height, -radius * np.cos(azimuth)]
    appearance = random_appearance(rng, num_points + clutter * num_images)
    size, angle = np.exp(rng.uniform(0.5, 2, len(appearance))), rng.uniform(-np.pi, np.pi, len(appearance))
    views = []
    for index in range(num_images):
        turn = np.radians(step * index)
        center = np.array([5.5 * np.sin(turn), 0.4 * np.sin(1.7 * index), -5.5 * np.cos(turn)])
        pose = look_at(center, rng.normal(0, 0.1, 3))
        seen = np.flatnonzero(np.cos(azimuth - turn) > np.cos(np.radians(reach)))
        local = points[seen] @ pose[:, :3].T + pose[:, 3]
        xy = FOCAL * local[:, :2] / local[:, 2:] + [WIDTH / 2, HEIGHT / 2]
        xy = np.r_[xy + rng.normal(0, noise, xy.shape), rng.uniform(0, [WIDTH, HEIGHT], (clutter, 2))]
        rows = np.r_[seen, num_points + clutter * index + np.arange(clutter)]
        scale = size[rows] * np.r_[4 / local[:, 2], np.ones(clutter)] * np.exp(rng.normal(0, 0.05, len(rows)))
        turned = angle[rows] + rng.normal(0, 0.05, len(rows))
        cos, sin = scale * np.cos(turned), scale * np.sin(turned)
        keypoints = np.c_[xy, cos, -sin, sin, cos].astype("f4")
        descriptors = sift_like(appearance[rows] + 0.2 * rng.normal(size=(len(rows), 128)))
        point_ids = np.r_[seen + seed * 10**7, np.full(clutter, -1)]
        order = rng.permutation(len(rows))
        name = f"{prefix}{index:04d}.jpg"
        views.append(View(name, keypoints[order], descriptors[order], point_ids[order], pose=pose))
    return views


def true_matches(view1, view2):
    ids, index1, index2 = np.intersect1d(view1.point_ids, view2.point_ids, return_indices=True)
    return np.c_[index1, index2][ids >= 0].astype("u4")


def _schema(layout):
    age = LAYOUTS.index(layout)
    array = "rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB"
    key = "INTEGER PRIMARY KEY NOT NULL"
    old_priors = "".join(f", prior_{name} REAL" for name in ("qw", "qx", "qy", "qz", "tx", "ty", "tz"))
    tables = {
        "cameras": f"camera_id {key}, model INTEGER NOT NULL, width INTEGER NOT NULL, "
        "height INTEGER NOT NULL, params BLOB, prior_focal_length INTEGER NOT NULL",
        "images": f"image_id {key}, name TEXT NOT NULL UNIQUE, camera_id INTEGER NOT NULL"
        + old_priors * (age == 0),
        "keypoints": f"image_id {key}, {array}",
        "descriptors": f"image_id {key}, {'type INTEGER NOT NULL DEFAULT 0, ' * (age >= 3)}{array}",
        "matches": f"pair_id {key}, {array}",
        "two_view_geometries": f"pair_id {key}, {array}, config INTEGER NOT NULL, F BLOB, E BLOB, H BLOB, "
        "qvec BLOB, tvec BLOB" + ", camera1 BLOB, camera2 BLOB" * (age >= 4),
    }
    if age in (1, 2):
        tables["pose_priors"] = (
            f"image_id {key}, position BLOB, coordinate_system INTEGER NOT NULL, position_covariance BLOB"
        )
    if age >= 3:
        tables["pose_priors"] = (
            f"pose_prior_id {key}, corr_data_id INTEGER, corr_sensor_id INTEGER, corr_sensor_type INTEGER, "
            "position BLOB, position_covariance BLOB, gravity BLOB, coordinate_system INTEGER NOT NULL"
        )
    if age >= 2:
        tables["rigs"] = f"rig_id {key}, ref_sensor_id INTEGER, ref_sensor_type INTEGER"
        tables["rig_sensors"] = "rig_id INTEGER, sensor_id INTEGER, sensor_type INTEGER, sensor_from_rig BLOB"
        tables["frames"] = f"frame_id {key}, rig_id INTEGER"
        tables["frame_data"] = "frame_id INTEGER, data_id INTEGER, sensor_id INTEGER, sensor_type INTEGER"
    version = (3800, 3900, 3900, 4000400, 4020100)[age]
    statements = [f"CREATE TABLE {name} ({columns})" for name, columns in tables.items()]
    return ";".join(["PRAGMA journal_mode = WAL", f"PRAGMA user_version = {version}", *statements])


def write_database(path, views, *, layout="4.2", calibrated=False):
    """A database with one SIMPLE_RADIAL camera, whose image ids count from 1 in the order of `views`."""
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(_schema(layout))
        params = np.array([FOCAL, WIDTH / 2, HEIGHT / 2, 0]).tobytes()
        db.execute("INSERT INTO cameras VALUES (1, 2, ?, ?, ?, ?)", (WIDTH, HEIGHT, params, calibrated))
        if LAYOUTS.index(layout) >= 2:
            db.execute("INSERT INTO rigs VALUES (1, 1, 0)")
    add_views(path, views, layout=layout)
    return path


def add_views(path, views, *, layout="4.2"):
    age = LAYOUTS.index(layout)
    with closing(sqlite3.connect(path)) as db, db:
        for view in views:
            image_id = db.execute("INSERT INTO images (name, camera_id) VALUES (?, 1)", [view.name]).lastrowid
            for table, array in ("keypoints", view.keypoints), ("descriptors", view.descriptors):
                if array is not None:
                    sql = f"INSERT INTO {table} (image_id, rows, cols, data) VALUES (?, ?, ?, ?)"
                    db.execute(sql, (image_id, *array.shape, array.tobytes()))
            if age >= 2:
                db.execute("INSERT INTO frames VALUES (?, 1)", [image_id])
                db.execute("INSERT INTO frame_data VALUES (?, ?, 1, 0)", [image_id, image_id])
            if view.position is None:
                continue
            blob = np.array(view.position, float).tobytes()
            if age == 0:
                sql = "UPDATE images SET prior_tx = ?, prior_ty = ?, prior_tz = ? WHERE image_id = ?"
                db.execute(sql, (*view.position, image_id))
            elif age < 3:
                db.execute("INSERT INTO pose_priors VALUES (?, ?, 0, NULL)", (image_id, blob))
            else:
                sql = "INSERT INTO pose_priors VALUES (NULL, ?, 1, 0, ?, NULL, NULL, 0)"
                db.execute(sql, (image_id, blob))


def query(path, sql, parameters=()):
    """Run and commit one statement; return its rows."""
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql, parameters).fetchall()


def import_matches(path, image_id1, image_id2, matches):
    row = (image_id1 * PAIR_BASE + image_id2, len(matches), np.asarray(matches, "u4").tobytes())
    query(path, "INSERT INTO matches VALUES (?, ?, 2, ?)", row)


def pair_tables(path):
    """Both pair tables, to compare byte for byte."""
    return [query(path, f"SELECT * FROM {t} ORDER BY pair_id") for t in ("matches", "two_view_geometries")]


def inliers(path):
    """{(image_id1, image_id2): (M, 2) inliers} of the pairs that have any."""
    rows = query(path, "SELECT pair_id, data FROM two_view_geometries WHERE rows > 0")
    return {divmod(key, PAIR_BASE): np.frombuffer(data, "u4").reshape(-1, 2) for key, data in rows}


def collection():
    """Two orbits and thirty unrelated photos."""
    strays = [view for seed in range(3, 33) for view in orbit(1, 100, seed=seed, prefix=f"stray{seed}/")]
    orbits = [orbit(45, 900, seed=seed, prefix=f"orbit{seed}/", clutter=30, reach=35) for seed in (1, 2)]
    return orbits[0] + strays + orbits[1]


def twinned_views():
    """Half of the points look like one other point."""
    views = orbit(2, 800)
    looks = random_appearance(np.random.default_rng(1), 200)
    for seed, view in enumerate(views):
        rows = np.flatnonzero((view.point_ids >= 0) & (view.point_ids < 400))
        noise = np.random.default_rng(seed).normal(0, 0.2, (len(rows), 128))
        view.descriptors[rows] = sift_like(looks[view.point_ids[rows] // 2] + noise)
    return views


def placeholder_views(names, positions=None):
    keypoints, descriptors = np.ones((1, 2), "f4"), np.ones((1, 128), "u1")
    positions = positions or [None] * len(names)
    return [View(n, keypoints, descriptors, None, p) for n, p in zip(names, positions, strict=True)]
