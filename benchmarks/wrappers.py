"""Replay the commands of nerfstudio, gaussian-splatting and instant-ngp, on COLMAP and through us.

It needs a `colmap` on PATH. Nothing uses a GPU, and nerfstudio matches sequentially, as it does for video,
since its vocabulary tree would have to be downloaded.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pycolmap

from colmap_plugins.cli.demo_scene import render_scene

from measuring import OURS, header, measure, processor, row
from scenes import parser
from scoring import pose_errors

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from callers import CALLERS


def on_processor(commands):
    commands = re.sub(r"--VocabTree.*", "", commands).replace("vocab_tree_matcher", "sequential_matcher")
    commands = re.sub(r"--Sift\w+\.use_gpu \d", "", commands)
    commands = commands.replace("feature_extractor", "feature_extractor --SiftExtraction.use_gpu 0")
    return commands.replace("_matcher", "_matcher --SiftMatching.use_gpu 0")


def replay(commands, images, folder, variables):
    """The seconds, the files, and the model."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "sparse").mkdir(parents=True)
    (folder / "photos").symlink_to(images.absolute())
    run = measure("sh", "-ec", commands, cwd=folder, env=os.environ | variables, stderr=subprocess.DEVNULL)
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    return run.seconds, files, pycolmap.Reconstruction(folder / "sparse/0")


def poses_of(model):
    return {image.name: image.cam_from_world() for image in model.images.values()}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scene", help="such as scenes/fountain; by default six rendered photos")
    arguments.add_argument(
        "--callers", nargs="+", default=["nerfstudio", "gaussian-splatting", "instant-ngp"]
    )
    options = arguments.parse_args()
    work = options.work / "wrappers"
    images = options.data / options.scene / "images" if options.scene else work / "rendered"
    if not options.scene:
        render_scene(images, 6, seed=7)
    measure(*OURS, "shim", work / "shim", "--overwrite", stderr=subprocess.DEVNULL)
    shimmed = {"PATH": os.pathsep.join([str(work / "shim"), os.environ["PATH"]])}
    print(processor())
    figures = "Seconds", "Ratio", "Registered", "Points", "Degrees from COLMAP's poses"
    header("Caller", "Run by", *figures, "Files that it lacks", "Further files")
    for name in options.callers:
        commands, stock = on_processor(CALLERS[name][0]), None
        for engine, variables in {
            "COLMAP": {},
            "us, beside COLMAP": shimmed,
            "us alone": shimmed | {"COLMAP_PLUGINS_COLMAP": "pycolmap"},
        }.items():
            seconds, files, model = result = replay(commands, images, work / "scene", variables)
            stock = stock or result
            degrees = np.nanmedian(pose_errors(poses_of(model), poses_of(stock[2])))
            differences = (
                sorted({Path(each).name for each in part}) for part in (stock[1] - files, files - stock[1])
            )
            counts = model.num_reg_images(), model.num_points3D()
            row(
                name,
                engine,
                f"{seconds:.1f}",
                f"{stock[0] / seconds:.1f}x",
                *counts,
                f"{degrees:.2f}",
                *map(", ".join, differences),
            )


if __name__ == "__main__":
    main()
