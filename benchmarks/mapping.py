"""Map each scene with stock COLMAP from its own matches, and with us from ours, as whole processes.

`stock` is pycolmap.incremental_mapping with its defaults. `stock + centre` is that model after one more
bundle adjustment with a free principal point, which is what COLMAP's manual advises. `colmap` is `map
--mapper colmap`, and `fixed centre` is `map` without refining the principal point. With several seeds, a cell
is the median and then the worst run.
"""

import shutil
import subprocess
from statistics import geometric_mean, median

import pycolmap

from measuring import OURS, header, measure, processor, python, row
from scenes import Scenes, parser
from scoring import describe_model, read_poses

COLUMNS = {  # the format, and how to pick the worst
    "seconds": (".1f", median),
    "registered": (".0f", min),
    "all_points": (",.0f", min),
    "error": (".3f", max),
    "auc_5": (".3f", min),
    "gps_metres": (".2f", max),
}
FLAGS = {
    "ours": [],
    "fixed centre": ["--set", "refine_principal_point=false"],
    "colmap": ["--mapper", "colmap"],
}


def run(scenes, name, method, seed):
    images, output = scenes.root / name / "images", scenes.work / f"model-{name}-{method}"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    if method == "stock":
        database = scenes.fresh_copy(scenes.matched_by_stock(name))
        paths = ", ".join(repr(str(path)) for path in (database, images, output))
        timing = python(f"pycolmap.incremental_mapping({paths}, {{'random_seed': {seed}}})")
    elif method == "stock + centre":
        database, models = scenes.matched_by_stock(name), largest(scenes.work / f"model-{name}-stock")
        (output / "0").mkdir()
        timing = python(
            f"model = pycolmap.Reconstruction({str(models)!r}); "
            "pycolmap.bundle_adjustment(model, {'refine_principal_point': True, 'print_summary': False}); "
            f"model.update_point_3d_errors(); model.write({str(output / '0')!r})"
        )
    else:
        database = scenes.matched_by_us(name)
        words = "map", database, "--images", images, "--output", output, "--seed", seed, *FLAGS[method]
        timing = measure(*OURS, *words, stderr=subprocess.DEVNULL)
    if not any(output.glob("[0-9]*")):
        return {"seconds": timing.seconds, "registered": 0}
    poses = read_poses(path) if (path := scenes.root / name / "poses.txt").exists() else None
    return {"seconds": timing.seconds} | describe_model(
        pycolmap.Reconstruction(largest(output)), database, poses
    )


def largest(folder):
    return max(folder.glob("[0-9]*"), key=lambda path: pycolmap.Reconstruction(path).num_reg_images())


def cell(runs, column):
    if not (values := [score[column] for score in runs if column in score]):
        return ""
    layout, worst = COLUMNS[column]
    usual, bad = format(median(values), layout), format(worst(values), layout)
    return usual if usual == bad else f"{usual} ({bad})"


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--scenes", nargs="+", default=["fountain", "castle", "temple", "bonsai", "seneca"]
    )
    arguments.add_argument(
        "--methods", nargs="+", default=["stock", "stock + centre", "ours", "fixed centre"]
    )
    arguments.add_argument("--seeds", type=int, default=3, help="of ours")
    arguments.add_argument("--stock-seeds", type=int, default=1, help="of the others, which take minutes")
    options = arguments.parse_args()
    scenes, ratios = Scenes(options), []
    print(processor())
    run(scenes, options.scenes[0], "ours", 0)  # which may compile
    header("Scene", "Mapped by", *COLUMNS, "ratio")
    for name in options.scenes:
        seconds = {}
        for method in options.methods:
            if method == "stock + centre" and not any(scenes.work.glob(f"model-{name}-stock/[0-9]*")):
                continue
            seeds = range(options.seeds if method == "ours" else options.stock_seeds)
            runs = [run(scenes, name, method, seed) for seed in seeds]
            seconds[method] = median(score["seconds"] for score in runs)
            ratio = seconds["stock"] / seconds[method] if method in FLAGS and "stock" in seconds else None
            ratios += [ratio] * (method == "ours" and ratio is not None)
            row(name, method, *(cell(runs, column) for column in COLUMNS), f"{ratio:.1f}x" if ratio else "")
    if ratios:
        print(f"\nGeometric mean: {geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main()
