"""Whether kernels are being compiled, for code that should not import Numba to find out."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PAUSE_SECONDS = 1.0  # one kernel follows another sooner than this

#: Each is called, on any thread, whenever a kernel is missing from the cache.
observers: list[Callable[[], None]] = []
_busy_threads: set[int] = set()
_last_end = -float("inf")


@contextmanager
def compiling() -> Iterator[None]:
    global _last_end
    _busy_threads.add(threading.get_ident())
    try:
        for observe in [*observers]:
            observe()
        yield
    finally:
        _last_end = time.monotonic()
        _busy_threads.discard(threading.get_ident())


def is_compiling() -> bool:
    return bool(_busy_threads) or time.monotonic() < _last_end + _PAUSE_SECONDS
