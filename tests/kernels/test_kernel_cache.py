"""The cache of machine code is never stale, and never trusted when damaged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import colmap_plugins as cp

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
