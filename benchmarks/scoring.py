"""Judging matches, and the models built from them, against known poses."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.positions import Positions

CORRECT_PIXELS = 2.0


class Pose(NamedTuple):
    K: np.ndarray
    cam_from_world: pycolmap.Rigid3d


def read_poses(path):
    """From lines of: name fx fy cx cy, then the camera-from-world R by rows, and t."""
    poses = {}
    for name, *numbers in map(str.split, path.read_text().splitlines()):
        fx, fy, cx, cy, *rest = map(float, numbers)
        K = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        poses[name] = Pose(K, pycolmap.Rigid3d(np.c_[np.reshape(rest[:9], (3, 3)), rest[9:]]))
    return poses


def count_correct(pose1, pose2, points1, points2):
    """How many of these correspondences lie within CORRECT_PIXELS of the true epipolar geometry."""
    E = pycolmap.essential_matrix_from_pose(pose2.cam_from_world * pose1.cam_from_world.inverse())
    F = np.linalg.inv(pose2.K).T @ E @ np.linalg.inv(pose1.K)
    first, second = (np.c_[points[:, :2], np.ones(len(points))] for points in (points1, points2))
    gradients = np.c_[(first @ F.T)[:, :2], (second @ F)[:, :2]]
    residuals = np.einsum("ni,ij,nj->n", second, F, first)
    return int(np.count_nonzero(residuals**2 < CORRECT_PIXELS**2 * np.square(gradients).sum(axis=1)))


def score_edges(path, poses=None):
    """{(name1, name2): (inliers, correct ones or None)} for every linked pair."""
    edges = {}
    with Database(path) as database:
        images = database.images
        points = {i: database.read_features(i, with_descriptors=False).keypoints for i in images if poses}
        for first, second, *_ in (pair for pair in database.stored_pairs(min_rows=15) if pair.is_linked):
            inliers = database.read_geometry(first, second).inlier_matches
            names, correct = (images[first].name, images[second].name), None
            if poses:
                matched = points[first][inliers[:, 0]], points[second][inliers[:, 1]]
                correct = count_correct(*(poses[Path(name).name] for name in names), *matched)
            edges[tuple(sorted(names))] = len(inliers), correct
    return edges


def score_model(path, images, poses=None, *, seed=0, names=None):
    """Map a copy of a database, and describe the largest model. `names` undoes a shuffling."""
    with tempfile.TemporaryDirectory() as folder, Database(path) as database:
        database.connection.copy_to(Path(folder, "copy.db"))
        options = {"random_seed": seed, "extract_colors": False}
        models = pycolmap.incremental_mapping(Path(folder, "copy.db"), images, folder, options)
    model = max(models.values(), key=lambda model: model.num_reg_images())
    return {"models": len(models)} | describe_model(model, path, poses, names)


def describe_model(model, database, poses=None, names=None):
    """`points` counts those with three observations or more, and `all_points` the others too."""
    with Database(database) as opened:
        priors = dict(zip(opened.images, Positions.of(opened.images.values()).in_metres(), strict=True))
    posed = [image for image in model.images.values() if image.has_pose]
    tracks = [length for point in model.points3D.values() if (length := point.track.length()) >= 3]
    score = {
        "registered": len(posed),
        "points": len(tracks),
        "observations": sum(tracks),
        "all_points": model.num_points3D(),
        "error": model.compute_mean_reprojection_error(),
    }
    located = [image for image in posed if np.isfinite(priors[image.image_id]).all()]
    if len(located) >= 3:
        centers = np.array([image.projection_center() for image in located])
        gps = np.array([priors[image.image_id] for image in located])
        score["gps_metres"] = float(
            np.linalg.norm(pycolmap.estimate_sim3d(centers, gps) * centers - gps, axis=1).mean()
        )
    if poses:
        found = {
            Path((names or {}).get(image.name, image.name)).name: image.cam_from_world() for image in posed
        }
        score["auc_5"] = auc_5(found, {name: pose.cam_from_world for name, pose in poses.items()})
    return score


def auc_5(found, true):
    return float(np.nan_to_num(np.maximum(0, 1 - pose_errors(found, true) / 5)).mean())


def pose_errors(found, true):
    """For all pairs of the true poses, the larger of the errors in rotation and in direction, in degrees."""
    unknown, (first, second) = np.full((3, 4), np.nan), np.triu_indices(len(true), 1)
    motions = []
    for poses in found, true:
        matrices = np.array([poses[name].matrix() if name in poses else unknown for name in true])
        turns = matrices[second, :, :3] @ matrices[first, :, :3].transpose(0, 2, 1)
        steps = matrices[second, :, 3] - np.einsum("nij,nj->ni", turns, matrices[first, :, 3])
        motions.append((turns, steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-30)))
    (turns1, steps1), (turns2, steps2) = motions
    cosines = np.minimum((np.einsum("nij,nij->n", turns1, turns2) - 1) / 2, (steps1 * steps2).sum(axis=1))
    return np.degrees(np.arccos(cosines.clip(-1, 1)))
