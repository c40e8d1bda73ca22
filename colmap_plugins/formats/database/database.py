"""Reading features and pairs, and writing pairs."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from colmap_plugins.errors import DamagedPairError, DatabaseError, UnusableImageError
from colmap_plugins.formats.database import blobs
from colmap_plugins.formats.database.connection import Connection
from colmap_plugins.formats.database.images import Rig, read_images, read_rigs
from colmap_plugins.formats.database.rows import PairRows, encode_pairs, to_statements
from colmap_plugins.types import (
    GEOMETRY_CAMERAS,
    GEOMETRY_SHAPES,
    UNLINKED_CONFIGS,
    Config,
    Features,
    Image,
    Pair,
    PairResult,
    TwoViewGeometry,
)

_ARRAY = {"rows", "cols", "data"}
_REQUIRED_COLUMNS = {
    "cameras": {"camera_id", "model", "width", "height", "params", "prior_focal_length"},
    "images": {"image_id", "name", "camera_id"},
    "keypoints": {"image_id", *_ARRAY},
    "descriptors": {"image_id", *_ARRAY},
    "matches": {"pair_id", *_ARRAY},
    "two_view_geometries": {"pair_id", "config", *_ARRAY},
}
_PAGE_ROWS = 20_000  # read at once: few queries, and no read lock is held between them
_PAIR_COLUMNS = (
    f"pair_id / {blobs.PAIR_ID_BASE}, pair_id % {blobs.PAIR_ID_BASE}, "
    "CAST(m.rows AS INTEGER), CAST(g.rows AS INTEGER), CAST(g.config AS INTEGER)"
)
#: Stands in the E of an empty geometry, which COLMAP never uses. Version 1 of that mark.
_LOOKALIKE_MARK = b"colmap-plugins 1: removed as a look-alike".ljust(72)


class StoredPair(NamedTuple):
    """The sizes of a pair's rows; None where the row is missing."""

    image_id1: int
    image_id2: int
    num_matches: int | None = None
    num_inliers: int | None = None
    config: int | None = None

    @property
    def is_linked(self) -> bool:
        """Whether the stored geometry shows a scene that both images share."""
        return bool(self.num_inliers) and self.config not in UNLINKED_CONFIGS

    @property
    def has_unverified_inliers(self) -> bool:
        """hloc stores inliers without a configuration, and COLMAP's mappers ignore those."""
        return bool(self.num_inliers) and self.config == Config.UNDEFINED

    @property
    def is_verified(self) -> bool:
        return self.num_inliers is not None and not self.has_unverified_inliers

    @property
    def has_only_inliers(self) -> bool:
        """They were imported, and no stored matches could give them again."""
        return bool(self.num_inliers) and not self.num_matches

    @property
    def num_linking_inliers(self) -> int:
        return (self.num_inliers or 0) if self.is_linked else 0


class Database:
    """An existing COLMAP database, which any thread may use. Pairs put the smaller image id first."""

    def __init__(
        self,
        path: str | os.PathLike,
        *,
        write: bool = False,
        lock_timeout: float = 30.0,
        is_shared: bool = False,
        images: Path | None = None,
    ) -> None:
        self.path, self.folder = Path(os.fsdecode(path)), images
        self.connection = Connection(self.path, write=write, lock_timeout=lock_timeout, is_shared=is_shared)
        with ExitStack() as on_error:
            on_error.callback(self.close)
            self.layout = self._read_layout()
            on_error.pop_all()
        self._geometry_columns = [c for c in GEOMETRY_SHAPES if c in self.layout["two_view_geometries"]]
        self._camera_columns = [c for c in GEOMETRY_CAMERAS if c in self.layout["two_view_geometries"]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def _read_layout(self) -> dict[str, set[str]]:
        """The columns of each table. `user_version` only tells who opened the file last."""
        layout: dict[str, set[str]] = {}
        sql = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        for table, column in self.connection.query(sql):
            layout.setdefault(table, set()).add(column)
        if not layout:
            raise DatabaseError(f"{self.path} is empty, not a COLMAP database")
        if "inlier_matches" in layout and "two_view_geometries" not in layout:
            raise DatabaseError(
                f"{self.path} has the layout of COLMAP 3.4 or older, which is not supported; "
                "extract features again with COLMAP 3.8 or newer"
            )
        for table, columns in _REQUIRED_COLUMNS.items():
            if missing := columns - layout.get(table, set()):
                lacks = f"column {table}.{min(missing)}" if table in layout else f"table {table}"
                raise DatabaseError(f"{self.path} is not a COLMAP database: it has no {lacks}")
        return layout

    @cached_property
    def images(self) -> dict[int, Image]:
        """Every image by id, in bytewise name order, as first read."""
        return self.read_images()

    def read_images(self) -> dict[int, Image]:
        return read_images(self.connection, self.layout, self.folder)

    def read_rigs(self) -> dict[int, Rig]:
        return read_rigs(self.connection, self.layout)

    def has_rows(self, table: str) -> bool:
        """Whether `keypoints`, `descriptors`, `matches` or `two_view_geometries` holds any data."""
        return bool(self.connection.query(f"SELECT 1 FROM {table} WHERE rows > 0 LIMIT 1"))

    def count_geometries(self) -> int:
        return self.connection.query("SELECT count(*) FROM two_view_geometries")[0][0]

    def read_features(self, image_id: int, *, with_descriptors: bool = True) -> Features:
        """An image's checked features. Raises `UnusableImageError` if they are damaged."""
        image = self.images[image_id]
        try:
            if image.camera.model < 0:
                raise ValueError(f"its camera {image.camera.camera_id} is missing, damaged or absurd")
            if image.num_features > blobs.MAX_NUM_FEATURES:
                raise ValueError(f"it has more features than the limit of {blobs.MAX_NUM_FEATURES:,}")
            row = self._row("rows, cols, data", "keypoints", "image_id", image_id)
            keypoints = blobs.decode_keypoints(*row or (0, 2, None))
            kind = "type" if "type" in self.layout["descriptors"] else "0"
            columns = f"rows, cols, data, {kind}"
            row = self._row(columns, "descriptors", "image_id", image_id) if with_descriptors else None
            descriptors, descriptor_type = blobs.decode_descriptors(*row or (0, 0, None, 0))
            if descriptors is not None and len(descriptors) != len(keypoints):
                raise ValueError(f"it has {len(keypoints)} keypoints but {len(descriptors)} descriptors")
        except ValueError as error:
            raise UnusableImageError(f"{image.name} is unusable: {error}") from error
        return Features(image, keypoints, descriptors, descriptor_type)

    def read_fingerprint(self, image_id: int) -> bytes:
        """A checksum of the sizes and first bytes of an image's features, without reading the rest."""
        heads = (self.connection.read_blob_head(table, image_id) for table in ("keypoints", "descriptors"))
        return hashlib.sha256(b"".join(heads)).digest()

    def stored_pairs(self, table: str = "two_view_geometries", *, min_rows: int = 0) -> Iterator[StoredPair]:
        """The pairs with a row in `two_view_geometries` or `matches`, in id order, reading no blobs."""
        source, own = {
            "two_view_geometries": ("two_view_geometries g LEFT JOIN matches m", "g"),
            "matches": ("matches m LEFT JOIN two_view_geometries g", "m"),
        }[table]
        sql = (
            f"SELECT {_PAIR_COLUMNS} FROM {source} USING (pair_id) "
            f"WHERE pair_id > ? AND {own}.rows >= ? ORDER BY pair_id LIMIT {_PAGE_ROWS}"
        )
        images, last = self.images, -1
        while rows := self.connection.query(sql, [last, min_rows]):
            # Deleting an image leaves its pairs behind.
            yield from (StoredPair(*r) for r in rows if r[0] < r[1] and r[0] in images and r[1] in images)
            last = blobs.pair_id(*rows[-1][:2])

    def look_up(self, pairs: np.ndarray) -> dict[tuple[int, int], StoredPair]:
        """Those of (K, 2) image id pairs that have any row."""
        rows = self.connection.query(
            f"SELECT {_PAIR_COLUMNS} FROM (SELECT value AS pair_id FROM json_each(?)) "
            "LEFT JOIN matches m USING (pair_id) LEFT JOIN two_view_geometries g USING (pair_id) "
            "WHERE m.rows NOTNULL OR g.rows NOTNULL",
            [blobs.pair_list(pairs)],
        )
        return {row[:2]: StoredPair(*row) for row in rows}

    def read_matches(self, image_id1: int, image_id2: int) -> np.ndarray | None:
        """A pair's (M, 2) raw matches, all within range, or None if it has no row."""
        row = self._row("rows, cols, data", "matches", "pair_id", blobs.pair_id(image_id1, image_id2))
        return None if row is None else self._decode_matches(image_id1, image_id2, row)

    def read_geometry(self, image_id1: int, image_id2: int) -> TwoViewGeometry | None:
        columns = ", ".join(["rows, cols, data, config", *self._geometry_columns, *self._camera_columns])
        row = self._row(columns, "two_view_geometries", "pair_id", blobs.pair_id(image_id1, image_id2))
        if row is None:
            return None
        config = Config(row[3]) if row[3] in set(Config) else Config.UNDEFINED
        stored = dict(zip([*self._geometry_columns, *self._camera_columns], row[4:], strict=True))
        fields: dict[str, Any] = {c: blobs.decode_camera(stored[c]) for c in self._camera_columns}
        fields |= {c: blobs.decode_doubles(stored[c], GEOMETRY_SHAPES[c]) for c in self._geometry_columns}
        return TwoViewGeometry(config, self._decode_matches(image_id1, image_id2, row[:3]), **fields)

    def read_inliers(self, pairs: np.ndarray) -> list[np.ndarray | DamagedPairError]:
        """For each of (K, 2) image id pairs, its (M, 2) inliers, all within range, or what is wrong."""
        rows = self.connection.query(
            "SELECT coalesce(rows, 0), coalesce(cols, 2), data FROM json_each(?) "
            "LEFT JOIN two_view_geometries ON pair_id = value ORDER BY key",
            [blobs.pair_list(pairs)],
        )
        found: list[np.ndarray | DamagedPairError] = []
        for (image_id1, image_id2), row in zip(pairs.tolist(), rows, strict=True):
            try:
                found.append(self._decode_matches(image_id1, image_id2, row))
            except DamagedPairError as error:
                found.append(error)
        return found

    def write_pairs(self, results: Sequence[PairResult]) -> None:
        """Insert or replace the rows of these pairs, in one transaction."""
        self.write_rows([encode_pairs(results)])

    def write_rows(self, parts: Sequence[PairRows]) -> None:
        """`write_pairs` for distinct pairs that are encoded already."""
        self.connection.transact(*to_statements(parts, self.layout["two_view_geometries"]))

    def mark_lookalikes(self, pairs: Iterable[Pair]) -> None:
        """Tell these pairs' empty geometries from failed ones, until they are written again."""
        if "E" in self._geometry_columns:
            rows = [(_LOOKALIKE_MARK, blobs.pair_id(*pair)) for pair in pairs]
            self.connection.transact(("UPDATE two_view_geometries SET E = ? WHERE pair_id = ?", rows))

    def marked_lookalikes(self) -> set[Pair]:
        sql = "SELECT pair_id FROM two_view_geometries WHERE rows = 0 AND E = ?"
        rows = self.connection.query(sql, [_LOOKALIKE_MARK]) if "E" in self._geometry_columns else ()
        return {divmod(pair_id, blobs.PAIR_ID_BASE) for (pair_id,) in rows}

    def _row(self, columns: str, table: str, key: str, value: int) -> tuple | None:
        rows = self.connection.query(f"SELECT {columns} FROM {table} WHERE {key} = ?", [int(value)])
        return rows[0] if rows else None

    def _decode_matches(self, image_id1: int, image_id2: int, row: Sequence[Any]) -> np.ndarray:
        image1, image2 = self.images[image_id1], self.images[image_id2]
        try:
            matches = blobs.decode_matches(*row)
            for column, image in zip(matches.T, (image1, image2), strict=True):
                if len(column) and column.max() >= image.num_features:
                    raise ValueError(f"it names feature {column.max()} of {image.name}, which has none such")
        except ValueError as error:
            raise DamagedPairError(
                f"{self.path}: the pair {image1.name}, {image2.name} is damaged: {error}"
            ) from error
        return matches
