"""Keeping pycolmap away from databases of older layouts.

pycolmap migrates whatever it opens, after which COLMAP 3.11 to 3.13 cannot read the file.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database import Database
from colmap_plugins.outputs import is_writable, replacing, scratch_folder

_COLUMNS_SINCE_4_2 = {"camera1", "camera2"}


def has_older_layout(path: str | os.PathLike) -> bool:
    """Whether opening this existing database with pycolmap would change its tables."""
    with Database(path) as database:
        return not database.layout["two_view_geometries"] >= _COLUMNS_SINCE_4_2


@contextmanager
def readable_by_pycolmap(path: str | os.PathLike) -> Iterator[Path]:
    """Yield the database's path, or a temporary copy's if pycolmap would migrate it or cannot open it."""
    path = Path(path)
    if not has_older_layout(path) and is_writable(path.resolve()):
        yield path
        return
    with scratch_beside(path) as folder:
        copy = folder / path.name
        with Database(path) as database:
            database.connection.copy_to(copy)
        yield copy


def scratch_beside(database: Path) -> AbstractContextManager[Path]:
    """A folder for copies: beside the original if possible, as the system's own is often small."""
    return scratch_folder(database.parent if is_writable(database.resolve()) else Path(tempfile.gettempdir()))


def create_database(path: Path, create: Callable[[Path], None] | None = None) -> None:
    """An empty database, unless there is one. Its layout is pycolmap's, or else what `create` writes."""
    if not (path.exists() and path.stat().st_size):
        with replacing(path.resolve()) as scratch:
            create(scratch) if create else update_layout(scratch, path)


def update_layout(scratch: Path, purpose: Path) -> None:
    """Let pycolmap create or migrate a file of our own. Errors name what it is for."""
    import pycolmap

    try:
        pycolmap.Database.open(scratch).close()
    except RuntimeError as error:
        raise DatabaseError(f"{purpose} cannot be written: the disk is full or failing") from error
    if Path(f"{scratch}-wal").exists():  # it could not be folded into the file
        raise DatabaseError(f"{purpose} cannot be written: the disk is full")


def check_writable_by_pycolmap(path: str | os.PathLike) -> None:
    """Refuse a database that pycolmap would migrate. A missing or empty file is a new database."""
    path = Path(path)
    if path.exists() and path.stat().st_size and has_older_layout(path):
        raise DatabaseError(
            f"{path} was made by a COLMAP older than 4.2. pycolmap would convert it, and that COLMAP might "
            "no longer open it: add the images with that COLMAP, or extract into a new database"
        )
