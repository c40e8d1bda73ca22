"""Cutting pairs into tasks, and keeping an executor busy with few images in flight."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple, Protocol

import numpy as np

from colmap_plugins.kernels.pairs import ImageRows
from colmap_plugins.machine import POLL_SECONDS
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.workers.memory import BYTES_PER_IMAGE
from colmap_plugins.pipeline.workers.worker import Finished, Task, Worker
from colmap_plugins.types import Features

_TASKS_PER_SLOT = 2  # one running and one waiting, so that no slot idles
_MAX_PAIRS = 4096  # of a task; more save nothing
_GROWTH = 4  # of a task over the last to finish, whose pairs may have been the quick ones
_LEAST_SHARE = 0.05  # of a task's usual time, to which they shrink so that a batch's last ones end together
_FEATURES_PER_PAIR = 500  # what a pair costs beside its features, in features


class Executor(Protocol):
    task_seconds: float  # enough to make the cost of sending a task small

    def slots(self) -> Mapping[Hashable, int]:
        """How many tasks each place can run at once. A place keeps the images that it was given."""

    def submit(self, place: Hashable, task: Task, load: Callable[[int], Features]) -> Future[Finished | None]:
        """Run `Worker.run_task`. None asks for the task to be sent again."""

    def close(self) -> None:
        """Drop what has not started, without waiting for what has."""


class ThreadExecutor:
    """Threads run in parallel, since the kernels and SQLite release the GIL."""

    task_seconds = 0.25

    def __init__(self, worker: Worker, threads: ThreadPoolExecutor) -> None:
        self._worker, self._threads = worker, threads

    def slots(self) -> Mapping[Hashable, int]:
        return {"here": self._worker.options.num_threads}

    def submit(self, place: Hashable, task: Task, load: Callable[[int], Features]) -> Future[Finished | None]:
        return self._threads.submit(self._worker.run_task, task, load)

    def close(self) -> None:
        """The threads are the pipeline's, which drops their waiting work."""


class _Sent(NamedTuple):
    place: Hashable
    rows: np.ndarray
    num_bytes: float  # of its images


class Dispatcher:
    """Sizes tasks by how long the last took. No result depends on where they are cut."""

    def __init__(self, executor: Executor, collection: DatabaseCollection) -> None:
        self._executor, self._collection, self._images = executor, collection, ImageRows(collection.images)
        self._sizes = np.array([image.num_features for image in collection.images.values()], np.float64)
        self._speed = self._last_work = 0.0  # features of pairs in a second, and in the last task

    def run(
        self, pairs: np.ndarray, to_task: Callable[[np.ndarray], Task]
    ) -> Iterator[tuple[np.ndarray, Finished] | None]:
        """Yield rows of (K, 2) pairs with their results, in any order, and None now and then while none come.

        Nothing is sent while the caller has a result, so a slow writer makes the workers wait.
        """
        nodes = self._images.of(pairs)
        work = self._sizes[nodes].sum(axis=1) + _FEATURES_PER_PAIR
        in_flight: dict[Future, _Sent] = {}
        queues: dict[Hashable, np.ndarray] = {None: np.arange(len(pairs))}  # rows, by place
        work_left = work.sum()
        while in_flight or any(map(len, queues.values())):
            slots, counts = self._executor.slots(), Counter(sent.place for sent in in_flight.values())
            max_tasks, memory = _TASKS_PER_SLOT * sum(slots.values()), self._memory()
            free = [
                (k / count, place)
                for place, count in slots.items()
                for k in range(counts[place], _TASKS_PER_SLOT * count)
            ]
            for _, place in sorted(free):
                if not len(queue := _queue_of(place, queues, slots)):
                    break
                rows = self._cut(queue[:_MAX_PAIRS], work, work_left / max_tasks)
                rows, num_bytes = self._fit(rows, nodes, memory / max_tasks)
                if in_flight and num_bytes + sum(sent.num_bytes for sent in in_flight.values()) > memory:
                    break
                queues[place], work_left = queue[len(rows) :], work_left - work[rows].sum()
                in_flight[self._executor.submit(place, to_task(rows), self._collection.features)] = _Sent(
                    place, rows, num_bytes
                )
            if not in_flight:  # a cluster without workers
                time.sleep(POLL_SECONDS)
            if not (done := wait(in_flight, POLL_SECONDS, FIRST_COMPLETED).done):
                yield None
            for future in sorted(done, key=lambda future: future.exception() is not None):
                finished, (place, rows, _) = future.result(), in_flight.pop(future)
                rows, unfinished = np.split(rows, [len(finished.num_inliers) if finished else 0])
                if len(unfinished):
                    queues[place], work_left = (
                        np.r_[unfinished, queues[place]],
                        work_left + work[unfinished].sum(),
                    )
                if finished:
                    self._last_work = work[rows].sum()
                    self._speed = self._last_work / max(finished.seconds, 1e-6)
                    yield rows, finished

    def _cut(self, rows: np.ndarray, work: np.ndarray, fair_share: float) -> np.ndarray:
        usual = self._speed * self._executor.task_seconds
        wanted = min(usual, _GROWTH * self._last_work, max(fair_share, _LEAST_SHARE * usual))
        rows = rows[: int(wanted / _FEATURES_PER_PAIR) + 1]
        return rows[: np.searchsorted(np.cumsum(work[rows]), wanted) + 1]

    def _memory(self) -> float:
        """The bytes that images in flight may take, whatever the cache drops."""
        limit = self._collection.memory_limit
        return limit / 2 if self._bytes(self._sizes).sum() > limit else np.inf

    def _bytes(self, sizes: np.ndarray) -> np.ndarray:
        return BYTES_PER_IMAGE + self._collection.bytes_per_feature * sizes

    def _fit(self, rows: np.ndarray, nodes: np.ndarray, max_bytes: float) -> tuple[np.ndarray, float]:
        """The first rows whose images fit, or one, and the bytes of those."""
        if max_bytes == np.inf:
            return rows, 0.0
        images, firsts = np.unique(nodes[rows], return_index=True)
        totals = np.bincount(firsts // 2, self._bytes(self._sizes[images]), len(rows)).cumsum()
        count = max(int(np.searchsorted(totals, max_bytes)), 1)
        return rows[:count], totals[count - 1]


def _queue_of(
    place: Hashable, queues: dict[Hashable, np.ndarray], slots: Mapping[Hashable, int]
) -> np.ndarray:
    """A place works along one stretch of pairs, and so needs few images. Then it takes half of another."""
    if not len(queues.get(place, ())):
        longest = max(queues, key=lambda other: len(queues[other]))
        queue = queues[longest]
        queues[longest], queues[place] = np.split(queue, [len(queue) // 2 if longest in slots else 0])
    return queues[place]
