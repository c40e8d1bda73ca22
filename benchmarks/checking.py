"""What checking for look-alikes costs a `run`, and what it does beside stock on scenes that have them.

Times are of whole processes, and the least of `--runs`. Stock's model of a look-alike scene is then judged.
"""

import json
import shutil
import subprocess

import colmap_plugins as cp

from folds import REAL
from measuring import OURS, header, measure, processor, row
from photos_to_model import describe
from scenes import LARGE, SMALL, parser
from stock_stages import Stock, camera_flags

ORDINARY = [name for each in SMALL + LARGE if (name := f"scenes/{each}") not in REAL]


def run(options, scene, *flags):
    """The seconds, the verdict, and the largest model's scores."""
    folder, workspace, runs = options.data / scene, options.work / "workspace", []
    for _ in range(options.runs):
        shutil.rmtree(workspace, ignore_errors=True)
        words = "run", folder / "images", workspace, "--json", *camera_flags(folder), *flags
        runs.append(measure(*OURS, *words, stderr=subprocess.DEVNULL))
    scores = describe(folder, workspace / "sparse", workspace / "database.db")
    return min(each.seconds for each in runs), json.loads(runs[0].output)["mapping"], scores


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=[*ORDINARY, *REAL], help="folders within DATA")
    arguments.add_argument("--runs", type=int, default=2)
    options = arguments.parse_args()
    print(processor())
    header("Scene", "Keeping, s", "Default, s", "Registered", "auc_5", "Pairs set aside", "Doubts")
    for scene in (each for each in options.scenes if each not in REAL):
        seconds, summaries, scores = zip(
            run(options, scene, "--keep-lookalikes"), run(options, scene), strict=True
        )
        row(
            scene,
            *(f"{each:.1f}" for each in seconds),
            "; ".join(str(each["registered"]) for each in scores),
            "; ".join(f"{each['auc_5']:.3f}" for each in scores if "auc_5" in each),
            len(summaries[1]["removed_pairs"]),
            ", ".join(doubt["title"] for model in summaries[1]["models"] for doubt in model["doubts"])
            or "None",
        )
    header("Scene", "Stock, s", "Ours, s", "Ratio", "Verdict on stock's model")
    for scene in (each for each in options.scenes if each in REAL):
        stock = Stock(options)
        peer, seconds = stock.mapped(scene, "exhaustive", "incremental"), run(options, scene)[0]
        database, page = stock.matched(scene, "exhaustive").output, options.work / "stock.html"
        titles = [
            each.title for each in cp.write_report(database, page, model=peer.output, overwrite=True).findings
        ]
        row(
            scene,
            f"{peer.seconds:.1f}",
            f"{seconds:.1f}",
            f"{peer.seconds / seconds:.1f}x",
            ", ".join(titles),
        )


if __name__ == "__main__":
    main()
