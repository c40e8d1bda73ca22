"""OpenDroneMap's gcp_list.txt: a coordinate system, and then lines of `x y z column row photo [label]`."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.lists import BadLine, ImageNames, ListFile, as_numbers, readings
from colmap_plugins.formats.names import printable

_NUM_NUMBERS = 5
_PIXEL_CENTER = 0.5  # where COLMAP has the first pixel's, which OpenDroneMap has at 0


class SurveyedPoint(NamedTuple):
    name: str
    place: np.ndarray  # (3,) latitude, longitude, and height in metres
    marks: dict[str, np.ndarray]  # (2,) pixels, by photo


def read_control_points(path: str | os.PathLike, photos: Iterable[str]) -> list[SurveyedPoint]:
    """Lines with the same coordinates are one point. A bad line is reported and skipped."""
    import pyproj

    names, file, system = list(photos), ListFile(path), None
    known, marks, labels = _names_to_find(names), dict[tuple, dict[str, np.ndarray]](), dict[tuple, str]()
    for number, line in file:
        try:
            if system is None and (found := _system(line)):
                system = pyproj.CRS(found)
            elif _numbers_and_rest(line) or (system and re.search(r"\d", line)):  # not a title
                values, row, label = _parse_mark(line, known)
                marks.setdefault(values[:3], {})[names[row]] = np.add(values[3:], _PIXEL_CENTER)
                labels[values[:3]] = labels.get(values[:3]) or label
        except BadLine as problem:
            file.skip(number, problem)
        except pyproj.exceptions.CRSError:
            raise InputError(f"{path}, line {number}: unknown coordinate system {line[:80]!r}") from None
    if system is None or not (system.is_geographic or system.is_projected):
        raise InputError(
            f"{path} names no known coordinate system; begin it with a line such as EPSG:25832, "
            "WGS84 UTM 32N or a PROJ string"
        )
    file.report(is_any_usable=bool(marks))
    places = _to_wgs84(system, np.reshape(list(marks), (-1, 3)))
    if not (np.abs(places[:, :2]) <= (90, 360)).all():
        raise InputError(f"{path} has points outside {system.name}; x must be east and y north")
    return [
        SurveyedPoint(labels[key] or f"point {k + 1}", places[k], own)
        for k, (key, own) in enumerate(marks.items())
    ]


def _names_to_find(names: list[str]) -> ImageNames:
    """OpenDroneMap has no subfolders, so a name without its folder will do where no other photo has it."""
    ids = {printable(name): row for row, name in enumerate(names)}
    counts = Counter(PurePosixPath(name).name for name in ids)
    short = {key: row for name, row in ids.items() if counts[key := PurePosixPath(name).name] == 1}
    return ImageNames(short | ids, "the collection")


def _system(line: str) -> str | None:
    """Only these forms, since PROJ would take a title for the name of some system."""
    text = line.strip("\"' \t,;|")
    if found := re.fullmatch(r"WGS\W*84\W+UTM\W+(?:zone\W+)?(\d\d?)\W*([NS])", text, re.IGNORECASE):
        return f"+proj=utm +datum=WGS84 +zone={found[1]}" + " +south" * (found[2].upper() == "S")
    if found := re.fullmatch(r"EPSG\W+(\d+(?:\+\d+)?)", text, re.IGNORECASE):
        return f"EPSG:{found[1]}"
    if re.match(r"\+proj=|\+init=epsg|[A-Z_]+(CS|CRS)\[", text, re.IGNORECASE):
        return re.sub(r"[\t,;|]+\s*\+", " +", text)
    return None


def _numbers_and_rest(line: str) -> tuple[tuple[float, ...], list[str]] | None:
    for fields in (*readings(line), line.split()):
        if len(fields) > _NUM_NUMBERS and (values := as_numbers(fields[:_NUM_NUMBERS])):
            return values, fields[_NUM_NUMBERS:]
    return None


def _parse_mark(line: str, known: ImageNames) -> tuple[tuple[float, ...], int, str]:
    """The numbers, the photo's row and the label."""
    if not (parsed := _numbers_and_rest(line)):
        raise BadLine("it is not x, y, z, a column, a row and a photo")
    values, rest = parsed
    words = " ".join(rest).split()
    for length in range(len(words), 0, -1):  # a name may hold spaces
        if (row := known.find(" ".join(words[:length]))) is not None:
            return values, row, " ".join(words[length : length + 1])
    raise BadLine(known.explain(rest[0]))


def _to_wgs84(system: Any, coordinates: np.ndarray) -> np.ndarray:
    """Heights keep their datum. They are in the system's unit, which for degrees is the metre."""
    import pyproj

    x, y, z = coordinates.T
    longitudes, latitudes = pyproj.Transformer.from_crs(system.to_2d(), 4326, always_xy=True).transform(x, y)
    has_unit = system.is_projected or len(system.axis_info) == 3
    return np.c_[latitudes, longitudes, z * (system.axis_info[-1].unit_conversion_factor if has_unit else 1)]
