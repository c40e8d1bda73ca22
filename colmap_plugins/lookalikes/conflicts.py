"""Photos that a model puts in one place, although each lacks what the other shows there.

After Heinly, Dunn and Frahm, *Correcting for Duplicate Scene Structure in Sparse 3D Reconstruction* (ECCV
2014).
"""

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.lookalikes.grid import ADJACENT, MISSING_PENALTY, NUM_CELLS, cells_of
from colmap_plugins.mapping.scene import Points, Scene

_POINTS_PER_CELL = 5  # those seen most often; if all five are missed, more would be too
# Two cameras are near within this share of the scene's depth, and these radians between their axes.
_MAX_STEP, _MAX_TURN = 0.7, 0.8
_TELLING_STEP = 0.25  # of the depth, over which a pair's weight falls by e: hiding explains ever more
_PEER_STEP = 0.7  # of a pair's step, for another to show what such a step loses
_NUM_PARTNERS = 12  # of each image: its nearest, and ever fewer of the rest
# A point should be matched from as far aside as it has been already, plus a little, within SIFT's limits.
_MAX_ANGLE, _EXTRA_ANGLE, _MAX_ZOOM = np.radians(25), np.radians(2), 1.5
_HIDING_DEPTH = 0.85  # of a point's distance; what lies nearer in its cell may hide it
# Other images' points hide only what lies this much further again, or else two copies would hide each other.
_FOREGROUND_MARGIN, _MAX_SPARSE_IMAGES = 1.7, 100
_MARGIN = 0.02  # of an image's side, in which few features are found
# Cells and points that are added to each count, so that a sliver of overlap proves little.
_PRIOR_CELLS, _PRIOR_POINTS = 15, 5
_TELLING_SCORE = 0.02  # of a pair, from which what it lacks is seldom lost innocently


class Conflicts(NamedTuple):
    pairs: np.ndarray  # (K, 2) images whose cameras are near
    missing: np.ndarray  # (K,) the share of the cells that should match, and have no match nearby
    scores: np.ndarray  # (K,) how much of that is not innocent
    weights: np.ndarray  # (K,) high if many cells should match, and the cameras are very near
    strengths: np.ndarray  # (K,) high if many cells match and few fail
    #: (T,) points that conflicting pairs lack, with all around them, and seldom share.
    #: In a fold they tell the copies apart.
    is_telling: np.ndarray


def measure_conflicts(scene: Scene, points: Points) -> Conflicts:
    views = _Views(scene, points)
    pairs = views.near_pairs()
    # For each side of each pair: missed cells, expected cells, matched cells, and the rate within those.
    counts = np.zeros((len(pairs), 2, 4))
    ballots = [
        np.empty((3, 0), np.int32)
    ]  # a pair, a point, and 1 if the pair lacks it or -1 if it shares it
    for row in np.unique(pairs).tolist():
        at, side = np.nonzero(pairs == row)
        owners, cells, numbers, is_seen = views.due_points(row, pairs[at, 1 - side])
        keys, size = owners * NUM_CELLS + cells, len(at) * NUM_CELLS
        due, seen = (
            np.bincount(each, minlength=size).reshape(-1, NUM_CELLS) for each in (keys, keys[is_seen])
        )
        is_bare = (seen > 0).astype(np.float32) @ ADJACENT == 0
        counts[at, side] = _compare(due, seen, is_bare)
        ballots.append(
            np.array([at[owners], numbers, is_bare[owners, cells] - is_seen.astype(np.int32)], np.int32)
        )
    missed, expected, matched, rates = np.moveaxis(counts, 2, 0)
    shares = missed / (expected + _PRIOR_CELLS)
    # Both images must lack something, or else a thing was merely moved away. And the rest must match well,
    # since a change of light spoils all cells a little.
    missing, steps = np.sqrt(shares.prod(axis=1)), views.steps(pairs)
    scores = missing * rates.mean(axis=1) ** 2
    scores -= _innocent(scores, pairs, steps, expected.min(axis=1) >= _PRIOR_CELLS)
    weights = expected.min(axis=1) * np.exp(-steps / _TELLING_STEP)
    rows, numbers, votes = np.hstack(ballots)
    is_telling = (
        np.bincount(numbers, votes * (weights * (scores > _TELLING_SCORE))[rows], len(points.xyz)) > 0
    )
    strengths = matched.mean(axis=1) * (1 - missing) ** MISSING_PENALTY
    return Conflicts(pairs, missing, scores, weights, strengths, is_telling)


def _innocent(scores: np.ndarray, pairs: np.ndarray, steps: np.ndarray, is_wide: np.ndarray) -> np.ndarray:
    """(K,) the least score of the pairs that share an image with each one, and are no shorter."""
    least = scores.copy()
    for row in np.unique(pairs).tolist():
        own = np.flatnonzero((pairs[:, 0] == row) | (pairs[:, 1] == row))
        is_peer = is_wide[own] & (steps[own] >= _PEER_STEP * steps[own, None])
        least[own] = np.minimum(least[own], np.where(is_peer, scores[own], np.inf).min(axis=1))
    return least


def _compare(expected: np.ndarray, seen: np.ndarray, is_bare: np.ndarray) -> np.ndarray:
    """From (K, cells) points that one image should see and does see of each partner's."""
    # The chance that a point is seen, given that another in its cell is.
    rates = (seen * (seen - 1)).sum(axis=1) / ((seen * (expected - 1)).sum(axis=1) + _PRIOR_POINTS)
    chances = 1 - (1 - rates[:, None]) ** expected
    return np.c_[(chances * is_bare).sum(axis=1), chances.sum(axis=1), (seen > 0).sum(axis=1), rates]


class _Views:
    """A few points in each cell of each image."""

    def __init__(self, scene: Scene, points: Points) -> None:
        self._scene, (self._tracks, self._xyz), self._centers = scene, points, scene.centers
        tracks = self._tracks
        rays = (self._xyz[tracks.numbers] - self._centers[tracks.images]).astype(np.float32)
        distances = np.maximum(_lengths(rays), 1e-30)
        mean_lengths = (
            _lengths(np.add.reduceat(rays / distances[:, None], tracks.starts[:-1])) / tracks.lengths
        )
        spreads = 2 * np.sqrt(2 * (1 - mean_lengths).clip(0))  # for two rays, the angle between them
        self._min_cosines = np.cos(np.minimum(spreads + _EXTRA_ANGLE, _MAX_ANGLE))
        self._cameras = {row: to_pycolmap(scene.images[row].camera) for row in tracks.by_image}
        self._depths, self._pixel_sizes = np.ones((2, len(scene.images)))
        self._nearest, self._samples = np.full((len(scene.images), NUM_CELLS), np.inf), {}
        self._is_seen, lengths = np.zeros(len(tracks), np.bool_), tracks.lengths
        for row, observations in tracks.by_image.items():
            cells = cells_of(tracks.pixels[observations] / self._size(row))
            order = np.lexsort((-lengths[tracks.numbers[observations]], cells))
            order = order[
                np.arange(len(order)) - np.searchsorted(cells[order], cells[order]) < _POINTS_PER_CELL
            ]
            chosen = observations[order]
            self._samples[row], self._depths[row] = tracks.numbers[chosen], np.median(distances[chosen])
            self._pixel_sizes[row] = self._cameras[row].cam_from_img_threshold(1)
            np.minimum.at(self._nearest[row], cells[order], distances[chosen])
        if 0 < len(self._samples) <= _MAX_SPARSE_IMAGES:
            self._add_foregrounds(self._xyz[np.unique(np.concatenate([*self._samples.values()]))])

    def _add_foregrounds(self, xyz: np.ndarray) -> None:
        """In a sparse capture, a photo may have no points on a thing in front that others have matched."""
        for row in self._samples:
            places, nearest = (
                self._places(row, offsets := xyz - self._centers[row]),
                np.full(NUM_CELLS, np.inf),
            )
            is_inside = np.maximum(*np.abs(places - 0.5).T) < 0.5
            np.minimum.at(nearest, cells_of(places[is_inside]), _lengths(offsets[is_inside]))
            around = np.where(ADJACENT, nearest, np.inf).min(axis=1)
            self._nearest[row] = np.minimum(self._nearest[row], around * _FOREGROUND_MARGIN)

    def _places(self, row: int, offsets: np.ndarray) -> np.ndarray:
        """(K, 2) from 0 to 1 across an image, of points at these offsets from its camera."""
        return self._cameras[row].img_from_cam(offsets @ self._scene.poses[row, :, :3].T) / self._size(row)

    def _size(self, row: int) -> np.ndarray:
        return np.maximum([self._cameras[row].width, self._cameras[row].height], 1)

    def near_pairs(self) -> np.ndarray:
        rows, found = np.array(list(self._samples), np.int64), [np.empty((0, 2), np.int64)]
        centers, axes = self._centers[rows], self._scene.poses[rows, 2, :3]
        for row, center, axis in zip(rows, centers, axes, strict=True):
            steps = _lengths(centers - center) / self._depths[row]
            turns = np.arccos((axes @ axis).clip(-1, 1))
            near = np.flatnonzero((steps < _MAX_STEP) & (turns < _MAX_TURN) & (rows != row))
            near = near[np.argsort((steps + turns / 2)[near], kind="stable")]
            if len(near) > _NUM_PARTNERS:
                near = near[np.geomspace(1, len(near), _NUM_PARTNERS).round().astype(int) - 1]
            found.append(np.c_[np.full(len(near), row), rows[near]])
        return np.unique(np.sort(np.vstack(found), axis=1), axis=0)

    def steps(self, pairs: np.ndarray) -> np.ndarray:
        """(K,) between the cameras, in depths of the scene."""
        return _lengths(np.subtract(*self._centers[pairs.T])) / self._depths[pairs].mean(axis=1)

    def due_points(self, row: int, partners: np.ndarray) -> tuple[np.ndarray, ...]:
        """The partners' points that this image should see: whose, in which cell, which, and if it does."""
        samples = [self._samples[partner] for partner in partners.tolist()]
        numbers, owners = np.concatenate(samples), np.repeat(np.arange(len(samples)), [*map(len, samples)])
        here = self._xyz[numbers] - self._centers[row]
        there = here + (self._centers[row] - self._centers[partners])[owners]
        places = self._places(row, here)
        distances, other_distances = _lengths(here), _lengths(there)
        sizes = distances * self._pixel_sizes[row], other_distances * self._pixel_sizes[partners][owners]
        is_due = np.maximum(*np.abs(places - 0.5).T) < 0.5 - _MARGIN
        is_due &= (
            np.einsum("ij,ij->i", here, there) > self._min_cosines[numbers] * distances * other_distances
        )
        is_due &= np.maximum(*sizes) < _MAX_ZOOM * np.minimum(*sizes)
        self._is_seen[own := self._tracks.numbers[self._tracks.by_image[row]]] = True
        is_seen, cells = self._is_seen[numbers[is_due]], cells_of(places[is_due])
        self._is_seen[own] = False
        counts = is_seen | (self._nearest[row, cells] >= _HIDING_DEPTH * distances[is_due])
        return owners[is_due][counts], cells[counts], numbers[is_due][counts], is_seen[counts]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
