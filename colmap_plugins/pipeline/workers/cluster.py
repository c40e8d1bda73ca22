"""Running tasks on a Dask cluster. Workers are sent features, and never see the database.

Workers keep images in a cache of ours: Dask's own memory manager drops a copy as soon as no task needs
it, and with it the image's hash index.
"""

import dataclasses
import pickle
import threading
import uuid
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from typing import Any

import cachetools
import numpy as np
from threadpoolctl import threadpool_limits

from colmap_plugins.errors import ColmapPluginsError
from colmap_plugins.hookspecs import PAIR_HOOKS
from colmap_plugins.pipeline.workers.client import MAX_RUNS_ON_A_WORKER, Cluster, pickle_hooks
from colmap_plugins.pipeline.workers.memory import DEFAULT_SHARE, cache_limit, feature_cache, footprint
from colmap_plugins.pipeline.workers.worker import Finished, Task, Worker
from colmap_plugins.types import Features


@dataclasses.dataclass
class _Machine:
    """What the coordinator believes of one Dask worker."""

    num_threads: int
    cache_limit: int
    held: cachetools.LRUCache  # image id: footprint


class ClusterExecutor:
    """Implements `Executor`."""

    task_seconds = 1.0

    def __init__(self, worker: Worker, client: Any) -> None:
        self._run_id, self._hooks = uuid.uuid4().bytes, pickle_hooks(worker.hooks, PAIR_HOOKS)
        # A list of pairs can be long, and only the coordinator reads it.
        pairs = worker.options.pairs if isinstance(worker.options.pairs, str) else ()
        self._options = dataclasses.replace(worker.options, pairs=pairs, query_images=None)
        self._cluster = Cluster(client, "finished pairs")
        self._machines: dict[Hashable, _Machine] = {}
        self._remote: set = set()  # Dask cancels a task that nobody holds

    def slots(self) -> Mapping[Hashable, int]:
        self._machines = {
            address: self._machines.get(address) or self._meet(info)
            for address, info in self._cluster.workers().items()
        }
        return {address: machine.num_threads for address, machine in self._machines.items()}

    def submit(self, place: Hashable, task: Task, load: Callable[[int], Features]) -> Future[Finished | None]:
        machine = self._machines[place]
        shipped = {i: load(i) for i in np.unique(task.pairs).tolist() if machine.held.get(i) is None}
        machine.held.update({image_id: footprint(each) for image_id, each in shipped.items()})
        payload = self._run_id, self._hooks, self._options, machine.cache_limit, shipped, task
        remote = self._cluster.submit(_run_task, pickle.dumps(payload, pickle.HIGHEST_PROTOCOL), str(place))
        local: Future[Finished | None] = Future()
        self._remote.add(remote)
        remote.add_done_callback(lambda done: self._relay(done, local, machine))
        return local

    def close(self) -> None:
        self._remote.clear()
        self._cluster.tell_all(_forget, self._run_id)

    def _relay(self, remote: Any, local: Future, machine: _Machine) -> None:
        self._remote.discard(remote)
        try:
            finished = pickle.loads(self._cluster.result(remote))
        except ColmapPluginsError as error:
            local.set_exception(error)
        else:
            if not finished:  # it lacked an image, so we no longer know what it holds
                machine.held = _mirror(machine.cache_limit)
            local.set_result(finished)

    def _meet(self, info: dict[str, Any]) -> _Machine:
        limit = cache_limit(self._options)
        if info["memory_limit"] and self._options.memory is None:
            limit = int(DEFAULT_SHARE * info["memory_limit"])
        return _Machine(info["nthreads"], limit, _mirror(limit))


def _mirror(limit: int) -> cachetools.LRUCache:
    """A little smaller than the worker's cache, which sees tasks in a slightly different order."""
    return cachetools.LRUCache(0.8 * limit, lambda size: min(size, limit // 2))


# What follows runs on the workers.

_runs: cachetools.LRUCache = cachetools.LRUCache(MAX_RUNS_ON_A_WORKER)
_lock = threading.Lock()


def _run_task(payload: bytes) -> bytes:
    """Its result is bytes too, or Dask would walk through every row to measure and pack it."""
    run_id, hooks, options, limit, features, task = pickle.loads(payload)
    image_ids = np.unique(task.pairs).tolist()
    with _lock:
        if run_id not in _runs:
            threadpool_limits(1)
            _runs[run_id] = Worker(pickle.loads(hooks), options), feature_cache(limit)
        worker, cache = _runs[run_id]
        features |= {i: cache[i] for i in image_ids if i in cache}
        cache.update(features)
    has_all = all(i in features for i in image_ids)
    return pickle.dumps(worker.run_task(task, features.__getitem__) if has_all else None)


def _forget(run_id: bytes) -> None:
    with _lock:
        _runs.pop(run_id, None)
