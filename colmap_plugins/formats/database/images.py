"""Reading images with their cameras, positions, frames and rigs, wherever a layout keeps them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database.blobs import decode_doubles
from colmap_plugins.formats.database.connection import Connection
from colmap_plugins.types import Camera, CoordinateSystem, Image

MAX_NUM_IMAGES = 5_000_000  # far above any one reconstruction; their rows are all kept in memory
CAMERA_SENSOR = 0  # COLMAP's SensorType
_MAX_CAMERA_VALUE = 1e9  # a satellite's focal length is a few million pixels
_MIN_FOCAL_LENGTH = 1e-3  # pixels; rays through a shorter one overflow float32
NUM_CAMERA_PARAMS = (3, 4, 4, 5, 8, 8, 12, 5, 4, 5, 12, 16, 4, 5, 3, 4, 6, 2)  # by model id

Layout = Mapping[str, set[str]]  # the columns of each table
Prior = tuple[tuple[float, float, float] | None, CoordinateSystem]
_NO_PRIOR: Prior = (None, CoordinateSystem.UNKNOWN)
Rig = dict[int, np.ndarray | None]
IDENTITY = np.array([1.0, 0, 0, 0, 0, 0, 0])


def read_images(connection: Connection, layout: Layout, folder: Path | None) -> dict[int, Image]:
    """Every image by id, in bytewise name order."""
    if connection.query("SELECT count(*) FROM images")[0][0] > MAX_NUM_IMAGES:
        raise DatabaseError(f"{connection.path} has more images than the limit of {MAX_NUM_IMAGES:,}")
    cameras = read_cameras(connection)
    priors = _read_priors(connection, layout)
    frames: dict[int, tuple[int | None, int | None]] = {}
    if "frame_data" in layout:
        sql = (
            "SELECT data_id, frame_id, rig_id FROM frame_data JOIN frames USING (frame_id) "
            "WHERE sensor_type = ?"
        )
        frames = {row[0]: row[1:] for row in connection.query(sql, [CAMERA_SENSOR])}
    rows = connection.query(
        "SELECT image_id, CAST(name AS BLOB) AS bytes, camera_id, CAST(coalesce(rows, 0) AS INTEGER) "
        "FROM images LEFT JOIN keypoints USING (image_id) ORDER BY bytes"
    )
    return {
        image_id: Image(
            image_id,
            name.decode(errors="replace"),
            cameras.get(camera_id) or _camera(camera_id),
            max(num_features, 0),
            *priors.get(image_id, _NO_PRIOR),
            *frames.get(image_id, (None, None)),
            name_bytes=name,
            folder=folder,
        )
        for image_id, name, camera_id, num_features in rows
    }


def read_cameras(connection: Connection) -> dict[int, Camera]:
    sql = "SELECT camera_id, model, width, height, params, prior_focal_length FROM cameras"
    return {row[0]: _camera(*row) for row in connection.query(sql)}


def _camera(
    camera_id: int, model: Any = None, width: Any = 0, height: Any = 0, params: Any = None, prior: Any = 0
) -> Camera:
    """A missing or damaged camera gets model -1, which makes its images unusable."""
    damaged = Camera(camera_id, -1, 0, 0, (), False)
    sizes_are_whole = all(isinstance(value, int) and value >= 0 for value in (model, width, height))
    if not sizes_are_whole or not isinstance(params, bytes) or len(params) % 8:
        return damaged
    values = tuple(np.frombuffer(params, "<f8").tolist())
    is_known = model < len(NUM_CAMERA_PARAMS)  # a newer COLMAP's is usable, but as if uncalibrated
    if is_known and len(values) != NUM_CAMERA_PARAMS[model]:
        return damaged
    has_prior = is_known and bool(prior) and min(values[:2]) >= _MIN_FOCAL_LENGTH
    camera = Camera(camera_id, model, width, height, values, has_prior)
    return camera if is_plausible(camera) else damaged


def is_plausible(camera: Camera) -> bool:
    """Whether a camera's numbers are small enough to compute with. NaN is not."""
    return all(abs(value) < _MAX_CAMERA_VALUE for value in (camera.width, camera.height, *camera.params))


def _read_priors(connection: Connection, layout: Layout) -> dict[int, Prior]:
    priors = {}
    if "prior_tx" in layout["images"]:  # until 3.9; a migrated database keeps these columns
        for image_id, *position in connection.query(
            "SELECT image_id, prior_tx, prior_ty, prior_tz FROM images"
        ):
            priors[image_id] = _prior(
                [v if isinstance(v, int | float) else math.nan for v in position], CoordinateSystem.UNKNOWN
            )
    if "pose_priors" in layout:
        if "corr_data_id" in layout["pose_priors"]:
            key, condition = "corr_data_id", f"WHERE corr_sensor_type = {CAMERA_SENSOR}"
        else:
            key, condition = "image_id", ""
        sql = f"SELECT {key}, position, coordinate_system FROM pose_priors {condition}"
        for image_id, data, system in connection.query(sql):
            stored = np.zeros(3) if data == bytes(24) else decode_doubles(data, (3,))
            if stored is not None:
                # COLMAP reads a row that names no system as Cartesian.
                kind = CoordinateSystem.WGS84 if system == 0 else CoordinateSystem.CARTESIAN
                priors[image_id] = _prior(stored.tolist(), kind)
    return priors


def _prior(position: list[float], coordinate_system: CoordinateSystem) -> Prior:
    x, y, z = map(float, position)
    # A receiver without a fix writes zeros, but a local system may start at its origin.
    no_fix = x == y == 0 and coordinate_system != CoordinateSystem.CARTESIAN
    if no_fix or not (math.isfinite(x) and math.isfinite(y)):
        return _NO_PRIOR
    return (x, y, z if math.isfinite(z) else math.nan), coordinate_system


def read_rigs(connection: Connection, layout: Layout) -> dict[int, Rig]:
    """By rig id and camera id: camera from rig as w, x, y, z and a translation, or None if unknown."""
    if "rig_sensors" not in layout:
        return {}
    query = connection.query
    rigs: dict[int, Rig] = {
        rig_id: {sensor_id: IDENTITY} if sensor_type == CAMERA_SENSOR else {}
        for rig_id, sensor_id, sensor_type in query("SELECT rig_id, ref_sensor_id, ref_sensor_type FROM rigs")
    }
    sql = "SELECT rig_id, sensor_id, sensor_from_rig FROM rig_sensors WHERE sensor_type = ?"
    for rig_id, camera_id, data in query(sql, [CAMERA_SENSOR]):
        pose = decode_doubles(data, (7,))
        is_valid = pose is not None and np.isfinite(pose).all() and pose[:4].any()
        rigs.setdefault(rig_id, {})[camera_id] = pose if is_valid else None
    return rigs
