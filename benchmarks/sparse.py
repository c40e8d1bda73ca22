"""Sparse captures: every so many photos of an orbit, matched and mapped by stock and by us.

All get the same features, which are ours. A photo is misplaced if its relative poses to the others are off by
over 5 degrees at the median. Without poses.txt, the truth is our model of the whole scene.
"""

import logging
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pycolmap

import colmap_plugins as cp

from measuring import header, row
from scenes import Scenes, parser
from scoring import pose_errors, read_poses

STRIDES = {"temple": (14, 18, 22), "bonsai": (10, 14, 18)}
MAX_ERROR = 5  # degrees
#: The options of `match` and of `map_images`, and what is replaced in the package.
METHODS = {
    "stock": None,
    "without the deep pass": ({"deep_pass": False}, {"deep_pass": False}, None),
    "default": ({}, {}, None),
}
ABLATIONS = {
    "default": ({}, {}, None),
    "no deep pass in `match`": ({"deep_pass": False}, {}, None),
    "the mapper does not ask": ({}, {"deep_pass": False}, None),
    "repeated textures are kept": ({}, {}, ("lookalikes.unfolding._is_torn", lambda *_: False)),
    "no lenient registration": ({}, {}, ("mapping.problem.Problem.is_lenient", False)),
    "loose photos are kept": ({}, {}, ("mapping.plugin.find_loose", lambda *_: np.False_)),
    "the deep walk takes one step": ({}, {}, ("refinement.outliers._ITERATIONS", 1)),
    "no deep walk": (
        {},
        {},
        ("refinement.outliers.mark_supported", lambda _, __, found: found._replace(strict=found.scores > 0)),
    ),
    "no refiner": ({"refiner": "none"}, {"deep_pass": False}, None),
}


def poses_of(model):
    return {image.name: image.cam_from_world() for image in model.images.values() if image.has_pose}


def true_poses(scenes, name):
    if (path := scenes.root / name / "poses.txt").exists():
        return {photo: pose.cam_from_world for photo, pose in read_poses(path).items()}
    if not (folder := scenes.work / f"whole-{name}").exists():
        cp.map_images(scenes.matched_by_us(name), folder, progress=False)
    return poses_of(pycolmap.Reconstruction(folder / "0"))


def extracted(scenes, name, stride, offset):
    if not (path := scenes.work / "sparse" / f"{name}-{stride}-{offset}" / "features.db").exists():
        (images := path.with_name("images")).mkdir(parents=True, exist_ok=True)
        for photo in sorted((scenes.root / name / "images").iterdir())[offset::stride]:
            shutil.copy(photo, images)
        cp.extract(images, path, single_camera=True, progress=False)
    return path


def reconstruct(features, method):
    """The largest model, or None."""
    shutil.rmtree(work := features.with_name("work"), ignore_errors=True)
    work.mkdir()
    database = Path(shutil.copy(features, work))
    if method is None:
        pycolmap.match_exhaustive(database, {"num_threads": 1})
        options = {"num_threads": 1, "random_seed": 0, "extract_colors": False}
        models = pycolmap.incremental_mapping(database, features.with_name("images"), work, options)
        return max(models.values(), key=lambda model: model.num_reg_images(), default=None)
    matching, mapping, replaced = method
    with patch(f"colmap_plugins.{replaced[0]}", replaced[1]) if replaced else nullcontext():
        cp.match(database, threads=1, progress=False, **matching)
        models = cp.map_images(database, work / "sparse", threads=1, progress=False, **mapping).models
    return pycolmap.Reconstruction(models[0].path) if models else None


def score(features, label, truth):
    """The photos, those registered and those misplaced, and the seconds."""
    start = time.perf_counter()
    model = reconstruct(features, (METHODS | ABLATIONS)[label])
    seconds, found = time.perf_counter() - start, poses_of(model) if model else {}
    errors = np.zeros((len(found), len(found)))
    if found:
        errors[np.triu_indices(len(found), 1)] = pose_errors(found, {name: truth[name] for name in found})
    num_misplaced = sum(np.median(np.delete(own, k)) > MAX_ERROR for k, own in enumerate(errors + errors.T))
    return len(list(features.with_name("images").iterdir())), len(found), num_misplaced, seconds


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--offsets", nargs="+", type=int, default=[0, 3, 7])
    arguments.add_argument("--methods", nargs="+", choices=METHODS | ABLATIONS, default=METHODS)
    arguments.add_argument("--ablations", dest="methods", action="store_const", const=ABLATIONS)
    options = arguments.parse_args()
    scenes = Scenes(options)
    logging.disable(logging.WARNING)
    header("Scene", "Method", "Photos", "In the largest model", "Misplaced", "Seconds on one thread")
    for name, strides in STRIDES.items():
        truth = true_poses(scenes, name)
        captures = [extracted(scenes, name, each, offset) for each in strides for offset in options.offsets]
        for label in options.methods:
            with ProcessPoolExecutor() as pool:
                totals = np.sum([*pool.map(partial(score, label=label, truth=truth), captures)], axis=0)
            row(name, label, *map(round, totals.tolist()))


if __name__ == "__main__":
    main()
