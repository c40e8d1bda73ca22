"""What the pairs of a view graph say by themselves: which seem false, and which are the most trusted."""

from collections.abc import Sequence

import cv2
import numpy as np

from colmap_plugins.formats.names import natural_key
from colmap_plugins.kernels.cameras import calibration_matrix, is_pinhole
from colmap_plugins.kernels.pairs import ImageRows, pair_rows
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.lookalikes.backbone import Backbone
from colmap_plugins.lookalikes.coverage import Coverage
from colmap_plugins.lookalikes.detection import MIN_CONFIRMED, Lookalike, find_lookalikes
from colmap_plugins.lookalikes.geometry import Planes
from colmap_plugins.lookalikes.links import Links, thin
from colmap_plugins.lookalikes.tracks import Tracks
from colmap_plugins.types import MAPPER_MIN_INLIERS, Camera
from colmap_plugins.view_graph import ViewGraph

_MAX_HOPS = 3  # along the backbone, for a pair of the core: enough to give tracks, and too few to hold a copy
# Of an image's longer side: how well the pair's main motion must fit an inlier to be found, and to keep it.
_MOTION_ERROR, _MAX_PARALLAX = 0.05, 0.15
# Features, and the share of them that is matched, which stand in where two images have few that tell.
_PRIOR_TELLING, _UNTOLD_SHARE = 5, 0.05
_TRUST_EXPONENT = 3  # so that it outweighs strength, in which a false pair may lead tenfold


class Rules:
    """`keypoints` follow the graph's images. Weak and damaged pairs are not judged."""

    def __init__(self, graph: ViewGraph, keypoints: Sequence[np.ndarray]) -> None:
        images, inliers = list(graph.images.values()), graph.inliers()
        order = sorted(range(len(images)), key=lambda row: natural_key(images[row].name))
        self._graph, self._order, self._images = graph, order, [images[row] for row in order]
        self._judged = np.flatnonzero(np.diff(inliers.starts) >= MAPPER_MIN_INLIERS)
        ends = ImageRows(image.image_id for image in self._images).of(graph.pairs[self._judged])
        self._arrays = (
            [keypoints[row] for row in order],
            ends,
            [inliers.of(row) for row in self._judged.tolist()],
        )
        self._positions = Positions.of(self._images).in_metres(ignore_z=True)  # GPS is worst in height

    def lookalikes(self) -> dict[int, Lookalike]:
        """By row of the graph."""
        calibrations = [_calibration(image.camera) for image in self._images]
        found = find_lookalikes(*self._arrays, positions=self._positions, calibrations=calibrations)
        reasons = {}
        for link, (evidence, reason, culprit) in found.items():
            if culprit is not None:
                reason += f", {' '.join(self._graph.names(self._graph.pairs[self._judged[culprit]]))}"
            reasons[int(self._judged[link])] = Lookalike(evidence, reason)
        return reasons

    def core(self, telling: Sequence[np.ndarray] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Two (P,) masks: the backbone, and that with the short cuts which its tracks confirm.

        The core closes no loop, so its model shows just what the backbone claims. `telling` has a mask of
        each image's features that tell copies apart, and the backbone prefers the pairs that match those.
        """
        links = Links(*self._arrays)
        distances = np.linalg.norm(np.subtract(*self._positions[links.pairs.T]), axis=1)
        trust = 1.0 if telling is None else _trust(links, [telling[row] for row in self._order])
        backbone, tracks = Backbone(links, Coverage(links, Planes(links)), distances, trust), Tracks(links)
        for link in backbone.links:
            tracks.join(link)
        short_cuts = [
            link
            for link in range(len(links))
            if len(backbone.detour(link, _MAX_HOPS + 1)) <= _MAX_HOPS
            and tracks.examine(link).confirmed >= MIN_CONFIRMED
        ]
        is_backbone, is_short_cut = (
            np.isin(np.arange(len(self._graph)), self._judged[each]) for each in (backbone.links, short_cuts)
        )
        return is_backbone, is_backbone | is_short_cut


def _trust(links: Links, telling: Sequence[np.ndarray]) -> np.ndarray:
    """(L,) from the share of its images' telling features that each link matches. False ones match none."""
    is_telling, counts = np.concatenate(telling), np.array([each.sum() for each in telling])
    matched = np.diff(np.r_[0, np.cumsum(is_telling[links.matches].mean(axis=1))][links.starts])
    possible = counts[links.pairs].mean(axis=1)
    return ((matched + _PRIOR_TELLING * _UNTOLD_SHARE) / (possible + _PRIOR_TELLING)) ** _TRUST_EXPONENT


def main_motions(graph: ViewGraph, keypoints: Sequence[np.ndarray], images: np.ndarray) -> ViewGraph:
    """Among the images under an (N,) mask, without the inliers that move quite unlike most of their pair's.

    When the camera moves along a row of copies, matches to the next copy fit the true epipolar geometry too.
    """
    inliers, keep = graph.inliers(), [np.empty(0, np.bool_)]
    sides = [max(image.camera.width, image.camera.height, 1) for image in graph.images.values()]
    for row, pair in enumerate(pair_rows(graph).tolist()):
        first, second = (
            keypoints[image][own] / sides[image] for image, own in zip(pair, inliers.of(row).T, strict=True)
        )
        settings = {"ransacReprojThreshold": _MOTION_ERROR, "maxIters": 50}
        is_due = len(first) > 2 and images[pair[0]]
        motion = cv2.estimateAffine2D(thin(first), thin(second), **settings)[0] if is_due else None
        errors = np.zeros_like(first) if motion is None else first @ motion[:, :2].T + motion[:, 2] - second
        keep.append(np.hypot(*errors.T) < _MAX_PARALLAX)
    return graph.select_inliers(np.concatenate(keep), "some of its inliers join look-alikes")


def _calibration(camera: Camera) -> np.ndarray | None:
    return calibration_matrix(camera) if camera.has_prior_focal_length and is_pinhole(camera) else None
