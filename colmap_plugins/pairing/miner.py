"""MatchMiner (Lou, Snavely and Gehrke, ECCV 2012), and the strengthening of the components that it finds.

The schedule does not depend on the budget, which only ends it. So a larger budget carries on a smaller one.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from colmap_plugins.pairing.candidates import Evidence, adjacency, best_candidates
from colmap_plugins.pairing.link_model import LinkModel
from colmap_plugins.pairing.priors import Hints
from colmap_plugins.parallel import parallel_map
from colmap_plugins.retrieval.neighbors import Neighbors, Similarity, find_neighbors
from colmap_plugins.scene.components import merge_components

UNTRIED = -1  # in place of the inliers of a pair that was pruned: it counts as failed, and costs no budget

_NUM_RETRIEVED = 64
_MIN_RETRIEVED_OUTSIDE, _MAX_RETRIEVED_OUTSIDE = 8, 512
_SMALL_COMPONENT = 32
MAX_RANK_DISTANCE = 100
# In pairs matched for each query.
_FIRST_DISCOVERY = 10.0
_LATER_DISCOVERY = 1.5
_STRENGTHENING = 5.0
_MIN_BATCH = 64
_MAX_BATCHES = 40  # in one spell of discovery, since each costs a pass over the collection
_MAX_SCREENING = 20  # candidates offered for each pair matched, when a pruner drops the rest
_CHEAP_SCREENING = 3
_OFFERS_PER_ALLOWED_PAIR = 8
_MIN_EXPECTED_BITS = 0.002  # of partition entropy times the number of images, from one pair
_MIN_FAILURES = 600  # before discovery may give up
_DOUBT_PER_FAILURE = 0.2
_SLOW_YIELD = 0.05
_MIN_YIELD = 0.02  # of a round of strengthening, below which the next is not worth its cost
_QUERIES_PER_TASK = 4096

#: Yields (K, 2) image numbers, and is sent their (K,) inliers.
Mining = Generator[np.ndarray, np.ndarray, None]


@dataclass(frozen=True)
class MinerParts:
    """The paper's three parts, each of which can be switched off to measure it."""

    relevance_feedback: bool = True
    rank_distance: bool = True
    entropy: bool = True


class Miner:
    """Mines pairs of images, numbered from 0, of which at least one is a query.

    Args:
        queries: Image numbers, or None for all.
        budget: Pairs to match, for each query.
        min_gap: The least difference between a pair's image numbers.
    """

    def __init__(
        self,
        similarity: Similarity,
        budget: float,
        *,
        hints: Sequence[Hints] = (),
        queries: np.ndarray | None = None,
        min_gap: int = 0,
        parts: MinerParts = MinerParts(),
        threads: int = 1,
    ) -> None:
        self._similarity, self._parts, self._threads, self._min_gap = similarity, parts, threads, min_gap
        self._size = len(similarity)
        self._queries = np.arange(self._size) if queries is None else queries
        self._limit = int(budget * len(self._queries))
        self._spent = 0
        self._pairs, self._inliers = np.empty((0, 2), np.int32), np.empty(0, np.int32)
        self.labels = np.arange(self._size)  # each image's component
        ignored: tuple = () if parts.relevance_feedback else (Evidence.LIKE_LINKED, Evidence.LIKE_FAILED)
        ignored += () if parts.rank_distance else (Evidence.RANK, Evidence.OUTSIDE_RANK)
        self._models = {across: LinkModel(ignored) for across in (True, False)}
        self._given_hints = list(hints)
        # Two large components promise so many bits that they would take the budget, though a bridge between
        # them nearly always ranks high. So they share about one failure an image, and as many again
        # once each image has looked outside.
        self._large_failures_left = max(len(self._queries), 4 * _MIN_BATCH)
        self._screening = 1.0  # candidates offered for each that was matched
        self._has_looked_outside, self._is_first_discovery = False, True

    def remember(self, pairs: np.ndarray, inliers: np.ndarray) -> None:
        """Take note of tried pairs, which are never offered again."""
        self._pairs = np.r_[self._pairs, pairs].astype(np.int32)
        self._inliers = np.r_[self._inliers, inliers.clip(0)].astype(np.int32)
        self.labels = merge_components(self.labels, pairs[inliers > 0])

    def mine(self) -> Mining:
        if self._size < 2 or not self._limit:
            return
        found = self._retrieve(_NUM_RETRIEVED, self._queries)
        strengths = self._standardize(found.similarities)
        shape = self._size, found.images.shape[1] * self._parts.relevance_feedback
        self._lists = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        for everyone, values in zip(self._lists, (found.images, strengths), strict=True):
            everyone[self._queries] = values[:, : shape[1]]
        self._add_hints(found, Evidence.RANK, strengths)
        yield from self._discover(_FIRST_DISCOVERY)
        self._is_first_discovery = False
        while self._spent < self._limit:
            start, num_links = self._spent, np.count_nonzero(self._inliers)
            yield from self._strengthen()
            yield from self._discover(_LATER_DISCOVERY)
            if np.count_nonzero(self._inliers) - num_links <= _MIN_YIELD * (self._spent - start):
                return

    def _retrieve(self, count: int, queries: np.ndarray, labels: np.ndarray | None = None) -> Neighbors:
        count = min(count, self._size - 1)
        return find_neighbors(self._similarity, count, queries, labels=labels, threads=self._threads)

    def _standardize(self, similarities: np.ndarray) -> np.ndarray:
        """The logarithm of how far each lies above the similarity of two random images."""
        sample = np.linspace(0, self._size - 1, min(self._size, 64)).astype(np.int64)
        low, median = np.percentile(self._similarity.block(sample, sample), [16, 50])
        return np.log1p(np.maximum(similarities - median, 0) / max(median - low, 1e-6)).astype(np.float32)

    def _add_hints(self, found: Neighbors, column: Evidence, strengths: np.ndarray) -> None:
        queries, ranks = np.nonzero(found.images >= 0)
        pairs = np.c_[found.queries[queries], found.images[queries, ranks]].astype(np.int32)
        self._given_hints.append(Hints(column, pairs, 1 / (ranks + np.float32(1))))
        self._given_hints.append(Hints(Evidence.SIMILARITY, pairs, strengths[queries, ranks] / 2))
        self._hints = (
            *adjacency(np.vstack([hints.pairs for hints in self._given_hints], dtype=np.int32), self._size),
            np.concatenate(
                [np.full(len(hints.pairs), hints.column, np.uint8) for hints in self._given_hints]
            ),
            np.concatenate([hints.values for hints in self._given_hints], dtype=np.float32),
        )

    def _discover(self, allowance: float) -> Mining:
        """Try pairs across components, those that should lower the partition's entropy most first."""
        end = self._spent + allowance * len(self._queries)
        offers_left = allowance * len(self._queries) * _OFFERS_PER_ALLOWED_PAIR
        for _ in range(_MAX_BATCHES):
            if self._spent >= min(end, self._limit) or offers_left <= 0 or not self.labels.any():
                return
            size = max(_MIN_BATCH, len(self._queries) // (3 if self._spent else 1))
            pairs, evidence = self._rank_across(int(min(size, end - self._spent + 1) * self._screening))
            if not len(pairs) and self._has_looked_outside:
                return
            start, num_links = self._spent, np.count_nonzero(self._inliers)
            offers_left -= len(pairs)
            yield from self._try(pairs, evidence, across=True)
            if len(pairs) >= _MIN_BATCH:
                self._screening = min(len(pairs) / max(self._spent - start, 1), _MAX_SCREENING)
            # Once merging slows, the large components have formed, and fill their own images' lists.
            has_slowed = np.count_nonzero(self._inliers) - num_links <= _SLOW_YIELD * len(pairs)
            if has_slowed and not self._has_looked_outside and self._spent < self._limit:
                self._look_outside()

    def _look_outside(self) -> None:
        """Retrieve again among other components only, and deeper for the images of small ones."""
        self._has_looked_outside, self._large_failures_left = True, max(len(self._queries), 4 * _MIN_BATCH)
        is_small = np.bincount(self.labels)[self.labels[self._queries]] <= _SMALL_COMPONENT
        deep = min(_MAX_RETRIEVED_OUTSIDE, _NUM_RETRIEVED * len(is_small) // max(int(is_small.sum()), 1))
        for queries, count in (
            (self._queries[is_small], deep),
            (self._queries[~is_small], _MIN_RETRIEVED_OUTSIDE),
        ):
            if len(queries):
                found = self._retrieve(count, queries, self.labels)
                self._add_hints(found, Evidence.OUTSIDE_RANK, self._standardize(found.similarities))

    def _rank_across(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        pairs, values, evidence = self._candidates(int(3 * self._screening), across=True)
        # One link joins two components, and each failure between them makes another try less hopeful.
        groups = self._component_pairs(pairs)
        failed = np.sort(self._component_pairs(self._pairs[self._inliers == 0]))
        failures = np.searchsorted(failed, groups, "right") - np.searchsorted(failed, groups)
        order = np.lexsort((-values, groups))
        earlier = np.empty(len(order), np.int64)  # better candidates between the same components
        earlier[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        a, b = np.bincount(self.labels)[self.labels[pairs]].T
        bits = (a + b) * np.log2(a + b) - a * np.log2(a) - b * np.log2(b) if self._parts.entropy else 2.0
        values = values * bits / (1 + _DOUBT_PER_FAILURE * (failures + earlier))
        values[earlier > (1 + failures // 2) * self._screening] = 0
        # Screening is cheap, and a pruner can start on it only after it has seen enough failures.
        is_cheap = self._screening > _CHEAP_SCREENING and self._is_first_discovery
        least = 0 if is_cheap or len(failed) < _MIN_FAILURES else _MIN_EXPECTED_BITS
        order = np.argsort(-values, kind="stable")[: np.count_nonzero(values > least)]
        is_large = self._are_between_large(pairs)
        order = order[(np.cumsum(is_large[order]) <= self._large_failures_left) | ~is_large[order]][:size]
        return pairs[order], evidence[order]

    def _are_between_large(self, pairs: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels)[self.labels[pairs]].min(axis=1) > _SMALL_COMPONENT

    def _component_pairs(self, pairs: np.ndarray) -> np.ndarray:
        first, second = self.labels[pairs].T
        return np.minimum(first, second) * self._size + np.maximum(first, second)

    def _strengthen(self) -> Mining:
        """Try pairs within components, favouring images with few links and pairs that share few.

        Few shared links mark a loop closure, a second link across a bridge, or a wide baseline.
        """
        if self._spent < self._limit:
            pairs, values, evidence = self._candidates(int(1.6 * _STRENGTHENING), across=False)
            order = np.argsort(-values, kind="stable")[: int(_STRENGTHENING * len(self._queries))]
            yield from self._try(pairs[order], evidence[order], across=False)

    def _candidates(self, count: int, *, across: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distinct (K, 2) pairs, their values and their evidence."""
        tries = (*adjacency(self._pairs, self._size), self._inliers)
        masks = self._inliers > 0, self._inliers == 0
        tallies = np.stack(
            [np.bincount(self._pairs[mask].ravel(), minlength=self._size) for mask in masks], axis=1
        )
        min_rank = 2 / (MAX_RANK_DISTANCE * self._screening) if self._parts.rank_distance else 0.0
        arguments = self._hints, self._lists, tries, tallies.astype(np.float32), self._models[across].weights

        def search(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            partners, values, evidence = best_candidates(
                queries, count, across, self.labels, *arguments, min_rank, self._min_gap
            )
            is_found = partners >= 0
            return (
                np.c_[np.repeat(queries, is_found.sum(axis=1)), partners[is_found]],
                values[is_found],
                evidence[is_found],
            )

        tasks = np.array_split(self._queries, max(self._threads, len(self._queries) // _QUERIES_PER_TASK))
        pairs, values, evidence = map(
            np.concatenate, zip(*parallel_map(search, tasks, self._threads), strict=True)
        )
        pairs.sort(axis=1)
        order = np.argsort(-values, kind="stable")
        distinct = order[np.unique(pairs[order] @ [self._size, 1], return_index=True)[1]]
        return pairs[distinct], values[distinct], evidence[distinct]

    def _try(self, pairs: np.ndarray, evidence: np.ndarray, *, across: bool) -> Mining:
        inliers = np.empty(0, np.int64)
        while len(inliers) < len(pairs) and self._spent < self._limit:
            answers = yield pairs[len(inliers) : len(inliers) + self._limit - self._spent]
            self._spent += int(np.count_nonzero(answers != UNTRIED))
            inliers = np.r_[inliers, answers]
        if across:
            between = inliers[self._are_between_large(pairs[: len(inliers)])]
            self._large_failures_left -= int(np.sum(between <= 0))
        self._models[across].learn(evidence[: len(inliers)], inliers > 0)
        self.remember(pairs[: len(inliers)], inliers)
