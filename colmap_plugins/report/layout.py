"""Placing images on a plane, so that strongly linked ones lie close together."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from threadpoolctl import ThreadpoolController

from colmap_plugins.graph.links import Links

_LINKS_PER_IMAGE = 6  # weaker links are short cuts that would fold the drawing
_MAX_PIVOTS = 300  # distances to so many nodes fix the drawing's shape, at linear cost
_NUM_ITERATIONS = 40  # the drawing starts near its end, and then hardly moves


@ThreadpoolController().wrap(limits=1)  # on many small products, BLAS threads only spin
def lay_out(links: Links) -> np.ndarray:
    """(N, 2) positions. Components stand in rows, largest first, each with room for its images."""
    if not links.names:
        return np.empty((0, 2))
    links = links.select(links.ranks() <= _LINKS_PER_IMAGE)
    # A link of 15 inliers is four times as long as one of 4,000.
    lengths = links.matrix(links.inliers**-0.25)
    labels = csgraph.connected_components(lengths)[1]
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    members.sort(key=len, reverse=True)
    shapes = [_shape(lengths[nodes][:, nodes]) if len(nodes) > 1 else np.zeros((1, 2)) for nodes in members]
    boxes = [shape.max(axis=0) + 1 + 0.1 * math.sqrt(len(shape)) for shape in shapes]
    row_width = max(boxes[0][0], math.sqrt(1.8 * sum(width * height for width, height in boxes)))
    positions = np.empty((len(labels), 2))
    left = top = row_height = 0.0
    for nodes, shape, (width, height) in zip(members, shapes, boxes, strict=True):
        if left + width / 2 > row_width:
            left, top, row_height = 0.0, top + row_height, 0.0
        positions[nodes] = (shape + np.array([left, top])) * [1, -1]
        left, row_height = left + width, max(row_height, height)
    return positions


def _shape(lengths: sparse.csr_array) -> np.ndarray:
    """One component, lying flat, from the origin. Its area grows with its number of images.

    Pivot MDS (Brandes and Pich, 2006) starts stress majorization (Gansner, Koren and North, 2004).
    Only distances to the pivots count, which keeps the cost linear.
    """
    size = lengths.shape[0]
    random = np.random.default_rng(0)
    pivots = random.permutation(size)[:_MAX_PIVOTS]
    distances = csgraph.dijkstra(lengths, indices=pivots).T.astype(np.float32)  # (N, P)
    squares = distances**2 - (distances**2).mean(axis=0)
    vectors, values, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    start = vectors[:, :2] * np.sqrt(values[:2]) + random.normal(0, 0.01, (size, 2))
    points = (start[:, 0] + 1j * start[:, 1]).astype(np.complex64)
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    weights /= weights.sum(axis=1, keepdims=True)
    for _ in range(_NUM_ITERATIONS):
        offsets = points[:, None] - points[pivots]
        excess = 1 - distances / np.maximum(np.abs(offsets), 1e-6)
        points -= 0.8 * (weights * excess * offsets).sum(axis=1)  # a full step makes small graphs swing
    points -= points.mean()
    points *= np.exp(-0.5j * np.angle((points**2).sum()))
    shape = np.c_[points.real, points.imag]
    shape -= shape.min(axis=0)
    width, height = shape.max(axis=0)
    return shape * math.sqrt((size - 1) / (width * max(height, width / 3)))
