"""COLMAP's `model_aligner` and `model_orientation_aligner`, of which pycolmap has only the RANSAC."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pycolmap

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.lists import read_locations
from colmap_plugins.formats.models import name_of, read_model
from colmap_plugins.formats.names import printable
from colmap_plugins.kernels.levelling import up_direction
from colmap_plugins.outputs import replacing

_TYPES = "plane", "ecef", "enu", "enu-plane", "enu-plane-unscaled", "custom"
_EARTH = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
_NO_LIMIT = 1e100  # on an inlier's error; RANSAC squares it


def level_model(model: Any, method: str) -> Any:
    """As in COLMAP, y then points down."""
    if method.upper() != "IMAGE-ORIENTATION":
        raise InputError(f"--method {method} needs COLMAP itself; IMAGE-ORIENTATION does not")
    rotations = [model.image(key).cam_from_world().rotation.matrix() for key in model.reg_image_ids()]
    down = -up_direction(np.array(rotations))
    halfway = np.r_[np.cross(down, [0, 1, 0]), 1 + down[1]] if down[1] > -1 + 1e-12 else np.eye(4)[0]
    model.transform(pycolmap.Sim3d(1, pycolmap.Rotation3d(halfway / np.linalg.norm(halfway)), np.zeros(3)))
    return model


def align_model(given: Any) -> Any:
    """`given` has the command's flags."""
    model, kind = given.input_path, given.alignment_type.lower()
    if kind not in _TYPES:
        raise InputError(f"--alignment_type must be one of {', '.join(_TYPES)}, not {kind!r}")
    if not given.estimate_scale:
        raise InputError("--estimate_scale 0 needs a COLMAP older than 3.9")
    images = {printable(name_of(image)): image for image in model.images.values() if image.has_pose}
    centres = {name: image.projection_center() for name, image in images.items()}
    if kind == "plane":
        places, motion = {}, _to_principal_plane(model, next(iter(centres.values())))
    else:
        places = {name: at for name, at in _references(given, kind, [*images]).items() if name in images}
        motion = _fit(np.array([centres[name] for name in places]), np.array([*places.values()]), given)
    if kind.startswith("enu-plane"):
        scale = 1 / motion.scale if kind.endswith("unscaled") else 1
        motion = _to_tangent_plane(motion * model.compute_centroid(0, 1), scale) * motion
    if given.merge_image_and_ref_origins and places:
        name, place = next(iter(places.items()))
        motion.translation = motion.translation + place - motion * centres[name]
    model.transform(motion)
    if given.transform_path:
        numbers = motion.scale, *np.roll(motion.rotation.quat, 1), *motion.translation
        with replacing(given.transform_path) as scratch:
            scratch.write_text(" ".join(repr(float(each)) for each in numbers) + "\n", encoding="ascii")
    return model


def _references(given: Any, kind: str, names: list[str]) -> dict[str, np.ndarray]:
    """By name, in the frame that the model is to be fitted to."""
    if sum(map(bool, (given.database_path, given.ref_images_path, given.ref_model_path))) != 1:
        raise InputError("give one of --database_path, --ref_images_path and --ref_model_path")
    if given.ref_model_path:
        posed = read_model(given.ref_model_path).images.values()
        return {printable(name_of(image)): image.projection_center() for image in posed if image.has_pose}
    places = (
        read_locations(given.ref_images_path, names)
        if given.ref_images_path
        else _priors(given.database_path)
    )
    if not given.ref_is_gps or not places:
        return places
    gps = np.array([*places.values()])
    if not (np.abs(gps[:, :2]) <= (90, 360)).all():
        raise InputError("the reference positions are no latitudes and longitudes; pass --ref_is_gps 0")
    metres = _EARTH.ellipsoid_to_enu(gps, *gps[0]) if kind == "enu" else _EARTH.ellipsoid_to_ecef(gps)
    return dict(zip(places, metres, strict=True))


def _priors(database: Path) -> dict[str, np.ndarray]:
    with Database(database) as opened:
        images = [image for _, image in sorted(opened.images.items())]
    return {e.name: np.array(e.position) for e in images if e.position and np.isfinite(e.position).all()}


def _fit(centres: np.ndarray, places: np.ndarray, given: Any) -> Any:
    if (max_error := given.alignment_max_error if given.robust_alignment else _NO_LIMIT) <= 0:
        raise InputError("--alignment_max_error must be over 0")
    least = max(given.min_common_images, 3)
    if len(centres) < least:
        raise InputError(
            f"{len(centres)} registered images have a reference position, and {least} are needed"
        )
    found = pycolmap.estimate_sim3d_robust(centres, places, {"max_error": max_error})
    if not found or found["num_inliers"] < least:
        raise InputError("too few cameras come within --alignment_max_error of their reference positions")
    errors = np.linalg.norm(found["tgt_from_src"] * centres - places, axis=1)
    click.echo(f"=> Alignment error: {errors.mean():f} (mean), {np.median(errors):f} (median)")
    return found["tgt_from_src"]


def _to_principal_plane(model: Any, camera: np.ndarray) -> Any:
    """With that camera above it."""
    xyz = np.array([point.xyz for point in model.points3D.values()]).reshape(-1, 3)
    if len(xyz) < 3:
        raise InputError("the model has too few points to fit a plane to")
    centroid = xyz.mean(0)
    x, y, _ = np.linalg.svd(xyz - centroid, full_matrices=False)[2]
    y = -y if np.cross(x, y) @ (camera - centroid) < 0 else y
    rotation = np.array([x, y, np.cross(x, y)])
    return pycolmap.Sim3d(1, pycolmap.Rotation3d(rotation), -rotation @ centroid)


def _to_tangent_plane(centroid: np.ndarray, scale: float) -> Any:
    """From the Earth's own axes to east, north and up at a point."""
    rotation = _EARTH.ecef_to_enu(centroid + np.eye(3), centroid).T
    return pycolmap.Sim3d(scale, pycolmap.Rotation3d(rotation), -scale * rotation @ centroid)
