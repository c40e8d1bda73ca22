"""COLMAP's kinds of pairs: sequential, exhaustive, spatial and transitive.

SciPy is imported where it is needed, since that takes longer than a small exhaustive run.
"""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from colmap_plugins.kernels.pairs import ImageRows, stored_inliers
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Collection, CountedSchedule, Demand, Image

logger = logging.getLogger(__name__)
_NUMBER = re.compile(r"[0-9]{1,100}")
# Images a side of a batch. Threads idle between batches, but a pruner learns only then.
_TILE, _LEARNING_TILE = 320, 96
_BLOCK_IMAGES = 256  # whose neighbours' neighbours are listed at once, which bounds the memory


def sequential_pairs(images: Sequence[Image], options: MatchOptions) -> np.ndarray:
    """(K, 2) image ids, some perhaps repeated, of images that are in name order."""
    if options.quadratic_overlap:
        offsets = 2 ** np.arange(min(options.overlap, len(images).bit_length()))
    else:
        offsets = 1 + np.arange(min(options.overlap, len(images)))
    first = np.arange(len(images))
    neighbors = np.c_[first.repeat(len(offsets)), np.add.outer(first, offsets).ravel()]
    neighbors = neighbors[neighbors[:, 1] < len(images)]
    if options.expand_rig_images:
        neighbors = _expand_to_frames(images, neighbors)
    return np.array([image.image_id for image in images])[neighbors]


def _expand_to_frames(images: Sequence[Image], neighbors: np.ndarray) -> np.ndarray:
    """Pair each image with the whole of its own frame, and of each neighbour's."""
    frames: dict[int | None, list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        if image.frame_id is not None:
            frames[image.frame_id].append(index)
    if all(len(frame) == 1 for frame in frames.values()):
        return neighbors
    pairs = [pair for frame in frames.values() for pair in itertools.combinations(frame, 2)]
    for index1, index2 in neighbors.tolist():
        image1, image2 = images[index1], images[index2]
        frame1, frame2 = (frames.get(image.frame_id, []) for image in (image1, image2))
        # Rig images are named by camera, and one camera's last image does not precede the next one's first.
        are_in_rig = frame1 and frame2 and len(frame1) + len(frame2) > 2
        if not (are_in_rig and image1.camera.camera_id != image2.camera.camera_id):
            pairs += [(index1, other) for other in frame2 or [index2]]
    return np.array(pairs)


def warn_of_unpadded_numbers(names: Sequence[str]) -> None:
    """Warn if the order of these sorted names is not that of the numbers in them."""
    for name1, name2 in itertools.pairwise(names):
        numbers1, numbers2 = (list(map(int, _NUMBER.findall(name))) for name in (name1, name2))
        if numbers1 > numbers2 and _NUMBER.split(name1) == _NUMBER.split(name2):
            logger.warning(
                "Sequential pairs follow COLMAP's bytewise name order, in which %s comes just before %s. "
                "Pad the numbers with zeros, or use --pairs auto, which reads them as numbers.",
                name1,
                name2,
            )
            return


def exhaustive_schedule(collection: Collection, options: MatchOptions) -> CountedSchedule:
    image_ids, tile = list(collection.images), _TILE
    if Demand.FAIR_SAMPLES in collection.demands:
        np.random.default_rng(options.seed).shuffle(image_ids)
        tile = _LEARNING_TILE
    return CountedSchedule(exhaustive_batches(image_ids, tile), len(image_ids) * (len(image_ids) - 1) // 2)


def exhaustive_batches(image_ids: Sequence[int], tile: int) -> Iterator[np.ndarray]:
    """(K, 2) batches that hold each pair once."""
    ids = np.asarray(image_ids, np.int64)
    for row, start1 in enumerate(range(0, len(ids), tile)):
        # Every other row runs backwards, and starts with the images that the last one left in memory.
        for start2 in range(start1, len(ids), tile)[:: -1 if row % 2 else 1]:
            first, second = np.mgrid[
                start1 : min(start1 + tile, len(ids)), start2 : min(start2 + tile, len(ids))
            ]
            yield np.c_[ids[first[first < second]], ids[second[first < second]]]


def spatial_pairs(images: Sequence[Image], options: MatchOptions) -> np.ndarray:
    """(K, 2) image ids, some perhaps repeated or reversed."""
    from scipy.spatial import KDTree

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


def transitive_batches(collection: Collection, num_iterations: int) -> Iterator[np.ndarray]:
    """(K, 2) batches of image ids. Each round sees the links that the rounds before it stored."""
    from scipy import sparse

    images = ImageRows(sorted(collection.images))
    earlier = sparse.csr_array((len(images),) * 2, dtype=np.bool_)
    for _ in range(num_iterations):
        stored = stored_inliers(collection)
        nodes = images.of(stored[stored[:, 2] > 0, :2])
        links = sparse.csr_array((np.ones(len(nodes), np.bool_), tuple(nodes.T)), shape=earlier.shape)
        links = links + links.T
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
