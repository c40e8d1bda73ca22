"""Comparing how two runs divide the same images, as Lou, Snavely and Gehrke do (MatchMiner, ECCV 2012)."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeAlias

import networkx as nx

from colmap_plugins.errors import InputError

#: Disjoint groups of images, or a graph, which stands for its connected components.
Partition: TypeAlias = nx.Graph | Iterable[Iterable[Hashable]]


def partition_entropy(partition: Partition) -> float:
    """The entropy of the group sizes, in nats: 0 for one group, log(n) for n lone images."""
    from scipy.stats import entropy  # slow to import, like scikit-learn, and needed only here

    return float(entropy(list(Counter(_labels(partition).values()).values())))


def normalized_mutual_information(partition1: Partition, partition2: Partition) -> float:
    """Mutual information over the larger entropy: 1 if the groups are equal, 0 if independent."""
    from sklearn.metrics import normalized_mutual_info_score

    labels1, labels2 = _labels(partition1), _labels(partition2)
    if unshared := labels1.keys() ^ labels2.keys():
        raise InputError(f"the partitions must hold the same images; only one has {min(map(str, unshared))}")
    in_same_order = [labels2[image] for image in labels1]
    return float(normalized_mutual_info_score([*labels1.values()], in_same_order, average_method="max"))


def _labels(partition: Partition) -> dict[Hashable, int]:
    groups = nx.connected_components(partition) if isinstance(partition, nx.Graph) else partition
    labels: dict[Hashable, int] = {}
    for label, group in enumerate(groups):
        for image in group:
            if labels.setdefault(image, label) != label:
                raise InputError(f"{image} is in two groups of one partition")
    return labels
