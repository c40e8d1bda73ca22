"""Fast pair selection, matching and verification for COLMAP, extensible through hooks."""

import lazy_loader

from colmap_plugins.pycolmap_import import guard_import

guard_import()

# The names in __init__.pyi load on first use, so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
