"""Map a synthetic survey and a synthetic loop, in part and whole, and compare the poses with the true ones.

Keypoints have half a pixel of noise and a lens with distortion, and one match in a hundred is wrong. auc_5 is
that of the first photos, whichever were mapped. Drift is the mean error of all mapped centres, in steps
between photos.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pycolmap
from scipy.spatial import KDTree

from measuring import OURS, header, measure, row
from scoring import auc_5

CAMERA = {"model": "SIMPLE_RADIAL", "width": 1600, "height": 1200}
TRUE_PARAMS, GUESSED_PARAMS = [1200, 800, 600, -0.05], [1230, 800, 600, 0]
NUM_NEIGHBORS = 24
CALIBRATED = pycolmap.TwoViewGeometryConfiguration.CALIBRATED
pycolmap.logging.minloglevel = 2


def survey(count, rng):
    """Strips of 40 photos from above, with 80% overlap along them and 60% across, over hills."""
    strip, step = np.divmod(np.arange(count), 40)
    centers = np.c_[np.where(strip % 2, 39 - step, step), 2.0 * strip, np.full(count, -4.5)]
    ground = rng.uniform([-4, -3], [43, 2.0 * strip[-1] + 3], (int(70 * 47 * (2 * strip[-1] + 6)), 2))
    heights = 0.5 * np.sin(0.7 * ground[:, 0]) * np.cos(0.5 * ground[:, 1]) + rng.normal(0, 0.1, len(ground))
    return centers, np.tile(np.eye(3), (count, 1, 1)), np.c_[ground, heights]


def loop(count, rng):
    """Once around a ring of walls, looking outwards."""
    radius, turns = count / (2 * np.pi), np.linspace(0, 2 * np.pi, count, endpoint=False)
    sin, cos, zero = np.sin(turns), np.cos(turns), np.zeros(count)
    rotations = np.array([[cos, zero, -sin], [zero, zero + 1, zero], [sin, zero, cos]]).transpose(2, 0, 1)
    angles, reach = rng.uniform(0, 2 * np.pi, 250 * count), radius + rng.uniform(4, 8, 250 * count)
    points = np.c_[reach * np.sin(angles), rng.uniform(-3, 3, len(angles)), reach * np.cos(angles)]
    return radius * rotations[:, 2], rotations, points


def write_database(path, centers, rotations, points, rng):
    """Returns the true poses by name."""
    camera, tree, poses, seen = pycolmap.Camera(**CAMERA, params=TRUE_PARAMS), KDTree(points), {}, []
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        database.write_camera(pycolmap.Camera(**CAMERA, params=GUESSED_PARAMS, has_prior_focal_length=True))
        for number, (center, rotation) in enumerate(zip(centers, rotations, strict=True)):
            rotation = pycolmap.Rotation3d(rng.normal(0, 0.03, 3)).matrix() @ rotation
            pose = pycolmap.Rigid3d(np.c_[rotation, -rotation @ (center + rng.normal(0, 0.1, 3))])
            near = np.sort(tree.query_ball_point(center, 11))
            local = pose * points[near]
            pixels = camera.img_from_cam(local) + rng.normal(0, 0.5, (len(near), 2))
            is_seen = ((pixels > 0) & (pixels < [camera.width, camera.height])).all(axis=1)
            is_seen &= (np.abs(local[:, 0]) < local[:, 2]) & (np.abs(local[:, 1]) < local[:, 2])
            is_seen &= rng.random(len(near)) < 0.7  # as a detector misses some
            image_id = database.write_image(pycolmap.Image(name=(name := f"{number:05d}.jpg"), camera_id=1))
            database.write_keypoints(image_id, pixels[is_seen].astype(np.float32))
            poses[name] = pose
            seen.append(near[is_seen])
        nearest = KDTree(centers).query(centers, NUM_NEIGHBORS + 1)[1][:, 1:]
        for a, b in sorted(
            {tuple(sorted((a, b))) for a, others in enumerate(nearest.tolist()) for b in others}
        ):
            matches = np.c_[np.intersect1d(seen[a], seen[b], return_indices=True)[1:]].astype(np.uint32)
            if len(matches) >= 15:
                wrong = np.flatnonzero(rng.random(len(matches)) < 0.01)
                matches[wrong, 1] = rng.permutation(matches[wrong, 1])
                geometry = pycolmap.TwoViewGeometry(config=CALIBRATED, inlier_matches=matches)
                database.write_two_view_geometry(a + 1, b + 1, geometry)
    return poses


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--photos", type=int, default=2000)
    arguments.add_argument("--part", type=int, default=200)
    arguments.add_argument("--without-colmap", action="store_true")
    options = arguments.parse_args()
    runs = [(options.part, "colmap")] * (not options.without_colmap) + [
        (options.part, "fast"),
        (options.photos, "fast"),
    ]
    header("Capture", "Photos", "Mapper", "Registered", "Seconds", "Peak GiB", "auc_5", "Drift")
    for capture in survey, loop:
        centers, rotations, points = capture(options.photos, np.random.default_rng(0))
        for count, mapper in runs:
            with tempfile.TemporaryDirectory() as folder:
                database, output = Path(folder, "d.db"), Path(folder, "sparse")
                true = write_database(
                    database, centers[:count], rotations[:count], points, np.random.default_rng(1)
                )
                timing = measure(
                    *OURS, "map", database, "-o", output, "--mapper", mapper, stderr=subprocess.DEVNULL
                )
                found = {
                    i.name: i.cam_from_world() for i in pycolmap.Reconstruction(output / "0").images.values()
                }
            ours, theirs = (
                np.array([poses[name].inverse().translation for name in found]) for poses in (found, true)
            )
            drift = np.linalg.norm(pycolmap.estimate_sim3d(ours, theirs) * ours - theirs, axis=1).mean()
            score = auc_5(found, dict(list(true.items())[: options.part]))
            cells = f"{timing.seconds:.1f}", f"{timing.peak_gib:.2f}", f"{score:.3f}", f"{drift:.3f}"
            row(capture.__name__, count, mapper, len(found), *cells)


if __name__ == "__main__":
    main()
