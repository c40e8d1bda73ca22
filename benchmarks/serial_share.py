"""How much of a stage's processor time more cores cannot share, by py-spy, which must be installed.

That is all the time of the coordinating thread and of child processes, and the time for which other
threads hold the GIL. A run has one worker, so that the profiler has a core. A small run goes before it, to
leave start-up out.
"""

import ast
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import colmap_plugins as cp

from measuring import header, measure, processor, row

RATE = 400  # samples a second
QUIET = {"threads": 1, "progress": False}


def clocks():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time(), time.thread_time(), children.ru_utime + children.ru_stime


def profile(work, samples):
    """Seconds: all, of this thread, of children, and of other threads under the GIL."""
    flags = ["--gil", "--threads", "--nonblocking", "--function", "--format", "raw"]
    words = ["py-spy", "record", *flags, "--rate", str(RATE), "--output", samples, "--pid", str(os.getpid())]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as spy:
        spy.stdout.readline()  # it has attached
        before = clocks()
        work()
        own, coordinator, children = (end - start for start, end in zip(before, clocks(), strict=True))
        spy.send_signal(signal.SIGINT)
        spy.communicate()
    lines = (line for line in samples.read_text().splitlines() if "MainThread" not in line)
    held = sum(int(line.split()[-1]) for line in lines) / RATE
    return own + children, coordinator, children, held


def run_job(samples, small, function, arguments, options):
    """In a process that has not imported pycolmap, which would move the database's connection to a child."""
    logging.disable(logging.WARNING)
    cp.match(small, progress=False)
    print(profile(lambda: getattr(cp, function)(*arguments, **options, **QUIET), Path(samples)))


def prepare(scenes, job):
    """The name of a function, its arguments and its options."""
    photos, folder = scenes.root / "bonsai/images", scenes.work / "serial"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if job == "extraction":
        return "extract", [photos, folder / "d.db"], {}
    if job == "mapping":
        return "map_images", [scenes.matched_by_us("bonsai"), folder], {"images": str(photos)}
    if job == "mixed":
        return "match", [scenes.fresh_copy(scenes.combine("mixed", scenes.photos())[0])], {}
    source = scenes.features("bonsai") if job == "bonsai" else scenes.cut_down("temple")
    return "match", [scenes.fresh_copy(source)], {"pairs": "exhaustive"}


def main():
    from scenes import Scenes, parser

    jobs, arguments = ["bonsai", "small", "mixed", "extraction", "mapping"], parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    options = arguments.parse_args()
    scenes = Scenes(options)
    print(processor())
    header("Job", "Processor, s", "Coordinator", "Children", "Workers' GIL", "Serial", "16 cores", "64 cores")
    for job in options.only:
        function, paths, settings = prepare(scenes, job)
        others = scenes.work / f"samples-{job}.txt", scenes.fresh_copy(scenes.cut_down("oxford"), "small")
        given = [*map(str, others), function, [*map(str, paths)], settings]
        script = f"from serial_share import run_job; run_job(*{given})"
        output = measure(sys.executable, "-c", script, cwd=Path(__file__).parent).output
        total, *parts = ast.literal_eval(output)
        shares = [each / total for each in (*parts, sum(parts))]
        gains = (1 / (shares[-1] + (1 - shares[-1]) / cores) for cores in (16, 64))  # Amdahl's law
        row(job, f"{total:.1f}", *(f"{each:.1%}" for each in shares), *(f"{each:.0f}x" for each in gains))


if __name__ == "__main__":
    main()
