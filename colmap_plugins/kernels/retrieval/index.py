"""The signatures of a collection's images."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.retrieval.vocabulary import NUM_WORDS, Signatures, Vocabulary
from colmap_plugins.kernels.sampling import largest_features, sample_descriptors
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Collection

_NUM_FEATURES = 3000  # the largest, which survive a change of viewpoint best
_TRAINING_IMAGES, _TRAINING_FEATURES = 200, 200  # about 40 descriptors for each word of the vocabulary


class KnownSignatures(NamedTuple):
    descriptor_kind: tuple
    vocabulary: Vocabulary
    signatures: dict[int, np.ndarray]  # by image id


class RetrievalIndex(NamedTuple):
    """Rows follow `Collection.images`. An image without descriptors of the main kind resembles none."""

    descriptor_kind: tuple | None
    vocabulary: Vocabulary | None
    signatures: Signatures

    @classmethod
    def of(
        cls, collection: Collection, options: MatchOptions, known: KnownSignatures | None = None
    ) -> RetrievalIndex:
        """The collection's index, built once in a run, from scratch or on top of `known`."""
        return collection.derive("retrieval index", lambda: cls._build(collection, options, known))

    @classmethod
    def _build(
        cls, collection: Collection, options: MatchOptions, known: KnownSignatures | None
    ) -> RetrievalIndex:
        if known is None:
            samples = sample_descriptors(
                collection, _TRAINING_IMAGES, _TRAINING_FEATURES, among=_NUM_FEATURES
            )
            if not samples:
                return cls(None, None, Signatures(np.zeros((len(collection.images), NUM_WORDS), np.uint64)))
            kind = max(samples, key=lambda kind: len(samples[kind]))
            known = KnownSignatures(kind, Vocabulary.train(samples[kind], options.seed), {})
        kind, vocabulary, signatures = known

        def sign(image_id: int) -> np.ndarray | int:
            item = collection.features(image_id)
            if item.descriptors is None or item.descriptor_kind != kind:
                return 0
            return vocabulary.signature(item.descriptors[largest_features(item.keypoints, _NUM_FEATURES)])

        codes = np.zeros((len(collection.images), NUM_WORDS), np.uint64)
        new_rows = {}
        for row, image_id in enumerate(collection.images):
            if image_id in signatures:
                codes[row] = signatures[image_id]
            else:
                new_rows[image_id] = row
        for row, code in zip(new_rows.values(), collection.on_threads(sign, new_rows), strict=True):
            codes[row] = code
        return cls(kind, vocabulary, Signatures(codes))
