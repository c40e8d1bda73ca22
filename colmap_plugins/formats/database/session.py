"""Everything that touches a database file. It also runs in a bare child process, so it needs only sqlite3."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

Statement = tuple[str, Sequence[Sequence[object]]]  # SQL, and its rows of parameters

# SQLite waits for a lock without running signal handlers, so it waits in short spells.
_LOCK_SPELL_SECONDS = 0.2


class Session:
    def __init__(self, uri: str, write: bool) -> None:
        self._uri = uri
        self._sqlite = sqlite3.connect(
            uri, uri=True, timeout=_LOCK_SPELL_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            if not write:
                self.query("PRAGMA query_only = ON")
            elif self.query("PRAGMA journal_mode") == [("wal",)]:
                self.query("PRAGMA synchronous = NORMAL")  # with a log, still never corrupts
        except sqlite3.Error:
            self.close()
            raise

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple]:
        return self._sqlite.execute(sql, parameters).fetchall()

    def read_blob_head(self, table: str, row_id: int) -> bytes:
        try:
            with self._sqlite.blobopen(table, "data", row_id, readonly=True) as blob:
                return len(blob).to_bytes(8) + blob.read(1024)
        except sqlite3.Error:
            return b""

    def transact(self, statements: Sequence[Statement]) -> None:
        with self._sqlite:
            self._sqlite.execute("BEGIN IMMEDIATE")
            for sql, rows in statements:
                self._sqlite.executemany(sql, rows)

    def copy_to(self, path: str) -> None:
        with closing(sqlite3.connect(path)) as copy:
            self._sqlite.backup(copy)

    def copy_pairs_to(self, uri: str, pair_ids: str) -> None:
        """A copy with only the pairs in this JSON list, and no descriptors."""
        with closing(sqlite3.connect(uri, _LOCK_SPELL_SECONDS, isolation_level=None, uri=True)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            copy.execute("ATTACH ? AS source", [self._uri])
            copy.execute("BEGIN")
            copy.execute(f"PRAGMA user_version = {copy.execute('PRAGMA source.user_version').fetchone()[0]}")
            schema = "SELECT type, name, sql FROM source.sqlite_master WHERE name NOT GLOB 'sqlite_*'"
            for kind, name, sql in copy.execute(f"{schema} AND type IN ('table', 'index')").fetchall():
                copy.execute(sql)
                table = '"' + name.replace('"', '""') + '"'
                insert = f"INSERT INTO main.{table} SELECT * FROM source.{table}"
                if name in ("matches", "two_view_geometries"):
                    copy.execute(f"{insert} WHERE pair_id IN (SELECT value FROM json_each(?))", [pair_ids])
                elif kind == "table" and name != "descriptors":
                    copy.execute(insert)
            copy.execute("COMMIT")

    def close(self) -> None:
        self._sqlite.close()
