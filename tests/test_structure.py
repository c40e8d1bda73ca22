import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import colmap_plugins as cp

import synthetic

PACKAGE = Path(cp.__file__).parent
STAGES = {
    "extraction",
    "pairing",
    "similarity",
    "matching",
    "refinement",
    "verification",
    "mapping",
}
#: A package may import those of earlier layers, and no other of its own.
LAYERS = [
    {"kernels"},
    {"formats"},
    STAGES,
    {"lookalikes"},
    {"graph"},
    {"judging"},
    {"report", "exporting", "georeferencing"},
    {"pipeline"},
    {"cli"},
]


def imports_of(pattern):
    source = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.glob(pattern))
    return set(re.findall(r"from colmap_plugins\.(\w+)", source))


def test_no_package_imports_another_stage_or_a_later_layer():
    assert set().union(*LAYERS) == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert not imports_of("*.py") & set().union(*LAYERS[2:-1])
    for number, layer in enumerate(LAYERS):
        for package in layer:
            assert not imports_of(f"{package}/**/*.py") & set().union(*LAYERS[number:]) - {package}, package


def test_compiled_code_calls_no_kernel():
    """The cache holds a kernel's machine code alone, which cannot be inlined."""
    num_checked = 0
    for found in pkgutil.walk_packages(cp.__path__, "colmap_plugins."):
        if not found.name.endswith("__main__"):
            names = vars(importlib.import_module(found.name))
            compiled = {name: value for name, value in names.items() if isinstance(value, Dispatcher)}
            kernels = {
                name for name, each in compiled.items() if "no_cpython_wrapper" not in each.targetoptions
            }
            assert not [name for name, each in compiled.items() if kernels & {*each.__code__.co_names}]
            num_checked += len(kernels)
    assert num_checked > 20


def test_a_small_match_imports_no_heavy_library(database):
    script = (
        f"import sys, colmap_plugins as cp; cp.match({str(database)!r}, rematch=True); print(*sys.modules)"
    )
    cp.match(database)  # compiling needs them
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"scipy.linalg", "sklearn", "networkx", "pycolmap", "cv2", "numba.np.arrayobj"}
    assert synthetic.query(database, "SELECT count(*) FROM matches") == [(15,)]


def test_the_cache_survives_a_read_only_package_and_notices_an_edited_subroutine(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "refinement/__pycache__").touch()  # cannot be written to, even by root
    script = """
from colmap_plugins.refinement import assignment
print(len(assignment.greedy([2, 1], [[0, 0], [1, 1]])), len(assignment._take.stats.cache_hits))
"""
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    environment.pop("NUMBA_CACHE_DIR", None)

    def matches_and_hits():
        words = [sys.executable, "-c", script]
        return subprocess.check_output(words, cwd=tmp_path, env=environment, text=True).split()

    assert [matches_and_hits(), matches_and_hits()] == [["2", "0"], ["2", "1"]]
    subroutine = package / "refinement/walk.py"
    subroutine.write_text(subroutine.read_text().replace("for m in order:", "for m in order[:1]:"))
    assert matches_and_hits() == ["1", "0"]


def test_only_one_kernel_reaches_a_subroutine_that_is_not_inlined():
    """Each kernel brings its own copy, and all call whichever was loaded first."""

    def reached(function):
        scope = function.py_func.__globals__
        callees = {
            scope[name] for name in function.__code__.co_names if isinstance(scope.get(name), Dispatcher)
        }
        return callees.union(*map(reached, callees))

    modules = [found.name for found in pkgutil.walk_packages(cp.__path__, "colmap_plugins.")]
    values = [
        each
        for name in modules
        if "__main__" not in name
        for each in vars(importlib.import_module(name)).values()
    ]
    kernels = {
        each
        for each in values
        if isinstance(each, Dispatcher) and "no_cpython_wrapper" not in each.targetoptions
    }
    large = [each for kernel in kernels for each in reached(kernel) if not each.targetoptions["forceinline"]]
    assert len(large) == len(set(large)) > 10
