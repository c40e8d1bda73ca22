"""Saying, once, why a first run is slow."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

logger = logging.getLogger(__name__)


class _CompilationNotice(event.Listener):
    announced = False

    def on_start(self, _: Any) -> None:
        if not _CompilationNotice.announced:
            _CompilationNotice.announced = True
            logger.warning("Compiling for this processor. It takes up to half a minute, once.")

    def on_end(self, _: Any) -> None:
        """Numba requires this method."""


@contextmanager
def announcing_compilation() -> Iterator[None]:
    with event.install_listener("numba:compile", _CompilationNotice()):
        yield
