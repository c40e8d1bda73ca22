"""Errors that a user can act on. The command line prints them as one line."""


class ColmapPluginsError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(ColmapPluginsError, ValueError):
    """An argument, option or file that cannot be used."""


class DatabaseError(ColmapPluginsError):
    """A database that is missing, locked, damaged, read-only or not COLMAP's."""


class UnusableImageError(DatabaseError):
    """One image's rows are damaged. A run names the image and goes on without it."""


class DamagedPairError(DatabaseError):
    """One pair's stored matches are damaged. A run names the pair and leaves it as it is."""


class PluginError(ColmapPluginsError):
    """A plugin that failed to load, raised, or returned something invalid."""


class UnusablePhoto(ColmapPluginsError):
    """Says why a photo is left out, in words that fit many. Extraction goes on without it."""
