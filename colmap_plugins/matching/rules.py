"""From nearest neighbours to matches: COLMAP's ratio, distance and cross-check rules, and proposals."""

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, lanes, subroutine
from colmap_plugins.kernels.hashing.ranking import NUM_NEIGHBORS
from colmap_plugins.kernels.lanes import INDEX_MASK, NUM_LANES

FAR = np.float32(1e30)  # the squared distance of a missing neighbour


class MatchRules(NamedTuple):
    max_ratio: float = 0.8
    max_distance: float = 0.7  # between descriptors of norm 1
    cross_check: bool = True
    #: Beyond the strict matches, propose each of a feature's two nearest neighbours that is this much
    #: nearer than its fourth. A repeated structure fails the ratio test, but passes this one.
    proposal_ratio: float = 0.0
    #: Also propose what passes the ratio test at this looser ratio.
    loose_ratio: float = 0.0

    def squared(self, unit: float) -> tuple[float, float, float, float, bool]:
        """The arguments of `apply_rules`, for descriptors of norm `unit`."""
        return (
            float(self.max_ratio) ** 2,
            min(float(self.max_distance * unit), (float(FAR) / 2) ** 0.5) ** 2,
            float(self.proposal_ratio) ** 2,
            float(max(self.loose_ratio, self.max_ratio)) ** 2,
            bool(self.cross_check),
        )


@subroutine
def apply_rules(
    targets: np.ndarray,
    distances: np.ndarray,
    reverse: np.ndarray,
    max_ratio: float,
    max_distance: float,
    proposal_ratio: float,
    loose_ratio: float,
    cross_check: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Matches`. A score is 1 / (1 + ratio ** 2), with the ratio to the nearest rival.

    Args:
        targets: (NUM_NEIGHBORS, N1 + NUM_LANES) uint32 features of image 2, in their low bits, in any order.
        distances: Their float32 squared distances; FAR where missing, and in the padding.
        reverse: (N2, 2) float32: the least two squared distances of each feature of image 2.
    """
    stride = distances.shape[1]
    indices = np.empty((NUM_NEIGHBORS * stride, 2), np.uint32)
    scores, strict = np.empty(len(indices), np.float32), np.empty(len(indices), np.bool_)
    ranked = np.empty((3, NUM_LANES), np.float32)
    count = 0
    for at in range(0, stride - NUM_LANES, NUM_LANES):
        first = second = lanes.broadcast(FAR)
        last = lanes.broadcast(0.0)
        for rank in range(NUM_NEIGHBORS):
            distance = lanes.load(distances, rank * stride + at)
            second = lanes.minimum(second, lanes.maximum(first, distance))
            first, last = lanes.minimum(first, distance), lanes.maximum(last, distance)
        # Most features fail here, sixteen at a time. The second is proposed only beside an ambiguous first.
        background = last * proposal_ratio
        clear = second * max_ratio
        bound = lanes.maximum(
            second * loose_ratio, lanes.minimum(background, lanes.where_positive(first - clear, second + 1.0))
        )
        bound = lanes.maximum(bound, lanes.minimum(background, first + 1.0))
        passing = 0
        for rank in range(NUM_NEIGHBORS):
            passing |= (
                lanes.positive_bits(bound - lanes.load(distances, rank * stride + at)) << rank * NUM_LANES
            )
        lanes.store(ranked, 0, first)
        lanes.store(ranked, NUM_LANES, second)
        lanes.store(ranked, 2 * NUM_LANES, background)
        while passing:
            bit = np.uint32(lanes.lowest_bit(passing))
            passing &= passing - 1
            row, lane = np.uint32(bit // NUM_LANES), np.uint32(bit % NUM_LANES)
            query = np.uint32(at + lane)
            own, target = distances[row, query], np.uint32(targets[row, query] & INDEX_MASK)
            if own > max_distance:
                continue
            # Written always and kept by counting: which features match is too random to predict.
            rival, is_proposed = ranked[np.uint8(own == ranked[0, lane]), lane], own < ranked[2, lane]
            if cross_check:
                other = reverse[target, np.uint8(own == reverse[target, 0])]
                rival = other if other < rival else rival
                is_proposed &= own <= reverse[target, 1]
            indices[count, 0], indices[count, 1] = query, target
            scores[count], strict[count] = (rival + 1) / (rival + own + 1), own < max_ratio * rival
            count += (own < loose_ratio * rival) | is_proposed
    return indices[:count].copy(), scores[:count], strict[:count]


@kernel
def apply_rules_to_arrays(
    targets: np.ndarray, distances: np.ndarray, reverse: np.ndarray, squared_rules: tuple
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return apply_rules(targets, distances, reverse, *squared_rules)
