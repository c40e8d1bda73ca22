"""Compiling, vector lanes, and the array code that stages share."""

import lazy_loader

# The names in __init__.pyi load on first use, so that what needs no kernel does not wait for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
