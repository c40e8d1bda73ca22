"""Random numbers for kernels. Seeding Numba's own takes longer than a small pair's RANSAC."""

import numpy as np

from colmap_plugins.kernels import leaf


@leaf
def random_below(state: np.ndarray, bound: int) -> int:
    """An integer below `bound`, from the high bits of Knuth's MMIX generator. `state` is (1,) uint64."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.intp((state[0] >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32)))
