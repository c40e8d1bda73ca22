"""Image signatures: binarised residuals over a small vocabulary, compared by a selective match kernel.

Tolias, Avrithis and Jégou, "To Aggregate or Not to Aggregate", ICCV 2013 (ASMK*). On internet photos it
ranks weak links better than VLAD, and 8 KiB an image are compared in a tenth of a microsecond.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, lanes, leaf
from colmap_plugins.kernels.hashing.hasher import comparable, orthogonal_directions, principal_components

_BRANCHES, _LEAVES = 16, 64  # a two-level tree: 1,024 words for 80 distances, in whole vectors
NUM_WORDS = _BRANCHES * _LEAVES
_BITS = 64  # of a residual, so that a word's code is one machine word
_ASSIGNED_COMPONENTS = 32  # the leading half, which holds most of the variance, chooses the word
_ITERATIONS = 6  # of k-means; residuals make up for centres that have not settled


class Vocabulary(NamedTuple):
    mean: np.ndarray  # (D,) float32
    projection: np.ndarray  # (D, _BITS) float32, onto partly whitened principal components
    rotation: np.ndarray  # (_BITS, _BITS) float32, which spreads a residual evenly over its bits
    branches: np.ndarray  # (_BRANCHES, _BITS) float32 centres
    words: np.ndarray  # (_BRANCHES, _LEAVES, _BITS) float32 centres

    @classmethod
    def train(cls, descriptors: np.ndarray, seed: int = 0) -> Vocabulary:
        """Learn from a (N, D) sample, with N at least 1."""
        sample, rng = comparable(descriptors).astype(np.float32), np.random.default_rng(seed)
        mean, variances, components = principal_components(sample, rng)
        leading = (components * variances**-0.25)[:, :_BITS]
        projection = np.pad(leading, ((0, 0), (0, _BITS - leading.shape[1]))).astype(np.float32)
        points = (sample - mean.astype(np.float32)) @ projection
        branches = _k_means(points, _BRANCHES, rng)
        branch_of = _assign(points, np.zeros(len(points), np.int64), branches[None])
        groups = [points[branch_of == branch] for branch in range(_BRANCHES)]
        words = np.array([_k_means(group if len(group) else points, _LEAVES, rng) for group in groups])
        rotation = orthogonal_directions(rng, _BITS, _BITS).astype(np.float32)
        return cls(mean.astype(np.float32), projection, rotation, branches, words)

    @property
    def is_whole(self) -> bool:
        """Whether arrays from a file have the types and shapes that the kernels rely on."""
        length = self.mean.size
        shapes = [(length,), (length, _BITS), (_BITS, _BITS), (_BRANCHES, _BITS), (_BRANCHES, _LEAVES, _BITS)]
        return [(array.shape, array.dtype) for array in self] == [(shape, np.float32) for shape in shapes]

    def signature(self, descriptors: np.ndarray) -> np.ndarray:
        """(NUM_WORDS,) uint64: the signs of each word's summed residuals, or 0 where it has none."""
        points = (comparable(descriptors) - self.mean) @ self.projection
        branch_of = _assign(points, np.zeros(len(points), np.int64), self.branches[None])
        word_of = _assign(points, branch_of, self.words)
        residuals = _sum_residuals(points, word_of, self.words.reshape(NUM_WORDS, _BITS), True)
        return np.packbits(residuals @ self.rotation > 0).view(np.uint64)


def _k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's steps on our own assignment. Importing scikit-learn's would take longer than all training."""
    centres = points[rng.choice(len(points), count, replace=len(points) < count)]
    for _ in range(_ITERATIONS):
        nearest = _assign(points, np.zeros(len(points), np.int64), centres[None])
        sizes = np.bincount(nearest, minlength=count).clip(1).astype(np.float32)
        centres += _sum_residuals(points, nearest, centres, False) / sizes[:, None]
    return centres


def _assign(points: np.ndarray, groups: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each point the nearest of its group's (G, C, _BITS) centres, numbered through all groups."""
    leading = centres[:, :, :_ASSIGNED_COMPONENTS].transpose(0, 2, 1)
    return _nearest(points, groups, leading.copy(), np.square(leading).sum(axis=1) / 2)


@kernel
def _nearest(
    points: np.ndarray, groups: np.ndarray, centres: np.ndarray, half_norms: np.ndarray
) -> np.ndarray:
    count = centres.shape[2]  # a multiple of NUM_LANES
    nearest, costs = np.empty(len(points), np.int64), np.empty(count, np.float32)
    for k in range(len(points)):
        group = groups[k]
        for at in range(0, count, lanes.NUM_LANES):
            cost = lanes.load(half_norms, group * count + at)
            for axis in range(_ASSIGNED_COMPONENTS):
                cost = (
                    cost
                    - lanes.load(centres, (group * _ASSIGNED_COMPONENTS + axis) * count + at)
                    * points[k, axis]
                )
            lanes.store(costs, at, cost)
        best, least = 0, costs[0]
        for centre in range(count):
            best, least = (centre, costs[centre]) if costs[centre] < least else (best, least)
        nearest[k] = group * count + best
    return nearest


@kernel
def _sum_residuals(
    points: np.ndarray, nearest: np.ndarray, centres: np.ndarray, normalize: bool
) -> np.ndarray:
    sums = np.zeros(centres.shape, np.float32)
    for k in range(len(points)):
        word, norm = nearest[k], np.float32(1e-12)
        for axis in range(points.shape[1]):
            norm += (points[k, axis] - centres[word, axis]) ** 2
        weight = np.float32(1 / np.sqrt(norm) if normalize else 1)
        for axis in range(points.shape[1]):
            sums[word, axis] += weight * (points[k, axis] - centres[word, axis])
    return sums


class Signatures:
    """(N, NUM_WORDS) signatures and their similarities: 1 for equal images, and about 0 by chance."""

    def __init__(self, codes: np.ndarray) -> None:
        self.codes, self.is_present = codes, np.asarray(codes.any(axis=1))
        self._scales = (np.count_nonzero(codes, axis=1).clip(1) ** -0.5).astype(np.float32)

    def __len__(self) -> int:
        return len(self.codes)

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(len(rows), len(columns)) float32."""
        pairs = np.c_[np.repeat(rows, len(columns)), np.tile(columns, len(rows))]
        return self.of_pairs(pairs).reshape(len(rows), len(columns))

    def of_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """(K,) float32, for (K, 2) rows."""
        scales = self._scales[pairs[:, 0]] * self._scales[pairs[:, 1]]  # which also checks the rows
        return _match_kernel(self.codes, np.ascontiguousarray(pairs, np.uint32)) * scales


@kernel
def _match_kernel(codes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    sums = np.empty(len(pairs), np.float32)
    for k in range(len(pairs)):
        total, first, second = np.int32(0), pairs[k, 0], pairs[k, 1]
        for word in range(codes.shape[1]):
            total = np.int32(total + _selectivity(codes[first, word], codes[second, word]))
        sums[k] = total / (_BITS // 2) ** 3
    return sums


@leaf
def _selectivity(code1: int, code2: int) -> int:
    """The cube of how far two codes agree beyond chance."""
    excess = max(_BITS // 2 - lanes.count_bits(np.int64(code1 ^ code2)), 0)
    return excess * excess * excess if (code1 != 0) & (code2 != 0) else 0
