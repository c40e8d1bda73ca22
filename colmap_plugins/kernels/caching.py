"""Numba's cache of machine code, made quick to load and safe against edits.

This is the only module that reaches into Numba's internals. Releases that it has not been tested with
get Numba's own, slower loading.
"""

import functools
import hashlib
import pickle
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import _nrt_python

_TESTED_RELEASES = (0, 61), (0, 68)  # the first and the last


def enable_caching(kernel: Any) -> None:
    is_tested = _TESTED_RELEASES[0] <= numba.version_info.short <= _TESTED_RELEASES[1]
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
        cache = kernel._cache = (_QuickCache if is_tested else FunctionCache)(kernel.py_func)
        # Numba watches only the kernel's own file, and would miss an updated subroutine in another.
        cache._cache_file = _CheckedFiles(cache.cache_path, cache._impl.filename_base, _digest_of_sources())


@functools.cache
def _digest_of_sources() -> bytes:
    """Of this package's files, and of every other that defines or imports compiled code."""
    here, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted(here.parent.glob("*/*.py")):
        if b"colmap_plugins.kernels" in (source := path.read_bytes()) or path.parent == here:
            digest.update(source)
    return digest.digest()


class _CheckedFiles(IndexDataCacheFile):
    """A damaged file counts as a missing one, since damaged machine code would crash or miscompute."""

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, payload = super().load(key)
            stored_key, data = pickle.loads(payload) if zlib.crc32(payload) == checksum else (None, None)
            return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        with suppress(OSError):  # a full disk costs only the next run's time
            super().save(key, (zlib.crc32(payload), payload))

    def _load_index(self) -> dict:
        try:
            index = super()._load_index()
            return {key: name for key, name in index.items() if re.fullmatch(r"[\w.-]+\.nbc", name)}
        except Exception:
            return {}


class _MachineCodeOnly(CompileResultCacheImpl):
    """Leaves out what only a kernel that calls this one would need, which is most of the time to load it."""

    def reduce(self, compiled: Any) -> tuple:
        (name, kind, (machine_code, _bitcode)), *description, _environments = super().reduce(compiled)
        # Numba looks the entry point up in the bitcode before it asks the machine code for its address.
        stub = f'define void @"{compiled.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}'
        return (name, kind, (machine_code, binding.parse_assembly(stub).as_bitcode())), *description, ()


class _QuickCache(FunctionCache):
    """Loads a kernel without first importing Numba's whole compiler and SciPy."""

    _impl_class = _MachineCodeOnly

    def load_overload(self, signature: Any, context: Any) -> Any:
        _register_allocator()
        return self._load_overload(signature, context)


@functools.cache
def _register_allocator() -> None:
    """The part of starting Numba's runtime that finished machine code needs."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
