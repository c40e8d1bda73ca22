"""Keeping pycolmap away from databases of older layouts.

pycolmap migrates whatever it opens, after which COLMAP 3.11 to 3.13 cannot read the file.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from colmap_plugins.database import Database
from colmap_plugins.errors import DatabaseError
from colmap_plugins.outputs import is_writable, scratch_folder

_COLUMNS_SINCE_4_2 = {"camera1", "camera2"}


def has_older_layout(path: str | os.PathLike) -> bool:
    """Whether opening this existing database with pycolmap would change its tables."""
    with Database(path) as database:
        return not database.layout["two_view_geometries"] >= _COLUMNS_SINCE_4_2


@contextmanager
def readable_by_pycolmap(path: str | os.PathLike) -> Iterator[Path]:
    """Yield the database's path, or a temporary copy's if pycolmap would migrate it or cannot open it."""
    path = Path(path)
    writable = path.exists() and is_writable(path.resolve())
    if not has_older_layout(path) and writable:
        yield path
        return
    # Beside the original, since the system's temporary folder is often small.
    with scratch_folder(path.parent if writable else Path(tempfile.gettempdir())) as folder:
        copy = folder / path.name
        with Database(path) as database:
            database.connection.copy_to(copy)
        yield copy


def check_writable_by_pycolmap(path: str | os.PathLike) -> None:
    """Refuse a database that pycolmap would migrate. A missing or empty file is a new database."""
    path = Path(path)
    if path.exists() and path.stat().st_size and has_older_layout(path):
        raise DatabaseError(
            f"{path} was made by a COLMAP older than 4.2. pycolmap would convert it, and that COLMAP might "
            "no longer open it: add the images with that COLMAP, or extract into a new database"
        )
