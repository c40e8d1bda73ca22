"""The kernels that grow and walk a `Forest`'s trees.

A node's test is a box with four sides. The first bounds one dimension of both descriptors, and the
other three bound geometric numbers. An appearance test leaves those three open; a geometry test
leaves the first open.
"""

import numpy as np

from colmap_plugins.kernels import kernel, subroutine
from colmap_plugins.kernels.sampling import random_below

NUM_SIDES = 4


@subroutine
def _inside(
    appearance1: np.ndarray,
    appearance2: np.ndarray,
    geometry: np.ndarray,
    row: int | np.integer,
    columns: np.ndarray,
    bounds: np.ndarray,
    test: int | np.integer,
) -> bool:
    # No branches: the outcome is close to a coin toss. Unsigned indices skip Numba's wraparound.
    k, t = np.uint64(row), np.uint64(test)
    value1, value2 = appearance1[k, columns[t, 0]], appearance2[k, columns[t, 0]]
    inside = (bounds[t, 0, 0] <= np.float32(min(value1, value2))) & (
        np.float32(max(value1, value2)) <= bounds[t, 0, 1]
    )
    for side in range(1, NUM_SIDES):
        value = geometry[k, columns[t, side]]
        inside &= (bounds[t, side, 0] <= value) & (value <= bounds[t, side, 1])
    return inside


@kernel
def grow_tree(
    appearance1: np.ndarray,
    appearance2: np.ndarray,
    geometry: np.ndarray,
    same: np.ndarray,
    rows: np.ndarray,
    n_log_n: np.ndarray,
    state: np.ndarray,
    spare_rows: np.ndarray,
    stack: np.ndarray,
    children: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    num_tests: int,
    max_depth: int,
    min_leaf_size: int,
    geometry_share: float,
) -> int:
    """Fill children, columns and bounds depth first; return the number of tests. `rows` come shuffled."""
    count, pending = 0, 1
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, len(rows), 0, -1
    while pending:
        pending -= 1
        start, stop, depth, link = stack[pending, 0], stack[pending, 1], stack[pending, 2], stack[pending, 3]
        size = stop - start
        if depth >= max_depth or size < 2 * min_leaf_size:
            continue
        # Splits keep the order of rows, so a node's first rows are a random sample of it.
        sample, positives = min(size, len(n_log_n) - 1), 0
        for i in range(start, stop):
            positives += same[rows[i]]
        if positives == 0 or positives == size:
            continue
        for i in range(start + sample, stop):
            positives -= same[rows[i]]

        # The slot after the node's own holds each candidate in turn.
        trial, best_entropy = count + 1, np.inf
        for _ in range(num_tests):
            for side in range(NUM_SIDES):
                columns[trial, side], bounds[trial, side, 0], bounds[trial, side, 1] = 0, -np.inf, np.inf
            # Thresholds are values that occur in the node, so units and outliers do not matter.
            row = rows[start + random_below(state, size)]
            if random_below(state, 2) < 2 * geometry_share:
                for side in range(1, 2 + random_below(state, NUM_SIDES - 1)):
                    column = columns[trial, side] = random_below(state, geometry.shape[1])
                    bounds[trial, side, random_below(state, 2)] = geometry[row, column]
            else:
                column = columns[trial, 0] = random_below(state, appearance1.shape[1])
                value1, value2 = appearance1[row, column], appearance2[row, column]
                if random_below(state, 2):
                    bounds[trial, 0, 0] = min(value1, value2)
                else:
                    bounds[trial, 0, 1] = max(value1, value2)

            num_in = positives_in = 0
            for i in range(start, start + sample):
                row = rows[np.uint64(i)]
                inside = _inside(appearance1, appearance2, geometry, row, columns, bounds, trial)
                num_in += inside
                positives_in += inside & same[row]
            num_out, positives_out = sample - num_in, positives - positives_in
            entropy = n_log_n[num_in] - n_log_n[positives_in] - n_log_n[num_in - positives_in]
            entropy += n_log_n[num_out] - n_log_n[positives_out] - n_log_n[num_out - positives_out]
            if entropy < best_entropy and min(num_in, num_out) * size >= min_leaf_size * sample:
                best_entropy = entropy
                for side in range(NUM_SIDES):
                    columns[count, side] = columns[trial, side]
                    bounds[count, side, 0] = bounds[trial, side, 0]
                    bounds[count, side, 1] = bounds[trial, side, 1]
        if best_entropy == np.inf:
            continue

        middle, num_in = start, 0
        for i in range(start, stop):
            row = rows[i]
            inside = _inside(appearance1, appearance2, geometry, row, columns, bounds, count)
            rows[middle] = spare_rows[num_in] = row
            middle += 1 - inside
            num_in += inside
        for i in range(num_in):
            rows[middle + i] = spare_rows[i]
        if min(num_in, size - num_in) < min_leaf_size:
            continue
        if link >= 0:
            children[link >> 1, link & 1] = count
        for branch in range(2):
            stack[pending, 0] = middle if branch else start
            stack[pending, 1] = stop if branch else middle
            stack[pending, 2], stack[pending, 3] = depth + 1, 2 * count + branch
            pending += 1
        count += 1
    return count


@kernel
def reach_leaves(
    roots: np.ndarray,
    children: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    appearance1: np.ndarray,
    appearance2: np.ndarray,
    geometry: np.ndarray,
    offsets: np.ndarray,
    walkers: np.ndarray,
    last_pair: np.ndarray,
    weights: np.ndarray,
    results: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Per pair, sum the weights of its distinct leaves; with no weights, count them and list them."""
    count = 0
    for pair in range(len(results)):
        start, size, total = offsets[pair], offsets[pair + 1] - offsets[pair], 0.0
        for tree in range(len(roots)):
            # walkers: the rows still walking, their tests, and the latest link of every row.
            for i in range(size):
                walkers[0, i], walkers[1, i], walkers[2, i] = i, roots[tree], roots[tree]
            active = size if roots[tree] >= 0 else 0
            while active:  # All step down together, so that their memory reads overlap.
                remaining = 0
                for i in range(active):
                    row, test = np.uint32(walkers[0, i]), np.uint32(walkers[1, i])
                    inside = _inside(appearance1, appearance2, geometry, start + row, columns, bounds, test)
                    link = walkers[2, row] = children[test, np.uint8(inside)]
                    walkers[0, np.uint64(remaining)], walkers[1, np.uint64(remaining)] = row, link
                    remaining += link >= 0
                active = remaining
            for i in range(size):
                leaf = np.uint32(~walkers[2, i])
                is_new = last_pair[leaf] != pair
                last_pair[leaf] = pair
                if len(weights):
                    total += is_new * weights[leaf]
                else:
                    indices[count] = leaf
                    count += is_new
                    total += is_new
        results[pair] = total
