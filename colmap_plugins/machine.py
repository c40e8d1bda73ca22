"""The processors, memory and GPU that this process may use, and the signals that end it."""

import gc
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

POLL_SECONDS = 0.2  # between looks at whether to cancel, which then feels immediate
_signals: list[int] = []  # that have asked a command to end


def interrupt_on_signals() -> None:
    """Make SIGTERM do what Ctrl-C does, and note either for `raise_if_interrupted`."""

    def interrupt(number: int, _: object) -> None:
        _signals.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, interrupt)


def raise_if_interrupted() -> None:
    """The first exception is lost if it arrives while a library catches everything, as some imports do."""
    if _signals:
        raise KeyboardInterrupt


def available_processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_gpu() -> bool:
    """Whether pycolmap can extract on one. Its CUDA build would try, and fail, on a machine without."""
    import pycolmap

    return bool(pycolmap.has_cuda and pycolmap.get_num_cuda_devices())


def has_cuda_device() -> bool:
    """Whether NVIDIA's driver offers this process a GPU, whatever pycolmap was built with."""
    import ctypes

    try:
        driver, count = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def available_memory() -> int:
    """Bytes: what is free, or less if a container or `ulimit` says so."""
    import psutil

    limits = [psutil.virtual_memory().available, *container_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def container_limits(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> list[int]:
    """The memory limits of this process's control groups and their parents, in versions 1 and 2."""
    lines = own.read_text().splitlines() if own.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    folders = {folder for group in groups for folder in (group, *group.parents)}
    files = [root / folder / "memory.max" for folder in folders]
    files += [root / "memory" / folder / "memory.limit_in_bytes" for folder in folders]
    texts = [path.read_text().strip() for path in files if path.exists()]
    return [int(text) for text in texts if text.isdigit()]


Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Results in order. Unlike `Executor.map`, it takes items as needed, and on the calling thread."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def long_lived() -> Iterator[None]:
    """Make many objects that will stay, without collecting each generation of them in turn."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages the collector itself
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # leaves everything in the oldest generation
        gc.enable()
