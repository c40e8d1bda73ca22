"""Whether a model's poses agree with what each pair of photos matched."""

from collections.abc import Sequence

import numpy as np

from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.kernels.pairs import pair_rows
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.view_graph import ViewGraph

_SAMPLE_SIZE = 40  # inliers of a pair, which tell most from few
_MAX_ERROR = 8.0  # pixels: twice COLMAP's limit, since a draft's poses and lenses are rough
_MAX_SHIFT = 0.03  # of an image's longer side: room for drift, where a copy lies much further off
_MIN_VIEWS = 3  # of a point, since any two rays that meet make one
_MIN_JUDGED = 8  # features of a pair, for their share to mean something
MIN_AGREEMENT = 0.5  # of a pair's inliers. Nearly all pairs lie close to none or all.


class PairSamples:
    """A few inliers of each pair of a graph, as tracks of two. Images are rows, in the graph's order."""

    def __init__(self, graph: ViewGraph, keypoints: Sequence[np.ndarray], size: int = _SAMPLE_SIZE) -> None:
        self.pairs = pair_rows(graph)
        matches, starts = graph.sample_inliers(size)
        self.numbers = np.repeat(np.arange(len(graph)), np.diff(starts))  # each track's pair
        images, features = self.pairs[self.numbers].astype(np.int32).ravel(), matches.astype(np.int32).ravel()
        self.tracks = Tracks(
            np.arange(0, len(images) + 1, 2), images, features, np.empty((len(images), 2), "f4")
        )
        for row, observations in self.tracks.by_image.items():
            self.tracks.pixels[observations] = keypoints[row][features[observations], :2]

    def agreement(self, scene: Scene, max_error: float = _MAX_ERROR) -> np.ndarray:
        """(P,) the share of each pair whose rays meet in front of both cameras; NaN if one is missing."""
        has_poses = scene.is_registered[self.pairs].all(axis=1)
        counts = np.bincount(self.numbers, minlength=len(self.pairs)) * has_poses
        return np.bincount(self.numbers, self.are_agreed(scene, max_error), len(self.pairs)) / np.where(
            counts, counts, np.nan
        )

    def are_agreed(self, scene: Scene, max_error: float) -> np.ndarray:
        """(T,) the inliers whose rays meet. It means nothing in a pair that is not registered."""
        tracks, is_registered = self.tracks, scene.is_registered
        rays, limits = np.zeros((len(tracks.images), 3), np.float32), np.zeros(len(scene.images))
        for row, observations in tracks.by_image.items():
            if is_registered[row]:
                camera = to_pycolmap(scene.images[row].camera)
                rays[observations] = camera.cam_ray_from_img(tracks.keypoints(row)) @ scene.poses[row, :, :3]
                limits[row] = camera.cam_from_img_threshold(max_error)
        steps = np.nan_to_num(np.subtract(*scene.centers[self.pairs.T[::-1]]))
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
        first, second, steps = rays[::2], rays[1::2], steps.astype(np.float32)[self.numbers]
        limits = limits[self.pairs].max(axis=1)[self.numbers]
        along1, along2, off_plane = (
            np.einsum("ij,ij->i", steps, each) for each in (first, second, np.cross(first, second))
        )
        # Sampson's error on the sphere, and then that the rays converge.
        return (off_plane**2 <= limits**2 * (2 - along1**2 - along2**2)) & (along2 - along1 < limits)

    def confirmation(self, scene: Scene, points: Points) -> np.ndarray:
        """(P,) the share of each pair in which one feature's point lands on the other; NaN if few have one.

        Unlike `agreement`, it tells the false pairs of a camera that moved along a row of copies.
        """
        tracks, known = self.tracks, points.select(np.ones(len(points.tracks.images), np.bool_), _MIN_VIEWS)
        if not len(known.xyz):
            return np.full(len(self.pairs), np.nan)
        found = known.tracks.find(tracks)
        has_point = (known.tracks.images[found] == tracks.images) & (
            known.tracks.features[found] == tracks.features
        )
        mates = np.arange(len(found)) ^ 1
        judged = np.flatnonzero(has_point[mates] & scene.is_registered[tracks.images])
        carried = Points(
            tracks.take(judged, np.ones(len(judged), int)),
            known.xyz[known.tracks.numbers[found[mates[judged]]]],
        )
        numbers, size = self.numbers[judged // 2], len(self.pairs)
        counts = np.bincount(numbers, minlength=size)
        sides = np.array([max(image.camera.width, image.camera.height) for image in scene.images])
        agreed = np.bincount(
            numbers, scene.residuals(carried) < _MAX_SHIFT * sides[carried.tracks.images], size
        )
        return agreed / np.where(counts >= _MIN_JUDGED, counts, np.nan)
