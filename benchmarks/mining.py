"""How well mined pairs recover the components of our own exhaustive run, with each part off in turn.

The scene is also run without GPS, and with names and ids shuffled. Cells are means over the seeds.
"""

from functools import partial
from unittest.mock import patch

import networkx as nx
import numpy as np

import colmap_plugins as cp
from colmap_plugins.graph import normalized_mutual_information
from colmap_plugins.pairing import mining_run
from colmap_plugins.pairing.miner import MinerParts

from measuring import header, row
from mining_baselines import ImageWebs, TopK
from scenes import Scenes, parser

BUDGETS = 3, 10
ALONE = {"pruner": "none", "deep_pass": False}
#: The miner's parts, and the options of `match`.
METHODS = {
    "default": ({}, {}),
    "no deep pass": ({}, {"deep_pass": False}),
    "neither it nor the pruner": ({}, ALONE),
    "nor feedback": ({"relevance_feedback": False}, ALONE),
    "nor rank distance": ({"rank_distance": False}, ALONE),
    "nor entropy": ({"entropy": False}, ALONE),
    "Image Webs": ({}, ALONE | {"plugins": [ImageWebs]}),
    "top-k": ({}, ALONE | {"plugins": [TopK]}),
}


def score(database, names, truth, parts, **options):
    """The NMI, the deep pass's tries, and the seconds."""
    with patch.object(mining_run, "MiningRun", partial(mining_run.MiningRun, parts=MinerParts(**parts))):
        summary = cp.match(database, progress=False, **options)
    graph = nx.relabel_nodes(cp.image_graph(database), names)
    return normalized_mutual_information(graph, truth), summary.num_deep_tries, summary.seconds


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scene", default="oxford")
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    scenes = Scenes(options)
    photos = scenes.photos(options.scene)
    truth = cp.image_graph(scenes.exhaustive(options.scene, photos))
    header("Order", "Method", *(f"NMI at {budget}" for budget in BUDGETS), "Deep tries", "Seconds")
    for shuffle in False, True:
        source, names = scenes.combine(options.scene, photos, shuffle=shuffle)
        for method in options.methods:
            parts, given = METHODS[method]
            runs = [
                [
                    score(scenes.fresh_copy(source), names, truth, parts, budget=budget, seed=seed, **given)
                    for budget in BUDGETS
                ]
                for seed in range(options.seeds)
            ]
            nmis, tries, seconds = np.mean(runs, axis=0).T
            order = "shuffled" if shuffle else "as named"
            row(order, method, *(f"{nmi:.3f}" for nmi in nmis), f"{tries[-1]:.0f}", f"{seconds[-1]:.1f}")


if __name__ == "__main__":
    main()
