"""COLMAP's transitive pairs: neighbours of neighbours, in rounds."""

import logging
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from colmap_plugins.scene.pairs import ImageRows, stored_inliers
from colmap_plugins.types import Collection

logger = logging.getLogger(__name__)
_BLOCK_IMAGES = 256


def transitive_batches(collection: Collection, num_iterations: int) -> Iterator[np.ndarray]:
    """(K, 2) batches of image ids. Each round sees the links that the rounds before it stored."""
    images = ImageRows(sorted(collection.images))
    earlier = sparse.csr_array((len(images),) * 2, dtype=np.bool_)
    for _ in range(num_iterations):
        links = _read_links(collection, images)
        if not links.nnz:
            logger.warning("Transitive matching extends verified pairs, and %s has none.", collection.path)
        if links.nnz == earlier.nnz:
            return
        for start in range(0, len(images), _BLOCK_IMAGES):
            block = slice(start, start + _BLOCK_IMAGES)
            is_new = links[block] @ links > links[block] + earlier[block] @ earlier
            rows, columns = sparse.triu(is_new, start + 1).nonzero()
            yield images.image_ids[np.c_[start + rows, columns]]
        earlier = links


def _read_links(collection: Collection, images: ImageRows) -> sparse.csr_array:
    """The symmetric adjacency matrix of the linked pairs."""
    stored = stored_inliers(collection)
    nodes = images.of(stored[stored[:, 2] > 0, :2])
    links = sparse.csr_array((np.ones(len(nodes), np.bool_), tuple(nodes.T)), shape=(len(images),) * 2)
    return links + links.T
