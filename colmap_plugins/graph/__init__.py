"""The match graph of any COLMAP database, and what it says about the collection."""

import lazy_loader

# The names in __init__.pyi load on first use: reading a graph needs no SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
