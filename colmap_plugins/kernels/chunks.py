"""A chunk: many pairs that a built-in stage handles in one call, without the GIL.

A stage's hook is the same call on a chunk of one pair, so both give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import leaf, subroutine
from colmap_plugins.types import NO_MATCHES, Derived, Features, Matches


class Chunk(NamedTuple):
    features: list[Features]  # each image once
    pairs: np.ndarray  # (K, 2) int64 rows of `features`

    @classmethod
    def of_pair(cls, features1: Features, features2: Features) -> Chunk:
        return cls([features1, features2], np.array([[0, 1]]))

    @classmethod
    def load(cls, pairs: np.ndarray, load: Callable[[int], Features]) -> Chunk:
        """From (K, 2) keys of images."""
        keys, rows = np.unique(pairs, return_inverse=True)
        return cls([*map(load, keys.tolist())], rows.reshape(-1, 2))

    def take(self, rows: np.ndarray) -> Chunk:
        """The pairs of these rising rows, with only their images."""
        return (
            self if len(rows) == len(self.pairs) else Chunk.load(self.pairs[rows], self.features.__getitem__)
        )

    def both(self, row: int) -> tuple[Features, Features]:
        return self.features[self.pairs[row, 0]], self.features[self.pairs[row, 1]]

    def derive(self, compute: Callable[[Features], Derived]) -> list[Derived]:
        return [features.derive(compute) for features in self.features]

    def by_side(self, measure: Callable[[Features], Hashable]) -> np.ndarray:
        """(K, 2) a number or a boolean of each pair's two images, which is cached."""
        return np.array(self.derive(measure))[self.pairs]

    def kinds(self) -> np.ndarray:
        """(K,) a number for the kind of descriptor that each pair shares, or 0 if it shares none."""
        numbers: dict[tuple | None, int] = {None: 0}
        own = [numbers.setdefault(features.descriptor_kind, len(numbers)) for features in self.features]
        first, second = np.array(own)[self.pairs].T
        return first * (first == second)


class ChunkMatches(NamedTuple):
    """The fields of K pairs' `Matches`, end to end. Some of their rows may belong to no pair."""

    indices: np.ndarray
    scores: np.ndarray
    strict: np.ndarray
    bounds: np.ndarray  # (K, 2) int64: where each pair's rows start and end

    @classmethod
    def none(cls, num_pairs: int) -> ChunkMatches:
        return cls(*NO_MATCHES, np.zeros((num_pairs, 2), np.int64))

    @classmethod
    def join(cls, matches: Iterable[Matches]) -> ChunkMatches:
        indices, scores, strict = zip(NO_MATCHES, *matches, strict=True)
        ends = np.cumsum([*map(len, scores)])
        bounds = np.stack([ends[:-1], ends[1:]], axis=1)
        return cls(np.concatenate(indices), np.concatenate(scores), np.concatenate(strict), bounds)

    @property
    def counts(self) -> np.ndarray:
        return self.bounds[:, 1] - self.bounds[:, 0]

    def of(self, row: int) -> Matches:
        own = slice(*self.bounds[row].tolist())
        return Matches(self.indices[own], self.scores[own], self.strict[own])

    def take(self, rows: np.ndarray) -> ChunkMatches:
        return ChunkMatches(self.indices, self.scores, self.strict, self.bounds[rows])

    def replace(self, rows: np.ndarray, others: ChunkMatches) -> ChunkMatches:
        """With other matches for the pairs of these distinct rows."""
        if not len(rows):
            return self
        bounds = self.bounds.copy()
        bounds[rows] = 0
        if not bounds.any():  # nothing of these stays, so nothing is copied
            bounds[rows] = others.bounds
            return others._replace(bounds=bounds)
        bounds[rows] = others.bounds + len(self.scores)
        indices, scores, strict = map(np.concatenate, zip(self[:3], others[:3], strict=True))
        return ChunkMatches(indices, scores, strict, bounds)


# In kernels, the first three fields of either kind of matches are a plain tuple.


@subroutine
def matches_between(matches: tuple, start: int, end: int) -> tuple:
    return matches[0][start:end], matches[1][start:end], matches[2][start:end]


@subroutine
def room_for_matches(size: int) -> tuple:
    return np.empty((size, 2), np.uint32), np.empty(size, np.float32), np.empty(size, np.bool_)


@subroutine
def append_matches(held: tuple, size: int, new: tuple) -> tuple:
    """Write `new` after the first `size` rows of `held`, or of a larger copy. Returns whichever it was."""
    if size + len(new[1]) > len(held[1]):
        larger = room_for_matches(2 * (size + len(new[1])))
        _copy(matches_between(held, np.intp(0), size), larger)
        held = larger
    _copy(new, matches_between(held, size, len(held[1])))
    return held


@leaf
def _copy(source: tuple, target: tuple) -> None:
    for k in range(len(source[1])):
        target[0][k, 0], target[0][k, 1] = source[0][k, 0], source[0][k, 1]
        target[1][k], target[2][k] = source[1][k], source[2][k]
