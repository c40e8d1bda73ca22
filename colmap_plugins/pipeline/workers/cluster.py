"""Running chunks on a Dask cluster. Workers get features from the coordinator, and never see the database.

Workers keep images in a cache of ours: Dask's own memory manager drops a copy as soon as no task needs
it, and with it the image's hash index.
"""

import dataclasses
import inspect
import logging
import pickle
import sys
import sysconfig
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import cachetools
from threadpoolctl import threadpool_limits

from colmap_plugins.errors import ColmapPluginsError, InputError, PluginError
from colmap_plugins.pipeline.workers.memory import DEFAULT_SHARE, cache_limit, feature_cache, footprint
from colmap_plugins.pipeline.workers.worker import Job, Worker
from colmap_plugins.types import Features, PairResult

try:
    import cloudpickle
    import dask
    import distributed
except ImportError as error:
    raise InputError('a scheduler needs Dask: in the project\'s folder, run pip install ".[dask]"') from error

logger = logging.getLogger(__name__)
_CONNECT_SECONDS = 10  # a third of Dask's own wait, so that a mistyped address fails soon
_CENSUS_SECONDS = 1.0  # between counts of the workers, each of which is a call to the scheduler
_MAX_RUNS_ON_A_WORKER = 2  # a killed coordinator cannot ask for its images to be dropped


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

    def __init__(self, worker: Worker, client: distributed.Client) -> None:
        self._run_id, self._worker, self._options = uuid.uuid4().hex, _pickle(worker), worker.options
        self._client = client
        self._machines: dict[str, _Machine] = {}
        self._census_time = -_CENSUS_SECONDS
        self._remote: set[distributed.Future] = set()  # Dask cancels a task that nobody holds
        self._is_waiting = False

    @property
    def num_slots(self) -> int:
        if time.monotonic() > self._census_time + _CENSUS_SECONDS:
            self._take_census()
        return sum(machine.num_threads for machine in self._machines.values())

    def submit(self, features: Mapping[int, Features], jobs: Sequence[Job]) -> Future[list[PairResult]]:
        self._check_connection()
        address, machine = min(self._machines.items(), key=lambda item: item[1].load)
        shipped = {
            image_id: each for image_id, each in features.items() if machine.held.get(image_id) is None
        }
        machine.held.update({image_id: footprint(each) for image_id, each in shipped.items()})
        # As bytes, since Dask would search every argument for futures.
        payload = pickle.dumps((self._run_id, self._worker, machine.cache_limit, shipped, jobs))
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            remote = self._client.submit(
                _run_chunk, payload, pure=False, workers=address, allow_other_workers=True
            )
        local: Future[list[PairResult]] = Future()
        machine.chunks.append(local)
        self._remote.add(remote)
        remote.add_done_callback(lambda done: self._relay(done, local, machine))
        return local

    def close(self) -> None:
        self._remote.clear()
        if self._client.status == "running":
            for address in self._machines:
                task = self._client.submit(
                    _forget, self._run_id, pure=False, workers=address, allow_other_workers=True
                )
                distributed.fire_and_forget(task)

    def _relay(self, remote: distributed.Future, local: Future, machine: _Machine) -> None:
        self._remote.discard(remote)
        try:
            results = remote.result()
        except ColmapPluginsError as error:
            local.set_exception(error)
        except BaseException as error:  # a cancelled task raises no ordinary exception
            local.set_exception(
                ColmapPluginsError(f"the cluster failed: {error!r}; finished pairs are saved")
            )
        else:
            if not results:  # it lacked an image, so we no longer know what it holds
                machine.held = _mirror(machine.cache_limit)
            local.set_result(results)

    def _take_census(self) -> None:
        self._check_connection()
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self._machines = {
            address: self._machines.get(address) or self._meet(info) for address, info in workers.items()
        }
        if not (self._machines or self._is_waiting):
            logger.warning("Waiting for a worker to join the Dask scheduler.")
        self._census_time, self._is_waiting = time.monotonic(), not self._machines

    def _meet(self, info: dict[str, Any]) -> _Machine:
        limit = cache_limit(self._options)
        if info["memory_limit"] and self._options.memory is None:
            limit = int(DEFAULT_SHARE * info["memory_limit"])
        return _Machine(info["nthreads"], limit, _mirror(limit))

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ColmapPluginsError(
                "the connection to the Dask scheduler was lost; finished pairs are saved"
            )


def _mirror(limit: int) -> cachetools.LRUCache:
    """A little smaller than the worker's cache, which sees chunks in a slightly different order."""
    return cachetools.LRUCache(0.8 * limit, lambda size: min(size, limit // 2))


def connect(address: Any) -> AbstractContextManager[distributed.Client]:
    """A client that is closed afterwards, unless it is the caller's own."""
    if isinstance(address, distributed.Client):
        return nullcontext(address)
    if not (isinstance(address, str) and address.strip()):  # Dask would start a cluster of its own
        raise InputError(f"scheduler must be an address or a distributed.Client, not {address!r}")
    try:
        return closing(distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error


def _pickle(worker: Worker) -> bytes:
    """Plugins that are not installed travel with their code."""
    for plugin in worker.hooks.worker_plugins:
        module = (
            plugin.hooks if inspect.ismodule(plugin.hooks) else sys.modules[type(plugin.hooks).__module__]
        )
        is_installed = (getattr(module, "__file__", None) or "").startswith(sysconfig.get_path("purelib"))
        if (
            plugin.origin == "given"
            and not is_installed
            and module.__name__.split(".")[0] != "colmap_plugins"
        ):
            cloudpickle.register_pickle_by_value(module)
        try:
            cloudpickle.dumps(plugin.hooks)
        except Exception as error:
            raise PluginError(f"plugin {plugin.name!r} cannot be sent to the cluster: {error}") from error
    # A list of pairs can be long, and only the coordinator reads it.
    pairs = worker.options.pairs if isinstance(worker.options.pairs, str) else ()
    return cloudpickle.dumps(
        Worker(worker.hooks, dataclasses.replace(worker.options, pairs=pairs, query_images=None))
    )


# What follows runs on the workers.

_runs: cachetools.LRUCache = cachetools.LRUCache(_MAX_RUNS_ON_A_WORKER)
_lock = threading.Lock()


def _run_chunk(payload: bytes) -> list[PairResult]:
    run_id, pickled_worker, limit, features, jobs = pickle.loads(payload)
    with _lock:
        if run_id not in _runs:
            threadpool_limits(1)
            _runs[run_id] = pickle.loads(pickled_worker), feature_cache(limit)
        worker, cache = _runs[run_id]
        features |= {i: cache[i] for job in jobs for i in job[:2] if i in cache}
        cache.update(features)
    return worker.run_chunk(features, jobs) if all(i in features for job in jobs for i in job[:2]) else []


def _forget(run_id: str) -> None:
    with _lock:
        _runs.pop(run_id, None)
