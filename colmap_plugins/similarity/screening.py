"""Screening pairs by a model that learns from the run's outcomes, and decides alike when it is resumed."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from colmap_plugins.kernels.pairs import ImageRows, merge_components
from colmap_plugins.options import MatchOptions
from colmap_plugins.similarity.describer import PairDescriber
from colmap_plugins.similarity.model import PrunerModel
from colmap_plugins.similarity.sketch import total_votes
from colmap_plugins.similarity.training import Examples, pair_lots
from colmap_plugins.types import Collection, NearMisses, Outcome, Status

_TRIED = Status.MATCHED, Status.STORED
_AUDIT_SHARE = 0.005  # of rejected pairs are tried all the same
_NEAR_MISSES_PER_IMAGE = 16  # that are remembered; most turn out to lie within one component
_LAST_CHANCES = 2  # outside mining, an image without a link always has its best pairs so far tried
_GROWTH_TO_RETRAIN = 1.5  # of the examples, so that training takes a falling share of the run
_MAX_EXAMPLES_TO_RETRAIN = 10_000  # between trainings, so that a long run's model follows its pairs


class Screening:
    def __init__(self, collection: Collection, options: MatchOptions, screens_all: bool) -> None:
        self._collection, self._options = collection, options
        self._screens_all = screens_all
        self._model = self._given = PrunerModel.load(options.pruner_model) if options.pruner_model else None
        self._examples, self._next_training = Examples(), 0.0
        self._rows = ImageRows(sorted(collection.images))
        self._labels = np.arange(len(self._rows))  # components, by row
        self._chances: dict[int, list[float]] = defaultdict(list)  # unlinked image: the best scores tried
        self._weights: dict[tuple[int, int], float] = {}  # as examples, of the pairs not yet heard of

    @cached_property
    def _describer(self) -> PairDescriber:
        return PairDescriber(self._collection, self._options, self._given)

    @cached_property
    def _owed(self) -> set[tuple[int, int]]:
        return set(self._collection.unfinished_pairs(self._options))

    def screen(self, pairs: np.ndarray) -> np.ndarray:
        """Which of (K, 2) image id pairs are worth matching."""
        nodes = self._rows.of(pairs)
        # Mined pairs within a component mostly link, so screening them would cost more than it saves.
        screened = np.flatnonzero(
            self._screens_all | (self._labels[nodes[:, 0]] != self._labels[nodes[:, 1]])
        )
        if len(screened) and self._examples.are_enough and self._examples.num_added >= self._next_training:
            self._model = self._examples.fit(self._describer, self._options.seed, self._given) or self._model
            added = self._examples.num_added
            self._next_training = min(added * _GROWTH_TO_RETRAIN, added + _MAX_EXAMPLES_TO_RETRAIN)
        keep, weights = np.ones(len(pairs), np.bool_), np.zeros(len(pairs))
        weights[screened] = 1
        if self._model is not None:
            screened = screened[self._describer.can_describe(pairs[screened])]
            scores, votes = self._score(self._model, pairs[screened])
            passes = scores >= self._model.threshold
            is_audited = pair_lots(pairs[screened], self._options.seed, 1) < _AUDIT_SHARE
            weights[screened] = np.where(passes, 1, is_audited / _AUDIT_SHARE)
            keep[screened] = passes | is_audited
            if self._collection.is_mining:
                keep[screened] |= self._second_looks(pairs[screened], votes * ~keep[screened])
            else:
                keep[screened] |= self._last_chances(nodes[screened], scores)
            if self._owed:
                keep |= [pair in self._owed for pair in map(tuple, pairs.tolist())]
        self._weights |= dict(zip(map(tuple, pairs[weights > 0].tolist()), weights[weights > 0], strict=True))
        return keep

    def _score(self, model: PrunerModel, pairs: np.ndarray) -> np.ndarray:
        """(2, K) scores and votes, in the order given: that of the cache follows the free memory."""
        order, found = self._collection.order_for_cache(pairs), np.full((len(pairs), 2), -np.inf)
        if not self._collection.is_mining:  # mining looks for just the links that retrieval misses
            order = order[self._describer.retrieval_scores(pairs[order]) >= model.min_retrieval_score]
        parts = self._describer.describe(
            pairs[order], lambda rows: np.c_[model.score(rows), total_votes(rows)]
        )
        found[order] = np.concatenate([np.empty((0, 2)), *parts])
        return found.T

    def _second_looks(self, pairs: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """Which were near misses before. The others that have votes may become ones.

        The model has learned from the strong links that come first, and votes rank the weakest better.
        """
        misses = self._collection.derive(NearMisses, NearMisses)
        is_again = np.array([misses.pop((a, b), None) is not None for a, b in pairs.tolist()], np.bool_)
        is_new = ~is_again & (votes > 0)
        misses.update(zip(map(tuple, pairs[is_new].tolist()), votes[is_new].tolist(), strict=True))
        if len(misses) > 2 * (limit := _NEAR_MISSES_PER_IMAGE * len(self._rows)):
            for pair in sorted(misses, key=misses.__getitem__)[:-limit]:
                del misses[pair]
        return is_again

    def _last_chances(self, nodes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        is_alone = np.bincount(self._labels)[self._labels[nodes]] == 1
        rows, sides = np.nonzero(is_alone)
        order = np.argsort(-scores[rows], kind="stable")
        is_chance = np.zeros(len(nodes), np.bool_)
        for row, node in zip(rows[order].tolist(), nodes[rows, sides][order].tolist(), strict=True):
            best = self._chances[node]
            if len(best) < _LAST_CHANCES or scores[row] > best[0]:
                best[:] = sorted([*best, scores[row]])[-_LAST_CHANCES:]
                is_chance[row] = True
        return is_chance

    def learn(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes if self._weights else ():
            if (weight := self._weights.pop(outcome[:2], 0)) and outcome.status in _TRIED:
                self._examples.add(outcome, weight)
        links = np.array([outcome[:2] for outcome in outcomes if outcome.num_inliers], np.int64).reshape(
            -1, 2
        )
        self._labels = merge_components(self._labels, self._rows.of(links))
