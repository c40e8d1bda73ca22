"""The files beside a model that say where on Earth it is. docs/formats.md describes them."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from colmap_plugins.formats.names import as_cell
from colmap_plugins.summaries import ControlPoint, Georeference

FILES = RECORD, _TABLE, _MAP, _CONTROL = [
    f"georeference{ending}" for ending in (".json", ".csv", ".geojson", "-control.csv")
]
_FORMAT_VERSION, _SYSTEM = 1, "metres east, north and up from the origin, on WGS 84"
_AXES = "east", "north", "up"
_COLUMNS = (
    "photo",
    *_AXES,
    "latitude",
    "longitude",
    "altitude",
    *(f"residual_{axis}" for axis in _AXES),
    "fix",
)
_CONTROL_COLUMNS = (
    *("point", "status", "marks", "ground_pixel"),
    *(f"{kind}_{axis}" for kind in ("error", "left_out") for axis in _AXES),
)


def encode_georeference(
    summary: Georeference,
    names: Sequence[str],
    centres: np.ndarray,
    geographic: np.ndarray,
    residuals: np.ndarray,
) -> dict[str, bytes]:
    """The arrays are (N, 3), and a photo without a fix has NaN residuals."""
    # To a millimetre. Adding zero turns -0.0 into 0.0.
    values = (
        np.c_[centres.round(3), geographic[:, :2].round(8), geographic[:, 2].round(3), residuals.round(3)]
        + 0.0
    )
    rows = []
    for name, numbers in zip(names, values.tolist(), strict=True):
        fix = "none" if np.isnan(numbers[-1]) else "wrong" if name in summary.wrong_fixes else "used"
        rows.append(
            dict(zip(_COLUMNS, [name, *(None if np.isnan(n) else n for n in numbers), fix], strict=True))
        )
    points = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Point",
                "coordinates": [row["longitude"], row["latitude"], row["altitude"]],
            },
            "properties": row,
        }
        for row in rows
    ]
    record = {
        "format_version": _FORMAT_VERSION,
        "coordinate_system": _SYSTEM,
        "proj": _pipeline(*summary.origin),
    }
    files = {
        RECORD: json.dumps(record | dataclasses.asdict(summary), indent=2).encode(),
        _TABLE: _encode_table(_COLUMNS, (row.values() for row in rows)),
        _MAP: json.dumps({"type": "FeatureCollection", "features": points}).encode(),
    }
    if summary.control_points:
        files[_CONTROL] = _encode_table(_CONTROL_COLUMNS, map(_control_row, summary.control_points))
    return files


def _control_row(point: ControlPoint) -> list:
    errors = [np.round(each, 4).tolist() or [None] * 3 for each in (point.error, point.error_left_out)]
    return [point.name, point.status, point.num_marks, round(point.ground_pixel, 4), *errors[0], *errors[1]]


def _encode_table(columns: Sequence[str], rows: Iterable[Iterable]) -> bytes:
    """Each row begins with a name."""
    table = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    table.writerows([columns, *([as_cell(name), *rest] for name, *rest in rows)])
    return text.getvalue().encode()


def read_origin(model: Path) -> list[float]:
    """Empty unless a model's folder holds our record, and not just some file of that name."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        if (record := json.loads((model / RECORD).read_bytes()))["coordinate_system"] == _SYSTEM:
            return record["origin"]
    return []


def read_residuals(model: Path) -> dict[str, list[float]]:
    """East, north and up, by photo. Empty unless the model is georeferenced."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        rows = [point["properties"] for point in json.loads((model / _MAP).read_bytes())["features"]]
        return {
            row["photo"]: [float(row[f"residual_{axis}"]) for axis in _AXES]
            for row in rows
            if row["fix"] != "none"
        }
    return {}


def _pipeline(latitude: float, longitude: float, altitude: float) -> str:
    """PROJ's, from the model's coordinates to longitude, latitude and altitude."""
    origin = f"+lat_0={latitude!r} +lon_0={longitude!r} +h_0={altitude!r}"
    return (
        f"+proj=pipeline +ellps=WGS84 +step +inv +proj=topocentric {origin} +step +inv +proj=cart "
        "+step +proj=unitconvert +xy_in=rad +xy_out=deg"
    )
