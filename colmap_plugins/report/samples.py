"""A few inlier matches of each link, to draw over its two photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from colmap_plugins.types import Image
from colmap_plugins.view_graph import ViewGraph

_MAX_MATCHES_PER_LINK = 40  # more lines would hide the photos that they are drawn over


class Samples(NamedTuple):
    points: np.ndarray  # (E, S, 2, 2) uint16: x and y in both upright images, as shares of their sides
    counts: np.ndarray  # (E,) how many of a link's S rows are matches; 0 if its rows are damaged


def sample_matches(
    views: ViewGraph, images: Sequence[Image], turns: np.ndarray, ends: np.ndarray, total: int
) -> Samples:
    """Up to `total` matches of the links between these (E, 2) indices into `images`."""
    size = int(np.clip(total // max(len(ends), 1), 1, _MAX_MATCHES_PER_LINK))
    features, counts = np.zeros((len(ends), size, 2), np.uint32), np.zeros(len(ends), int)
    sides: list[list[tuple[int, int]]] = [[] for _ in images]  # each image's links, and its side in them
    ids = np.array([image.image_id for image in images], np.int64)[ends]
    link_of = {pair: link for link, pair in enumerate(map(tuple, np.sort(ids, axis=1).tolist()))}
    chosen = views.select([pair in link_of for pair in map(tuple, views.pairs.tolist())])
    inliers = chosen.sample_inliers(size)
    for row, pair in enumerate(map(tuple, chosen.pairs.tolist())):
        link = link_of[pair]
        sample = inliers.of(row)[:, :: 1 if ids[link, 0] == pair[0] else -1]
        features[link, : len(sample)], counts[link] = sample, len(sample)
        for side in (0, 1) if len(sample) else ():
            sides[ends[link, side]].append((link, side))
    points = np.zeros((len(ends), size, 2, 2), "<u2")
    for image, own, num_turns in zip(images, sides, turns, strict=True):
        if not own:
            continue
        links, side = np.array(own).T
        if not len(keypoints := views.keypoints(image.image_id)):
            counts[links] = 0
            continue
        extent = np.maximum([image.camera.width, image.camera.height], 1)
        shares = np.clip(keypoints[features[links, :, side], :2] / extent, 0, 1)
        for _ in range(num_turns):
            shares = np.stack([shares[..., 1], 1 - shares[..., 0]], axis=-1)
        points[links, :, side] = shares * (2**16 - 1)
    return Samples(points, counts)
