"""Numba kernels: how they are compiled and cached, their vector instructions and their random numbers."""

from colmap_plugins.garbage import long_lived

with long_lived():
    from colmap_plugins.kernels.compiling import kernel, leaf, subroutine

__all__ = ["kernel", "leaf", "subroutine"]
