"""How well a rendered survey meets its control points, and where that puts its cameras.

A camera flies a grid, looking down at a field with buildings. Marks are off by half a pixel.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import pyproj

import colmap_plugins as cp

from measuring import header, row
from rendered import FOCAL, HEIGHT, WIDTH, K, board, ground, paint, picture_of

ALTITUDE, METRES = 12.0, 5.0  # in the scene's units, and metres in one
CORNER = np.array([500_000, 5_400_000, 300])  # in UTM zone 32N
SPOTS = [(x, z) for x in (-12, 0, 12) for z in (-8, 0, 8)]


def flight(rng):
    boards = [ground(rng, (-26, 26), (-20, 20), 1.0)]
    for x, z in (np.array([-8, -6]) + 12 * np.array([k // 2, 0.7 * (k % 2)]) for k in range(4)):
        boards.append(board([x, -rng.uniform(1, 3), z + 3], [4, 0, 0], [0, 0, -3], paint(rng, 3, 2)))
    poses = []
    for line, z in enumerate(np.linspace(-10, 10, 6)):
        for x in np.linspace(-14, 14, 9):
            heading = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]) * [[(-1) ** line], [(-1) ** line], [1]]
            rotation = cv2.Rodrigues(rng.normal(0, 0.05, 3))[0] @ heading
            poses.append(np.c_[rotation, -rotation @ rng.normal([x, -ALTITUDE, z], 0.3)])
    return boards, poses


def surveyed(xyz):
    return CORNER + METRES * np.array([xyz[0], xyz[2], -xyz[1]])


def survey(folder, seed):
    """In ground pixels: the worst control point, the same left out, and the worst camera."""
    rng, lines = np.random.default_rng(seed), ["WGS84 UTM 32N"]
    boards, poses = flight(rng)
    for number, pose in enumerate(poses):
        cv2.imwrite(folder / (name := f"{number:03d}.jpg"), picture_of(boards, pose, rng))
        for x, z in SPOTS:
            *pixel, depth = K @ pose @ [x, 0, z, 1]
            pixel = np.divide(pixel, depth) - 0.5 + rng.normal(0, 0.5, 2)
            if ((pixel > 0) & (pixel < (WIDTH, HEIGHT))).all():
                lines.append(" ".join(map(str, [*surveyed([x, 0, z]), *pixel, name])))
    (folder / "gcp_list.txt").write_text("\n".join(lines))
    summary = cp.run(folder, folder / "run", gcp=folder / "gcp_list.txt", single_camera=True, progress=False)
    fit, model = summary.models[0].georeference, pycolmap.Reconstruction(summary.models[0].path)
    centres = [model.find_image_with_name(f"{k:03d}.jpg").projection_center() for k in range(len(poses))]
    found = pyproj.Transformer.from_crs(4326, 32632).transform(
        *pycolmap.GPSTransform().enu_to_ellipsoid(centres, *fit.origin).T
    )
    errors = (
        [point.error for point in fit.control_points],
        [point.error_left_out for point in fit.control_points],
        np.transpose(found) - [surveyed(-pose[:, 3] @ pose[:, :3]) for pose in poses],
    )
    return [np.linalg.norm(each, axis=1).max() / (METRES * ALTITUDE / FOCAL) for each in errors]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    header("Seed", "Worst point, ground pixels", "Left out of the fit", "Worst camera")
    for seed in range(arguments.parse_args().seeds):
        with tempfile.TemporaryDirectory() as folder:
            row(seed, *(f"{each:.2f}" for each in survey(Path(folder), seed)))


if __name__ == "__main__":
    main()
