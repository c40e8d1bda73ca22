"""Small problems around promising images, from which a model may start.

Thinned tracks would not do. They make all pairs look alike, and the longest ones are those with least
parallax.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from colmap_plugins.mapping.scene import Scene, Tracks
from colmap_plugins.mapping.thinning import thin

_NUM_SEEDS = 6  # each costs a RANSAC for each neighbour, and COLMAP's own search follows if all fail
_NUM_NEIGHBORS = 14  # enough to hold one at a wide angle, and a model of COLMAP's least size
_NUM_SAMPLED = 400  # of the first image's tracks, so that a neighbour with a quarter of them can start


class Seed(NamedTuple):
    tracks: Tracks
    pairs: np.ndarray  # (K, 2) the first image with each neighbour, in COLMAP's order


def find_seeds(tracks: Tracks, scene: Scene, frames: np.ndarray, quota: int) -> Iterator[Seed]:
    """As in COLMAP, images with a known focal length come first, and then those with most matches."""
    counts = np.bincount(tracks.images, minlength=len(frames))
    has_prior = np.array([image.camera.has_prior_focal_length for image in scene.images]) & (counts > 0)
    for first in np.lexsort((-counts, ~has_prior))[: min(_NUM_SEEDS, np.count_nonzero(counts))].tolist():
        is_seen = np.zeros(len(tracks), np.bool_)
        is_seen[tracks.numbers[tracks.images == first]] = True
        shared = np.bincount(tracks.images[is_seen[tracks.numbers]], minlength=len(frames)) * (
            frames != frames[first]
        )
        neighbors = np.argsort(-shared, kind="stable")[: min(_NUM_NEIGHBORS, np.count_nonzero(shared))]
        is_near = np.isin(frames, frames[[first, *neighbors]])
        local = tracks.select(is_near[tracks.images])
        own = local.numbers[local.images == first]
        is_sampled = np.isin(local.numbers, own[:: max(len(own) // _NUM_SAMPLED, 1)])
        neighbors = neighbors[np.argsort(~has_prior[neighbors], kind="stable")]
        pairs = np.c_[np.full(len(neighbors), first), neighbors]
        if len(pairs):
            yield Seed(local.select(is_sampled | thin(local, scene, pairs, quota, is_near)), pairs)
