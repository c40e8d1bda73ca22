"""What the stages of one command share."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.record import recorded_folder
from colmap_plugins.machine import raise_if_interrupted
from colmap_plugins.options import MatchOptions, Options, distribute
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.plugins.loading import load_plugins
from colmap_plugins.pipeline.progress import Progress, progress_bar
from colmap_plugins.pipeline.rehearsal import Rehearsals
from colmap_plugins.pipeline.workers.dispatch import Executor, ThreadExecutor
from colmap_plugins.pipeline.workers.worker import Worker

logger = logging.getLogger(__name__)
Kind = TypeVar("Kind", bound=Options)


class Cancelled(BaseException):
    """Ends a stage. It passes through plugins, as an interrupt does."""


class Pipeline:
    """The options, plugins, workers, progress and cancellation of a command. It refuses bad ones at once.

    Args:
        stages: The kind of options of each stage that will run.
        plugins: Objects, classes, files or module names, called before the built-in plugins.
        disable_plugins: Names of plugins to leave out.
        scheduler: A Dask scheduler's address or a `distributed.Client`, to work on its workers.
        progress: Whether to show progress on standard error.
        is_cancelled: Polled several times a second. Once true, finished work is committed.
        options: The fields of the stages' options.
    """

    def __init__(
        self,
        *stages: type[Options],
        plugins: Iterable[object] = (),
        disable_plugins: Iterable[str] = (),
        scheduler: Any = None,
        progress: bool = True,
        is_cancelled: Callable[[], bool] = lambda: False,
        **options: Any,
    ) -> None:
        self._options: dict[type, Any] = dict(zip(stages, distribute(options, stages), strict=True))
        self._common: Options = self._options[stages[0]]
        if self._common.images is not None and not Path(self._common.images).is_dir():
            raise InputError(f"{self._common.images} is not a folder of photos")
        self._shows_progress, self._is_cancelled = progress, is_cancelled
        self.was_cancelled = False  # stays true, so that no later stage takes half a result for a whole one
        self.seconds: dict[str, float] = {}  # by stage
        with ExitStack() as stack:
            self.hooks = Hooks(load_plugins(plugins, disable_plugins, stages))
            stack.callback(self.hooks.close)
            self.threads = ThreadPoolExecutor(self._common.num_threads, "colmap-plugins")
            stack.callback(self.threads.shutdown, wait=False, cancel_futures=True)
            self.client = None
            if scheduler is not None:
                from colmap_plugins.pipeline.workers.client import connect

                self.client = stack.enter_context(connect(scheduler))
            elif MatchOptions in stages:
                stack.enter_context(Rehearsals(self.options(MatchOptions)))
            self._resources = stack.pop_all()
        self.users_plugins = [plugin.name for plugin in self.hooks.plugins if not plugin.is_builtin]
        if self.users_plugins:
            logger.warning("Plugins: %s", ", ".join(self.users_plugins))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def has_stage(self, kind: type[Options]) -> bool:
        return kind in self._options

    def options(self, kind: type[Kind]) -> Kind:
        return self._options[kind]

    def open(self, database: Any, *, write: bool = False) -> Database:
        """With the photos that were named, or else those that its features are known to be from."""
        images = self._common.images
        return Database(
            database,
            write=write,
            lock_timeout=self._common.lock_timeout,
            is_shared=bool(self.users_plugins),
            images=recorded_folder(database) if images is None else Path(images).absolute(),
        )

    def executor(self, worker: Worker) -> Executor:
        if self.client is None:
            return ThreadExecutor(worker, self.threads)
        from colmap_plugins.pipeline.workers.cluster import ClusterExecutor

        return ClusterExecutor(worker, self.client)

    def progress(self, description: str, total: int | None, unit: str) -> AbstractContextManager[Progress]:
        return progress_bar(description, total, unit, show=self._shows_progress)

    def poll(self) -> None:
        """Raises `Cancelled` if the command is."""
        raise_if_interrupted()
        self.was_cancelled = self.was_cancelled or bool(self._is_cancelled())
        if self.was_cancelled:
            raise Cancelled

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a block that cancelling ends. Then the built-in plugins free what they hold, for the next."""
        start = time.monotonic()
        try:
            with suppress(Cancelled):
                yield
        finally:
            self.hooks.rest()
            self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - start
