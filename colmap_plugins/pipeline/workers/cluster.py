"""Running chunks of pairs on a Dask cluster. Workers are sent features, and never see the database.

Workers keep images in a cache of ours: Dask's own memory manager drops a copy as soon as no task needs
it, and with it the image's hash index.
"""

import dataclasses
import pickle
import threading
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import cachetools
from threadpoolctl import threadpool_limits

from colmap_plugins.errors import ColmapPluginsError
from colmap_plugins.hookspecs import PAIR_HOOKS
from colmap_plugins.pipeline.workers.client import MAX_RUNS_ON_A_WORKER, Cluster, pickle_hooks
from colmap_plugins.pipeline.workers.memory import DEFAULT_SHARE, cache_limit, feature_cache, footprint
from colmap_plugins.pipeline.workers.worker import Job, Worker
from colmap_plugins.types import Features, PairResult


@dataclasses.dataclass
class _Machine:
    """What the coordinator believes of one Dask worker."""

    num_threads: int
    cache_limit: int
    held: cachetools.LRUCache  # image id: footprint
    chunks: list[Future] = dataclasses.field(default_factory=list)

    @property
    def load(self) -> float:
        self.chunks = [chunk for chunk in self.chunks if not chunk.done()]
        return len(self.chunks) / self.num_threads


class ClusterExecutor:
    """Implements `Executor`."""

    chunk_size = 256

    def __init__(self, worker: Worker, client: Any) -> None:
        self._run_id, self._hooks = uuid.uuid4().bytes, pickle_hooks(worker.hooks, PAIR_HOOKS)
        # A list of pairs can be long, and only the coordinator reads it.
        pairs = worker.options.pairs if isinstance(worker.options.pairs, str) else ()
        self._options = dataclasses.replace(worker.options, pairs=pairs, query_images=None)
        self._cluster = Cluster(client, "finished pairs")
        self._machines: dict[str, _Machine] = {}
        self._remote: set = set()  # Dask cancels a task that nobody holds

    @property
    def num_slots(self) -> int:
        self._machines = {
            address: self._machines.get(address) or self._meet(info)
            for address, info in self._cluster.workers().items()
        }
        return sum(machine.num_threads for machine in self._machines.values())

    def submit(self, features: Mapping[int, Features], jobs: Sequence[Job]) -> Future[list[PairResult]]:
        address, machine = min(self._machines.items(), key=lambda item: item[1].load)
        shipped = {
            image_id: each for image_id, each in features.items() if machine.held.get(image_id) is None
        }
        machine.held.update({image_id: footprint(each) for image_id, each in shipped.items()})
        payload = self._run_id, self._hooks, self._options, machine.cache_limit, shipped, jobs
        remote = self._cluster.submit(_run_chunk, pickle.dumps(payload), address)
        local: Future[list[PairResult]] = Future()
        machine.chunks.append(local)
        self._remote.add(remote)
        remote.add_done_callback(lambda done: self._relay(done, local, machine))
        return local

    def close(self) -> None:
        self._remote.clear()
        self._cluster.tell_all(_forget, self._run_id)

    def _relay(self, remote: Any, local: Future, machine: _Machine) -> None:
        self._remote.discard(remote)
        try:
            results = self._cluster.result(remote)
        except ColmapPluginsError as error:
            local.set_exception(error)
        else:
            if not results:  # it lacked an image, so we no longer know what it holds
                machine.held = _mirror(machine.cache_limit)
            local.set_result(results)

    def _meet(self, info: dict[str, Any]) -> _Machine:
        limit = cache_limit(self._options)
        if info["memory_limit"] and self._options.memory is None:
            limit = int(DEFAULT_SHARE * info["memory_limit"])
        return _Machine(info["nthreads"], limit, _mirror(limit))


def _mirror(limit: int) -> cachetools.LRUCache:
    """A little smaller than the worker's cache, which sees chunks in a slightly different order."""
    return cachetools.LRUCache(0.8 * limit, lambda size: min(size, limit // 2))


# What follows runs on the workers.

_runs: cachetools.LRUCache = cachetools.LRUCache(MAX_RUNS_ON_A_WORKER)
_lock = threading.Lock()


def _run_chunk(payload: bytes) -> list[PairResult]:
    run_id, hooks, options, limit, features, jobs = pickle.loads(payload)
    with _lock:
        if run_id not in _runs:
            threadpool_limits(1)
            _runs[run_id] = Worker(pickle.loads(hooks), options), feature_cache(limit)
        worker, cache = _runs[run_id]
        features |= {i: cache[i] for job in jobs for i in job[:2] if i in cache}
        cache.update(features)
    return worker.run_chunk(features, jobs) if all(i in features for job in jobs for i in job[:2]) else []


def _forget(run_id: bytes) -> None:
    with _lock:
        _runs.pop(run_id, None)
