"""What adding photos to a model costs beside the first run, and how far it moves the cameras."""

import shutil
import subprocess

import numpy as np
import pycolmap

from measuring import OURS, header, measure, processor, row
from scenes import parser
from stock_stages import camera_flags


def run(images, workspace, flags):
    """The measurement, and the cameras' centres by name."""
    result = measure(*OURS, "run", images, workspace, "--json", *flags, stderr=subprocess.DEVNULL)
    posed = pycolmap.Reconstruction(workspace / "sparse/0").images.values()
    return result, {image.name: image.projection_center() for image in posed}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scene", default="scenes/seneca")
    arguments.add_argument("--count", type=int, default=10, help="the last so many photos come later")
    options = arguments.parse_args()
    scene, work = options.data / options.scene, options.work / "adding"
    shutil.rmtree(work, ignore_errors=True)
    (images := work / "images").mkdir(parents=True)
    photos, flags, runs = sorted((scene / "images").iterdir()), camera_flags(scene), []
    print(processor())
    header("Photos", "Registered", "Points", "Seconds", "Largest move of a camera", "Seconds by stage")
    for part in photos[: -options.count], photos[-options.count :], []:
        for photo in part:
            shutil.copy(photo, images)
        result, centres = run(images, work / "workspace", flags)
        moves = [np.linalg.norm(centres[name] - at) for name, at in runs[-1].items()] if runs else [0]
        runs.append(centres)
        stages = ", ".join(f"{stage} {time:.1f}" for stage, time in result.summary["seconds"].items())
        points = result.summary["models"][0]["num_points"]
        row(f"+{len(part)}", len(centres), points, f"{result.seconds:.1f}", f"{max(moves):.1g}", stages)


if __name__ == "__main__":
    main()
