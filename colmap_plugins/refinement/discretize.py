"""From scores of candidate matches to a one-to-one matching."""

import numpy as np

from colmap_plugins.kernels import subroutine


@subroutine
def keep_one_to_one(candidates: np.ndarray, order: np.ndarray, num_left: int, num_right: int) -> np.ndarray:
    """Visit candidates in `order` and keep each whose two keypoints are still free. Nothing is checked.

    Args:
        candidates: (M, 2) int32 keypoint indices, below `num_left` and `num_right`.
        order: (K,) int64 candidate indices, best first. Those left out are not kept.

    Returns:
        (M,) bool, true for the kept candidates.
    """
    kept = np.zeros(len(candidates), np.bool_)
    taken = np.zeros(num_left + num_right, np.bool_)
    for m in order:
        left, right = candidates[m, 0], num_left + candidates[m, 1]
        if not (taken[left] or taken[right]):
            kept[m] = taken[left] = taken[right] = True
    return kept
