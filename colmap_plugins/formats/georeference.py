"""The files beside a model that say where on Earth it is. docs/formats.md describes them."""

import csv
import dataclasses
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from colmap_plugins.formats.names import as_cell
from colmap_plugins.summaries import Georeference

FILES = RECORD, _TABLE, _MAP = "georeference.json", "georeference.csv", "georeference.geojson"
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
    table = csv.DictWriter(text := io.StringIO(), _COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    table.writeheader()
    table.writerows(row | {"photo": as_cell(name)} for name, row in zip(names, rows, strict=True))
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
    return {
        RECORD: json.dumps(record | dataclasses.asdict(summary), indent=2).encode(),
        _TABLE: text.getvalue().encode(),
        _MAP: json.dumps({"type": "FeatureCollection", "features": points}).encode(),
    }


def is_georeferenced(model: Path) -> bool:
    """Whether a model's folder holds our record, and not just some file of that name."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((model / RECORD).read_bytes())["coordinate_system"] == _SYSTEM
    return False


def _pipeline(latitude: float, longitude: float, altitude: float) -> str:
    """PROJ's, from the model's coordinates to longitude, latitude and altitude."""
    origin = f"+lat_0={latitude!r} +lon_0={longitude!r} +h_0={altitude!r}"
    return (
        f"+proj=pipeline +ellps=WGS84 +step +inv +proj=topocentric {origin} +step +inv +proj=cart "
        "+step +proj=unitconvert +xy_in=rad +xy_out=deg"
    )
