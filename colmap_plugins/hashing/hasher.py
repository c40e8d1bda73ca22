"""Hash functions learned from a sample of descriptors, and the index that they give an image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels import kernel
from colmap_plugins.kernels.lanes import DISTANCE_BLOCK, INDEX_MASK, NUM_LANES

NUM_TABLES = 12
BYTE_NORM = 512.0  # of COLMAP's uint8 descriptors
CODE_BITS = 128
KEY_BITS = 12
BUCKET_SIZE = 24  # an image uses as many key bits as bring its mean bucket under this
_CODE_COMPONENTS = 96
_KEY_COMPONENTS = 16
_MIN_TRAINING_SIZE = 1000
_CACHED_ROWS = 1024  # projected at once, so that the intermediate arrays stay in the processor's cache


class HashIndex(NamedTuple):
    """One image's descriptors, with their codes laid out once per table in bucket order."""

    descriptors: np.ndarray  # (N, a multiple of DISTANCE_BLOCK) uint8
    planes: np.ndarray  # (tables, 5, N + NUM_LANES) uint32: the code's four words, then the feature index
    offsets: np.ndarray  # (tables, 2 ** key_bits + 1) int32: where each bucket starts
    key_bits: int
    unit: float  # the length, in `descriptors`, of a descriptor of norm 1


@dataclass(frozen=True, eq=False)
class Hasher:
    """Hyperplanes shared by every image that is to be compared."""

    projection: np.ndarray  # (D, CODE_BITS + K) float32: the code's hyperplanes, then K whitened components
    projected_mean: np.ndarray
    key_hyperplanes: np.ndarray  # (K, KEY_BITS * NUM_TABLES) float32, bit by bit
    float_scale: float  # turns float descriptors of norm 1 into bytes

    def __post_init__(self) -> None:
        arrays = self.projection, self.projected_mean, self.key_hyperplanes
        size = CODE_BITS + len(self.key_hyperplanes)
        shapes = (len(self.projection), size), (size,), (size - CODE_BITS, KEY_BITS * NUM_TABLES)
        if [(array.shape, array.dtype) for array in arrays] != [(shape, np.float32) for shape in shapes]:
            raise InputError("the hash functions' arrays do not fit one another")

    @classmethod
    def train(cls, descriptors: np.ndarray, seed: int = 0) -> Hasher:
        """Learn from a (N, D) sample.

        The paper draws Gaussian hyperplanes. Ours are orthogonal and lie in the leading principal
        components, where noise flips the fewest bits. Whitening evens out the buckets.
        """
        sample = comparable(descriptors)
        rng = np.random.default_rng(seed)
        mean, variances, components = principal_components(sample, rng)
        for_code = (components * variances**-0.25)[:, :_CODE_COMPONENTS]
        for_keys = (components * variances**-0.5)[:, :_KEY_COMPONENTS]
        projection = np.hstack(
            [for_code @ orthogonal_directions(rng, for_code.shape[1], CODE_BITS), for_keys]
        )
        tables = [orthogonal_directions(rng, for_keys.shape[1], KEY_BITS) for _ in range(NUM_TABLES)]
        return cls(
            projection.astype(np.float32),
            (mean @ projection).astype(np.float32),
            np.stack(tables, axis=2).reshape(for_keys.shape[1], -1).astype(np.float32),
            float(127 / max(np.abs(sample).max(initial=0), 4 / np.sqrt(len(mean)))),
        )

    def index(self, descriptors: np.ndarray) -> HashIndex:
        """Index (N, D) uint8 or float descriptors."""
        values = comparable(descriptors)
        if values.shape[1] != len(self.projection):
            raise InputError(f"descriptors have {values.shape[1]} columns, not {len(self.projection)}")
        key_bits = min((len(values) // BUCKET_SIZE).bit_length(), KEY_BITS)
        codes = np.empty((len(values), CODE_BITS // 8), np.uint8)
        key_signs = np.empty((len(values), key_bits * NUM_TABLES), np.bool_)
        for start in range(0, len(values), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            projected = values[rows].astype(np.float32, copy=False) @ self.projection
            projected -= self.projected_mean
            codes[rows] = np.packbits(projected[:, :CODE_BITS] > 0, axis=1)
            key_signs[rows] = projected[:, CODE_BITS:] @ self.key_hyperplanes[:, : key_signs.shape[1]] > 0
        planes, offsets = _sort_into_buckets(codes.view(np.uint32), key_signs, key_bits)
        unit = BYTE_NORM
        if values.dtype != np.uint8:
            unit = self.float_scale
            values = np.clip(values * unit + 128.5, 0, 255).astype(np.uint8)
        if padding := -values.shape[1] % DISTANCE_BLOCK:
            values = np.pad(values, ((0, 0), (0, padding)))
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False  # kernels are compiled once per kind of array
        return HashIndex(values, planes, offsets, key_bits, unit)


def principal_components(
    sample: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the variances from the largest down, and their directions as columns.

    A sample too small to tell them gets random directions.
    """
    length = sample.shape[1]
    mean = sample.sum(axis=0, dtype=np.float64) / max(len(sample), 1)
    if len(sample) < _MIN_TRAINING_SIZE:
        return mean, np.ones(length), orthogonal_directions(rng, length, length)
    centred = sample - mean.astype(np.float32)
    variances, components = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(sample))
    return mean, variances[::-1].clip(1e-6 * variances[-1] + 1e-12), components[:, ::-1]


def orthogonal_directions(rng: np.random.Generator, size: int, count: int) -> np.ndarray:
    """(size, count) random unit vectors, of which each run of `size` is orthogonal."""
    return np.hstack([np.linalg.qr(rng.normal(size=(size, size)))[0] for _ in range(0, count, size)])[
        :, :count
    ]


def comparable(descriptors: np.ndarray) -> np.ndarray:
    """Checked descriptors: uint8 as they are, and any others as float32 of norm 1."""
    descriptors = np.asarray(descriptors)
    if descriptors.ndim != 2 or not descriptors.shape[1] or len(descriptors) >= INDEX_MASK:
        raise InputError(f"descriptors must be (N, D) with N under {INDEX_MASK:,}, not {descriptors.shape}")
    if descriptors.dtype == np.uint8:
        return descriptors
    values = descriptors.astype(np.float32)
    norms = np.sqrt(np.einsum("nd,nd->n", values, values))[:, None]
    if not np.isfinite(norms).all():
        raise InputError("descriptors hold NaN or infinite values")
    return values / np.maximum(norms, 1e-20)


@kernel
def _sort_into_buckets(codes: np.ndarray, signs: np.ndarray, key_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort by key. Any prefix of a key is then a contiguous bucket too."""
    size = len(codes)
    planes = np.zeros((NUM_TABLES, 5, size + NUM_LANES), np.uint32)
    offsets = np.zeros((NUM_TABLES, (1 << key_bits) + 1), np.int32)
    keys = np.empty(size, np.int32)
    for table in range(NUM_TABLES):
        for feature in range(size):
            key = 0
            for bit in range(key_bits):
                key = 2 * key + signs[feature, bit * NUM_TABLES + table]
            keys[feature] = key
            offsets[table, key] += 1
        for key in range(1 << key_bits):
            offsets[table, key + 1] += offsets[table, key]
        for feature in range(size - 1, -1, -1):
            offsets[table, keys[feature]] -= 1
            position = offsets[table, keys[feature]]
            for word in range(4):
                planes[table, word, position] = codes[feature, word]
            planes[table, 4, position] = feature
    return planes, offsets
