"""Describing a collection's pairs to the pruner's model, and training it on their outcomes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.hashing.hasher import Hasher
from colmap_plugins.options import MatchOptions
from colmap_plugins.parallel import parallel_map
from colmap_plugins.retrieval.index import RetrievalIndex
from colmap_plugins.scene.pairs import ImageRows, stored_inliers
from colmap_plugins.scene.sampling import sample_descriptors
from colmap_plugins.similarity.model import MIN_FAILED, MIN_LINKED, PrunerModel
from colmap_plugins.similarity.sketch import Sketch, compare_sketches, make_sketch
from colmap_plugins.types import Collection, DescriptorType, Features, Outcome, Status

MAX_EXAMPLES = 2500  # of each class
# Features in a sketch. Mining screens few pairs, in search of weak links, and can afford more.
_SKETCH_SIZE, _MINING_SKETCH_SIZE = 2048, 4096
_MAX_REJECTED, _MINING_MAX_REJECTED = 0.98, 0.96
_PAIRS_PER_TASK = 64


class PairDescriber:
    """Gives the `compare_sketches` rows of a collection's pairs."""

    def __init__(
        self, collection: Collection, options: MatchOptions, model: PrunerModel | None = None
    ) -> None:
        self._collection, self._threads = collection, options.num_threads
        index = RetrievalIndex.of(collection, options)
        self._signatures, self.kind = index.signatures, index.descriptor_kind
        self._rows = ImageRows(collection.images)
        is_mining = options.mines(len(self._rows))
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
        samples = sample_descriptors(collection, 16, 500, among=self.sketch_size)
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


def pair_lots(pairs: np.ndarray, seed: int, purpose: int) -> np.ndarray:
    """A number in [0, 1) for each of (K, 2) pairs, which does not depend on when the pair is seen."""
    mixed = (pairs[:, 0].astype(np.uint64) << 32 | pairs[:, 1].astype(np.uint64)) ^ np.uint64(
        seed << 8 | purpose
    )
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        mixed = (mixed ^ mixed >> 31) * np.uint64(multiplier)
    return (mixed >> 11) / 2**53


class Examples:
    """The latest linked and failed pairs. Each stands for `weight` pairs, as only some rejects are tried."""

    def __init__(self) -> None:
        self._classes: list[dict] = [{}, {}]  # failed and linked: {pair: (inliers, weight)}
        self._described: dict[tuple[int, int], np.ndarray] = {}
        self.num_added = 0

    def add(self, outcome: Outcome, weight: float = 1.0) -> None:
        examples = self._classes[outcome.num_inliers > 0]
        examples[outcome[:2]] = outcome.num_inliers, weight
        self.num_added += 1

    @property
    def counts(self) -> tuple[int, int]:
        """Failed and linked."""
        return len(self._classes[0]), len(self._classes[1])

    @property
    def are_enough(self) -> bool:
        return self.counts[0] >= MIN_FAILED and self.counts[1] >= MIN_LINKED

    def fit(
        self, describer: PairDescriber, seed: int, given: PrunerModel | None = None
    ) -> PrunerModel | None:
        """Train on a half and calibrate on the other, or calibrate `given`. None if there are too few."""
        self._classes = [dict(list(each.items())[-MAX_EXAMPLES:]) for each in self._classes]
        examples = self._classes[0] | self._classes[1]
        missing = np.array(sorted(examples.keys() - self._described.keys()), np.int64).reshape(-1, 2)
        missing = missing[describer.can_describe(missing)]
        described = itertools.chain.from_iterable(describer.describe(missing))
        self._described |= {
            (a, b): rows.copy() for (a, b), rows in zip(missing.tolist(), described, strict=True)
        }
        self._described = {pair: self._described[pair] for pair in examples if pair in self._described}
        inliers, weights = np.array([examples[pair] for pair in self._described]).reshape(-1, 2).T
        rows, is_held_out = np.array(list(self._described.values())), np.arange(len(inliers)) % 2 == 1
        if (
            np.count_nonzero(inliers) < MIN_LINKED
            or np.count_nonzero(inliers == 0) < MIN_FAILED
            or not describer.kind
        ):
            return None
        if given is not None:
            return given.calibrated(rows, inliers, weights, describer.max_rejected)
        model = PrunerModel.train(
            describer.kind,
            describer.sketch_size,
            describer.hasher,
            rows[~is_held_out],
            inliers[~is_held_out] > 0,
            seed,
        )
        return model.calibrated(
            rows[is_held_out], inliers[is_held_out], weights[is_held_out], describer.max_rejected
        )


def train_on_stored(collection: Collection, options: MatchOptions) -> PrunerModel:
    """A model from a random sample of a matched database's pairs."""
    stored = stored_inliers(collection)
    stored = stored[np.argsort(pair_lots(stored[:, :2], options.seed, 0))]
    examples, is_linked = Examples(), stored[:, 2] > 0
    for first, second, inliers in np.r_[
        stored[is_linked][:MAX_EXAMPLES], stored[~is_linked][:MAX_EXAMPLES]
    ].tolist():
        examples.add(Outcome(first, second, Status.STORED, inliers))
    model = examples.fit(PairDescriber(collection, options), options.seed) if examples.are_enough else None
    if model is None:
        raise InputError(
            f"training needs at least {MIN_LINKED} linked and {MIN_FAILED} failed pairs with descriptors, "
            f"but {collection.path} has {is_linked.sum()} linked and {(~is_linked).sum()} failed pairs"
        )
    return model
