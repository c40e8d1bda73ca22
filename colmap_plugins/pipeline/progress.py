"""Progress on standard error: a bar on a terminal, and a line every few seconds elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from colmap_plugins.kernels.activity import is_compiling

_REDRAW_SECONDS, _LINE_SECONDS = 0.5, 3.0  # a bar should look alive, and a log stay short
_COUNTED = "{desc}: {n_fmt}/{total_fmt} {unit}, {elapsed} elapsed, {remaining} remaining"
_UNCOUNTED = "{desc}: {n_fmt} {unit}, {elapsed} elapsed"


@dataclass
class Progress:
    description: str
    total: int | None
    unit: str
    done: int = 0

    def advance(self, count: int) -> None:
        self.done += count


@contextmanager
def progress_bar(description: str, total: int | None, unit: str, *, show: bool = True) -> Iterator[Progress]:
    """A count that a thread keeps drawing, so that slow work does not look hung."""
    progress, finished = Progress(description, total, unit), threading.Event()
    drawer = threading.Thread(target=_draw, args=(progress, finished), daemon=True)
    if show:
        drawer.start()
    try:
        yield progress
    finally:
        finished.set()
        if show:
            drawer.join()


class _Lines:
    """A stream that turns each redrawing of a bar into a line of its own."""

    def write(self, text: str) -> None:
        if text := text.strip():
            print(text, file=sys.stderr, flush=True)


def _draw(progress: Progress, finished: threading.Event) -> None:
    is_terminal = sys.stderr.isatty()
    while not finished.wait(_REDRAW_SECONDS) and is_compiling():  # which has a notice of its own
        pass
    if finished.is_set():
        return
    from tqdm import tqdm  # only now, since quick work shows nothing

    lines: dict[str, Any] = {"file": _Lines(), "bar_format": _COUNTED if progress.total else _UNCOUNTED}
    lines |= {"delay": _LINE_SECONDS - _REDRAW_SECONDS, "mininterval": _LINE_SECONDS}
    with tqdm(
        desc=progress.description,
        total=progress.total,
        unit=progress.unit,
        initial=progress.done,
        leave=False,
        miniters=0,
        smoothing=0,
        **({} if is_terminal else lines),
    ) as bar:
        while not finished.wait(_REDRAW_SECONDS):
            if not is_compiling():
                bar.update(min(progress.done, progress.total or progress.done) - bar.n)
