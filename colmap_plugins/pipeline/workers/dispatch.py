"""Cutting pairs into tasks, and keeping an executor busy with few images in flight."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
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


@dataclass(eq=False)
class Order:
    """K pairs to work on. Both functions take some of their rows."""

    to_task: Callable[[np.ndarray], Task]
    on_finished: Callable[[np.ndarray, Finished], None]
    nodes: np.ndarray  # (K, 2) rows of the collection's images
    work: np.ndarray  # (K,) in features
    queues: dict[Hashable, np.ndarray]  # the rows that are not sent, by place
    num_left: int


class _Sent(NamedTuple):
    order: Order
    place: Hashable
    rows: np.ndarray
    num_bytes: float  # of its images


class Dispatcher:
    """Sizes tasks by how long the last took. No result depends on where they are cut.

    It sends nothing while its caller is busy, so a slow writer makes the workers wait.
    """

    def __init__(
        self, executor: Executor, collection: DatabaseCollection, on_waiting: Callable[[], None]
    ) -> None:
        self._executor, self._collection, self._on_waiting = executor, collection, on_waiting
        self._images = ImageRows(collection.images)
        self._sizes = np.array([image.num_features for image in collection.images.values()], np.float64)
        self._num_features = self._sizes.sum()
        self._orders: list[Order] = []
        self._in_flight: dict[Future, _Sent] = {}
        self._speed = self._last_work = self._unsent_work = 0.0  # in a second, in the last task, and in all

    def start(
        self,
        pairs: np.ndarray,
        to_task: Callable[[np.ndarray], Task],
        on_finished: Callable[[np.ndarray, Finished], None],
    ) -> Order:
        nodes = self._images.of(pairs)
        work = self._sizes[nodes].sum(axis=1) + _FEATURES_PER_PAIR
        self._orders.append(
            order := Order(to_task, on_finished, nodes, work, {None: np.arange(len(pairs))}, len(pairs))
        )
        self._unsent_work += work.sum()
        self._send()
        return order

    def finish(self, order: Order) -> None:
        while order.num_left:
            if not self._in_flight:  # a cluster without workers
                time.sleep(POLL_SECONDS)
            done = wait(self._in_flight, POLL_SECONDS, FIRST_COMPLETED).done
            for future in sorted(done, key=lambda future: future.exception() is not None):
                self._receive(future.result(), self._in_flight.pop(future))
            self._send()
            self._on_waiting()
        self._orders = [each for each in self._orders if each.num_left]

    def _receive(self, finished: Finished | None, sent: _Sent) -> None:
        order, count = sent.order, len(finished.num_inliers) if finished else 0
        rows, unfinished = sent.rows[:count], sent.rows[count:]
        if len(unfinished):
            order.queues[sent.place] = np.r_[unfinished, order.queues[sent.place]]
            self._unsent_work += order.work[unfinished].sum()
        if finished:
            order.num_left, self._last_work = order.num_left - count, order.work[rows].sum()
            self._speed = self._last_work / max(finished.seconds, 1e-6)
            order.on_finished(rows, finished)

    def _send(self) -> None:
        slots, counts = self._executor.slots(), Counter(sent.place for sent in self._in_flight.values())
        max_tasks, memory = _TASKS_PER_SLOT * sum(slots.values()), self._memory()
        free = [
            (k / count, place)
            for place, count in slots.items()
            for k in range(counts[place], _TASKS_PER_SLOT * count)
        ]
        for _, place in sorted(free):
            if not (
                order := next((each for each in self._orders if any(map(len, each.queues.values()))), None)
            ):
                return
            queue = _queue_of(place, order.queues, slots)
            rows = self._cut(queue[:_MAX_PAIRS], order.work, self._unsent_work / max_tasks)
            rows, num_bytes = self._fit(rows, order.nodes, memory / max_tasks)
            if (
                self._in_flight
                and num_bytes + sum(sent.num_bytes for sent in self._in_flight.values()) > memory
            ):
                return
            order.queues[place] = queue[len(rows) :]
            self._unsent_work -= order.work[rows].sum()
            future = self._executor.submit(place, order.to_task(rows), self._collection.features)
            self._in_flight[future] = _Sent(order, place, rows, num_bytes)

    def _cut(self, rows: np.ndarray, work: np.ndarray, fair_share: float) -> np.ndarray:
        usual = self._speed * self._executor.task_seconds
        wanted = min(usual, _GROWTH * self._last_work, max(fair_share, _LEAST_SHARE * usual))
        return rows[: np.searchsorted(np.cumsum(work[rows]), wanted) + 1]

    def _memory(self) -> float:
        """The bytes that images in flight may take, whatever the cache drops."""
        limit = self._collection.memory_limit
        total = BYTES_PER_IMAGE * len(self._sizes) + self._collection.bytes_per_feature * self._num_features
        return limit / 2 if total > limit else np.inf

    def _fit(self, rows: np.ndarray, nodes: np.ndarray, max_bytes: float) -> tuple[np.ndarray, float]:
        """The first rows whose images fit, or one, and the bytes of those."""
        if max_bytes == np.inf:
            return rows, 0.0
        images, firsts = np.unique(nodes[rows], return_index=True)
        each = BYTES_PER_IMAGE + self._collection.bytes_per_feature * self._sizes[images]
        totals = np.bincount(firsts // 2, each, len(rows)).cumsum()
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
