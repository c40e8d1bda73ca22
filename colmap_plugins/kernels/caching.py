"""Numba's cache of machine code, made quick to load and safe against edits.

It reaches into Numba's internals, so it is imported only for the releases that it was tested with.
"""

import functools
import pickle
import re
import zlib
from contextlib import ExitStack, suppress
from typing import Any

from llvmlite import binding
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.runtime import _nrt_python

from colmap_plugins.kernels.activity import compiling

_MAX_WAIT_SECONDS = 60  # several times as long as any kernel takes to compile


def with_quick_cache(kernel: Any, stamp: str) -> Any:
    """What was cached under another `stamp` is compiled again."""
    cache = _QuickCache(kernel.py_func)
    cache._cache_file = _CheckedFiles(cache.cache_path, cache._impl.filename_base, stamp)
    kernel._cache, load_or_compile = cache, kernel.compile

    def compile_once(signature: Any) -> Any:
        """A process that needs a kernel while another compiles it waits for that one's."""
        if cache._cache_file._load_index():
            return load_or_compile(signature)
        from filelock import FileLock

        with compiling(), ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # no locks here, or their holder has stalled
                stack.enter_context(FileLock(f"{cache._cache_file._index_path}.lock", _MAX_WAIT_SECONDS))
            return load_or_compile(signature)

    kernel.compile = compile_once
    return kernel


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
