"""Databases of true matches, and ways to map them and judge the result."""

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.types import PairResult

import synthetic
from synthetic import FOCAL, HEIGHT, WIDTH, query


def linked(path, views, *, layout="4.2", own_cameras=False):
    """A database with the true matches as inliers."""
    synthetic.write_database(path, views, layout=layout)
    if own_cameras:
        query(
            path,
            "INSERT INTO cameras SELECT image_id + 1, model, width, height, params, 0 FROM cameras, images",
        )
        query(path, "UPDATE images SET camera_id = image_id + 1")
        query(path, "DELETE FROM frame_data")
    with Database(path, write=True) as database:
        matches = {
            (a + 1, b + 1): synthetic.true_matches(views[a], views[b])
            for b in range(len(views))
            for a in range(b)
        }
        geometries = {pair: cp.TwoViewGeometry(cp.Config.CALIBRATED, rows) for pair, rows in matches.items()}
        database.write_pairs([PairResult(*pair, None, geometry) for pair, geometry in geometries.items()])
    return path


def mapped(database, **options):
    summary = cp.map_images(database, database.with_name("sparse"), overwrite=True, **options)
    return summary, pycolmap.Reconstruction(summary.models[0].path)


def worst_rotation(model, views):
    """Degrees, relative to the first view."""
    found = [model.find_image_with_name(view.name).cam_from_world().rotation for view in views]
    true = [pycolmap.Rotation3d(view.pose[:, :3]) for view in views]
    return max(
        np.degrees((a * found[0].inverse()).angle_to(b * true[0].inverse()))
        for a, b in zip(found, true, strict=True)
    )


def cloud(count, shift=(0, 0), zooms=(), seed=0):
    """Views of a deep cloud that fills the frame, from cameras that roll. `zooms` scale the first ones."""
    rng, views = np.random.default_rng(seed), []
    points = rng.uniform(-2.5, 2.5, (1500, 3))
    for index in range(count):
        center = 6 * np.array([np.sin(0.15 * index), 0.3 * np.sin(index), -np.cos(0.15 * index)])
        pose = pycolmap.Rotation3d([0, 0, rng.normal(0, 0.4)]).matrix() @ synthetic.look_at(
            center, rng.normal(0, 0.5, 3)
        )
        local = points @ pose[:, :3].T + pose[:, 3]
        focal = FOCAL * (zooms[index] if index < len(zooms) else 1)
        xy = (
            focal * local[:, :2] / local[:, 2:]
            + [WIDTH / 2, HEIGHT / 2]
            + shift
            + rng.normal(0, 0.3, (len(points), 2))
        )
        seen = np.flatnonzero(((xy > 0) & (xy < [WIDTH, HEIGHT])).all(axis=1))
        views.append(synthetic.View(f"{index:04d}.jpg", xy[seen].astype("f4"), None, seen, pose=pose))
    return views


@pytest.fixture
def small(tmp_path):
    return linked(tmp_path / "d.db", cloud(6, shift=(12, -9)))
