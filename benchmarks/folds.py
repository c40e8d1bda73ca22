"""Run on scenes with look-alikes, with and without resolving them, and on controls that have none.

Names are shuffled. Draw 0 has every photo, and the others lack a quarter. `right` is the share of the pairs
of registered photos whose relative pose is within 10 degrees. A rendered scene's draw is also its seed.
"""

import logging
import shutil

import numpy as np
import pycolmap

import colmap_plugins as cp

import rendered
from measuring import header, row
from scenes import parser
from scoring import pose_errors, read_poses

REAL = "scenes/books", "scenes/street", "lookalikes/oats"


def shuffled(images, poses, folder, draw, is_whole):
    """Copies the photos, and returns their true poses by their new names."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "images").mkdir(parents=True)
    names, true = np.random.default_rng(draw).permutation(sorted(poses)), {}
    for number, name in enumerate(names[: len(names) * (4 if is_whole else 3) // 4]):
        shutil.copy(images / name, folder / f"images/{number}.jpg")
        true[f"{number}.jpg"] = poses[name].cam_from_world
    return true


def describe(summary, true):
    """The photos registered, the share that is right, and whether a fold is suspected."""
    model = pycolmap.Reconstruction(summary.models[0].path)
    found = {image.name: image.cam_from_world() for image in model.images.values()}
    right = np.mean(pose_errors(found, {name: true[name] for name in found}) < 10)
    is_suspected = any(finding.title == "Suspected fold" for finding in summary.verdict.findings)
    return f"{len(found)}/{len(true)}, {right:.2f}{', suspected' * is_suspected}"


def compare(name, folder, poses, work, draw, is_whole):
    true = shuffled(folder / "images", read_poses(folder / poses), work, draw, is_whole)
    resolved = cp.run(work / "images", work, progress=False).mapping
    kept = cp.map_images(work / "database.db", work / "kept", remove_lookalikes=False, progress=False)
    row(name, draw, describe(kept, true), describe(resolved, true), len(resolved.removed_pairs))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--draws", type=int, nargs="+", default=range(4))
    arguments.add_argument("--only", choices=["real", "rendered"])
    options = arguments.parse_args()
    logging.disable(logging.WARNING)
    header("Scene", "Draw", "With --keep-lookalikes", "By default", "Pairs set aside")
    work, scene = options.work / "folds", options.work / "rendered"
    for draw in options.draws:
        for name in REAL if options.only != "rendered" else ():
            compare(name, options.data / name, "unfolded-poses.txt", work, draw, is_whole=not draw)
        for kind in rendered.KINDS if options.only != "real" else ():
            for has_copies, name in (True, kind), (False, f"{kind}, control"):
                shutil.rmtree(scene, ignore_errors=True)
                rendered.render(scene, kind, draw, has_copies)
                compare(f"rendered {name}", scene, "poses.txt", work, draw, not (draw and has_copies))


if __name__ == "__main__":
    main()
