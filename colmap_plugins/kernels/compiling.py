"""The three kinds of compiled function."""

from collections.abc import Callable
from typing import TypeVar

import numba

from colmap_plugins.kernels.caching import enable_caching

Function = TypeVar("Function", bound=Callable)

_FLAGS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # A call that is not inlined goes to whichever copy of the callee was loaded first. Copies round
    # differently, so a run that compiles would write other tables than one that finds the cache.
    "forceinline": True,
}


def kernel(function: Function) -> Function:
    """Compile a function that only Python calls. It releases the GIL, is cached, and checks no bounds."""
    compiled = numba.njit(**_FLAGS)(function)
    enable_caching(compiled)
    return compiled


def subroutine(function: Callable) -> Callable:
    """Compile a function that only kernels call. Without a Python wrapper it compiles much sooner."""
    return numba.njit(no_cpython_wrapper=True, **_FLAGS)(function)


def leaf(function: Callable) -> Callable:
    """Compile a subroutine of a hot loop. It is inlined, may not allocate, and counts no references."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_FLAGS)(function)
