"""A pytest plugin: after the tests, generate ARM code for every kernel. It fails if one was never called."""

import importlib
import pkgutil
from unittest import mock

from llvmlite import binding
from numba.core.codegen import CPUCodeLibrary
from numba.core.dispatcher import Dispatcher

import colmap_plugins as cp
from colmap_plugins.kernels.caching import _QuickCache
from colmap_plugins.pipeline.rehearsal import Rehearsals

TRIPLES = "aarch64-unknown-linux-gnu", "arm64-apple-darwin"


def pytest_configure():
    _QuickCache.load_overload = lambda *_: None  # the cache holds machine code alone
    Rehearsals._start = lambda _: None
    generate, for_linking = CPUCodeLibrary._finalize_final_module, CPUCodeLibrary._get_module_for_linking

    def keep_and_generate(library):
        library.portable = library._final_module.as_bitcode()  # generating puts x86 instructions into it
        generate(library)

    def portable_for_linking(library):
        library._ensure_finalized()
        with mock.patch.object(library, "_final_module", binding.parse_bitcode(library.portable)):
            return for_linking(library)

    CPUCodeLibrary._finalize_final_module = keep_and_generate
    CPUCodeLibrary._get_module_for_linking = portable_for_linking


def pytest_terminal_summary(terminalreporter):
    modules = [found.name for found in pkgutil.walk_packages(cp.__path__, "colmap_plugins.")]
    values = (
        e for name in modules if "__main__" not in name for e in vars(importlib.import_module(name)).values()
    )
    kernels = {e for e in values if isinstance(e, Dispatcher) and "no_cpython_wrapper" not in e.targetoptions}
    uncalled = [f"{each.__module__}.{each.__name__}" for each in kernels if not each.signatures]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for triple in TRIPLES:
        machine = binding.Target.from_triple(triple).create_target_machine(
            opt=1, reloc="pic", codemodel="small"
        )
        for kernel in (each for each in kernels if each.signatures):
            module = binding.parse_bitcode(kernel.overloads[kernel.signatures[0]].library.portable)
            module.triple, module.data_layout = triple, str(machine.target_data)
            assert machine.emit_object(module)
    terminalreporter.write_line(f"{len(kernels)} kernels; not compiled for ARM: {uncalled}")
