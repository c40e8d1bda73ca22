"""Undoing what pycolmap does to a process: two things on import, whoever imports it, and its log."""

import signal
import sys
import zlib  # noqa: F401  pycolmap's wheel exports its own zlib, which corrupts the heap if it loads first
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _Loader(ExtensionFileLoader):
    """pycolmap's log takes over SIGTERM, to print a stack and abort. This gives it back."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        import ctypes  # signal.signal works only on the main thread

        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        self._set = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
            ("PyOS_setsig", ctypes.pythonapi)
        )
        self._handler = get(signal.SIGTERM)
        return super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        finally:
            self._set(signal.SIGTERM, self._handler)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "pycolmap._core" else None
        if spec and isinstance(spec.loader, ExtensionFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


@contextmanager
def quiet_pycolmap() -> Iterator[None]:
    """Keep all but errors out of COLMAP's log."""
    from pycolmap import logging

    level, logging.minloglevel = logging.minloglevel, max(logging.minloglevel, int(logging.Level.ERROR))
    try:
        yield
    finally:
        logging.minloglevel = level


def guard_import() -> None:
    sys.meta_path.insert(0, _Finder)
