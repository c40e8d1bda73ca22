"""COLMAP databases of every layout from 3.8 to 4.2, through sqlite3, which never migrates them."""

from colmap_plugins.formats.database.database import Database, StoredPair

__all__ = ["Database", "StoredPair"]
