"""Choosing a few of a collection's features, and drawing random numbers in kernels."""

from collections import defaultdict

import numpy as np

from colmap_plugins.kernels import leaf
from colmap_plugins.kernels.frames import keypoint_frames
from colmap_plugins.types import Collection


def largest_features(keypoints: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` largest keypoints. Among equals the first win, as detectors sort by score."""
    if len(keypoints) <= count:
        return np.arange(len(keypoints))
    a, b, c, d = keypoint_frames(keypoints)[:, 2:].T
    areas = np.abs(a * d - b * c)
    least = np.partition(areas, -count)[-count]
    larger = np.flatnonzero(areas > least)
    return np.r_[larger, np.flatnonzero(areas == least)[: count - len(larger)]]


def sample_descriptors(
    collection: Collection, num_images: int, num_features: int, *, among: int = 2**31
) -> dict[tuple, np.ndarray]:
    """By kind of descriptor, about `num_features` of the `among` largest of about `num_images` images."""
    image_ids = [image.image_id for image in collection.images.values() if image.num_features]

    def draw(image_id: int) -> tuple[tuple | None, np.ndarray | None]:
        features = collection.features(image_id)
        rows = largest_features(features.keypoints, among)
        rows = rows[:: max(1, len(rows) // num_features)]
        return features.descriptor_kind, None if features.descriptors is None else features.descriptors[rows]

    samples = defaultdict(list)
    for kind, drawn in collection.on_threads(draw, image_ids[:: max(1, len(image_ids) // num_images)]):
        if kind and drawn is not None:
            samples[kind].append(drawn)
    return {kind: np.vstack(parts) for kind, parts in samples.items()}


@leaf
def random_below(state: np.ndarray, bound: int) -> int:
    """An integer below `bound`, from the high bits of Knuth's MMIX generator. `state` is (1,) uint64."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.intp((state[0] >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32)))
