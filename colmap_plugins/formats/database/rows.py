"""Pairs' results as the values of their rows. Workers encode them, so that the writer only has to insert."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from colmap_plugins.formats.database import blobs
from colmap_plugins.formats.database.session import Statement
from colmap_plugins.types import GEOMETRY_CAMERAS, GEOMETRY_SHAPES, NO_GEOMETRY, PairResult

_TABLES = "matches", "two_view_geometries"
_GEOMETRY_COLUMNS = ("pair_id", "rows", "data", "config", *GEOMETRY_SHAPES, *GEOMETRY_CAMERAS)
_GROUP_SIZES = 64, 8, 1  # rows of a statement; an old SQLite takes 999 values
_NO_PAIRS = np.empty((0, 2), np.int64)


class PairRows(NamedTuple):
    failed: str  # a JSON list of the pairs that have neither matches nor inliers, which are most
    matches: list[tuple]
    geometries: list[tuple]
    outdated: list[tuple]  # pairs whose old geometry would not describe their new matches


def encode_pairs(results: Iterable[PairResult], failed: np.ndarray = _NO_PAIRS) -> PairRows:
    """`failed` are (K, 2) further pairs."""
    rows, encode = PairRows(blobs.pair_list(failed), [], [], []), blobs.encode
    for image_id1, image_id2, matches, geometry in results:
        key = blobs.pair_id(image_id1, image_id2)
        if matches is not None:
            rows.matches.append((key, len(matches), encode(matches, "<u4")))
        if geometry is not None:
            inliers = geometry.inlier_matches
            matrices = [encode(getattr(geometry, name), "<f8") for name in GEOMETRY_SHAPES]
            cameras = blobs.encode_camera(geometry.camera1), blobs.encode_camera(geometry.camera2)
            rows.geometries.append(
                (key, len(inliers), encode(inliers, "<u4"), int(geometry.config), *matrices, *cameras)
            )
        elif matches is not None:
            rows.outdated.append((key,))
    return rows


def to_statements(parts: Sequence[PairRows], geometry_columns: Collection[str]) -> list[Statement]:
    """For a layout whose `two_view_geometries` has these columns."""
    failed = [(part.failed,) for part in parts]
    matches = [row for part in parts for row in part.matches]
    geometries = [row for part in parts for row in part.geometries]
    outdated = [row for part in parts for row in part.outdated]
    given = ", ".join(f"column{place} AS {name}" for place, name in enumerate(_GEOMETRY_COLUMNS, 1))
    stored = ", ".join(name for name in _GEOMETRY_COLUMNS if name in geometry_columns)
    into_matches, into_geometries = (f"INSERT OR REPLACE INTO {table}" for table in _TABLES)
    listed = f"SELECT value, 0, 2, {NO_GEOMETRY.config} FROM json_each(?)"
    return [
        ("DELETE FROM two_view_geometries WHERE pair_id = ?", outdated),
        (f"{into_matches} (pair_id, rows, cols) SELECT value, 0, 2 FROM json_each(?)", failed),
        *_in_groups(f"{into_matches} (cols, pair_id, rows, data) SELECT 2, * FROM ({{}})", matches),
        (f"{into_geometries} (pair_id, rows, cols, config) {listed}", failed),
        *_in_groups(
            f"{into_geometries} (cols, {stored}) SELECT 2, {stored} FROM (SELECT {given} FROM ({{}}))",
            geometries,
        ),
    ]


def _in_groups(sql: str, rows: list[tuple]) -> Iterator[Statement]:
    """With `VALUES` in place of the braces. After each statement, the GIL has to be won back."""
    for size in _GROUP_SIZES:
        if end := len(rows) // size * size:
            values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * size)
            groups = [tuple(chain.from_iterable(rows[at : at + size])) for at in range(0, end, size)]
            yield sql.format(f"VALUES {values}"), groups
            rows = rows[end:]
