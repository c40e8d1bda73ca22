"""Schedulers to compare MatchMiner with, as plugins, on the same image signatures."""

import networkx as nx
import numpy as np

import colmap_plugins as cp
from colmap_plugins.kernels.pairs import merge_components
from colmap_plugins.kernels.retrieval.index import RetrievalIndex
from colmap_plugins.kernels.retrieval.neighbors import find_neighbors


def retrieved_pairs(collection, options, count=64):
    """Distinct pairs of image numbers in rank order, and their similarities."""
    size = len(collection.images)
    found = find_neighbors(
        RetrievalIndex.of(collection, options).signatures, min(count, size - 1), np.arange(size)
    )
    pairs = np.sort(np.c_[np.tile(found.queries, found.images.shape[1]), found.images.T.ravel()], axis=1)
    first = np.sort(np.unique(pairs, axis=0, return_index=True)[1])
    return pairs[first], found.similarities.T.ravel()[first]


class TopK:
    """Every image's best, then every image's second best, and so on."""

    @cp.hookimpl
    def schedule_pairs(self, collection, options):
        ids = np.array(list(collection.images))
        pairs = ids[retrieved_pairs(collection, options)[0][: int(options.budget * len(ids))]]
        return np.array_split(pairs, 20)


class ImageWebs:
    """Heath et al., CVPR 2010: pairs across components by falling similarity, then by the Fiedler vector."""

    @cp.hookimpl
    def schedule_pairs(self, collection, options):
        ids = np.array(list(collection.images))
        pairs, similarities = retrieved_pairs(collection, options)
        pairs, labels = pairs[np.argsort(-similarities, kind="stable")], np.arange(len(ids))
        graph, left = nx.empty_graph(len(ids)), int(options.budget * len(ids))
        while left and len(pairs):
            chosen = np.flatnonzero(labels[pairs[:, 0]] != labels[pairs[:, 1]])
            if not len(chosen):
                fiedler = np.zeros(len(ids))
                for members in (list(each) for each in nx.connected_components(graph) if len(each) > 2):
                    part = graph.subgraph(members)
                    fiedler[list(part)] = nx.fiedler_vector(part, method="tracemin_lu", seed=0)
                chosen = np.argsort(-np.abs(np.diff(fiedler[pairs]).ravel()))
            chosen = chosen[: min(left, max(len(ids) // 3, 64))]
            links = pairs[chosen][[outcome.num_inliers > 0 for outcome in (yield ids[pairs[chosen]])]]
            graph.add_edges_from(links.tolist())
            labels = merge_components(labels, links)
            pairs = np.delete(pairs, chosen, axis=0)
            left = left - len(chosen)
