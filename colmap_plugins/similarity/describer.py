"""Describing a collection's pairs to the pruner's model."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.chunks import Chunk
from colmap_plugins.kernels.frame_trust import FrameConventions
from colmap_plugins.kernels.hashing.hasher import TRAINING_SAMPLE, Hasher
from colmap_plugins.kernels.pairs import ImageRows
from colmap_plugins.kernels.pinning import Pinned
from colmap_plugins.kernels.retrieval.index import RetrievalIndex
from colmap_plugins.kernels.sampling import sample_descriptors
from colmap_plugins.options import MatchOptions
from colmap_plugins.similarity.model import PrunerModel
from colmap_plugins.similarity.sketch import compare_sketches, make_sketch
from colmap_plugins.types import Collection, DescriptorType, Features

# Features in a sketch. Mining screens few pairs, in search of weak links, and can afford more.
_SKETCH_SIZE, _MINING_SKETCH_SIZE = 2048, 4096
_MAX_REJECTED, _MINING_MAX_REJECTED = 0.98, 0.96  # of failed pairs; weak links score like the best of them
_PAIRS_PER_TASK = 256  # at most; enough to make the cost of a task small


class PairDescriber:
    """Gives the `compare_sketches` rows of a collection's pairs."""

    def __init__(
        self, collection: Collection, options: MatchOptions, model: PrunerModel | None = None
    ) -> None:
        self._collection, self._threads = collection, options.num_threads
        index = RetrievalIndex.of(collection, options)
        self._signatures, self.kind = index.signatures, index.descriptor_kind
        self._rows, self._conventions = ImageRows(collection.images), FrameConventions.of(collection)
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

    def describe(
        self, pairs: np.ndarray, digest: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Iterable[np.ndarray]:
        """The rows of (K, 2) image id pairs that it can describe, or their `digest`, in parts."""

        def compare(part: np.ndarray) -> np.ndarray:
            chunk = Chunk.load(part, self._collection.features)
            return digest(
                compare_sketches(chunk.derive(self._sketch), chunk.pairs, self.retrieval_scores(part))
            )

        # A task keeps its images in memory, and several for each thread let all finish together.
        size = min(self._collection.capacity, len(pairs)) // (4 * self._threads)
        size = int(np.clip(size, 1, _PAIRS_PER_TASK))
        return self._collection.on_threads(
            compare, (pairs[at : at + size] for at in range(0, len(pairs), size))
        )

    def _sketch(self, features: Features) -> Pinned:
        return make_sketch(features, features.derive(self._conventions.frames), self.hasher, self.sketch_size)


def _describe(kind: tuple | None) -> str:
    if kind is None:
        return "no descriptors"
    types = {each.value: each.name for each in DescriptorType}
    return (
        f"{types.get(kind[0], 'OTHER')} descriptors of {kind[2]} {'bytes' if kind[1] == '|u1' else 'floats'}"
    )
