"""Extracting on a Dask cluster. Workers get each photo's bytes, and need not see its file."""

import pickle
import threading
import uuid
import zlib
from typing import Any

import cachetools
import numpy as np

from colmap_plugins.formats.pixels import Photo
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.workers.client import MAX_RUNS_ON_A_WORKER, Cluster, pickle_hooks
from colmap_plugins.pipeline.workers.photos import find_features
from colmap_plugins.types import Features, Image


class ClusterExtractor:
    def __init__(self, hooks: Hooks, options: ExtractOptions, client: Any) -> None:
        self._run = uuid.uuid4().bytes, pickle_hooks(hooks, ["extract_features"]), options
        self._cluster, self._lock = Cluster(client, "finished photos"), threading.Lock()

    @property
    def num_slots(self) -> int:
        return sum(info["nthreads"] for info in self._cluster.workers().values())

    def find_features(self, image: Image, photo: Photo, mask: np.ndarray | None) -> Features:
        """It waits for the worker, so each photo under way takes a thread here."""
        packed_mask = zlib.compress(pickle.dumps(mask), 1)  # it would outweigh the photo
        payload = pickle.dumps((*self._run, image, photo.in_memory(), packed_mask))
        with self._lock:  # submitting changes Dask's settings for a moment
            remote = self._cluster.submit(_find_features, payload)
        return self._cluster.result(remote)

    def close(self) -> None:
        with self._lock:
            self._cluster.tell_all(_forget, self._run[0])


# What follows runs on the workers.

_runs: cachetools.LRUCache = cachetools.LRUCache(MAX_RUNS_ON_A_WORKER)
_lock = threading.Lock()


def _find_features(payload: bytes) -> Features:
    run_id, pickled_hooks, options, image, photo, packed_mask = pickle.loads(payload)
    with _lock:
        hooks = _runs[run_id] = _runs.get(run_id) or pickle.loads(pickled_hooks)
    return find_features(hooks, options, image, photo, pickle.loads(zlib.decompress(packed_mask)))


def _forget(run_id: bytes) -> None:
    with _lock:
        hooks = _runs.pop(run_id, None)
    if hooks is not None:
        hooks.rest()
