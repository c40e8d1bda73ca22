"""Images' position priors in one form, whichever way the database stores them."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from colmap_plugins.types import CoordinateSystem, Image

POSITION_ERROR = 30.0  # metres; a phone's GPS can be so far off between buildings
_WGS84_RADIUS = 6_378_137.0
_WGS84_FLATTENING = 1 / 298.257223563


class Positions(NamedTuple):
    priors: np.ndarray  # (N, 3) float64 as stored, with NaN rows where unknown
    are_gps: bool

    @classmethod
    def of(cls, images: Iterable[Image], *, unnamed_is_gps: bool = True) -> Self:
        """GPS and Cartesian priors cannot be compared, so the rarer kind is unknown."""
        images = list(images)
        priors = np.array([image.position or (np.nan,) * 3 for image in images], np.float64).reshape(-1, 3)
        is_gps = _are_geographic(priors, [image.coordinate_system for image in images], unnamed_is_gps)
        are_gps = bool(2 * np.count_nonzero(is_gps) >= np.count_nonzero(~np.isnan(priors[:, 0])))
        priors[is_gps != are_gps] = np.nan
        return cls(priors, are_gps)

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.priors[:, 0])

    def in_metres(self, *, ignore_z: bool = False) -> np.ndarray:
        """(N, 3) positions about their mean, with NaN rows where unknown.

        GPS becomes metres along the Earth's own axes, so distances hold across a continent, and the third
        axis is not the height: `ignore_z` puts every image at height 0. A missing height counts as the
        median one.
        """
        positions, points = np.full_like(self.priors, np.nan), self.priors[self.is_known]
        if len(points):
            lacks_height = np.isnan(points[:, 2]) | ignore_z
            points[lacks_height, 2] = 0 if lacks_height.all() else np.median(points[~lacks_height, 2])
            points = _earth_centered(points) if self.are_gps else points
            positions[self.is_known] = points - points.mean(axis=0)
        return positions


def _are_geographic(points: np.ndarray, systems: list[CoordinateSystem], unnamed_is_gps: bool) -> np.ndarray:
    """Old layouts name no system. They hold GPS, as COLMAP assumes, unless many values cannot be degrees."""
    in_range = (np.abs(points[:, :2]) <= (90, 180)).all(axis=1)
    codes = np.array([system.value for system in systems])
    is_unnamed = (codes == CoordinateSystem.UNKNOWN.value) & ~np.isnan(points[:, 0])
    unnamed_is_gps = unnamed_is_gps and bool(sum(is_unnamed & ~in_range) <= 0.1 * sum(is_unnamed))
    return in_range & ((codes == CoordinateSystem.WGS84.value) | (is_unnamed & unnamed_is_gps))


def _earth_centered(gps: np.ndarray) -> np.ndarray:
    """pycolmap can do this, but takes longer to import than a small run."""
    (latitude, longitude), height = np.radians(gps[:, :2]).T, gps[:, 2]
    eccentricity_squared = _WGS84_FLATTENING * (2 - _WGS84_FLATTENING)
    normal = _WGS84_RADIUS / np.sqrt(1 - eccentricity_squared * np.sin(latitude) ** 2)
    ring = (normal + height) * np.cos(latitude)
    z = (normal * (1 - eccentricity_squared) + height) * np.sin(latitude)
    return np.c_[ring * np.cos(longitude), ring * np.sin(longitude), z]
