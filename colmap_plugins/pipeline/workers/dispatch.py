"""Where chunks of pairs run, and keeping that executor busy with few images in flight."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from colmap_plugins.machine import POLL_SECONDS
from colmap_plugins.pipeline.workers.memory import footprint
from colmap_plugins.pipeline.workers.worker import Job, Worker
from colmap_plugins.types import Features, PairResult

_CHUNKS_PER_SLOT = 2  # one running and one waiting, so that no slot idles


class Executor(Protocol):
    chunk_size: int  # pairs, enough to make the cost of sending them small

    @property
    def num_slots(self) -> int:
        """How many chunks can run at once. Chunks are submitted only while it is above 0."""

    def submit(self, features: Mapping[int, Features], jobs: Sequence[Job]) -> Future[list[PairResult]]:
        """Run `Worker.run_chunk`. A result without any pair asks for the chunk to be sent again."""

    def close(self) -> None:
        """Drop what has not started, without waiting for what has."""


class ThreadExecutor:
    """Threads run in parallel, since the kernels release the GIL."""

    chunk_size = 48

    def __init__(self, worker: Worker, threads: ThreadPoolExecutor) -> None:
        self.num_slots, self._worker, self._threads = worker.options.num_threads, worker, threads

    def submit(self, features: Mapping[int, Features], jobs: Sequence[Job]) -> Future[list[PairResult]]:
        return self._threads.submit(self._worker.run_chunk, features, jobs)

    def close(self) -> None:
        """The threads are the pipeline's, which drops their waiting work."""


def dispatch(
    executor: Executor, jobs: Iterator[Job], num_jobs: int, load: Callable[[int], Features], memory_limit: int
) -> Iterator[list[PairResult]]:
    """Yield results as they arrive, in any order, and an empty list now and then while none do."""
    in_flight: dict[Future, list[Job]] = {}
    returned: deque[Job] = deque()
    while True:
        max_in_flight = _CHUNKS_PER_SLOT * executor.num_slots
        while len(in_flight) < max_in_flight:
            # Chunks shrink towards the end of a batch, so that all slots finish together.
            size = max(1, min(executor.chunk_size, num_jobs // max_in_flight))
            chunk: list[Job] = []
            features: dict[int, Features] = {}
            spare_bytes = memory_limit // (2 * max_in_flight)
            while len(chunk) < size and spare_bytes >= 0:
                if (job := returned.popleft() if returned else next(jobs, None)) is None:
                    break
                chunk.append(job)
                for image_id in job[:2]:
                    if image_id not in features:
                        features[image_id] = load(image_id)
                        spare_bytes -= footprint(features[image_id])
            if not chunk:
                break
            num_jobs -= len(chunk)
            in_flight[executor.submit(features, chunk)] = chunk
        if not in_flight and max_in_flight:
            return
        if not in_flight:  # a cluster without workers
            time.sleep(POLL_SECONDS)
        done = wait(in_flight, POLL_SECONDS, FIRST_COMPLETED).done
        if not done:
            yield []
        for future in sorted(done, key=lambda future: future.exception() is not None):
            results = future.result()
            unfinished = in_flight.pop(future)[len(results) :]
            returned.extend(unfinished)
            num_jobs += len(unfinished)
            yield results
