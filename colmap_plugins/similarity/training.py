"""Training the pruner's model on the outcomes of pairs."""

from __future__ import annotations

import itertools

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.pairs import stored_inliers
from colmap_plugins.options import MatchOptions
from colmap_plugins.similarity.describer import PairDescriber
from colmap_plugins.similarity.model import MIN_FAILED, MIN_LINKED, PrunerModel
from colmap_plugins.types import Collection, Outcome, Status

MAX_EXAMPLES = 2500  # of each class, which bounds the time and memory of one training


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
