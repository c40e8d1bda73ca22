"""Paths of trusted links: the backbone that keeps images connected, and short ways around each image."""

import heapq

import networkx as nx
import numpy as np

from colmap_plugins.kernels.positions import POSITION_ERROR
from colmap_plugins.lookalikes.coverage import Coverage
from colmap_plugins.lookalikes.grid import MISSING_PENALTY
from colmap_plugins.lookalikes.links import Links

_STEP_STRENGTH = 0.5  # of an image's strongest link, for a link to the next image to count as a step
MAX_DETOUR = 512  # links, so that judging a loop costs the same in any collection
_MIN_STEPS = 0.7  # of the consecutive images, for their order to count as the camera's path
_MAX_RELATIVE_DISTANCE = 4.0  # of a true link's length; another seldom reaches so much further


def is_beyond(distances: np.ndarray, reach: float) -> np.ndarray:
    """False where either is NaN."""
    return distances > _MAX_RELATIVE_DISTANCE * reach + POSITION_ERROR


class Backbone:
    """A spanning forest: steps along the camera's path, then other links, and last any that GPS doubts."""

    def __init__(
        self, links: Links, coverage: Coverage, distances: np.ndarray, trust: np.ndarray | float = 1.0
    ) -> None:
        """`distances` are (L,) metres, or NaN. `trust` multiplies each link's strength."""
        self._pairs = links.pairs.tolist()
        known = distances[np.argsort(-coverage.strengths, kind="stable")]
        known = known[~np.isnan(known)][: links.num_images]
        is_doubtful = is_beyond(distances, np.median(known) if len(known) else np.nan)
        ranks = np.select([is_doubtful, _are_steps(links, coverage.strengths)], [2, 0], 1)
        # Kruskal's algorithm. Missing features can only weaken a link, so they are counted when it is needed.
        costs = (-coverage.strengths * trust).tolist()
        queue = [(rank, costs[link], link, False) for link, rank in enumerate(ranks.tolist())]
        heapq.heapify(queue)
        groups = nx.utils.UnionFind()
        self.links: list[int] = []  # the most trusted first
        while queue:
            rank, cost, link, is_final = heapq.heappop(queue)
            image1, image2 = self._pairs[link]
            if groups[image1] == groups[image2]:
                continue
            if is_final:
                groups.union(image1, image2)
                self.links.append(link)
            else:
                heapq.heappush(
                    queue, (rank, cost * (1 - coverage.overlap(link).missing) ** MISSING_PENALTY, link, True)
                )
        forest = nx.Graph([(*self._pairs[link], {"link": link}) for link in self.links])
        self._depths = dict.fromkeys(forest, 0)
        self._parents: dict[int, tuple[int, int]] = {}  # image: its parent, and the link to it
        for parent, image in nx.dfs_edges(forest):
            self._depths[image] = self._depths[parent] + 1
            self._parents[image] = parent, forest.edges[parent, image]["link"]

    def detour(self, link: int, limit: int = MAX_DETOUR) -> list[int]:
        """The backbone's links from a link's first image to its second, cut short at `limit`."""
        ends = list(self._pairs[link])
        halves: tuple[list[int], list[int]] = [], []
        while ends[0] != ends[1] and sum(map(len, halves)) < limit:
            side = int(self._depths[ends[1]] > self._depths[ends[0]])
            ends[side], step = self._parents[ends[side]]
            halves[side].append(step)
        return halves[0] + halves[1][::-1]


def _are_steps(links: Links, strengths: np.ndarray) -> np.ndarray:
    """(L,) bool: strong links between consecutive images, unless too few for the order to mean anything."""
    strongest = np.zeros(links.num_images)
    np.maximum.at(strongest, links.pairs, strengths[:, None])
    is_strong = strengths >= _STEP_STRENGTH * strongest[links.pairs].min(axis=1)
    is_step = is_strong & (np.ptp(links.pairs, axis=1) == 1)
    return is_step & (is_step.sum() >= _MIN_STEPS * (np.count_nonzero(strongest) - 1))


_NUM_NEIGHBORS = 8  # links kept for each image, which bounds the cost of a search
_MAX_VISITS = 300  # images, so that a search costs the same in any collection


class Neighborhoods:
    def __init__(self, num_images: int) -> None:
        self._links: list[dict[int, tuple[int, float]]] = [{} for _ in range(num_images)]

    def add(self, link: int, pair: list[int], strength: float, *, is_redundant: bool) -> None:
        """Links come strongest first, so an image that has enough ignores the redundant ones."""
        for image, other in pair, pair[::-1]:
            if not is_redundant or len(self._links[image]) < _NUM_NEIGHBORS:
                self._links[image][other] = link, strength**-2

    def path(self, start: int, end: int) -> list[int] | None:
        """The links of a short path of strong steps, by Dijkstra's algorithm; None if none is near."""
        queue = [(0.0, start, start, -1)]
        arrivals: dict[int, tuple[int, int]] = {}  # image: the one before it, and the link between them
        while queue and end not in arrivals and len(arrivals) < _MAX_VISITS:
            cost, image, previous, link = heapq.heappop(queue)
            if image not in arrivals:
                arrivals[image] = previous, link
                for other, (step, length) in self._links[image].items():
                    if other not in arrivals:
                        heapq.heappush(queue, (cost + length, other, image, step))
        if end not in arrivals:
            return None
        path = []
        while end != start:
            end, link = arrivals[end]
            path.append(link)
        return path[::-1]
