"""COLMAP's spatial pairs: each image with its nearest neighbours by position."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from colmap_plugins.options import MatchOptions
from colmap_plugins.scene.positions import Positions
from colmap_plugins.types import Image

logger = logging.getLogger(__name__)


def spatial_pairs(images: Sequence[Image], options: MatchOptions) -> np.ndarray:
    """(K, 2) image ids, some perhaps repeated or reversed."""
    priors = Positions.of(images, unnamed_is_gps=options.spatial_is_gps)
    positions = priors.in_metres(ignore_z=options.spatial_ignore_z)
    is_located = priors.is_known
    image_ids, positions = np.array([image.image_id for image in images])[is_located], positions[is_located]
    if not is_located.all():
        logger.warning(
            "%d of %d images have no position, so no spatial pairs; --pairs auto links them by appearance.",
            len(images) - len(image_ids),
            len(images),
        )
    if len(image_ids) < 2:
        return np.empty((0, 2), np.int64)
    ranks = np.arange(min(options.spatial_max_num_neighbors + 1, len(image_ids)))  # 0 is the image itself
    distances, nearest = KDTree(positions).query(positions, len(ranks))
    is_paired = (distances <= options.spatial_max_distance) | (ranks <= options.spatial_min_num_neighbors)
    return image_ids[np.c_[np.nonzero(is_paired)[0], nearest[is_paired]]]
