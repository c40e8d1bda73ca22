"""Hash functions learned from a sample of descriptors, and the index that they give an image."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.hashing.tables import CODE_BITS, build_tables
from colmap_plugins.kernels.lanes import DISTANCE_BLOCK, INDEX_MASK, NUM_LANES

NUM_TABLES = 12  # twice the paper's, since smaller buckets miss more neighbours
BYTE_NORM = 512.0  # of COLMAP's uint8 descriptors
KEY_BITS = 12  # at most; it keeps buckets at their size up to 100,000 features
BUCKET_SIZE = 24  # an image uses as many key bits as bring its mean bucket under this
_CODE_COMPONENTS = 96  # the leading ones; SIFT's last components are mostly noise
_KEY_COMPONENTS = NUM_LANES
_MIN_TRAINING_SIZE = 1000  # descriptors; about eight for each dimension of their covariance
TRAINING_SAMPLE = 16, 500  # images, and features of each: ample for that, and read in milliseconds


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
        fits = [(array.shape, array.dtype) for array in arrays] == [(shape, np.float32) for shape in shapes]
        if not fits or len(self.key_hyperplanes) > _KEY_COMPONENTS:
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

    def index(self, descriptors: np.ndarray, num_tables: int = NUM_TABLES) -> HashIndex:
        """Index (N, D) uint8 or float descriptors, in up to NUM_TABLES tables."""
        values = comparable(descriptors)
        if values.shape[1] != len(self.projection):
            raise InputError(f"descriptors have {values.shape[1]} columns, not {len(self.projection)}")
        key_bits = min((len(values) // BUCKET_SIZE).bit_length(), KEY_BITS)
        unit, (projection, mean, key_planes) = BYTE_NORM, self._for_kernel
        if values.dtype != np.uint8:
            unit = self.float_scale
            values = np.clip(values * unit + 128.5, 0, 255).astype(np.uint8)
            mean = (mean * unit + 128 * projection.sum(axis=0)).astype(np.float32)
        if padding := -values.shape[1] % DISTANCE_BLOCK:
            values = np.pad(values, ((0, 0), (0, padding)))
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False  # kernels are compiled once per kind of array
        key_planes = key_planes[:, :num_tables].reshape(_KEY_COMPONENTS, -1).copy()
        planes, offsets = build_tables(values, projection, mean, key_planes, key_bits)
        return HashIndex(values, planes, offsets, key_bits, unit)

    @cached_property
    def _for_kernel(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The projection, its mean and the keys' hyperplanes, padded to whole vectors."""
        missing = _KEY_COMPONENTS - len(self.key_hyperplanes)  # in descriptors shorter than that
        key_planes = np.zeros((_KEY_COMPONENTS, NUM_TABLES, NUM_LANES), np.float32)
        by_table = self.key_hyperplanes.reshape(-1, KEY_BITS, NUM_TABLES).transpose(0, 2, 1)
        key_planes[: len(by_table), :, -KEY_BITS:] = by_table[:, :, ::-1]
        projection = np.ascontiguousarray(np.pad(self.projection, ((0, 0), (0, missing))))
        return projection, np.pad(self.projected_mean, (0, missing)), key_planes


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
