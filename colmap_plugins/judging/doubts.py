"""What may be wrong with one model."""

import math
from collections.abc import Iterator

import numpy as np

from colmap_plugins.judging.model import Model
from colmap_plugins.kernels.cameras import is_pinhole, is_spherical, to_pycolmap
from colmap_plugins.lookalikes.folds import SUSPECT, worst_fold
from colmap_plugins.mapping.agreement import MIN_AGREEMENT
from colmap_plugins.mapping.placement import find_misplaced
from colmap_plugins.summaries import Georeference
from colmap_plugins.types import Camera
from colmap_plugins.verdicts import Finding, Item
from colmap_plugins.view_graph import ViewGraph

FOLD = "Suspected fold"
_MAX_MEAN_ERROR = 2.0  # pixels: half of what COLMAP lets any one observation have
_MIN_MEDIAN_ANGLE = (
    2.0  # degrees; at COLMAP's least of 1.5, a pixel moves a point by a twentieth of its depth
)
_MAX_FOCAL_RATIO = 1.5  # to a known focal length; a phone's EXIF can be off by a third
_MAX_CENTER_SHIFT = 0.1  # of the longer side; only cropping or a shift lens moves it further
_MAX_CONTROL_ERROR = 10  # ground pixels; a sound survey meets its points within two or three
_MAX_GPS_OFFSET = 100  # metres; further than a receiver errs
_MAX_DISTORTION = 0.3  # of the radius, at the corners: more than any lens but a fisheye has


def find_doubts(model: Model, graph: ViewGraph, pairs: np.ndarray) -> Iterator[Finding]:
    """`pairs` are the graph's, as rows."""
    fold = worst_fold(model.scene, model.points, pairs[model.agreement >= MIN_AGREEMENT])
    if fold.score >= SUSPECT:
        text = (
            "The model puts the two photos of each pair below in one place, but they seem to show two "
            "places that look alike. Compare them. If they differ, take photos that lead from one to the "
            "other."
        )
        yield Finding(FOLD, text, [Item([*map(model.name, pair)], note) for pair, note in fold.examples])
    if misplaced := find_misplaced(model.scene, model.points, pairs, graph.num_inliers, model.agreement):
        items = [Item([model.name(row)], reason) for row, reason in misplaced.items()]
        yield Finding("Photos that may be misplaced", "Leave these out before you use the model.", items)
    if items := list(_suspect_cameras(model)):
        text = (
            "A wrong lens bends the model. Pass --single-camera if one fixed lens took all photos, "
            "and --camera-model OPENCV_FISHEYE for a fisheye. Photos from other heights and angles also help."
        )
        yield Finding("Suspect calibration", text, items)
    if len(model.errors) and model.errors.mean() > _MAX_MEAN_ERROR:
        text = "The points fit the photos badly, as with blur, a rolling shutter or the wrong camera model."
        yield Finding("Large reprojection errors", text)
    if np.median(model.angles) < _MIN_MEDIAN_ANGLE:
        text = "The camera moved little for the distance of the scene, so depths are uncertain. Move further."
        yield Finding("Small triangulation angles", text)


def _suspect_cameras(model: Model) -> Iterator[Item]:
    """One image for each."""
    rows = np.flatnonzero(model.scene.is_registered).tolist()[::-1]
    for camera, row in {model.scene.images[row].camera: row for row in rows}.items():
        given = model.given[row].camera if model.has_given_size[row] else None
        if not is_spherical(camera) and (fault := _fault_of(camera, given)):
            yield Item([model.name(row)], fault)


def _fault_of(camera: Camera, given: Camera | None) -> str | None:
    lens, size = to_pycolmap(camera), np.array([camera.width, camera.height])
    if given and given.has_prior_focal_length and given.model >= 0:
        if camera.params == given.params:
            return None  # the user's own calibration
        found, known = lens.mean_focal_length(), to_pycolmap(given).mean_focal_length()
        if max(found, known) > _MAX_FOCAL_RATIO * min(found, known):
            return f"its focal length is {found:,.0f} pixels, and was given as {known:,.0f}"
    center = lens.params[lens.principal_point_idxs()]
    if (shift := np.linalg.norm(center - size / 2)) > _MAX_CENTER_SHIFT * size.max():
        return f"its principal point is {shift:,.0f} pixels from the centre"
    if is_pinhole(camera):
        corner = lens.img_from_cam(np.array([[*(size - center) / lens.mean_focal_length(), 1]]))[0]
        if (share := np.linalg.norm(corner - size) / np.linalg.norm(size - center)) > _MAX_DISTORTION:
            return f"its distortion moves the corners by {share:.0%}"
    return None


def control_doubts(fit: Georeference | None) -> Iterator[Finding]:
    if fit and fit.control_failure:
        yield Finding("Control points not used", f"In the largest model, {fit.control_failure}.")
    elif fit and fit.control_points:
        if off := [
            p for p in fit.control_points if math.hypot(*p.error) > _MAX_CONTROL_ERROR * p.ground_pixel
        ]:
            notes = " ".join(f"{point.name} is {point}." for point in off)
            yield Finding("Control points not met", f"The model is bent, or the survey is wrong. {notes}")
        if fit.gps_offset > _MAX_GPS_OFFSET:
            text = f"They put the photos {fit.gps_offset:,.0f} m from their GPS. Check the coordinate system."
            yield Finding("Control points far from GPS", text)
