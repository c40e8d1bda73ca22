"""Moving models to where ground control, an earlier run or their photos' GPS says that they are."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.errors import InputError, UnusablePhoto
from colmap_plugins.formats.control_points import SurveyedPoint
from colmap_plugins.formats.georeference import encode_georeference, read_origin
from colmap_plugins.georeferencing.alignment import MIN_FIXES, Alignment, align
from colmap_plugins.georeferencing.control import EARTH, fit_control
from colmap_plugins.kernels.cameras import centers_of
from colmap_plugins.kernels.levelling import UPRIGHT, upright_from_stored
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.mapping.earlier import MAX_NEW_SHARE, EarlierModel
from colmap_plugins.mapping.merging import similarity
from colmap_plugins.summaries import Georeference
from colmap_plugins.types import Image

_SAME_SITE = 10_000.0  # metres; so far from an origin, its up is off by a tenth of a degree


class Placed(NamedTuple):
    summary: Georeference | None
    files: dict[str, bytes]  # that go beside the model


class Site:
    """What is known of where a collection's models lie. Those near one another share an origin."""

    def __init__(
        self,
        images: Mapping[int, Image],
        control: Sequence[SurveyedPoint],
        earlier: Sequence[EarlierModel],
        *,
        uses_gps: bool,
    ) -> None:
        self._images, self._control, self._earlier = images, control, earlier
        positions = Positions.of(images.values())
        is_fix = np.isfinite(positions.priors).all(1) & positions.are_gps & uses_gps
        self._fixes = dict(zip(images, np.where(is_fix[:, None], positions.priors, np.nan), strict=True))
        self._origins = [np.array(origin) for model in earlier if (origin := read_origin(model.path))]

    def place(self, model: Any) -> Placed:
        """Transform a `pycolmap.Reconstruction`."""
        registered = set(model.reg_image_ids())
        ids = [image_id for image_id in self._images if image_id in registered]
        posed = {self._images[image_id].file_name: model.images[image_id] for image_id in ids}
        basis, gps = self._into_earlier_frame(model, posed), np.array([self._fixes[each] for each in ids])
        has_fix, found = np.isfinite(gps[:, 0]), None
        summary = Georeference(int(has_fix.sum()))

        def rotations() -> np.ndarray:
            turns = [_to_upright(self._images[image_id]) for image_id in ids]
            return turns @ _poses(posed)[:, :, :3]

        if self._control:
            origin = self._origin(np.array([point.place for point in self._control]))
            try:
                found, summary.control_points = fit_control(self._control, posed, origin, rotations)
                _transform(model, *found[:3])
            except InputError as error:
                summary.control_failure = str(error)
        if not found and summary.num_fixes >= MIN_FIXES and not (basis and not read_origin(basis.path)):
            origin = self._origin(gps[has_fix])
            fixes = EARTH.ellipsoid_to_enu(gps[has_fix], *origin)
            if (found := align(centers_of(_poses(posed))[has_fix], fixes, rotations)) and not basis:
                _transform(model, *found[:3])
        elif not found and not summary.control_failure:
            return Placed(None, {})
        if not found:
            return Placed(summary, {})
        self._origins.append(origin)
        return _describe(
            summary, found, origin, [self._images[each].name for each in ids], centers_of(_poses(posed)), gps
        )

    def _into_earlier_frame(self, model: Any, posed: Mapping[str, Any]) -> EarlierModel | None:
        """The earlier model, if this one has so few more photos that it is to stay exactly there."""
        basis = max(self._earlier, key=lambda each: len(each.images.keys() & posed.keys()), default=None)
        if not basis or len(shared := {n: image for n, image in posed.items() if n in basis.images}) < 2:
            return None
        scale, *motion = similarity(_poses(shared), np.array([basis.images[name].pose for name in shared]))
        if scale <= 0:
            return None
        _transform(model, scale, *motion)
        return basis if len(posed) - len(shared) <= MAX_NEW_SHARE * len(posed) else None

    def _origin(self, places: np.ndarray) -> np.ndarray:
        """An earlier one that is near, or else the place in the middle."""
        middle = np.median(EARTH.ellipsoid_to_ecef(places), axis=0)

        def distances(places: np.ndarray) -> np.ndarray:
            return np.linalg.norm(EARTH.ellipsoid_to_ecef(places) - middle, axis=1)

        near = (each for each in self._origins if distances(each[None])[0] < _SAME_SITE)
        return next(near, places[distances(places).argmin()])


def _describe(
    summary: Georeference,
    fit: Alignment,
    origin: np.ndarray,
    names: list[str],
    centres: np.ndarray,
    gps: np.ndarray,
) -> Placed:
    residuals = EARTH.ellipsoid_to_enu(gps, *origin) - centres  # NaN without a fix
    distances = np.linalg.norm(residuals, axis=1)
    summary.origin, summary.scale_error = origin.tolist(), float(fit.scale_error)
    summary.heading_error, summary.roll_error = np.degrees([fit.scale_error, fit.roll_error]).tolist()
    summary.is_roll_from_cameras = fit.is_roll_from_cameras
    if summary.num_fixes:
        summary.median_residual = float(np.nanmedian(distances))
        summary.gps_offset = float(np.nanmedian(np.hypot(*residuals.T[:2])))
    if not summary.control_points:
        wrong = np.flatnonzero(np.isfinite(distances))[~fit.is_used]
        summary.wrong_fixes = {names[row]: float(distances[row]) for row in wrong}
    geographic = EARTH.enu_to_ellipsoid(centres, *origin)
    return Placed(summary, encode_georeference(summary, names, centres, geographic, residuals))


def _transform(model: Any, scale: float, rotation: np.ndarray, translation: np.ndarray) -> None:
    model.transform(pycolmap.Sim3d(scale, pycolmap.Rotation3d(rotation), translation))


def _poses(posed: Mapping[str, Any]) -> np.ndarray:
    return np.array([image.cam_from_world().matrix() for image in posed.values()])


def _to_upright(image: Image) -> np.ndarray:
    from colmap_plugins.formats.pixels import Photo

    with suppress(UnusablePhoto):
        if image.path:
            return upright_from_stored(Photo(image.path).header().gravity or UPRIGHT)
    return np.eye(3)
