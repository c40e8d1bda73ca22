"""Ground control: surveyed points that are marked in the photos."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.errors import InputError
from colmap_plugins.formats.control_points import SurveyedPoint
from colmap_plugins.georeferencing.alignment import MIN_FIXES, Alignment, align, fit_similarity
from colmap_plugins.kernels.levelling import up_direction
from colmap_plugins.summaries import ControlPoint

EARTH = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
_MIN_WIDTH = 0.01  # of the points' length; across less, a centimetre of error rolls the model by far more
_MAX_MARK_ERROR = 0.005  # of a photo's longer side; a careful click is several times nearer
_MIN_ANGLE = np.radians(2)  # between a point's rays, below which its depth is a guess
_MAX_MARKS = 40  # of one point, whose pairs are tried in search of those that agree
_PRECISION = 3.0  # ground pixels, to which a survey and a model can be expected to agree


class _Located(NamedTuple):
    xyz: np.ndarray  # (3,) in the model
    pixel_size: float  # there, in the model's units
    wrong_marks: list[str]
    num_marks: int


def check_layout(points: Sequence[SurveyedPoint]) -> None:
    """Refuse points that cannot fix a model."""
    places = [point.place for point in points if len(point.marks) > 1]
    if len(places) < MIN_FIXES:
        raise InputError(
            f"only {len(places)} control points are each marked in two photos, and {MIN_FIXES} are needed"
        )
    if _are_in_line(EARTH.ellipsoid_to_ecef(places)):
        raise InputError("the control points lie in a line, which leaves the model free to roll about it")


def fit_control(
    points: Sequence[SurveyedPoint],
    posed: Mapping[str, Any],
    origin: np.ndarray,
    rotations: Callable[[], np.ndarray],
) -> tuple[Alignment, list[ControlPoint]]:
    """To east, north and up from `origin`. `posed` has the model's `pycolmap.Image`s by name."""
    located = [_locate(point, posed) for point in points]
    seen = [(point, found) for point, found in zip(points, located, strict=True) if found]
    check_layout([point for point, _ in seen])
    source = np.array([found.xyz for _, found in seen])
    target = EARTH.ellipsoid_to_enu([point.place for point, _ in seen], *origin)
    metres, units = (np.median(np.linalg.norm(each - each[:, None], axis=2)) for each in (target, source))
    pixel_size = metres / max(units, 1e-300) * np.median([found.pixel_size for _, found in seen])
    fit = align(source, target, rotations, _PRECISION * float(pixel_size))
    if not fit or _are_in_line(target[fit.is_used]):
        raise InputError("the control points do not fit the model; check their coordinates and marks")
    # Points in a plane fit their mirror image, if it is turned over.
    if (fit.rotation @ up_direction(rotations()))[2] < -0.5:
        raise InputError("the control points would turn the model upside down; x must be east and y north")

    def error(row: int, scale: float, rotation: np.ndarray, translation: np.ndarray) -> list[float]:
        return (scale * rotation @ source[row] + translation - target[row]).tolist()

    results = []
    for row, (point, found) in enumerate(seen):
        results.append(result := ControlPoint(point.name, found.num_marks, found.wrong_marks))
        result.is_used, result.ground_pixel = bool(fit.is_used[row]), fit.scale * found.pixel_size
        result.error, others = error(row, *fit[:3]), fit.is_used & (np.arange(len(seen)) != row)
        if not _are_in_line(target[others]):
            result.error_left_out = error(row, *fit_similarity(source[others], target[others]))
    unseen = (ControlPoint(point.name) for point, found in zip(points, located, strict=True) if not found)
    return fit, [*results, *unseen]


def _are_in_line(xyz: np.ndarray) -> bool:
    extents = np.linalg.svd(xyz - xyz.mean(0), compute_uv=False)
    return len(xyz) < MIN_FIXES or extents[1] <= _MIN_WIDTH * extents[0]


def _locate(point: SurveyedPoint, posed: Mapping[str, Any]) -> _Located | None:
    """From the most marks that agree."""
    names = [name for name in point.marks if name in posed]
    if len(names) < 2:
        return None
    images = [posed[name] for name in names]
    centers = np.array([image.projection_center() for image in images])
    rays = np.array(
        [
            image.camera.cam_ray_from_img(point.marks[name][None])[0] @ image.cam_from_world().matrix()[:, :3]
            for name, image in zip(names, images, strict=True)
        ]
    )
    steps = np.array([image.camera.cam_from_img_threshold(1) for image in images])  # radians in a pixel
    limits = steps * _MAX_MARK_ERROR * [max(each.camera.width, each.camera.height) for each in images]
    across = np.nan_to_num(np.eye(3) - rays[:, :, None] * rays[:, None, :])

    def nearest_to(rows: Any) -> np.ndarray:
        return np.linalg.lstsq(across[rows].sum(0), np.einsum("kij,kj->i", across[rows], centers[rows]))[0]

    def agreeing(xyz: np.ndarray) -> np.ndarray:
        offsets = xyz - centers
        return np.einsum("ij,ij->i", offsets, rays) > np.cos(limits) * np.linalg.norm(offsets, axis=1)

    pairs = map(list, itertools.combinations(range(min(len(names), _MAX_MARKS)), 2))
    is_good = max((agreeing(nearest_to(rows)) for rows in (slice(None), *pairs)), key=np.count_nonzero)
    if is_good.sum() < 2 or (rays[is_good] @ rays[is_good].T).min() > np.cos(_MIN_ANGLE):
        return None
    xyz = nearest_to(is_good)
    pixel_size = float(np.median((steps * np.linalg.norm(xyz - centers, axis=1))[is_good]))
    return _Located(xyz, pixel_size, np.compress(~is_good, names).tolist(), int(is_good.sum()))
