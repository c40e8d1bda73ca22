"""Describing a collection's pairs to the pruner's model."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.hashing.hasher import TRAINING_SAMPLE, Hasher
from colmap_plugins.kernels.pairs import ImageRows
from colmap_plugins.kernels.retrieval.index import RetrievalIndex
from colmap_plugins.kernels.sampling import sample_descriptors
from colmap_plugins.machine import parallel_map
from colmap_plugins.options import MatchOptions
from colmap_plugins.similarity.model import PrunerModel
from colmap_plugins.similarity.sketch import Sketch, compare_sketches, make_sketch
from colmap_plugins.types import Collection, DescriptorType, Features

# Features in a sketch. Mining screens few pairs, in search of weak links, and can afford more.
_SKETCH_SIZE, _MINING_SKETCH_SIZE = 2048, 4096
_MAX_REJECTED, _MINING_MAX_REJECTED = 0.98, 0.96  # of failed pairs; weak links score like the best of them
_PAIRS_PER_TASK = 64  # at most; enough to make the cost of a task small


class PairDescriber:
    """Gives the `compare_sketches` rows of a collection's pairs."""

    def __init__(
        self, collection: Collection, options: MatchOptions, model: PrunerModel | None = None
    ) -> None:
        self._collection, self._threads = collection, options.num_threads
        index = RetrievalIndex.of(collection, options)
        self._signatures, self.kind = index.signatures, index.descriptor_kind
        self._rows = ImageRows(collection.images)
        is_mining = collection.is_mining
        self.max_rejected = _MINING_MAX_REJECTED if is_mining else _MAX_REJECTED
        if model is not None and model.descriptor_kind != self.kind:
            raise InputError(
                f"the pruner model is for {_describe(model.descriptor_kind)}, "
                f"but {collection.path} has {_describe(self.kind)}"
            )
        if model is not None:
            self.sketch_size, self.hasher = model.sketch_size, model.hasher
            return
        self.sketch_size = _MINING_SKETCH_SIZE if is_mining else _SKETCH_SIZE
        samples = sample_descriptors(collection, *TRAINING_SAMPLE, among=self.sketch_size)
        nothing = np.empty((0, self.kind[2] if self.kind else 1))
        self.hasher = Hasher.train(samples.get(self.kind or (), nothing), options.seed)

    def can_describe(self, pairs: np.ndarray) -> np.ndarray:
        return self._signatures.is_present[self._rows.of(pairs)].all(axis=1)

    def retrieval_scores(self, pairs: np.ndarray) -> np.ndarray:
        return self._signatures.of_pairs(self._rows.of(pairs))

    def describe(self, pairs: np.ndarray) -> Iterable[np.ndarray]:
        """The rows of (K, 2) image id pairs that it can describe, a few pairs at a time."""
        rows = self._rows.of(pairs)

        def compare(task: tuple[slice, dict[int, Features]]) -> np.ndarray:
            part, features = task
            sketches = {image_id: each.derive(self._sketch) for image_id, each in features.items()}
            both = [(sketches[first], sketches[second]) for first, second in pairs[part].tolist()]
            return compare_sketches(both, self._signatures.of_pairs(rows[part]))

        # Waiting tasks keep their images in memory, whatever the cache has dropped.
        size = int(np.clip(self._collection.capacity // (8 * self._threads), 1, _PAIRS_PER_TASK))
        parts = (slice(start, start + size) for start in range(0, len(pairs), size))
        tasks = (
            (part, {i: self._collection.features(i) for i in set(pairs[part].ravel().tolist())})
            for part in parts
        )
        return parallel_map(compare, tasks, self._threads)

    def _sketch(self, features: Features) -> Sketch:
        return make_sketch(features, self.hasher, self.sketch_size)


def _describe(kind: tuple | None) -> str:
    if kind is None:
        return "no descriptors"
    types = {each.value: each.name for each in DescriptorType}
    return (
        f"{types.get(kind[0], 'OTHER')} descriptors of {kind[2]} {'bytes' if kind[1] == '|u1' else 'floats'}"
    )
