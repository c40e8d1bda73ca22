"""Undoing two things that importing pycolmap does to a process, whoever imports it and whenever."""

import signal
import sys
import zlib  # noqa: F401  pycolmap's wheel exports its own zlib, which corrupts the heap if it loads first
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


def guard_import() -> None:
    sys.meta_path.insert(0, _Finder)
