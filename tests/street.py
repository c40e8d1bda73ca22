"""A walk along a wall on which one poster hangs twice, with the matches that a matcher would find."""

from itertools import combinations

import numpy as np
import pycolmap

from colmap_plugins.formats.database import Database
from colmap_plugins.types import Config, PairResult, TwoViewGeometry

import synthetic
from synthetic import FOCAL, HEIGHT, WIDTH

PERIOD = 9.0  # from one poster to the other; a photo spans about seven
_POSTER_POINTS = 900


def views(places, *, has_copy=True, seed=0):
    """From these places along the wall. A view's `point_ids` are the same for both posters."""
    rng = np.random.default_rng(seed)
    poster = rng.uniform([-1.7, -1.5, -0.6], [1.7, 1.5, 0.6], (_POSTER_POINTS, 3))
    wall = rng.uniform([-6, -3, -0.6], [PERIOD + 6, 3, 0.6], (2600, 3))
    wall = wall[(np.abs((wall[:, 0] + PERIOD / 2) % PERIOD - PERIOD / 2) > 1.7) | (np.abs(wall[:, 1]) > 1.5)]
    points = np.vstack([poster, poster + np.array([PERIOD, 0, 0]), wall])
    ids = np.arange(len(points))
    ids[_POSTER_POINTS : 2 * _POSTER_POINTS] -= _POSTER_POINTS * has_copy
    found = []
    for number, place in zip(rng.permutation(len(places)), places, strict=True):
        center = np.array([place, 0, -6]) + rng.normal(0, [0.02, 0.3, 0.2])
        pose = synthetic.look_at(center, np.array([place, 0, 0]) + rng.normal(0, 0.2, 3))
        local = points @ pose[:, :3].T + pose[:, 3]
        pixels = (
            FOCAL * local[:, :2] / local[:, 2:] + [WIDTH / 2, HEIGHT / 2] + rng.normal(0, 0.3, (len(ids), 2))
        )
        seen = np.flatnonzero(
            ((pixels > 0) & (pixels < [WIDTH, HEIGHT])).all(axis=1) & (rng.random(len(ids)) < 0.9)
        )
        found.append(synthetic.View(f"{number}.jpg", pixels[seen].astype("f4"), None, ids[seen], pose=pose))
        found[-1].true_ids = seen
    return found


def write(path, views):
    """Each pair has its true matches or its false ones, whichever are more."""
    synthetic.write_database(path, views, calibrated=True)
    results = []
    for (a, first), (b, second) in combinations(enumerate(views, 1), 2):
        matches = synthetic.true_matches(first, second)
        is_true = first.true_ids[matches[:, 0]] == second.true_ids[matches[:, 1]]
        inliers = max(matches[is_true], matches[~is_true], key=len)
        results.append(PairResult(a, b, matches, TwoViewGeometry(Config.CALIBRATED, inliers)))
    with Database(path, write=True) as database:
        database.write_pairs(results)
    return path


def misfit(model, views):
    """The furthest that a camera is from its true place, once the model is aligned."""
    posed = [(image, view) for view in views if (image := model.find_image_with_name(view.name))]
    found = np.array([image.projection_center() for image, _ in posed])
    true = np.array([-view.pose[:, :3].T @ view.pose[:, 3] for _, view in posed])
    return np.linalg.norm(pycolmap.estimate_sim3d(found, true) * found - true, axis=1).max()
