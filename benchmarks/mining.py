"""How well mined pairs recover the components of our own exhaustive run, against budget and time.

Runs on all scenes in one database and on one scene alone, each also without GPS and with names and ids
shuffled. Prints a table and draws --plot.
"""

import time
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

import colmap_plugins as cp
from colmap_plugins.formats.database import Database
from colmap_plugins.graph import normalized_mutual_information
from colmap_plugins.kernels.retrieval.index import RetrievalIndex
from colmap_plugins.pairing.miner import MAX_RANK_DISTANCE, MinerParts
from colmap_plugins.pairing.mining_run import MiningRun
from colmap_plugins.pipeline.collection import DatabaseCollection

from measuring import header, row
from mining_baselines import ImageWebs, TopK
from scenes import Scenes, parser

BUDGETS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10)


class MinedPairs:
    """The built-in miner, without the parts that are switched off."""

    def __init__(self, **parts):
        self.parts = MinerParts(**parts)

    @cp.hookimpl
    def schedule_pairs(self, collection, options):
        return MiningRun(collection, options, self.parts).schedule()


METHODS = {
    "default": (MinedPairs(), "auto"),
    "no pruner": (MinedPairs(), "none"),
    "no pruner, no feedback": (MinedPairs(relevance_feedback=False), "none"),
    "no pruner, no rank distance": (MinedPairs(rank_distance=False), "none"),
    "no pruner, no entropy": (MinedPairs(entropy=False), "none"),
    "Image Webs": (ImageWebs(), "none"),
    "top-k": (TopK(), "none"),
}


class Trace:
    """The pairs matched, in the schedule's order, and how many were done when."""

    def __init__(self):
        self.pairs, self.counts, self.seconds, self.start = [], [0], [0.0], time.perf_counter()

    @cp.hookimpl
    def batch_finished(self, outcomes, collection):
        tried = (outcome for outcome in outcomes if outcome.status == "matched")
        self.pairs += [(collection.images[a].name, collection.images[b].name, n) for a, b, _, n in tried]
        self.counts.append(len(self.pairs))
        self.seconds.append(time.perf_counter() - self.start)


def curve(trace, names, truth):
    """(budgets, 3): seconds, NMI and the largest component. A budget only cuts the schedule short."""
    points = []
    for budget in BUDGETS:
        graph = nx.empty_graph(names.values())
        graph.add_edges_from((names[a], names[b]) for a, b, n in trace.pairs[: budget * len(names)] if n)
        seconds = np.interp(budget * len(names), trace.counts, trace.seconds)
        largest = max(map(len, nx.connected_components(graph)))
        points.append((seconds, normalized_mutual_information(graph, truth), largest))
    return np.array(points), graph


def lost_to_rank_distance(path, truth):
    """The share of true edges beyond the cut, and of those with an end that has at most ten edges."""
    with Database(path) as database:
        signatures = RetrievalIndex.of(DatabaseCollection(database, 2**28), cp.MatchOptions()).signatures
        rows = {image.name: row for row, image in enumerate(database.images.values())}
    everyone = np.arange(len(rows))
    ranks = np.argsort(np.argsort(-signatures.block(everyone, everyone), axis=1), axis=1).clip(1)
    a, b = np.array([(rows[a], rows[b]) for a, b in truth.edges]).T
    is_lost = 2 * ranks[a, b] * ranks[b, a] / (ranks[a, b] + ranks[b, a]) > MAX_RANK_DISTANCE
    is_sparse = [min(truth.degree[a], truth.degree[b]) <= 10 for a, b in truth.edges]
    return is_lost.mean(), is_lost[is_sparse].mean()


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--alone", default="oxford")
    arguments.add_argument("--plot", type=Path, default=Path("mining.png"))
    options = arguments.parse_args()
    scenes, figure, notes = Scenes(options), Figure(figsize=(13, 11), layout="constrained"), []
    axes = iter(figure.subplots(4, 4))
    header(
        "Collection",
        "Method",
        "NMI at budget 3",
        "At 10",
        "Largest component",
        "Cross-scene edges",
        "Seconds",
    )
    for label, photos in ("mixed", scenes.photos()), (options.alone, scenes.photos(options.alone)):
        reference = scenes.exhaustive(label, photos)
        truth = cp.image_graph(reference)
        notes.append("{}: rank distance cuts {:.1%} of edges; {:.1%} of those of sparse images".format(
            label, *lost_to_rank_distance(reference, truth)))  # fmt: skip
        for shuffle in (False, True):
            source, names = scenes.combine(label, photos, shuffle=shuffle)
            title, panels = label + ", shuffled" * shuffle, next(axes)
            for method, (plugin, pruner) in METHODS.items():
                database, trace = scenes.fresh_copy(source), Trace()
                cp.match(database, budget=BUDGETS[-1], pruner=pruner, plugins=[plugin, trace], progress=False)
                points, graph = curve(trace, names, truth)
                crossing = sum(not scenes.show_one_place(*edge) for edge in graph.edges)
                nmi, largest = (f"{points[k, 1]:.3f}" for k in (2, -1)), int(points[-1, 2])
                row(title, method, *nmi, largest, crossing, f"{points[-1, 0]:.1f}")
                for panel, (x, column) in zip(
                    panels, [(BUDGETS, 1), (points[:, 0], 1), (BUDGETS, 2), (points[:, 0], 2)], strict=True
                ):
                    panel.plot(x, points[:, column], label=method)
                    panel.set(title=title, xlabel="pairs an image" if x is BUDGETS else "seconds")
                    panel.set_ylabel("NMI" if column == 1 else "largest component")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(options.plot, dpi=75)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
