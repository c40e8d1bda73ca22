"""What image names say of the order in which photos were taken."""

import re
from collections.abc import Iterable


def natural_key(name: str) -> tuple:
    """Sorts 2.jpg before 10.jpg."""
    parts = re.split(r"([0-9]+)", name.casefold())  # text and numbers by turns
    keys = [(len(part.lstrip("0")), part.lstrip("0")) if k % 2 else (0, part) for k, part in enumerate(parts)]
    return *keys, (0, name)


def capture_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural_key)


def folder_of(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0]


def printable(file_name: str) -> str:
    """A file's name as `Image.name` has it, with U+FFFD for bytes that are not UTF-8."""
    return file_name.encode(errors="surrogateescape").decode(errors="replace")


def as_cell(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@", "'")) else name
