"""Opening a database where no other SQLite can harm it, and naming the cause when SQLite fails."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from colmap_plugins.child import Child, ChildDied
from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database.session import Session, Statement
from colmap_plugins.outputs import is_writable

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another program",
    sqlite3.SQLITE_LOCKED: "is locked by another program",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written: the disk is full or failing",
    sqlite3.SQLITE_READONLY: "is read-only",
    sqlite3.SQLITE_CORRUPT: "is corrupt",
    sqlite3.SQLITE_NOTADB: "is not a COLMAP database",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened",
}
_MAX_LINES = 4  # threads that use the file at once; reading is a small part of any job


def sqlite_uri(path: PurePath, parameter: str) -> str:
    """With the separators escaped too, since SQLite would take the server of a network path for a host."""
    return f"file:{quote(os.fsencode(path), safe='')}?{parameter}"


class _Line:
    """One session, here or in a child process, which opens on first use. Its user holds the lock."""

    def __init__(self, settings: tuple[str, bool], needs_child: bool) -> None:
        self.lock, self._settings = threading.Lock(), settings
        self._child = Child(Session, *settings, is_bare=True) if needs_child else None
        self._session: Session | None = None
        self._was_used = False

    def call(self, method: str, *arguments: Any) -> Any:
        self._was_used = True
        if self._child:
            return self._child.call(method, *arguments)
        self._session = self._session or Session(*self._settings)
        return getattr(self._session, method)(*arguments)

    def close(self) -> None:
        if self._child and self._was_used:
            with suppress(sqlite3.Error, ChildDied):  # it never opened
                self._child.call("close")
            self._child.close()
        elif self._session:
            self._session.close()


class Connection:
    """A connection for any thread, whose `DatabaseError`s name the file. It never creates the file.

    pycolmap has its own copy of SQLite, and two copies in one process cannot see each other's locks
    (sqlite.org/howtocorrupt.html, 2.2.1). So the connection lives in a child process if pycolmap may have
    the file open, or may open it while we write. `is_shared` says that users' code will run meanwhile.
    """

    def __init__(self, path: Path, *, write: bool, lock_timeout: float, is_shared: bool = False) -> None:
        self.path = path
        self._lock_timeout = lock_timeout
        if not path.is_file():
            raise DatabaseError(
                f"{path} {'is a folder, not a database' if path.is_dir() else 'does not exist'}"
            )
        real = path.resolve()
        writable, has_log = is_writable(real), Path(f"{real}-wal").exists()
        if write and not writable:
            raise DatabaseError(f"{path} is read-only, or its folder is")
        # Only a writable connection removes the -wal and -shm files that reading creates, and only an
        # immutable one reads without them.
        uri = sqlite_uri(real, "mode=rw" if writable else "mode=ro" if has_log else "immutable=1")
        needs_child = is_shared or ("pycolmap" in sys.modules and (write or has_log))
        self._lines, self._is_closed = [_Line((uri, write), needs_child) for _ in range(_MAX_LINES)], False

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple]:
        """Run one statement and return its rows."""
        return self._call("query", sql, parameters)

    def read_blob_head(self, table: str, row_id: int) -> bytes:
        """The length and first kilobyte of a row's `data`; nothing if it has none that can be read."""
        return self._call("read_blob_head", table, row_id)

    def transact(self, *statements: Statement) -> None:
        """Run each statement on each of its parameter rows: all of them, or none."""
        self._call("transact", statements)

    def copy_to(self, path: Path, pair_ids: str | None = None) -> None:
        """Write a consistent copy, with the same layout and version number.

        With a JSON list of `pair_ids`, it holds only what a mapper needs of those pairs.
        """
        try:
            if pair_ids is None:
                self._call("copy_to", os.fspath(path))
            else:
                self._call("copy_pairs_to", sqlite_uri(path.resolve(), "mode=rwc"), pair_ids)
        except DatabaseError as error:
            cause = str(error).removeprefix(f"{self.path} ")
            raise DatabaseError(f"{self.path} or its copy in {path.parent.parent} {cause}") from error

    def close(self) -> None:
        """The last connection to close folds the write-ahead log into the file, and deletes it."""
        self._is_closed = True
        for line in self._lines:
            with line.lock:
                line.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        """Waits out a short lock."""
        deadline = time.monotonic() + self._lock_timeout
        while True:
            try:
                free = [line for line in self._lines if not line.lock.locked()]
                with (line := free[0] if free else self._lines[threading.get_native_id() % _MAX_LINES]).lock:
                    if self._is_closed:
                        raise DatabaseError(f"{self.path} is closed")
                    return line.call(method, *arguments)
            except (sqlite3.Error, ChildDied) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the high bits only refine the cause
                if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise DatabaseError(
                        f"{self.path} {_CAUSES.get(code, 'cannot be used')} ({error})"
                    ) from error
                time.sleep(0.01)
