"""The kinds of compiled function, and the notice that a first run gives.

Releases of Numba that were tested get a quicker cache and leaner calls, through Numba's internals. Any
other gets public calls alone.
"""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from colmap_plugins.machine import long_lived

with long_lived():
    import numba
    from numba.core import event

logger = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable)

_TESTED_RELEASES = (0, 61), (0, 68)  # the first and the last
IS_TESTED = _TESTED_RELEASES[0] <= tuple(map(int, numba.__version__.split(".")[:2])) <= _TESTED_RELEASES[1]

_FLAGS = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # A call that is not inlined goes to whichever copy of the callee was loaded first. Copies round
    # differently, so a run that compiles would write other tables than one that finds the cache.
    "forceinline": True,
}


def _compile(function: Callable, **private_flags: bool) -> Any:
    flags = _FLAGS | ({"no_cfunc_wrapper": True, **private_flags} if IS_TESTED else {})
    return numba.njit(**flags)(function)


def kernel(function: Function) -> Function:
    """Compile a function that only Python calls. It releases the GIL, is cached, and checks no bounds."""
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
        if not IS_TESTED:
            function.__qualname__ += f"_{_digest_of_sources()[:8]}"  # which names its files in the cache
            return numba.njit(cache=True, **_FLAGS)(function)
        from colmap_plugins.kernels.caching import with_quick_cache

        return with_quick_cache(_compile(function), _digest_of_sources())
    return _compile(function)


def subroutine(function: Callable) -> Callable:
    """Compile a function that only kernels call. Without a Python wrapper it compiles much sooner."""
    return _compile(function, no_cpython_wrapper=True)


def large_subroutine(function: Callable) -> Callable:
    """Compile a subroutine that is not inlined, since optimising takes more than linear time.

    Only one kernel may reach it, so that it has only one copy.
    """
    return _compile(function, no_cpython_wrapper=True, forceinline=False)


def leaf(function: Callable) -> Callable:
    """Compile a subroutine of a hot loop. It is inlined, may not allocate, and counts no references."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False)


@functools.cache
def _digest_of_sources() -> str:
    """Of all compiled code. Numba watches only a kernel's own file, and would miss an edited subroutine."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].glob("*/**/*.py")):
        if b"colmap_plugins.kernels import" in (source := path.read_bytes()) or b"numba" in source:
            digest.update(source)
    return digest.hexdigest()


class _CompilationNotice(event.Listener):
    announced = False

    def on_start(self, _: Any) -> None:
        if not _CompilationNotice.announced:
            _CompilationNotice.announced = True
            logger.warning("Compiling for this processor. It takes a minute or two, once.")

    def on_end(self, _: Any) -> None:
        """Numba requires this method."""


@contextmanager
def announcing_compilation() -> Iterator[None]:
    with event.install_listener("numba:compile", _CompilationNotice()):
        yield
