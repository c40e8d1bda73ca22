"""Building an image's hash tables.

The projection is done here and not by BLAS, since taking its signs at once is quicker.
"""

from typing import Any

import numpy as np

from colmap_plugins.kernels import kernel, lanes, leaf, subroutine
from colmap_plugins.kernels.lanes import NUM_LANES

CODE_BITS = 128  # as in the paper
_CODE_VECTORS = CODE_BITS // NUM_LANES
_ROWS = 6  # projected at once; their sums just fit in AVX2's registers


@kernel
def build_tables(
    descriptors: np.ndarray, projection: np.ndarray, mean: np.ndarray, key_planes: np.ndarray, key_bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `planes` and `offsets` of a `HashIndex`.

    Args:
        descriptors: (N, D) uint8.
        projection: (D, CODE_BITS + NUM_LANES) float32: the code's hyperplanes, then the keys' components.
        mean: What `projection` makes of the mean descriptor.
        key_planes: (NUM_LANES, tables * NUM_LANES) float32: each table's hyperplanes, its first bit last.
    """
    size, num_tables = len(descriptors), key_planes.shape[1] // NUM_LANES
    codes, keys = np.empty((size, _CODE_VECTORS), np.uint16), np.empty((num_tables, size), np.uint32)
    values = np.zeros((_ROWS, len(projection)), np.float32)
    products, components = np.empty((_ROWS, NUM_LANES), np.float32), np.empty((_ROWS, NUM_LANES), np.float32)
    for start in range(0, size, _ROWS):
        count = min(_ROWS, size - start)
        for row in range(count):
            for column in range(values.shape[1]):
                values[row, column] = descriptors[np.uint64(start + row), column]
        for vector in range(_CODE_VECTORS):
            _multiply(values, projection, vector, lanes.load(mean, vector * NUM_LANES), products)
            for row in range(count):
                codes[np.uint64(start + row), vector] = lanes.positive_bits(
                    lanes.load(products, row * NUM_LANES)
                )
        _multiply(values, projection, np.intp(_CODE_VECTORS), lanes.load(mean, CODE_BITS), components)
        for table in range(num_tables):
            _multiply(components, key_planes, table, lanes.broadcast(0.0), products)
            for row in range(count):
                signs = lanes.positive_bits(lanes.load(products, row * NUM_LANES))
                keys[table, np.uint64(start + row)] = signs >> NUM_LANES - key_bits
    return _sort_into_buckets(codes, keys, key_bits)


@leaf
def _multiply(rows: np.ndarray, matrix: np.ndarray, vector: int, centre: Any, products: np.ndarray) -> None:
    """Set `products` to _ROWS rows times the `vector`th NUM_LANES columns of a matrix, less `centre`."""
    a = b = c = d = e = f = 0.0 - centre
    for k in range(len(matrix)):
        weights = lanes.load(matrix, k * matrix.shape[1] + vector * NUM_LANES)
        a, b, c = a + weights * rows[0, k], b + weights * rows[1, k], c + weights * rows[2, k]
        d, e, f = d + weights * rows[3, k], e + weights * rows[4, k], f + weights * rows[5, k]
    for row, product in enumerate((a, b, c, d, e, f)):
        lanes.store(products, row * NUM_LANES, product)


@subroutine
def _sort_into_buckets(codes: np.ndarray, keys: np.ndarray, key_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort by key. Any prefix of a key is then a contiguous bucket too."""
    num_tables, size = keys.shape
    planes = np.zeros((num_tables, 5, size + NUM_LANES), np.uint32)
    offsets = np.zeros((num_tables, (1 << key_bits) + 1), np.int32)
    for table in range(num_tables):
        for feature in range(size):
            offsets[table, keys[table, feature]] += 1
        for key in range(1 << key_bits):
            offsets[table, key + 1] += offsets[table, key]
        for feature in range(size - 1, -1, -1):
            offsets[table, keys[table, feature]] -= 1
            position = np.uint32(offsets[table, keys[table, feature]])
            for word in range(4):
                planes[table, word, position] = codes[feature, 2 * word] | codes[feature, 2 * word + 1] << 16
            planes[table, 4, position] = feature
    return planes, offsets
