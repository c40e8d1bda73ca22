"""Rough geometry of links: their planes, their epipolar fit to the tracks, and their rotations."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from colmap_plugins.lookalikes.links import Links, thin

_PLANE_ERROR = 0.03  # of an image's side; loose, since a plane only sketches where a scene lands
_MIN_SPREAD = 0.05  # of an image's side, so that a tiny patch of inliers does not magnify every error
_EPIPOLAR_ERROR = 0.004  # of an image's side: COLMAP's 4 pixels, in a photo of 1,000
_MIN_TRACKS = 20  # a fundamental matrix can bend to fit fewer
_MIN_SHARE = 0.75  # of points that one geometry must explain: midway between both halves and one
_ROTATION_ERROR = 2.0  # pixels; the points are inliers already, so it can be tighter than verification's
_MIN_PLANAR = 0.9  # of the inliers; with so few off the plane, an essential matrix is ambiguous


class Planes:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._maps: dict[int, np.ndarray] = {}

    def in_view(self, link: int, side: int, points: np.ndarray) -> np.ndarray:
        """Which (N, 2) points of a link's first or second image fall within its other one.

        Neither an affine map nor a homography extrapolates well, so both must agree.
        """
        places = np.hstack([_apply(mapping, points) for mapping in self._fit(link)[side]])
        return (np.abs(places - 0.5) < 0.5).all(axis=1)

    def disagreement(self, link: int, path: Sequence[int]) -> float:
        """How far from their matches a path of links puts a link's inliers, relative to their spread."""
        sources, targets = self._links.points[self._links.sample(link).T]
        mapping = np.eye(3)
        for step, side in self._links.walk(self._links.pairs[link, 0], path):
            mapping = self._fit(step)[side, 1] @ mapping
            mapping /= np.linalg.norm(mapping)
        errors = np.linalg.norm(_apply(mapping, sources) - targets, axis=1)
        return float(np.median(errors) / max(np.linalg.norm(targets.std(axis=0)), _MIN_SPREAD))

    def _fit(self, link: int) -> np.ndarray:
        """(2, 2, 3, 3): from each side of a link to the other, an affine map and a homography."""
        if link not in self._maps:
            points = self._links.points[self._links.sample(link).T]
            padded = np.dstack([points, np.ones(points.shape[:2])])
            affine = [np.linalg.lstsq(padded[side], padded[1 - side])[0].T for side in (0, 1)]
            H = (
                cv2.findHomography(*points, cv2.RANSAC, _PLANE_ERROR, maxIters=50)[0]
                if len(padded[0]) > 3
                else None
            )
            self._maps[link] = np.stack([affine, affine if H is None else [H, np.linalg.pinv(H)]], axis=1)
        return self._maps[link]


def _apply(mapping: np.ndarray, points: np.ndarray) -> np.ndarray:
    mapped = points @ mapping[:, :2].T + mapping[:, 2]
    with np.errstate(all="ignore"):  # points on the horizon are in no view, and agree with nothing
        return mapped[:, :2] / mapped[:, 2:]


def fits_tracks(links: Links, link: int, tracked: np.ndarray) -> bool | None:
    """Whether one epipolar geometry explains a link's inliers and the (M, 2) features that tracks join.

    None if the tracks are too few or too unreliable to say. The geometry is fitted to both sets at once,
    since a duplicate is often flat, and then determines none by itself.
    """
    if len(tracked) < _MIN_TRACKS:
        return None
    tracked = thin(tracked)
    is_sound = _explain(links.points[tracked.T])
    own = links.sample(link)
    size = min(int(is_sound.sum()), len(own))
    if size < _MIN_TRACKS or is_sound.mean() < _MIN_SHARE:
        return None
    both = np.vstack([thin(tracked[is_sound], size), thin(own, size)])
    return bool(_explain(links.points[both.T]).mean() >= _MIN_SHARE)


def _explain(points: np.ndarray) -> np.ndarray:
    """Which of (2, M, 2) matched points the best fundamental matrix explains."""
    F, is_inlier = cv2.findFundamentalMat(*points, cv2.FM_RANSAC, _EPIPOLAR_ERROR, 0.99, 200)
    return np.zeros(points.shape[1], np.bool_) if F is None else is_inlier.ravel() > 0


class Turn(NamedTuple):
    """Angles in degrees."""

    net: float  # what remains at the end, which in a true loop is only drift
    total: float  # summed over the steps


class Rotations:
    def __init__(self, links: Links, calibrations: Sequence[np.ndarray | None]) -> None:
        self._links = links
        self._calibrations = calibrations
        self._rotations: dict[int, np.ndarray | None] = {}

    def around(self, image: int, loop: Sequence[int]) -> Turn | None:
        """How far the camera turns in a loop of links from `image`, or None if a step is unknown."""
        net, total = np.eye(3), 0.0
        for link, side in self._links.walk(image, loop):
            if link not in self._rotations:
                self._rotations[link] = self._estimate(link)
            if (rotation := self._rotations[link]) is None:
                return None
            net = (rotation.T if side else rotation) @ net
            total += _angle(rotation)
        return Turn(_angle(net), total)

    def _estimate(self, link: int) -> np.ndarray | None:
        """The rotation of a link's second camera from its first."""
        K1, K2 = (self._calibrations[image] for image in self._links.pairs[link])
        pixels = self._links.pixels[self._links.sample(link)]
        if K1 is None or K2 is None or len(pixels) < 8:
            return None
        rays1, rays2 = (
            np.c_[pixels[:, side], np.ones(len(pixels))] @ np.linalg.pinv(K).T
            for side, K in enumerate((K1, K2))
        )
        points, max_error = (rays1[:, :2], rays2[:, :2]), _ROTATION_ERROR / K1[0, 0]
        H, is_on_plane = cv2.findHomography(*points, cv2.RANSAC, max_error, maxIters=50)
        if H is not None and is_on_plane.mean() >= _MIN_PLANAR:
            # A plane allows two motions. In the wrong one it is seen edge-on.
            _, rotations, _, normals = cv2.decomposeHomographyMat(H, np.eye(3))
            return rotations[np.abs(normals)[:, 2].argmax()]
        E, _ = cv2.findEssentialMat(*points, np.eye(3), cv2.USAC_FAST, threshold=max_error, maxIters=100)
        if E is None:
            return None
        # Depths cannot choose between the two when the baseline is short, but the wrong one twists the rays.
        return max(cv2.decomposeEssentialMat(E)[:2], key=lambda R: np.vdot(rays1 @ R.T, rays2))


def _angle(rotation: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1))))
