"""Time `run` beside stock's three stages, from photos to a model, as whole processes.

`stock` is pycolmap's extraction, exhaustive matching and incremental mapper. `informed` is what a user who
knows COLMAP would pick: spatial pairs where there is GPS and sequential ones elsewhere, and the global
mapper. Ours is the median of three runs, and includes writing the report.
"""

import shutil
import subprocess
from statistics import geometric_mean, median

import pycolmap

from colmap_plugins.formats.pixels import Photo

from mapping import largest
from measuring import OURS, header, measure, processor, row
from scenes import parser
from scoring import describe_model, read_poses
from stock_stages import Stock, camera_flags

SCENES = [f"scenes/{name}" for name in ("castle", "temple", "bonsai", "seneca")]
SCENES += ["full-size/fountain", "full-size/seneca"]


def run(folder, workspace, *flags):
    shutil.rmtree(workspace, ignore_errors=True)
    words = "run", folder / "images", workspace, *camera_flags(folder), *flags
    return measure(*OURS, *words, stderr=subprocess.DEVNULL).seconds


def describe(folder, models, database):
    if not any(models.glob("[0-9]*")):
        return {"registered": "none"}
    poses = read_poses(path) if (path := folder / "poses.txt").exists() else None
    return describe_model(pycolmap.Reconstruction(largest(models)), database, poses)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=SCENES, help="folders within DATA")
    arguments.add_argument(
        "--patience", type=int, help="seconds after which one of stock's stages is stopped"
    )
    options = arguments.parse_args()
    stock, workspace, ratios = Stock(options), options.work / "workspace", []
    run(options.data / options.scenes[0], workspace)  # which may compile
    print(processor())
    header("Scene", "Stock, s", "Informed, s", "Ours, s", "Ratio", "To informed", "Registered", "auc_5")
    for scene in options.scenes:
        folder = options.data / scene
        has_gps = Photo(min((folder / "images").iterdir())).header().position
        ways = ("exhaustive", "incremental"), ("spatial" if has_gps else "sequential", "global")
        peers = [stock.mapped(scene, *way) for way in ways]
        seconds = median(run(folder, workspace) for _ in range(3))
        scores = [describe(folder, peer.output, stock.extracted(scene).output) for peer in peers]
        scores.append(describe(folder, workspace / "sparse", workspace / "database.db"))
        ratios.append([peer.seconds / seconds for peer in peers])
        row(
            scene,
            *(f"{'over ' * peer.is_stopped}{peer.seconds:,.0f}" for peer in peers),
            f"{seconds:.1f}",
            *(f"{'over ' * peer.is_stopped}{peer.seconds / seconds:.1f}x" for peer in peers),
            "; ".join(str(score["registered"]) for score in scores),
            "; ".join(f"{score['auc_5']:.3f}" for score in scores if "auc_5" in score),
        )
    print("\nGeometric means:", *(f"{geometric_mean(column):.1f}x" for column in zip(*ratios, strict=True)))


if __name__ == "__main__":
    main()
