"""Writing output files without losing what is already there."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from colmap_plugins.errors import InputError

#: SQLite keeps committed rows and its locks in files named after the database.
SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
#: Begins the name of the folder that holds the old files while `swap_files` works.
SET_ASIDE = ".replaced-"


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that is or contains an input, or that exists when `overwrite` is off."""
    written = _with_sqlite_files(path)
    for source in inputs:
        if any(_covers(output, read) for output in written for read in _with_sqlite_files(source)):
            raise InputError(f"{path} would replace the input {source}; choose another output")
    if not overwrite and os.path.lexists(_located(path)):
        raise InputError(f"{path} already exists; pass --overwrite to replace it")


def _located(path: Path) -> Path:
    """Where a write to `path` lands, even if it leads through a missing folder, as in new/../file."""
    return (
        Path(os.path.realpath(path)) if path.name == ".." else Path(os.path.realpath(path.parent), path.name)
    )


def _with_sqlite_files(path: Path) -> list[Path]:
    real = os.path.realpath(path)
    return [Path(real + suffix) for suffix in ("", *SQLITE_SUFFIXES)]


def _covers(output: Path, source: Path) -> bool:
    """Whether one real path is or contains another. Hard links and letter case can hide that from names."""
    if source.is_relative_to(output):
        return True
    return output.exists() and any(
        each.exists() and output.samefile(each) for each in (source, *source.parents)
    )


def is_writable(path: Path) -> bool:
    """Whether an existing file can be changed, and its folder can take new files."""
    try:
        with scratch_folder(path.parent):
            if os.name == "nt":  # where os.access ignores access lists and shares
                path.open("r+b").close()
            # Elsewhere, closing the file would drop every lock that this process holds on it.
            return os.access(path, os.W_OK)
    except (InputError, OSError):
        return False


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that is removed afterwards. On Windows, tempfile retries a refusal for days."""
    folder = parent / f".colmap-plugins-{os.urandom(6).hex()}"
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{parent} cannot be written: {error.strerror}") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch path for a file, which becomes `path` if the block succeeds."""
    target = _located(path)
    with scratch_folder(target.parent) as folder:
        scratch = folder / path.name
        yield scratch
        _flush(scratch)
        if not overwrite and os.path.lexists(target):
            raise InputError(f"{path} appeared while this command ran, and is left as it is")
        scratch.replace(target)


def swap_files(folder: Path, scratch: Path, new: Sequence[Path], outdated: Sequence[Path] = ()) -> None:
    """Move the `new` files from `scratch` into `folder`, and remove its `outdated` ones: all, or none.

    Paths are relative. Every old file leaves before a new one comes, so the two are never mixed. They
    leave in the order given, and the new ones come in reverse.
    """
    aside = folder / f"{SET_ASIDE}{os.urandom(6).hex()}"
    old = [name for name in dict.fromkeys([*new, *outdated]) if (folder / name).is_file()]
    moves = [(folder / name, aside / name) for name in old]
    moves += [(scratch / name, folder / name) for name in reversed(new)]
    for name in new:
        _flush(scratch / name)
    num_begun = 0
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            num_begun += 1
            shutil.move(source, target)
    except BaseException:
        for source, target in reversed(moves[:num_begun]):
            if not os.path.lexists(source):
                shutil.move(target, source)
        shutil.rmtree(aside, ignore_errors=True)
        raise
    shutil.rmtree(aside, ignore_errors=True)
    for name in outdated:
        if name.parent.name:
            with suppress(OSError):  # it holds other files
                (folder / name.parent).rmdir()


def _flush(path: Path) -> None:
    """Network file systems report a full disk only now, and a power cut must not leave an empty file."""
    if not path.is_symlink():
        with path.open("r+b" if os.name == "nt" else "rb") as file:
            os.fsync(file.fileno())
