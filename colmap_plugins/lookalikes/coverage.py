"""How much of two images a link explains, and which features should match but do not.

Each textured cell has equal weight. Missing correspondences as evidence are due to
Zach, Irschara and Bischof (CVPR 2008).
"""

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, subroutine
from colmap_plugins.lookalikes.geometry import Planes
from colmap_plugins.lookalikes.grid import ADJACENT, CENTERS, NUM_CELLS, cells_of
from colmap_plugins.lookalikes.links import Links

_HALF_WEIGHT = 3  # a cell whose best link has this many matches counts half


class Overlap(NamedTuple):
    """The part of the scene that both images of a link should show."""

    matched: float  # the share of its matchable features that the link matches
    missing: float  # the share of its textured area that has no match nearby
    #: High if one part matches very well while each image has another that does not match at all.
    conflict: float


class Coverage:
    def __init__(self, links: Links, planes: Planes) -> None:
        self._links, self._planes = links, planes
        self._cells = cells_of(links.points)
        #: The most matches that any one link has in each cell: what could be matched there.
        self._matchable = np.zeros((links.num_images, NUM_CELLS), np.int32)
        #: (L,) from 0 to 1: the geometric mean of the shares of its two images that each link matches.
        self.strengths = np.ones(len(links))
        _measure(links.pairs, links.starts, links.matches, self._cells, self._matchable, self.strengths)
        self._overlaps: dict[int, Overlap] = {}

    def overlap(self, link: int) -> Overlap:
        if link not in self._overlaps:
            sides = []
            for side, image in enumerate(self._links.pairs[link]):
                counts = np.bincount(self._cells[self._links.inliers(link)[:, side]], minlength=NUM_CELLS)
                sides.append(
                    _compare(counts, self._matchable[image], self._planes.in_view(link, side, CENTERS))
                )
            matched, missing, density = np.transpose(sides)
            self._overlaps[link] = Overlap(
                matched.mean(), missing.mean(), missing.min() * density.mean() ** 2
            )
        return self._overlaps[link]


def _compare(counts: np.ndarray, matchable: np.ndarray, in_view: np.ndarray) -> tuple[float, float, float]:
    """One image's matched and missing shares, and the share matched within the cells that have any."""
    is_matched = counts > 0
    in_view = in_view | is_matched
    weights = in_view / (matchable + _HALF_WEIGHT)
    # A wide baseline thins the matches everywhere, so an empty cell counts only by its chance of a match.
    density = counts.sum() / matchable[is_matched].sum()
    chances = in_view * -np.expm1(-density * matchable)
    is_bare = ~ADJACENT[is_matched].any(axis=0)
    return weights @ counts / (weights @ matchable), chances[is_bare].sum() / chances.sum(), density


@subroutine
def _count(matches: np.ndarray, side: int, cells: np.ndarray, counts: np.ndarray) -> None:
    for cell in range(NUM_CELLS):
        counts[cell] = 0
    for k in range(len(matches)):
        counts[cells[matches[k, side]]] += 1


@kernel
def _measure(
    pairs: np.ndarray,
    starts: np.ndarray,
    matches: np.ndarray,
    cells: np.ndarray,
    matchable: np.ndarray,
    strengths: np.ndarray,
) -> None:
    counts = np.empty(NUM_CELLS, np.int32)
    for link in range(len(pairs)):
        for side in range(2):
            _count(matches[starts[link] : starts[link + 1]], side, cells, counts)
            best = matchable[pairs[link, side]]
            for cell in range(NUM_CELLS):
                best[cell] = max(best[cell], counts[cell])
    for link in range(len(pairs)):
        for side in range(2):
            _count(matches[starts[link] : starts[link + 1]], side, cells, counts)
            best = matchable[pairs[link, side]]
            matched = possible = 0.0
            for cell in range(NUM_CELLS):
                matched += counts[cell] / (best[cell] + _HALF_WEIGHT)
                possible += best[cell] / (best[cell] + _HALF_WEIGHT)
            strengths[link] *= np.sqrt(matched / possible)
