"""Text files that name images, a pair or one to a line, however they were saved."""

import csv
import io
import json
import logging
import os
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.names import printable
from colmap_plugins.options import did_you_mean
from colmap_plugins.types import Image

logger = logging.getLogger(__name__)
MAX_LINE_LENGTH = 10_000  # above two of the longest paths, so a longer line means another kind of file
_SEPARATORS = " \t,;|"
_LINES_SHOWN = 10  # enough to show what the bad lines have in common
_NUMBER = re.compile(r"-?[0-9][0-9.,eE+-]*")


class BadLine(Exception):
    """Says what is wrong with one line."""


class ImageNames:
    """Finds the images that a line names."""

    def __init__(self, ids: Mapping[str, int], owner: str = "the database") -> None:
        self.ids, self._owner = ids, owner

    @classmethod
    def of(cls, images: Mapping[int, Image]) -> Self:
        return cls({image.name: image_id for image_id, image in images.items()})

    @cached_property
    def _ids_by_loose_name(self) -> dict[str, int | None]:
        """None where two images' names differ only in such details as letter case."""
        ids: dict[str, int | None] = {}
        for name, image_id in self.ids.items():
            ids[_loosen(name)] = None if _loosen(name) in ids else image_id
        return ids

    def find(self, name: str) -> int | None:
        return self.ids[name] if name in self.ids else self._ids_by_loose_name.get(_loosen(name))

    def parse_name(self, line: str) -> int:
        for fields in ([line], *readings(line)):
            if (image_id := self.find(fields[0])) is not None:
                return image_id
        raise BadLine(self.explain(line))

    def parse_pair(self, line: str) -> tuple[int, int]:
        """The first two images of a line. Numbers before them and fields after them are ignored."""
        words = line.split(maxsplit=2)
        if '"' not in line and len(words) > 1 and words[0] in self.ids and words[1] in self.ids:
            return self.ids[words[0]], self.ids[words[1]]
        partial_reading = words[:2]
        for fields in readings(line):
            while len(fields) > 2 and _NUMBER.fullmatch(fields[0]) and fields[0] not in self.ids:
                del fields[0]
            names = fields[:2]
            image_ids = [image_id for name in names if (image_id := self.find(name)) is not None]
            if len(image_ids) == 2:
                return image_ids[0], image_ids[1]
            if image_ids and len(names) == 2:
                partial_reading = names
        pairs = self._split_unquoted(line)
        if len(pairs) == 1:
            return pairs.pop()
        if pairs:
            raise BadLine(f"{_excerpt(line)} splits into names in several ways; put each in double quotes")
        unknown = [name for name in partial_reading if self.find(name) is None]
        is_pair = unknown and len(partial_reading) == 2
        raise BadLine(self.explain(unknown[0]) if is_pair else f"{_excerpt(line)} is not two image names")

    def _split_unquoted(self, line: str) -> set[tuple[int, int]]:
        """Every way to read a line as two names that hold white space."""
        gaps = [gap.span() for gap in re.finditer(r"\s+|$", line)]
        return {
            (first, second)
            for index, (end, start) in enumerate(gaps)
            if (first := self.find(line[:end])) is not None
            for stop, _ in gaps[index + 1 :]
            if (second := self.find(line[start:stop])) is not None
        }

    def explain(self, name: str) -> str:
        if _loosen(name) in self._ids_by_loose_name:
            return f"{_excerpt(name)} fits several images; write it exactly as {self._owner} does"
        return f"{self._owner} has no image {_excerpt(name)}"


def _loosen(name: str) -> str:
    """A name without what spreadsheets and other file systems change."""
    return (
        unicodedata.normalize("NFC", name).casefold().replace("\\", "/").strip().strip("'").removeprefix("./")
    )


def readings(line: str) -> Iterator[list[str]]:
    """Its fields, by each separator in turn."""
    if len(line) > MAX_LINE_LENGTH:
        raise BadLine(f"it is longer than the limit of {MAX_LINE_LENGTH:,} characters")
    for separator in _SEPARATORS:
        if fields := [*filter(None, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))]:
            yield fields


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 120 else f"{text[:120]}...")


def read_lines(path: Path, *, errors: str = "strict") -> Iterator[str]:
    """The lines of any text file that a user gives: UTF-8, or the UTF-16 that PowerShell's > writes."""
    try:
        with path.open("rb") as file:
            yield from io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(f"{path} is not UTF-8 or UTF-16 text, at {near!r}; save it as UTF-8") from error


class ListFile:
    """The lines of a list. As in COLMAP, a bad line is reported and the others are used."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)
        self._problems: list[str] = []
        self._num_skipped = 0

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each line but the comments, with its number. An empty row of a spreadsheet is a blank line."""
        for number, line in enumerate(map(str.strip, read_lines(self.path)), 1):
            if not line.startswith("#"):
                yield number, line if line.strip(_SEPARATORS) else ""

    def skip(self, number: int, problem: BadLine) -> None:
        self._num_skipped += 1
        if len(self._problems) < _LINES_SHOWN:
            self._problems.append(f"{self.path}, line {number}: {problem}")

    def report(self, *, is_any_usable: bool) -> None:
        if self._problems and not is_any_usable:
            raise InputError(f"{self._problems[0]}. No line is usable")
        for problem in self._problems:
            logger.warning("%s. It is skipped.", problem)
        if self._num_skipped > _LINES_SHOWN:
            logger.warning("%s: %d lines are skipped in all.", self.path, self._num_skipped)
        if not is_any_usable:
            logger.warning("%s lists nothing.", self.path)


def read_pair_list(path: str | os.PathLike, images: Mapping[int, Image]) -> np.ndarray:
    """(K, 2) image ids, as listed."""
    names, file, image_ids = ImageNames.of(images), ListFile(path), array("q")
    for number, line in file:
        try:
            image_ids.extend(names.parse_pair(line) if line else ())
        except BadLine as problem:
            file.skip(number, problem)
    file.report(is_any_usable=bool(image_ids))
    return np.array(image_ids).reshape(-1, 2)


def read_image_list(
    path: str | os.PathLike, names: Sequence[str], owner: str = "the database", folder: Path | None = None
) -> list[str]:
    """Those of `names` that a list gives, each once. With a `folder`, it may also give any file there."""
    file, rows = ListFile(path), []
    lines = [(number, line) for number, line in file if line]
    names = [*names, *(line for _, line in lines if folder and os.path.isfile(folder / line))]  # noqa: PTH113  never raises
    known = ImageNames({printable(name): row for row, name in enumerate(names)}, owner)
    for number, line in lines:
        try:
            rows.append(known.parse_name(line))
        except BadLine as problem:
            file.skip(number, problem)
    file.report(is_any_usable=bool(rows))
    return [names[row] for row in dict.fromkeys(rows)]


def read_locations(path: str | os.PathLike, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Lines of a name and three numbers, in order. A name that is not among `names` stays as it is."""
    file, known, places = ListFile(path), ImageNames({name: row for row, name in enumerate(names)}), {}
    for number, line in ((number, line) for number, line in file if line):
        try:
            name, place = _parse_location(line)
            places[name if (row := known.find(name)) is None else names[row]] = place
        except BadLine as problem:
            file.skip(number, problem)
    file.report(is_any_usable=bool(places))
    return places


def _parse_location(line: str) -> tuple[str, np.ndarray]:
    for fields in *readings(line), line.split():
        for at in range(1, len(fields) - 2):  # a name may hold spaces
            if numbers := as_numbers(fields[at : at + 3]):
                return " ".join(fields[:at]), np.array(numbers)
    raise BadLine(f"{_excerpt(line)} is not a name and three numbers")


def as_numbers(fields: Iterable[str]) -> tuple[float, ...]:
    """With decimal points or commas. Empty unless all are finite numbers."""
    try:
        numbers = tuple(float(field.replace(",", ".")) for field in fields)
    except ValueError:
        return ()
    return numbers if np.isfinite(numbers).all() else ()


def pairs_from_names(pairs: Iterable, images: Mapping[int, Image]) -> np.ndarray:
    """(K, 2) image ids of pairs of names, all of which must exist."""
    ids, image_ids = ImageNames.of(images).ids, array("q")
    for pair in pairs:
        names = tuple(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else ()
        if len(names) != 2 or not all(isinstance(name, str) for name in names):
            raise InputError(f"pairs must hold pairs of image names, not {pair!r}")
        for name in names:
            if name not in ids:
                raise InputError(f"pairs: the database has no image {name!r}{did_you_mean(name, [*ids])}")
            image_ids.append(ids[name])
    return np.array(image_ids).reshape(-1, 2)


def quote_name(name: str) -> str:
    """A name as a pair list holds it: in double quotes if it would otherwise be misread."""
    return '"' + name.replace('"', '""') + '"' if re.search(r"""\s|^[#"',;|]|^$""", name) else name


def format_pairs(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The lines of a pair list."""
    return (f"{quote_name(name1)} {quote_name(name2)}\n" for name1, name2 in pairs)
