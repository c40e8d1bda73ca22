"""The early stop and the learned pruner on all pairs of all scenes: their times, and the edges kept.

Then, on a random sample of the pairs, edges kept against time beside two simpler scores, and models trained
on one scene and used on the others. Prints tables and draws --plot.
"""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.similarity.describer import PairDescriber
from colmap_plugins.similarity.model import PrunerModel
from colmap_plugins.similarity.training import train_on_stored

from measuring import header, ours, row
from scenes import Scenes, parser

STRENGTHS = {"50 or more inliers": (50, np.inf), "30 to 49": (30, 50), "15 to 29": (15, 30)}
SAMPLE = 100_000


def read_inliers(path):
    with Database(path) as database:
        return {pair[:2]: pair.num_linking_inliers for pair in database.stored_pairs()}


def recalls(inliers, is_kept):
    return [f"{is_kept[(low <= inliers) & (inliers < high)].mean():.2%}" for low, high in STRENGTHS.values()]


def describe(collection, options, pairs, model):
    describer = PairDescriber(collection, options, model)
    return np.concatenate(list(describer.describe(pairs)))


def matching_seconds(scenes, source, names):
    """Seconds a pair on one thread, once its images are indexed."""
    stamps = []

    class Twice:
        @cp.hookimpl
        def schedule_pairs(self):
            for _ in range(2):
                yield names
                stamps.append(time.perf_counter())

    cp.match(scenes.fresh_copy(source), plugins=[Twice], rematch=True, threads=1, progress=False)
    return (stamps[1] - stamps[0]) / len(names)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--plot", type=Path, default=Path("pruning.png"))
    arguments.add_argument("--trained-on", default="oxford")
    options = arguments.parse_args()
    scenes = Scenes(options)
    source = scenes.combine("mixed", scenes.photos())[0]
    header("Flags", "Seconds", "Pairs matched", *(f"Edges kept, {name}" for name in STRENGTHS))
    full, whole, pruned = (scenes.fresh_copy(source, label) for label in ("full", "whole", "pruned"))
    for flags, path in (
        ("--set early_stop=false", full),
        ("--pruner none", whole),
        ("--pruner learned", pruned),
    ):
        run = ours(path, "--pairs", "exhaustive", *flags.split())
        truth, found = read_inliers(full), read_inliers(path)
        pairs, inliers = np.array(list(truth)), np.array(list(truth.values()))
        is_kept = np.array([bool(found.get(pair)) for pair in truth])
        row(f"`{flags}`", f"{run.seconds:.1f}", len(found), *recalls(inliers, is_kept))
    whole = full.replace(scenes.work / "exhaustive-mixed.db")

    chosen = np.sort(np.random.default_rng(1).permutation(len(pairs))[:SAMPLE])
    share, pairs, inliers = len(chosen) / len(pairs), pairs[chosen], inliers[chosen]
    costs = [
        matching_seconds(scenes, source, pairs[(inliers > 0) == links][::step])
        for links, step in ((0, 40), (1, 6))
    ]
    foreign = scenes.work / "foreign.model"
    cp.train_pruner(
        scenes.exhaustive(options.trained_on, scenes.photos(options.trained_on)), foreign, overwrite=True
    )
    settings = cp.MatchOptions(pairs="exhaustive", threads=1)
    with Database(whole) as database, threadpool_limits(1):
        collection = DatabaseCollection(database, 2**33)
        model, other = train_on_stored(collection, settings), PrunerModel.load(foreign)
        describer = PairDescriber(collection, settings, model)
        list(describer.describe(pairs[::20]))  # sketches every image
        start = time.perf_counter()
        rows = np.concatenate(list(describer.describe(pairs)))
        compared = time.perf_counter()
        scores, scored = model.score(rows), time.perf_counter()
        is_elsewhere = np.array(
            [
                not any(database.images[i].name.startswith(options.trained_on) for i in p)
                for p in pairs.tolist()
            ]
        )
        passes = other.score(describe(collection, settings, pairs[is_elsewhere], other)) >= other.threshold
    header("Score", "Seconds", *(f"Edges kept, {name}" for name in STRENGTHS))
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, deadline = figure.subplots(), None
    contenders = {
        "forest": (scores, scored - start),
        "count of cheap matches": (rows[:, 0, -2], compared - start),
        "retrieval score": (rows[:, 0, -1], 0),
    }
    for name, (values, screening) in contenders.items():
        order = np.argsort(-values, kind="stable")
        seconds = (screening + np.cumsum(np.take(costs, inliers[order] > 0))) / share
        deadline = deadline or seconds[np.count_nonzero(scores >= model.threshold) - 1]
        row(name, f"{deadline:.0f}", *recalls(inliers[order], seconds <= deadline))
        axes.plot(seconds[::20], (np.cumsum(inliers[order] >= 50) / np.sum(inliers >= 50))[::20], label=name)
    axes.set(
        xlabel="seconds on one core, for all pairs",
        ylabel="edges of 50 or more inliers kept",
        ylim=(0.8, 1.003),
    )
    axes.legend()
    figure.savefig(options.plot, dpi=90)
    header("Model trained on", "Failed pairs rejected", *(f"Edges kept, {name}" for name in STRENGTHS))
    row(
        options.trained_on,
        f"{1 - passes[inliers[is_elsewhere] == 0].mean():.1%}",
        *recalls(inliers[is_elsewhere], passes),
    )


if __name__ == "__main__":
    main()
