"""A database as the pipeline and its hooks see it, with features cached up to a memory limit."""

import heapq
import logging
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from colmap_plugins.errors import UnusableImageError
from colmap_plugins.formats.database import Database
from colmap_plugins.machine import Item, parallel_map
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.workers.memory import BYTES_PER_IMAGE, feature_cache, footprint, order_for_cache
from colmap_plugins.types import Demand, Derived, Features, Outcome, Status

logger = logging.getLogger(__name__)
_NUM_READING_LOCKS = 251  # so many that two threads seldom wait for each other over two images


class DatabaseCollection:
    """Implements `Collection`."""

    def __init__(
        self,
        database: Database,
        memory_limit: int,
        *,
        pruners: tuple[str, ...] = (),
        threads: int = 1,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        """`poll` is called on this thread, now and then, while images are read."""
        self.path, self.images = database.path, database.images
        self.memory_limit = memory_limit
        self.unusable: dict[int, str] = {}  # image id: reason
        self.pruners = pruners
        self.is_mining = False
        self.try_deeply: Callable[[np.ndarray], np.ndarray] | None = None
        self.demands: set[Demand] = set()
        self.bytes_per_feature = 0.0  # the most that an image has taken
        self._database = database
        self._threads = threads
        self._poll = poll
        self._owner = threading.get_ident()
        self._derived: dict[Hashable, Any] = {}
        self._cache, self._cache_lock = feature_cache(memory_limit), threading.Lock()
        self._reading_locks = [threading.Lock() for _ in range(_NUM_READING_LOCKS)]

    def features(self, image_id: int) -> Features:
        with self._reading_locks[image_id % _NUM_READING_LOCKS]:
            with self._cache_lock:
                if (features := self._cache.get(image_id)) is not None:
                    return features
            features = self._read(image_id)
            with self._cache_lock:
                self._cache[image_id], size = features, footprint(features) - BYTES_PER_IMAGE
                self.bytes_per_feature = max(self.bytes_per_feature, size / max(len(features), 1))
        if threading.get_ident() == self._owner:
            self._poll()
        return features

    def on_threads(self, function: Callable[[Item], Derived], items: Iterable[Item]) -> Iterator[Derived]:
        # Each running task keeps its images in memory, whatever the cache has dropped.
        for result in parallel_map(function, items, int(np.clip(self.capacity // 4, 1, self._threads))):
            self._poll()
            yield result

    def _read(self, image_id: int) -> Features:
        if image_id not in self.unusable:
            try:
                return self._database.read_features(image_id)
            except UnusableImageError as error:
                logger.warning("%s. It is skipped.", error)
                self.unusable[image_id] = str(error)
        return Features(self.images[image_id], np.empty((0, 2), np.float32), None)

    def free_memory(self) -> None:
        """Now, and not at some later garbage collection: a mapper may follow in this process."""
        with self._cache_lock:
            self._cache.clear()
        self._derived.clear()

    def fingerprint(self, image_id: int) -> bytes:
        return self.derive(("fingerprint", image_id), lambda: self._database.read_fingerprint(image_id))

    @property
    def capacity(self) -> int:
        with self._cache_lock:
            return int(self.memory_limit * len(self._cache) / self._cache.currsize) if self._cache else 2**31

    def order_for_cache(self, pairs: np.ndarray) -> np.ndarray:
        return order_for_cache(pairs, self.capacity)

    def derive(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def unfinished_pairs(self, options: MatchOptions) -> Iterator[tuple[int, int]]:
        redoes = options.reverify or options.rematch
        pairs = self._database.stored_pairs("matches", min_rows=0 if options.rematch else 1)
        yield from (pair[:2] for pair in pairs if redoes or not pair.is_verified)
        yield from self._unverified_inliers_alone()

    def stored_outcomes(self) -> Iterator[Outcome]:
        for pair in self._database.stored_pairs():
            if pair.is_verified:
                yield Outcome(pair.image_id1, pair.image_id2, Status.STORED, pair.num_linking_inliers)

    def links(self) -> np.ndarray:
        pairs = (pair[:2] for pair in self._database.stored_pairs(min_rows=1) if pair.is_linked)
        return np.fromiter(pairs, (np.int64, 2))

    def matched_pairs(self) -> Iterator[tuple[int, int]]:
        matched = (pair[:2] for pair in self._database.stored_pairs("matches", min_rows=1))
        return heapq.merge(matched, self._unverified_inliers_alone())

    def _unverified_inliers_alone(self) -> Iterator[tuple[int, int]]:
        pairs = self._database.stored_pairs(min_rows=1)
        return (pair[:2] for pair in pairs if pair.has_only_inliers and pair.has_unverified_inliers)
