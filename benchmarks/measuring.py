"""Timing whole processes, and printing Markdown tables."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

OURS = [sys.executable, "-m", "colmap_plugins"]
#: An environment in which our kernels are compiled without AVX-512.
FOR_AVX2 = os.environ | {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+f16c,+sse4.2",
}


class Measurement(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_gib: float
    output: str

    @property
    def summary(self):
        return json.loads(self.output)


def measure(*words, **settings):
    os.sync()  # or the last copy's writes would slow this process
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True, **settings) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status == signal.SIGALRM:
        raise TimeoutError
    if status:
        raise RuntimeError(f"{words} failed")
    return Measurement(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20, output
    )


def ours(database, *flags, **settings):
    return measure(*OURS, "match", database, "--json", *flags, stderr=subprocess.DEVNULL, **settings)


def script(statement):
    """The words that run a statement with `pycolmap` imported."""
    return [sys.executable, "-c", f"import zlib, pycolmap; pycolmap.logging.minloglevel = 2; {statement}"]


def python(statement, **settings):
    return measure(*script(statement), **settings)


def stock(function, database, arguments=""):
    return python(f"pycolmap.{function}({str(database)!r}, {arguments})")


def processor():
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", info.read_text(), re.M)) if info.exists() else {}
    name = fields.get("model name", platform.processor())
    vectors = "AVX-512" if "avx512_bitalg" in fields.get("flags", "") else "no AVX-512 population count"
    return f"{name} (family {fields.get('cpu family', 'unknown')}, {vectors}), {os.cpu_count()} cores"


def header(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |",
        flush=True,
    )
