import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
#: Between them, they call every kernel.
SUITES = [
    "extraction/test_sift.py",
    "lookalikes/test_lookalikes.py",
    "mapping/test_tracks.py",
    "matching/test_matching.py",
    "pipeline/test_deep_pass.py",
    "refinement",
    "similarity",
    "verification/test_verification.py",
    "pairing/test_mining.py",
]


@pytest.mark.recompiles
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="it runs x86 code")
def test_every_kernel_runs_on_the_first_x86_64_and_compiles_for_arm(tmp_path):
    oldest = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    words = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", "-p", "cross_compiling"]
    result = subprocess.run(
        [*words, *SUITES], cwd=TESTS, env=os.environ | oldest, capture_output=True, text=True
    )
    assert result.returncode == 0 and "not compiled for ARM: []" in result.stdout, result.stdout[-4000:]
