"""Fast pair selection, matching and verification for COLMAP, extensible through hooks."""

import zlib  # noqa: F401  pycolmap's wheel exports its own zlib, which corrupts the heap if it loads first

import lazy_loader

# The names in __init__.pyi load on first use, so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
