"""`export` beside COLMAP's undistorter, on the model that `run` makes of each scene.

Times are of whole processes, and the least of `--runs`. Errors are mean reprojection errors in pixels.
"""

import shutil
import subprocess

import pycolmap

from measuring import OURS, header, measure, processor, row, script
from scenes import parser
from stock_stages import camera_flags

SCENES = ["scenes/sacre-coeur", "scenes/castle", "scenes/lund", "scenes/seneca", "full-size/seneca"]


def least_seconds(words, output, runs):
    seconds = []
    for _ in range(runs):
        shutil.rmtree(output, ignore_errors=True)
        seconds.append(measure(*words, stderr=subprocess.DEVNULL).seconds)
    return min(seconds)


def mean_error(folder):
    (model := pycolmap.Reconstruction(folder)).update_point_3d_errors()
    return f"{model.compute_mean_reprojection_error():.3f}"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=SCENES, help="folders within DATA")
    arguments.add_argument("--runs", type=int, default=2)
    options = arguments.parse_args()
    print(processor())
    header("Scene", "Stock, s", "Ours, s", "Ratio", "Model's error", "Export's error")
    for scene in options.scenes:
        images, output = options.data / scene / "images", options.work / "export"
        workspace = options.work / f"workspace-{scene.replace('/', '-')}"
        if not (model := workspace / "sparse/0").exists():
            measure(*OURS, "run", images, workspace, *camera_flags(images.parent), stderr=subprocess.DEVNULL)
        undistort = script(f"pycolmap.undistort_images(*{[*map(str, (output, model, images))]})")
        stock, ours = (
            least_seconds(words, output, options.runs)
            for words in (undistort, [*OURS, "export", workspace, output])
        )
        errors = mean_error(model), mean_error(output / "sparse/0")
        row(scene, f"{stock:.2f}", f"{ours:.2f}", f"{stock / ours:.1f}x", *errors)


if __name__ == "__main__":
    main()
