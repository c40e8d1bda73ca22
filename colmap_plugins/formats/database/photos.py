"""Adding photos to a database of any layout, as COLMAP does, and changing those in one of the newest."""

import json
import math
import os
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from colmap_plugins.formats.database.blobs import PAIR_ID_BASE, encode, encode_descriptors
from colmap_plugins.formats.database.database import Database
from colmap_plugins.formats.database.images import CAMERA_SENSOR, Layout
from colmap_plugins.formats.database.session import Statement
from colmap_plugins.formats.exif import Header
from colmap_plugins.types import Camera, CoordinateSystem, Features, Image

# Conditions on a JSON list of image ids.
_LISTED = "(SELECT value FROM json_each(?1))"
_PAIRS = f"(pair_id / {PAIR_ID_BASE} IN {_LISTED} OR pair_id % {PAIR_ID_BASE} IN {_LISTED})"
_IN_FRAME = f"sensor_type = {CAMERA_SENSOR} AND data_id IN {_LISTED}"
_PRIORS = f"corr_sensor_type = {CAMERA_SENSOR} AND corr_data_id IN {_LISTED}"
# Of the image whose name is the first parameter, in bytes.
_NAMED = "images WHERE name = CAST(?1 AS TEXT)"


class Changes(NamedTuple):
    """By image id."""

    removed: list[int]  # images that go, with all their rows
    features: list[int]  # images that lose their features and pairs
    geometries: list[int]  # images whose pairs are left to be verified again
    priors: list[int]  # images that lose their pose prior
    names: dict[int, str]  # new names


class PhotoTables:
    def __init__(self, database: Database) -> None:
        self._query, self._transact = database.connection.query, database.connection.transact
        self._layout = database.layout

    def extracted_images(self) -> set[int]:
        """The ids of those with a row of keypoints, even an empty one."""
        return {image_id for (image_id,) in self._query("SELECT image_id FROM keypoints")}

    def add_camera(self, camera: Camera) -> int:
        """Return its id."""
        params = np.array(camera.params, "<f8").tobytes()
        row = camera.model, camera.width, camera.height, params, camera.has_prior_focal_length
        self._transact(("INSERT INTO cameras VALUES (NULL, ?, ?, ?, ?, ?)", [row]))
        return self._query("SELECT last_insert_rowid()")[0][0]

    def write(
        self, name: str, photo: Header, features: Features | None, camera_id: int, old: Image | None
    ) -> None:
        """Add an image, or complete the `old` one of that name: whole, or not at all."""
        key = os.fsencode(name)
        statements: list[Statement] = []
        if old is None:
            statements += [
                ("INSERT INTO images (name, camera_id) VALUES (CAST(? AS TEXT), ?)", [(key, camera_id)]),
                *(_new_frame(key, camera_id) if "frames" in self._layout else ()),
            ]
        elif old.camera.camera_id != camera_id:
            statements += [
                *_leave_frames([old.image_id]),
                ("UPDATE images SET camera_id = ? WHERE image_id = ?", [(camera_id, old.image_id)]),
                (
                    f"UPDATE pose_priors SET corr_sensor_id = ?2 WHERE {_PRIORS}",
                    [(f"[{old.image_id}]", camera_id)],
                ),
                *_new_frame(key, camera_id),
            ]
        if features is not None:
            statements += _features(key, features, self._layout)
        statements += _prior(key, photo, self._layout)
        self._transact(*statements)

    def update(self, changes: Changes) -> None:
        """Make all the changes, or none."""
        removed, features, geometries, priors, names = changes
        # Inliers without matches were imported, and could not be found again.
        can_verify = "pair_id IN (SELECT pair_id FROM matches WHERE rows > 0)"
        self._transact(
            *_for_each(geometries, f"DELETE FROM two_view_geometries WHERE {_PAIRS} AND {can_verify}"),
            *_for_each(
                [*removed, *features],
                f"DELETE FROM matches WHERE {_PAIRS}",
                f"DELETE FROM two_view_geometries WHERE {_PAIRS}",
                f"DELETE FROM keypoints WHERE image_id IN {_LISTED}",
                f"DELETE FROM descriptors WHERE image_id IN {_LISTED}",
            ),
            *_for_each([*removed, *priors], f"DELETE FROM pose_priors WHERE {_PRIORS}"),
            *_leave_frames(removed),
            *_for_each(removed, f"DELETE FROM images WHERE image_id IN {_LISTED}"),
            # In two steps, since two photos may have swapped names. No file's name holds two slashes.
            *_for_each(names, f"UPDATE images SET name = '//' || image_id WHERE image_id IN {_LISTED}"),
            (
                "UPDATE images SET name = CAST(? AS TEXT) WHERE image_id = ?",
                [(os.fsencode(name), image_id) for image_id, name in names.items()],
            ),
        )

    def add_missing_frames(self) -> None:
        """Scripts add images without one. COLMAP's mapper copes only if no image has any."""
        framed = f"SELECT data_id FROM frame_data WHERE sensor_type = {CAMERA_SENSOR}"
        sql = f"SELECT CAST(name AS BLOB), camera_id FROM images WHERE image_id NOT IN ({framed})"
        if self._query("SELECT 1 FROM rigs LIMIT 1"):
            self._transact(*(each for row in self._query(sql) for each in _new_frame(*row)))

    def remove_unused(self, camera_ids: Collection[int]) -> None:
        """Remove those of these cameras that no image has, with the rigs that hold them alone."""
        unused = "(SELECT value FROM json_each(?1) WHERE value NOT IN (SELECT camera_id FROM images))"
        self._transact(
            *_for_each(
                camera_ids,
                f"DELETE FROM rigs WHERE ref_sensor_type = {CAMERA_SENSOR} AND ref_sensor_id IN {unused}",
                f"DELETE FROM cameras WHERE camera_id IN {unused}",
            )
        )


def _for_each(ids: Collection[int], *sql: str) -> list[Statement]:
    return [(each, [(json.dumps(list(ids)),)]) for each in sql] if ids else []


def _leave_frames(image_ids: Collection[int]) -> list[Statement]:
    """A rig's frame stays for as long as it has other images."""
    others = f"(SELECT frame_id FROM frame_data WHERE NOT ({_IN_FRAME}))"
    return _for_each(
        image_ids,
        f"DELETE FROM frames WHERE frame_id IN (SELECT frame_id FROM frame_data WHERE {_IN_FRAME}) AND "
        f"(rig_id NOT IN (SELECT rig_id FROM rig_sensors) OR frame_id NOT IN {others})",
        f"DELETE FROM frame_data WHERE {_IN_FRAME}",
    )


def _new_frame(name: bytes, camera_id: int) -> list[Statement]:
    """COLMAP gives each image a frame, and each camera a rig."""
    rig = (
        f"SELECT rig_id FROM rigs WHERE ref_sensor_id = ?1 AND ref_sensor_type = {CAMERA_SENSOR} "
        f"UNION SELECT rig_id FROM rig_sensors WHERE sensor_id = ?1 AND sensor_type = {CAMERA_SENSOR}"
    )
    return [
        (f"INSERT INTO rigs SELECT NULL, ?1, {CAMERA_SENSOR} WHERE NOT EXISTS ({rig})", [(camera_id,)]),
        (f"INSERT INTO frames VALUES (NULL, ({rig}))", [(camera_id,)]),
        (
            "INSERT INTO frame_data "
            f"SELECT last_insert_rowid(), image_id, camera_id, {CAMERA_SENSOR} FROM {_NAMED}",
            [(name,)],
        ),
    ]


def _insert(
    verb: str, table: str, name: bytes, keys: dict[str, str], values: dict, layout: Layout
) -> Statement:
    """A row for the image of that name, in the columns that the layout has. `keys` are SQL on its own row."""
    keys, values = ({c: v for c, v in each.items() if c in layout[table]} for each in (keys, values))
    selected = [*keys.values(), *(f"?{number + 2}" for number in range(len(values)))]
    sql = f"{verb} INTO {table} ({', '.join([*keys, *values])}) SELECT {', '.join(selected)} FROM {_NAMED}"
    return sql, [(name, *values.values())]


def _features(name: bytes, features: Features, layout: Layout) -> list[Statement]:
    rows = {
        "keypoints": (*features.keypoints.shape, encode(features.keypoints, "<f4")),
        "descriptors": encode_descriptors(features.descriptors, features.descriptor_type),
    }
    key, columns = {"image_id": "image_id"}, ("rows", "cols", "data", "type")
    return [
        _insert("INSERT OR REPLACE", table, name, key, dict(zip(columns, row, strict=False)), layout)
        for table, row in rows.items()
    ]


def _prior(name: bytes, photo: Header, layout: Layout) -> list[Statement]:
    """Unless the image has one, which may be the user's."""
    if not (photo.position or (photo.gravity and "gravity" in layout.get("pose_priors", ()))):
        return []
    if "pose_priors" not in layout:  # until 3.9
        columns = "(prior_tx, prior_ty, prior_tz)"
        sql = f"UPDATE images SET {columns} = (?2, ?3, ?4) WHERE name = CAST(?1 AS TEXT) AND prior_tx ISNULL"
        return [(sql, [(name, *(photo.position or ()))])]
    unknown = (math.nan,) * 3
    arrays = {
        "position": photo.position or unknown,
        "position_covariance": unknown * 3,
        "gravity": photo.gravity or unknown,
    }
    system = CoordinateSystem.WGS84 if photo.position else CoordinateSystem.UNKNOWN
    values = {column: np.array(each, "<f8").tobytes() for column, each in arrays.items()}
    keys = {"image_id": "image_id", "corr_data_id": "image_id", "corr_sensor_id": "camera_id"}
    keys["corr_sensor_type"] = str(CAMERA_SENSOR)
    return [
        _insert(
            "INSERT OR IGNORE",
            "pose_priors",
            name,
            keys,
            values | {"coordinate_system": system.value},
            layout,
        )
    ]
