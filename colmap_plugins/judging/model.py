"""A model beside the database that it was made from."""

import dataclasses
from functools import cached_property
from pathlib import Path

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.model_arrays import read_arrays
from colmap_plugins.formats.names import printable
from colmap_plugins.mapping.agreement import MIN_AGREEMENT, PairSamples
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.view_graph import ViewGraph

_NUM_ANGLES = 20_000  # points, which give the median to a hundredth of itself
_MAX_ERROR = 1e3  # pixels; stands in for that of a point behind its camera


class Model:
    """The scene has a row for each of the graph's images. They are found by name, as ids may differ."""

    def __init__(self, path: Path, graph: ViewGraph, samples: PairSamples) -> None:
        self.path, self._samples = path, samples
        posed, xyz, colors = read_arrays(path)
        self.given = list(graph.images.values())
        rows = {image.file_name: row for row, image in enumerate(self.given)}
        if unknown := [image.name for image in posed if image.name not in rows]:
            raise self._foreign(
                graph, f"{len(unknown):,} of its images, such as {printable(unknown[0])}, are not there"
            )
        posed.sort(key=lambda image: rows[image.name])
        images, poses = [*self.given], np.full((len(rows), 3, 4), np.nan)
        for image in posed:
            row = rows[image.name]
            images[row], poses[row] = dataclasses.replace(images[row], camera=image.camera), image.pose
        self.scene = Scene(images, {}, poses)

        parts = [
            (each.points, np.full(len(each.points), rows[each.name]), each.features, each.pixels)
            for each in posed
        ]
        nothing = (np.empty(0, int),) * 3 + (np.empty((0, 2)),)
        numbers, seers, features, pixels = map(np.concatenate, zip(nothing, *parts, strict=True))
        order, lengths = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=len(xyz))
        unsorted = Tracks(
            np.array([0, len(order)]), seers.astype("i4"), features.astype("i4"), pixels.astype("f4")
        )
        self.points = Points(unsorted.take(order, lengths[lengths > 0]), xyz[lengths > 0])
        self.colors = colors[lengths > 0]

        # Some programs store only the features that have a point, so other counts alone prove nothing.
        num_alike = sum(each.num_features == self.given[rows[each.name]].num_features for each in posed)
        judged = self.agreement[~np.isnan(self.agreement)]
        if 2 * num_alike < len(posed) and 4 * np.count_nonzero(judged >= MIN_AGREEMENT) < len(judged):
            raise self._foreign(graph, "its images have the same names, but other features and poses")

    def _foreign(self, graph: ViewGraph, cause: str) -> InputError:
        return InputError(f"the model in {self.path} does not belong to {graph.database.path}: {cause}")

    @cached_property
    def has_given_size(self) -> np.ndarray:
        """(N,) false for an image that was undistorted or reduced since its keypoints were found."""
        sizes = [
            [(each.camera.width, each.camera.height) for each in side]
            for side in (self.given, self.scene.images)
        ]
        return np.array([given == found for given, found in zip(*sizes, strict=True)], np.bool_)

    @cached_property
    def agreement(self) -> np.ndarray:
        """(P,) of each of the graph's pairs with the poses."""
        return self._samples.agreement(self.scene.without(~self.has_given_size))

    @cached_property
    def errors(self) -> np.ndarray:
        """(T,) each point's mean reprojection error, in pixels."""
        tracks, residuals = self.points.tracks, self.scene.residuals(self.points)
        return np.bincount(tracks.numbers, np.minimum(residuals, _MAX_ERROR)) / tracks.lengths

    @cached_property
    def angles(self) -> np.ndarray:
        """Of a sample of the points, the degrees between two rays that lie about furthest apart."""
        stride = -(-len(self.points.xyz) // _NUM_ANGLES)
        if not stride:
            return np.zeros(1)
        tracks, xyz = self.points.select(self.points.tracks.numbers % stride == 0, 1)
        rays = xyz[tracks.numbers] - self.scene.centers[tracks.images]
        rays /= np.maximum(np.linalg.norm(rays, axis=1, keepdims=True), 1e-300)
        furthest = tracks.starts[:-1]
        for _ in range(2):
            cosines = np.einsum("ij,ij->i", rays, rays[furthest][tracks.numbers])
            furthest = np.lexsort((cosines, tracks.numbers))[tracks.starts[:-1]]
        return np.degrees(np.arccos(cosines[furthest].clip(-1, 1)))

    def name(self, row: int) -> str:
        return self.given[row].name
