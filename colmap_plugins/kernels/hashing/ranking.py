"""The steps of the cascade: looking up buckets, ranking their codes by Hamming distance, exact distances."""

from typing import Any

import numpy as np

from colmap_plugins.kernels import lanes, leaf, subroutine
from colmap_plugins.kernels.lanes import DISTANCE_BLOCK, NOTHING, NUM_LANES

NUM_NEIGHBORS = 4  # two for the ratio test, and two in reserve since codes rank roughly


@subroutine
def no_neighbors(planes1: np.ndarray) -> np.ndarray:
    """(NUM_NEIGHBORS, N1 + padding) packed values, for `rank_by_hamming` to fill."""
    stride = planes1.shape[2]
    nearest = np.empty((NUM_NEIGHBORS, stride), np.uint32)
    for at in range(0, stride, NUM_LANES):
        for rank in range(NUM_NEIGHBORS):
            lanes.store(nearest, rank * stride + min(at, stride - NUM_LANES), lanes.broadcast(NOTHING))
    return nearest


@leaf
def shared_key_bits(offsets1: np.ndarray, offsets2: np.ndarray) -> int:
    return lanes.lowest_bit(min(offsets1.shape[1], offsets2.shape[1]) - 1)


@subroutine
def rank_by_hamming(
    nearest: np.ndarray,
    tables: tuple[int, int],
    planes1: np.ndarray,
    offsets1: np.ndarray,
    planes2: np.ndarray,
    offsets2: np.ndarray,
    key_bits: int,
    gate: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Merge into `nearest` the nearest codes among each feature's buckets, in this range of tables.

    One bucket meets one bucket as two contiguous blocks. NUM_LANES queries sit in a vector, each target
    is broadcast, and min and max keep each lane's best two without a branch. A guided-matching `gate`
    restricts the targets.
    """
    stride = planes1.shape[2]
    size = stride - NUM_LANES
    step1, step2 = (offsets1.shape[1] - 1) >> key_bits, (offsets2.shape[1] - 1) >> key_bits
    in_bucket_order, in_feature_order = np.empty((2, stride), np.uint32), np.empty((2, stride), np.uint32)
    for table in range(tables[0], tables[1]):
        if gate is not None:  # Numba compiles only the branches that apply
            terms1 = _in_bucket_order(gate[0], planes1, table)
            terms2 = _in_bucket_order(gate[1], planes2, table)
        for bucket in range(1 << key_bits):
            start2 = np.uint64(offsets2[table, bucket * step2])  # unsigned indices need no wrap-around test
            end2 = np.uint64(offsets2[table, (bucket + 1) * step2])
            # Lanes past the bucket's end compute nonsense, which the next bucket overwrites.
            for at in range(
                offsets1[table, bucket * step1], offsets1[table, (bucket + 1) * step1], NUM_LANES
            ):
                queries = load_codes(planes1, table, at)
                best = second = lanes.broadcast(NOTHING)
                for target in range(start2, end2):
                    code = broadcast_code(planes2, table, target)
                    packed = lanes.packed_hamming(queries, code, lanes.broadcast(planes2[table, 4, target]))
                    if gate is not None:
                        packed = lanes.where_positive(_margin(terms1, at, terms2, target), packed)
                    second = lanes.minimum(second, lanes.maximum(best, packed))
                    best = lanes.minimum(best, packed)
                lanes.store(in_bucket_order, at, best)
                lanes.store(in_bucket_order, stride + at, second)
        for at in range(size):
            feature = planes1[table, 4, at]
            in_feature_order[0, feature] = in_bucket_order[0, at]
            in_feature_order[1, feature] = in_bucket_order[1, at]
        for at in range(0, size, NUM_LANES):
            for row in range(2):
                packed = lanes.load(in_feature_order, row * stride + at)
                for rank in range(NUM_NEIGHBORS):  # an insertion that drops what another table found
                    held = lanes.load(nearest, rank * stride + at)
                    packed = lanes.unless_equal(packed, held)
                    lanes.store(nearest, rank * stride + at, lanes.minimum(held, packed))
                    packed = lanes.maximum(held, packed)


@subroutine
def rank_all(nearest: np.ndarray, planes1: np.ndarray, planes2: np.ndarray) -> None:
    """Fill `nearest` with the nearest of all codes, for images so small that buckets would save nothing."""
    stride, scratch = planes1.shape[2], np.empty(NUM_LANES, np.uint32)
    for at in range(0, stride - NUM_LANES, NUM_LANES):
        queries = load_codes(planes1, 0, at)
        first = second = third = fourth = lanes.broadcast(NOTHING)
        for target in range(np.uint64(planes2.shape[2] - NUM_LANES)):
            code = broadcast_code(planes2, 0, target)
            packed = lanes.packed_hamming(queries, code, lanes.broadcast(planes2[0, 4, target]))
            fourth = lanes.minimum(fourth, lanes.maximum(third, packed))
            third = lanes.minimum(third, lanes.maximum(second, packed))
            second = lanes.minimum(second, lanes.maximum(first, packed))
            first = lanes.minimum(first, packed)
        for rank, found in enumerate((first, second, third, fourth)):
            lanes.store(scratch, 0, found)
            for lane in range(min(NUM_LANES, stride - NUM_LANES - at)):
                nearest[rank, planes1[0, 4, at + lane]] = scratch[lane]


@leaf
def load_codes(planes: np.ndarray, table: int, position: int) -> tuple:
    """The codes of NUM_LANES consecutive features of a table."""
    stride = planes.shape[2]
    at = 5 * table * stride + position
    return (
        lanes.load(planes, at),
        lanes.load(planes, at + stride),
        lanes.load(planes, at + 2 * stride),
        lanes.load(planes, at + 3 * stride),
    )


@leaf
def broadcast_code(planes: np.ndarray, table: int, position: int) -> tuple:
    return (
        lanes.broadcast(planes[table, 0, position]),
        lanes.broadcast(planes[table, 1, position]),
        lanes.broadcast(planes[table, 2, position]),
        lanes.broadcast(planes[table, 3, position]),
    )


@leaf
def descriptor_distance(descriptors1: np.ndarray, row1: int, descriptors2: np.ndarray, row2: int) -> int:
    """The squared distance between two rows of `HashIndex.descriptors`."""
    length = descriptors1.shape[1]
    total = lanes.squared_distance(descriptors1, row1 * length, descriptors2, row2 * length) + 0
    for at in range(DISTANCE_BLOCK, length, DISTANCE_BLOCK):
        total += lanes.squared_distance(descriptors1, row1 * length + at, descriptors2, row2 * length + at)
    return total


@subroutine
def _in_bucket_order(terms: np.ndarray, planes: np.ndarray, table: int) -> np.ndarray:
    ordered = np.zeros((terms.shape[1], planes.shape[2]), np.float32)
    for at in range(len(terms)):
        for term in range(terms.shape[1]):
            ordered[term, at] = terms[planes[table, 4, at], term]
    return ordered


@leaf
def _margin(terms1: np.ndarray, at: int, terms2: np.ndarray, target: int) -> Any:
    """Positive in the lanes that the gate lets through."""
    stride = terms1.shape[1]
    x, y, z = terms2[0, target], terms2[1, target], terms2[2, target]
    first = (
        lanes.load(terms1, at) * x
        + lanes.load(terms1, stride + at) * y
        + lanes.load(terms1, 2 * stride + at) * z
    )
    second = lanes.load(terms1, 3 * stride + at) * y + lanes.load(terms1, 4 * stride + at)
    return lanes.load(terms1, 5 * stride + at) + terms2[3, target] - first * first - second * second
