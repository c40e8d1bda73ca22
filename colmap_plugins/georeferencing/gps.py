"""Moving models to where their photos' GPS says that they are."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.errors import UnusablePhoto
from colmap_plugins.formats.georeference import encode_georeference
from colmap_plugins.georeferencing.alignment import MIN_FIXES, align
from colmap_plugins.kernels.levelling import UPRIGHT, upright_from_stored
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.summaries import Georeference
from colmap_plugins.types import Image

_SAME_SITE = 10_000.0  # metres; so far from an origin, its up is off by a tenth of a degree


def georeference(
    models: Sequence[Any], images: Mapping[int, Image]
) -> list[tuple[Georeference | None, dict[str, bytes]]]:
    """Transform each `pycolmap.Reconstruction` that can be. For each, how it went and the files that say so.

    The models of one site share an origin.
    """
    positions, origins = Positions.of(images.values()), list[np.ndarray]()
    is_fix = np.isfinite(positions.priors).all(1) & positions.are_gps
    fixes = {image_id: fix for image_id, fix, ok in zip(images, positions.priors, is_fix, strict=True) if ok}
    return [_place(model, images, fixes, origins) for model in models]


def _place(
    model: Any, images: Mapping[int, Image], fixes: Mapping[int, np.ndarray], origins: list[np.ndarray]
) -> tuple[Georeference | None, dict[str, bytes]]:
    registered = set(model.reg_image_ids())
    ids = [image_id for image_id in images if image_id in registered]
    has_fix = np.array([image_id in fixes for image_id in ids], bool)
    if has_fix.sum() < MIN_FIXES:
        return None, {}
    earth, gps = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84), np.full((len(ids), 3), np.nan)
    gps[has_fix] = [fixes[image_id] for image_id in ids if image_id in fixes]
    origin = _origin(earth, gps[has_fix], origins)
    local = earth.ellipsoid_to_enu(gps, *origin)
    posed = [model.images[image_id] for image_id in ids]
    centres = np.array([image.projection_center() for image in posed])

    def rotations() -> np.ndarray:
        return np.array(
            [_to_upright(images[each.image_id]) @ each.cam_from_world().matrix()[:, :3] for each in posed]
        )

    if not (found := align(centres[has_fix], local[has_fix], rotations)):
        return Georeference(int(has_fix.sum())), {}
    origins.append(origin)
    model.transform(pycolmap.Sim3d(found.scale, pycolmap.Rotation3d(found.rotation), found.translation))
    centres = found.scale * centres @ found.rotation.T + found.translation
    names, distances = [images[image_id].name for image_id in ids], np.linalg.norm(local - centres, axis=1)
    summary = Georeference(
        num_fixes=int(has_fix.sum()),
        origin=origin.tolist(),
        median_residual=float(np.nanmedian(distances)),
        scale_error=float(found.scale_error),
        heading_error=float(np.degrees(found.scale_error)),
        roll_error=float(np.degrees(found.roll_error)),
        is_roll_from_cameras=found.is_roll_from_cameras,
        wrong_fixes={names[row]: float(distances[row]) for row in np.flatnonzero(has_fix)[~found.is_used]},
    )
    geographic = earth.enu_to_ellipsoid(centres, *origin)
    return summary, encode_georeference(summary, names, centres, geographic, local - centres)


def _origin(earth: Any, gps: np.ndarray, earlier: list[np.ndarray]) -> np.ndarray:
    """An earlier one that is near, or else the fix in the middle."""
    middle = np.median(earth.ellipsoid_to_ecef(gps), axis=0)

    def distances(places: np.ndarray) -> np.ndarray:
        return np.linalg.norm(earth.ellipsoid_to_ecef(places) - middle, axis=1)

    near = (each for each in earlier if distances(each[None])[0] < _SAME_SITE)
    return next(near, gps[distances(gps).argmin()])


def _to_upright(image: Image) -> np.ndarray:
    from colmap_plugins.formats.pixels import Photo

    with suppress(UnusablePhoto):
        if image.path:
            return upright_from_stored(Photo(image.path).header().gravity or UPRIGHT)
    return np.eye(3)
