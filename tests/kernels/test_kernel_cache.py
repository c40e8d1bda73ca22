"""The cache of machine code is never stale, and never trusted when damaged."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import colmap_plugins as cp
from colmap_plugins.kernels import activity
from colmap_plugins.pipeline import progress

SCRIPT = """
import numpy as np
from colmap_plugins.kernels import kernel

@kernel
def total(count):
    return np.ones(count).sum()

print(total(7), "loaded" if total.stats.cache_hits else "compiled")
"""


@pytest.fixture
def run(tmp_path):
    """Runs one small kernel, with a copy of the package."""
    package = Path(cp.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("*.nb?"))
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    words = [sys.executable, tmp_path / "script.py"]
    return lambda: subprocess.check_output(words, env=environment, text=True).strip()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_compiled_again(run, tmp_path, suffix):
    assert run() == "7.0 compiled"
    (path,) = tmp_path.glob(f"cache/*/*.{suffix}")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 3] + bytes(64) + data[len(data) // 3 + 64 :])
    assert (run(), run()) == ("7.0 compiled", "7.0 loaded")


def test_editing_the_vector_instructions_outdates_every_kernel(run, tmp_path):
    assert (run(), run()) == ("7.0 compiled", "7.0 loaded")
    with (tmp_path / "colmap_plugins/kernels/lanes.py").open("a") as file:
        file.write("# edited\n")
    assert run() == "7.0 compiled"


UNTESTED_NUMBA = """
import sys
import numba
import numpy as np

numba.__version__ = "0.99.0"
sys.modules["colmap_plugins.kernels.caching"] = None  # importing it would fail

from colmap_plugins.kernels import kernel, lanes, leaf, subroutine

@leaf
def first_lanes(values):
    return lanes.total(lanes.load(values, 0))

@subroutine
def twice(values):
    return 2 * first_lanes(values)

@kernel
def total(values):
    return twice(values)

options = {*total.targetoptions, *twice.targetoptions, *first_lanes.targetoptions}
assert not options & {"_nrt", "no_cpython_wrapper", "no_cfunc_wrapper"}
print(total(np.ones(16, np.float32)), "loaded" if total.stats.cache_hits else "compiled")
"""


def test_an_untested_numba_gets_public_calls_and_a_cache_that_is_never_stale(run, tmp_path):
    (tmp_path / "script.py").write_text(UNTESTED_NUMBA)
    assert (run(), run()) == ("32.0 compiled", "32.0 loaded")
    with (tmp_path / "colmap_plugins/kernels/lanes.py").open("a") as file:
        file.write("# edited\n")
    assert run() == "32.0 compiled"


def test_two_processes_compile_a_kernel_once(run):
    with ThreadPoolExecutor() as pool:
        outputs = [pool.submit(run) for _ in range(2)]
    assert sorted(output.result() for output in outputs) == ["7.0 compiled", "7.0 loaded"]


REHEARSED = """
import sys
import colmap_plugins as cp
from numba.core.dispatcher import Dispatcher
from colmap_plugins.pipeline.rehearsal import Rehearsal

for stage in sys.argv[2:]:
    getattr(Rehearsal(), stage)()
if not sys.argv[2:]:
    cp.match(sys.argv[1], rematch=True)
for module in [module for name, module in sys.modules.items() if name.startswith("colmap_plugins.")]:
    for name, value in vars(module).items():
        if isinstance(value, Dispatcher) and "no_cpython_wrapper" not in value.targetoptions:
            print(*(f"{name}{signature}\\n" for signature in value.signatures), sep="", end="")
"""


def test_rehearsals_compile_the_slow_kernels_just_as_matching_calls_them(database):
    def kernels(*stages):
        words = [sys.executable, "-c", REHEARSED, database, *stages]
        return set(subprocess.check_output(words, text=True).splitlines())

    rehearsed = kernels("verify", "refine", "match")
    slow = {"_match", "_refine", "estimate_chunk"}
    assert rehearsed <= kernels() and slow <= {line.partition("(")[0] for line in rehearsed}


def test_progress_is_not_drawn_while_compiling(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0.02)
    monkeypatch.setattr(activity, "_PAUSE_SECONDS", 0)
    with activity.compiling(), progress.progress_bar("Extracting", 5, "images"):
        time.sleep(0.3)
    assert not capsys.readouterr().err
    with progress.progress_bar("Extracting", 5, "images"):
        time.sleep(0.5)
    assert "Extracting: 0/5" in capsys.readouterr().err
