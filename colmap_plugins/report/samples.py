"""A few inlier matches of each link, to draw over its two photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from colmap_plugins.types import Image
from colmap_plugins.view_graph import ViewGraph

_TOTAL_MATCHES = 450_000  # of four bytes each, so that they add under 2.5 MB to the page
_MAX_MATCHES_PER_LINK = 40  # more lines would hide the photos that they are drawn over


class Samples(NamedTuple):
    points: np.ndarray  # (E, S, 2, 2) uint8: x and y in both images, in 256ths of their sides
    counts: np.ndarray  # (E,) how many of a link's S rows are matches; 0 if its rows are damaged


def sample_matches(views: ViewGraph, images: Sequence[Image], ends: np.ndarray) -> Samples:
    """Sample the links between these (E, 2) indices into `images`, reading each blob once."""
    size = min(_MAX_MATCHES_PER_LINK, _TOTAL_MATCHES // max(len(ends), 1))
    features, counts = np.zeros((len(ends), size, 2), np.uint32), np.zeros(len(ends), int)
    sides: list[list[tuple[int, int]]] = [[] for _ in images]  # each image's links, and its side in them
    ids = np.array([image.image_id for image in images], np.int64)[ends]
    link_of = {pair: link for link, pair in enumerate(map(tuple, np.sort(ids, axis=1).tolist()))}
    for batch in views.select([pair in link_of for pair in map(tuple, views.pairs.tolist())]).batches():
        inliers = batch.inliers()
        for row, pair in enumerate(map(tuple, batch.pairs.tolist())):
            link, matches = link_of[pair], inliers.of(row)
            sample = matches[:: max(1, len(matches) // size), :: 1 if ids[link, 0] == pair[0] else -1][:size]
            features[link, : len(sample)], counts[link] = sample, len(sample)
            for side in (0, 1) if len(sample) else ():
                sides[ends[link, side]].append((link, side))
    points = np.zeros((len(ends), size, 2, 2), np.uint8)
    for image, own in zip(images, sides, strict=True):
        if not own:
            continue
        links, side = np.array(own).T
        if not len(keypoints := views.keypoints(image.image_id)):
            counts[links] = 0
            continue
        extent = np.maximum([image.camera.width, image.camera.height], 1)
        points[links, :, side] = np.clip(256 * keypoints[features[links, :, side], :2] / extent, 0, 255)
    return Samples(points, counts)
