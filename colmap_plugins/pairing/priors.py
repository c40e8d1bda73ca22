"""Hints at which images overlap, from their names, positions and rigs."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from colmap_plugins.formats.names import folder_of, natural_key
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.kernels.retrieval.neighbors import find_neighbors
from colmap_plugins.pairing.candidates import Evidence
from colmap_plugins.types import Image

_SEQUENCE_GAPS = (1, 2, 3, 5, 8)  # ever wider, to step over a few blurred or stray photos
_NEAREST_POSITIONS = 12  # in a survey grid, those around a photo in its own strip and the next ones
_MAX_RIG_SIZE = 32  # images; the pairs of a larger frame would swamp the other hints


class Hints(NamedTuple):
    column: Evidence
    pairs: np.ndarray  # (K, 2) image numbers; the values of a repeated pair add up
    values: np.ndarray  # (K,) up to about 1


def collect_hints(images: Sequence[Image]) -> list[Hints]:
    positions = Positions.of(images).in_metres()
    return [*_sequence_hints(images), *position_hints(positions), *_rig_hints(images)]


def _sequence_hints(images: Sequence[Image]) -> Iterator[Hints]:
    names = [image.name for image in images]
    order = np.array(sorted(range(len(names)), key=lambda k: (folder_of(names[k]), natural_key(names[k]))))
    folders = np.unique([folder_of(names[k]) for k in order], return_inverse=True)[1]
    for gap in _SEQUENCE_GAPS:
        pairs = np.c_[order[:-gap], order[gap:]][folders[:-gap] == folders[gap:]]
        yield Hints(Evidence.SEQUENCE, pairs, np.full(len(pairs), gap**-0.5))


def position_hints(positions: np.ndarray) -> Iterator[Hints]:
    """From (N, 3) metres, with NaN rows where unknown."""
    known = np.flatnonzero(np.isfinite(positions).all(axis=1))
    # A receiver that is stuck gives many images one position, which says nothing of their order.
    _, groups, sizes = np.unique(positions[known], axis=0, return_inverse=True, return_counts=True)
    known = known[sizes[groups.ravel()] <= _MAX_RIG_SIZE]
    if len(known) < 2:
        return
    count = min(_NEAREST_POSITIONS, len(known) - 1)
    nearest = find_neighbors(_Nearness(positions[known]), count, np.arange(len(known))).images
    for rank, column in enumerate(nearest.T, 1):
        pairs = np.c_[known, known[column]][column >= 0]
        yield Hints(Evidence.POSITION, pairs, np.full(len(pairs), 0.5 * rank**-0.5))


class _Nearness:
    """Positions as a `Similarity`. Importing SciPy's k-d tree would take longer than adding a few photos."""

    def __init__(self, positions: np.ndarray) -> None:
        self._points = positions - positions.mean(axis=0)
        self._half_norms = np.square(self._points).sum(axis=1) / 2

    def __len__(self) -> int:
        return len(self._points)

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        products = self._points[rows] @ self._points[columns].T
        return (products - self._half_norms[rows, None] - self._half_norms[columns]).astype(np.float32)


def _rig_hints(images: Sequence[Image]) -> Iterator[Hints]:
    """The images of one frame, and of consecutive frames of a rig."""
    frames = defaultdict(list)
    for k, image in enumerate(images):
        if image.frame_id is not None:
            frames[image.rig_id, image.frame_id].append(k)
    shared = [(rig, members) for (rig, _), members in frames.items() if 1 < len(members) <= _MAX_RIG_SIZE]
    shared.sort(key=lambda frame: (frame[0], natural_key(images[frame[1][0]].name)))
    within = [pair for _, members in shared for pair in itertools.combinations(members, 2)]
    between = [
        pair
        for (rig1, members1), (rig2, members2) in itertools.pairwise(shared)
        if rig1 == rig2
        for pair in itertools.product(members1, members2)
    ]
    for pairs, value in (within, 1.0), (between, 0.5):
        yield Hints(Evidence.RIG, np.array(pairs, np.int64).reshape(-1, 2), np.full(len(pairs), value))
