"""Sparing the garbage collector its passes over the many objects that importing Numba makes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """Make many objects that will stay, without collecting each generation of them in turn."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages the collector itself
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # leaves everything in the oldest generation
        gc.enable()
