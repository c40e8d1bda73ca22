"""MatchMiner's own parts where its paper tried them: mostly distractors, weak signatures and a tight budget.

The collection is synthetic. A scene's photos lie around a landmark, and link to those nearby. Their vectors
share a part that changes with the place, and each has a style, as do distractors, which link to nothing.
"""

import argparse

import networkx as nx
import numpy as np

import colmap_plugins as cp
from colmap_plugins.graph import normalized_mutual_information
from colmap_plugins.kernels.pairs import distinct_pairs, merge_components
from colmap_plugins.kernels.retrieval.neighbors import Vectors, find_neighbors
from colmap_plugins.pairing.miner import MinerParts

from measuring import header, row

SIZE, LENGTH, NUM_STYLES = 5000, 128, 40
SCENE_SIZES = 400, 200, 100, 100, 50, 50, 25, 25, 25, 25
REACH = 8  # photos along a scene, within which half of the pairs link
PARTS = {
    "MatchMiner": MinerParts(),
    "no feedback": MinerParts(relevance_feedback=False),
    "no rank distance": MinerParts(rank_distance=False),
    "no entropy": MinerParts(entropy=False),
}


def collection(seed, strength):
    """(N, D) vectors, and (N, N) which pairs link."""
    rng, links, start = np.random.default_rng(seed), np.zeros((SIZE, SIZE), np.bool_), 0
    styles = rng.normal(size=(NUM_STYLES, LENGTH))[rng.integers(NUM_STYLES, size=SIZE)]
    vectors = rng.normal(size=(SIZE, LENGTH)) + rng.exponential(0.25, (SIZE, 1)) * styles
    for size in SCENE_SIZES:
        own, gaps = slice(start, start + size), np.abs(np.subtract.outer(*[np.arange(size)] * 2))
        seen = (gaps <= REACH) @ rng.normal(size=(size, LENGTH)) / np.sqrt(2 * REACH + 1)
        vectors[own] += strength * (seen + 0.5 * rng.normal(size=LENGTH))
        links[own, own], start = np.triu((gaps <= REACH) & (rng.random(gaps.shape) < 0.5), 1), start + size
    order = rng.permutation(SIZE)
    return vectors[order].astype(np.float32), (links | links.T)[order][:, order]


def image_webs(vectors, links, budget):
    """The pairs of its first phase: those across components, by falling similarity."""
    found = find_neighbors(Vectors(vectors), 64, np.arange(SIZE))
    pairs = np.c_[found.queries.repeat(64), found.images.ravel()]
    pairs, labels = distinct_pairs(pairs[np.argsort(-found.similarities.ravel())]), np.arange(SIZE)
    tried = np.empty((0, 2), np.int64)
    while left := int(budget * SIZE) - len(tried):
        batch, pairs = np.split(pairs[np.ptp(labels[pairs], axis=1) > 0], [min(left, SIZE // 3)])
        tried, labels = np.r_[tried, batch], merge_components(labels, batch[links[*batch.T]])
    return tried


def graph_of(pairs):
    graph = nx.empty_graph(SIZE)
    graph.add_edges_from(pairs.tolist())
    return graph


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "--strength", type=float, default=0.45, help="of the scene in a vector; noise has 1"
    )
    arguments.add_argument("--budgets", nargs="+", type=float, default=[2, 3, 5])
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    collections = [collection(seed, options.strength) for seed in range(options.seeds)]
    header("Method", *(f"{what} at {budget:g}" for budget in options.budgets for what in ("NMI", "Largest")))
    for name, parts in (PARTS | {"Image Webs": None}).items():
        scores = np.zeros((len(options.budgets), 2))
        for vectors, links in collections:
            for score, budget in zip(scores, options.budgets, strict=True):
                if parts:
                    pairs = cp.mine_pairs(
                        vectors, lambda p, at=links: at[*p.T], budget=budget, parts=parts
                    ).pairs
                else:
                    pairs = image_webs(vectors, links, budget)
                found, truth = graph_of(pairs[links[*pairs.T]]), graph_of(np.argwhere(links))
                score += (
                    normalized_mutual_information(found, truth),
                    max(map(len, nx.connected_components(found))),
                )
        row(name, *(cell for nmi, size in scores / options.seeds for cell in (f"{nmi:.3f}", f"{size:.0f}")))


if __name__ == "__main__":
    main()
