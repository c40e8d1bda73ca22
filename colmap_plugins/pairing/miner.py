"""MatchMiner (Lou, Snavely and Gehrke, ECCV 2012), and the strengthening of the components that it finds.

The schedule does not depend on the budget, which only ends it. So a larger budget carries on a smaller one.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.pairs import merge_components, places_by_strength, places_in_groups
from colmap_plugins.kernels.retrieval.neighbors import Neighbors, Similarity, find_neighbors
from colmap_plugins.machine import parallel_map
from colmap_plugins.pairing.candidates import Evidence, adjacency, best_candidates
from colmap_plugins.pairing.link_model import LinkModel
from colmap_plugins.pairing.priors import Hints

UNTRIED = -1  # in place of the inliers of a pair that was pruned or skipped, which counts as failed

_NUM_RETRIEVED = 64  # three times the default budget, so that a list outlasts it
# A large component has many images to look outside with, and a lone image only its own list.
_MIN_RETRIEVED_OUTSIDE, _MAX_RETRIEVED_OUTSIDE = 8, 512
_SMALL_COMPONENT = _NUM_RETRIEVED // 2  # a larger one can fill most of its own images' lists
MAX_RANK_DISTANCE = 100  # keeps a pair that ranks 50th in one list alone; the paper gives no figure
_RANDOM_IMAGES = 64  # their 2,000 pairs show well enough how similar two images are by chance
# In pairs matched for each query. Discovery may take half of the default budget. Later rounds go mostly to
# strengthening, and are short so that each learns from the last.
_FIRST_DISCOVERY, _LATER_DISCOVERY, _STRENGTHENING = 10.0, 1.5, 5.0
# Candidates for each query, of which a batch takes the best. Two queries often name each other.
_CANDIDATES_ACROSS, _CANDIDATES_WITHIN = 3, 8
_QUERIES_PER_PAIR = 3  # in a batch: a small batch hears of mergers before it repeats them
_MIN_BATCH = 64  # fewer pairs would leave threads idle, and teach the link model little
_MIN_LARGE_FAILURES = 4 * _MIN_BATCH  # so that a few queries still get some batches
_MAX_BATCHES = 40  # in one spell of discovery, since each costs a pass over the collection
_MAX_SCREENING = 20  # candidates offered for each pair matched; beyond, screening costs more than matching
_CHEAP_SCREENING = 3  # from here on the pruner drops most candidates, so a hopeless one costs little
_OFFERS_PER_ALLOWED_PAIR = 8  # ends a spell in which the pruner drops all, and no budget is spent
_MIN_EXPECTED_BITS = 0.002  # of entropy times images: one chance in a thousand of joining two lone images
_MIN_FAILURES = 600  # before discovery may give up; the link model and the pruner learn from them
_DOUBT_PER_FAILURE = 0.2  # five failures between two components halve the hope of another try
_SLOW_YIELD = 0.05  # links for each pair; so few mean that the easy mergers are done
_MIN_YIELD = 0.02  # of a round of strengthening, below which the next is not worth its cost
# Pruned pairs that are tried after all. They take up to a tenth of the default budget.
_LOOKS_BY_COMPONENT, _LOOKS_BY_QUERY = 2, 1
_QUERIES_PER_TASK = 4096  # each task allocates arrays of the collection's size, so tasks are large


class Answer(NamedTuple):
    num_kept: int  # the pairs that were not pruned, and so cost budget
    inliers: Callable[[], np.ndarray]  # waits for the (K,) results


#: Yields (K, 2) image numbers.
Mining = Generator[np.ndarray, Answer, None]


class _Batch(NamedTuple):
    pairs: np.ndarray
    evidence: np.ndarray
    across: bool
    answers: list[Answer]


_NO_BATCH = _Batch(np.empty((0, 2), np.int32), np.empty(0), False, [])


class Candidates(NamedTuple):
    pairs: np.ndarray  # (K, 2) image numbers, the smaller first
    values: np.ndarray  # (K,) what trying each is worth
    evidence: np.ndarray  # (K, len(Evidence))

    def select(self, rows: np.ndarray) -> "Candidates":
        return Candidates(self.pairs[rows], self.values[rows], self.evidence[rows])

    def best_first(self) -> "Candidates":
        return self.select(np.argsort(-self.values, kind="stable"))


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
        plans_ahead: Choose each batch before hearing of the last one, which may still be running.
        near_misses: Gives (K, 2) pairs that were pruned, the most hopeful first.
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
        plans_ahead: bool = False,
        near_misses: Callable[[], np.ndarray] = lambda: _NO_BATCH.pairs,
    ) -> None:
        self._similarity, self._parts, self._threads, self._min_gap = similarity, parts, threads, min_gap
        self._size, self._near_misses = len(similarity), near_misses
        self._queries = np.arange(self._size) if queries is None else queries
        self._limit = int(budget * len(self._queries))
        self._spent, self._plans_ahead, self._running = 0, plans_ahead, _NO_BATCH
        self._pairs, self._inliers = np.empty((0, 2), np.int32), np.empty(0, np.int32)
        self.labels = np.arange(self._size)  # each image's component
        ignored: tuple = () if parts.relevance_feedback else (Evidence.LIKE_LINKED, Evidence.LIKE_FAILED)
        ignored += () if parts.rank_distance else (Evidence.RANK, Evidence.OUTSIDE_RANK)
        self._models = {across: LinkModel(ignored) for across in (True, False)}
        self._given_hints = list(hints)
        # Two large components promise so many bits that they would take the budget, though a bridge between
        # them nearly always ranks high. So they share about one failure an image, and as many again
        # once each image has looked outside.
        self._large_failures_left = max(len(self._queries), _MIN_LARGE_FAILURES)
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
        self._hear()
        yield from self._look_again()
        self._is_first_discovery = False
        while self._spent < self._limit:
            start, num_links = self._spent, np.count_nonzero(self._inliers)
            yield from self._strengthen()
            yield from self._discover(_LATER_DISCOVERY)
            self._hear()
            if np.count_nonzero(self._inliers) - num_links <= _MIN_YIELD * (self._spent - start):
                return

    def _retrieve(self, count: int, queries: np.ndarray, labels: np.ndarray | None = None) -> Neighbors:
        count = min(count, self._size - 1)
        return find_neighbors(self._similarity, count, queries, labels=labels, threads=self._threads)

    def _standardize(self, similarities: np.ndarray) -> np.ndarray:
        """The logarithm of how far each lies above the similarity of two random images."""
        sample = np.linspace(0, self._size - 1, min(self._size, _RANDOM_IMAGES)).astype(np.int64)
        low, median = np.percentile(self._similarity.block(sample, sample), [16, 50])  # a sigma apart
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
            size = max(_MIN_BATCH, len(self._queries) // _QUERIES_PER_PAIR)
            pairs, _, evidence = self._rank_across(int(min(size, end - self._spent + 1) * self._screening))
            start, is_spent = self._spent, not (len(pairs) or self._running.answers)
            if is_spent and self._has_looked_outside:
                return
            offers_left -= len(pairs)
            # Once merging slows, the large components have formed, and fill their own images' lists.
            has_slowed = (yield from self._try(pairs, evidence, across=True)) or is_spent
            if len(pairs) >= _MIN_BATCH:
                self._screening = min(len(pairs) / max(self._spent - start, 1), _MAX_SCREENING)
            if has_slowed and not self._has_looked_outside and self._spent < self._limit:
                self._look_outside()

    def _look_outside(self) -> None:
        """Retrieve again among other components only, and deeper for the images of small ones."""
        self._has_looked_outside = True
        self._large_failures_left = max(len(self._queries), _MIN_LARGE_FAILURES)
        is_small = np.bincount(self.labels)[self.labels[self._queries]] <= _SMALL_COMPONENT
        deep = min(_MAX_RETRIEVED_OUTSIDE, _NUM_RETRIEVED * len(is_small) // max(int(is_small.sum()), 1))
        for queries, count in (
            (self._queries[is_small], deep),
            (self._queries[~is_small], _MIN_RETRIEVED_OUTSIDE),
        ):
            if len(queries):
                found = self._retrieve(count, queries, self.labels)
                self._add_hints(found, Evidence.OUTSIDE_RANK, self._standardize(found.similarities))

    def _look_again(self) -> Mining:
        """Before components are left apart, try the best of the pairs between them that were pruned."""
        pairs = self._near_misses()
        pairs = pairs[np.ptp(self.labels[pairs], axis=1) > 0]
        places = places_by_strength(self.labels[pairs], -np.arange(len(pairs))).min(axis=1)
        is_due = (places < _LOOKS_BY_COMPONENT) | (
            np.arange(len(pairs)) < _LOOKS_BY_QUERY * len(self._queries)
        )
        yield from self._try(pairs[is_due], np.empty((0, len(Evidence))), across=True)
        self._hear()

    def _rank_across(self, size: int) -> Candidates:
        """Up to `size` pairs across components, by the bits of entropy that each is expected to save."""
        found = self._candidates(int(_CANDIDATES_ACROSS * self._screening), across=True)
        pairs, chances, _ = found
        num_failures, num_better = self._count_rivals(pairs, chances)
        # One link joins two components, and each failure between them makes another try less hopeful.
        doubts = 1 + _DOUBT_PER_FAILURE * (num_failures + num_better)
        expected_bits = chances * self._bits_saved(pairs) / doubts
        # So a batch holds two tries between them, and more only once they have proved hard to join.
        expected_bits[num_better > (1 + num_failures // 2) * self._screening] = 0
        found = found._replace(values=expected_bits).best_first()
        found = found.select(found.values > self._least_bits())
        is_large = self._are_between_large(found.pairs)
        is_allowed = ~is_large | (np.cumsum(is_large) <= self._large_failures_left)
        return found.select(np.flatnonzero(is_allowed)[:size])

    def _count_rivals(self, pairs: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between each pair's two components: (K,) failures, and (K,) better candidates or running tries."""
        groups = self._component_pairs(pairs)

        def count(others: np.ndarray) -> np.ndarray:
            theirs = np.sort(self._component_pairs(others))
            return np.searchsorted(theirs, groups, "right") - np.searchsorted(theirs, groups)

        num_better = places_in_groups(groups, -chances)
        return count(self._pairs[self._inliers == 0]), num_better + count(self._running.pairs)

    def _bits_saved(self, pairs: np.ndarray) -> np.ndarray | float:
        """(K,) the fall in the partition's entropy, times the number of images, if each pair links."""
        a, b = np.bincount(self.labels)[self.labels[pairs]].T  # the components' sizes
        return (a + b) * np.log2(a + b) - a * np.log2(a) - b * np.log2(b) if self._parts.entropy else 2.0

    def _least_bits(self) -> float:
        """Screening is cheap, and a pruner can start on it only after it has seen enough failures."""
        is_cheap = self._screening > _CHEAP_SCREENING and self._is_first_discovery
        return 0 if is_cheap or np.count_nonzero(self._inliers == 0) < _MIN_FAILURES else _MIN_EXPECTED_BITS

    def _are_between_large(self, pairs: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels)[self.labels[pairs]].min(axis=1) > _SMALL_COMPONENT

    def _component_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """(K,) the same number for pairs between the same two components."""
        first, second = self.labels[pairs].T
        return np.minimum(first, second) * self._size + np.maximum(first, second)

    def _strengthen(self) -> Mining:
        """Try pairs within components, favouring images with few links and pairs that share few.

        Few shared links mark a loop closure, a second link across a bridge, or a wide baseline.
        """
        if self._spent < self._limit:
            pairs, _, evidence = self._candidates(_CANDIDATES_WITHIN, across=False).best_first()
            size = int(_STRENGTHENING * len(self._queries))
            yield from self._try(pairs[:size], evidence[:size], across=False)

    def _candidates(self, count: int, *, across: bool) -> Candidates:
        """The `count` best of each query. A pair that both its images name keeps its higher value."""
        running = self._running.pairs.astype(np.int32)
        inliers = np.r_[self._inliers, np.full(len(running), -1, np.int32)]
        tries = (*adjacency(np.r_[self._pairs, running], self._size), inliers)
        masks = self._inliers > 0, self._inliers == 0
        tallies = np.stack(
            [np.bincount(self._pairs[mask].ravel(), minlength=self._size) for mask in masks], axis=1
        )
        min_rank = 2 / (MAX_RANK_DISTANCE * self._screening) if self._parts.rank_distance else 0.0
        arguments = self._hints, self._lists, tries, tallies.astype(np.float32), self._models[across].weights

        def search(queries: np.ndarray) -> Candidates:
            partners, values, evidence = best_candidates(
                queries, count, across, self.labels, *arguments, min_rank, self._min_gap
            )
            is_found = partners >= 0  # (Q, count)
            pairs = np.c_[np.repeat(queries, is_found.sum(axis=1)), partners[is_found]]
            return Candidates(np.sort(pairs, axis=1), values[is_found], evidence[is_found])

        tasks = np.array_split(self._queries, max(self._threads, len(self._queries) // _QUERIES_PER_TASK))
        parts = zip(*parallel_map(search, tasks, self._threads), strict=True)
        found = Candidates(*map(np.concatenate, parts)).best_first()
        return found.select(np.unique(found.pairs @ [self._size, 1], return_index=True)[1])

    def _try(
        self, pairs: np.ndarray, evidence: np.ndarray, *, across: bool
    ) -> Generator[np.ndarray, Answer, bool]:
        """Offer (K, 2) pairs for as long as the budget lasts, and `_hear` of them or of those before."""
        answers, count = [], 0
        while count < len(pairs) and self._spent < self._limit:
            part = pairs[count : count + self._limit - self._spent]
            answers.append((yield part))
            self._spent, count = self._spent + answers[-1].num_kept, count + len(part)
        has_slowed = self._hear()
        self._running = _Batch(pairs[:count], evidence[:count], across, answers)
        return has_slowed if self._plans_ahead else self._hear()

    def _hear(self) -> bool:
        """Wait for the running batch and learn from it. Returns whether it shows that merging has slowed."""
        (pairs, evidence, across, answers), self._running = self._running, _NO_BATCH
        if not answers:
            return False
        inliers = np.concatenate([answer.inliers() for answer in answers])
        if across:
            self._large_failures_left -= int(np.sum(inliers[self._are_between_large(pairs)] <= 0))
        if len(evidence):
            self._models[across].learn(evidence, inliers > 0)
        self.remember(pairs, inliers)
        return across and bool(np.count_nonzero(inliers > 0) <= _SLOW_YIELD * len(pairs))
