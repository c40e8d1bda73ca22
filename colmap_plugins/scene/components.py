"""Connected components in NumPy. Importing SciPy's or NetworkX's would slow a small run by a third."""

import numpy as np


def merge_components(labels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Labels after adding (E, 2) edges. A label is its component's least node, so start from `arange`."""
    labels = labels.copy()
    while len(edges := np.sort(labels[edges], axis=1)) and (edges[:, 0] != edges[:, 1]).any():
        edges = edges[edges[:, 0] != edges[:, 1]]
        np.minimum.at(labels, edges[:, 1], edges[:, 0])
        while (labels != (parents := labels[labels])).any():
            labels = parents
    return labels
