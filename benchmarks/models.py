"""Match each scene with stock COLMAP and with us, map the results, and score matches and models.

Each cell is the median over the seeds, of the matcher and the mapper alike, then the worst run.
"""

import time
from statistics import median

from measuring import header, ours, row, stock
from scenes import Scenes, parser
from scoring import read_poses, score_edges, score_model

COLUMNS = {  # the format, and how to pick the worst
    "correct": (",.0f", min),
    "precision": (".3f", min),
    "registered": (".0f", min),
    "models": (".0f", max),
    "points": (",.0f", min),
    "observations": (",.0f", min),
    "auc_5": (".3f", min),
    "gps_metres": (".2f", max),
    "matching_s": (".1f", max),
    "mapping_s": (".0f", max),
}


def run(scenes, name, method, seed):
    database = scenes.fresh_copy(scenes.features(name), f"{name}-{method}")
    if method == "stock":
        timing = stock(
            "match_exhaustive", database, f"verification_options={{'ransac': {{'random_seed': {seed}}}}}"
        )
    else:
        timing = ours(database, "--pairs", method, "--seed", seed)
    path = scenes.root / name / "poses.txt"
    poses, start = read_poses(path) if path.exists() else None, time.perf_counter()
    score = score_model(database, scenes.root / name / "images", poses, seed=seed)
    score |= {"matching_s": timing.seconds, "mapping_s": time.perf_counter() - start}
    if poses:
        inliers, score["correct"] = map(sum, zip(*score_edges(database, poses).values(), strict=True))
        score["precision"] = score["correct"] / inliers
    return score


def cell(runs, column):
    if column not in runs[0]:
        return ""
    layout, worst = COLUMNS[column]
    usual, bad = (format(pick([score[column] for score in runs]), layout) for pick in (median, worst))
    return usual if usual == bad or column.endswith("_s") else f"{usual} ({bad})"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scenes", nargs="+", default=["fountain", "castle", "sacre-coeur", "temple"])
    arguments.add_argument(
        "--methods", nargs="+", default=["stock", "exhaustive"], help="stock, or a --pairs"
    )
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    scenes = Scenes(options)
    header("Scene", "Matched by", *COLUMNS)
    for name in options.scenes:
        for method in options.methods:
            runs = [run(scenes, name, method, seed) for seed in range(options.seeds)]
            row(name, method, *(cell(runs, column) for column in COLUMNS))


if __name__ == "__main__":
    main()
