"""How much memory features may take, and an order of pairs that loads each image few times."""

import math

import cachetools
import numpy as np

from colmap_plugins.machine import available_memory
from colmap_plugins.options import MatchOptions, parse_size
from colmap_plugins.types import Features

DEFAULT_SHARE = 0.35  # of the memory at hand; the rest is for the interpreter, the schedule and the workers
_DERIVED_BYTES_PER_FEATURE = 290  # twelve hash tables of 20 bytes, their offsets, and a keypoint frame
_SKETCHED_FEATURES, _BYTES_PER_SKETCHED_FEATURE = 4096, 168  # the pruner's larger sketch, in six tables
BYTES_PER_IMAGE = 4096  # Python's objects, so that images without features count too
# So few fit in this many bytes, with all that is derived.
_FEW_FEATURES, _BYTES_FOR_FEW_FEATURES = 50_000, 2**27


def cache_limit(options: MatchOptions, num_features: float = math.inf) -> int:
    if options.memory is not None:
        return parse_size(options.memory)
    if num_features < _FEW_FEATURES:  # asking the system would take a noticeable part of such a run
        return _BYTES_FOR_FEW_FEATURES
    return int(DEFAULT_SHARE * available_memory())


def footprint(features: Features) -> int:
    """The bytes that an image takes once the built-in stages have indexed it."""
    size = BYTES_PER_IMAGE + features.keypoints.nbytes
    if (descriptors := features.descriptors) is not None:
        size += descriptors.nbytes + len(features) * _DERIVED_BYTES_PER_FEATURE
        size += min(len(features), _SKETCHED_FEATURES) * _BYTES_PER_SKETCHED_FEATURE
        size += 0 if descriptors.dtype == np.uint8 else descriptors.size  # and a copy in bytes
    return size


def feature_cache(limit: int) -> cachetools.LRUCache:
    """A cache of `Features`, which holds one pair even if that exceeds `limit`."""
    return cachetools.LRUCache(limit, lambda features: min(footprint(features), limit // 2))


def order_for_cache(pairs: np.ndarray, capacity: int) -> np.ndarray:
    """An order of (K, 2) pairs in which any stretch has few images: Morton's, which suits any cache.

    If the images are more than `capacity`, they are first numbered so that partners lie close.
    """
    image_ids, nodes = np.unique(pairs, return_inverse=True)
    nodes = nodes.reshape(-1, 2)
    if len(image_ids) > capacity:
        from scipy import sparse

        graph = sparse.csr_array((np.ones(len(nodes)), tuple(nodes.T)), shape=(len(image_ids),) * 2)
        nodes = np.sort(np.argsort(sparse.csgraph.reverse_cuthill_mckee(graph))[nodes], axis=1)
    numbers = np.arange(len(image_ids))
    spread = sum(((numbers >> bit & 1) << 2 * bit for bit in range(len(numbers).bit_length())), 0 * numbers)
    return np.argsort(spread[nodes[:, 0]] << 1 | spread[nodes[:, 1]], kind="stable")
