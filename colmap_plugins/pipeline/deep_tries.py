"""The tries of the deep pass. The scheduler and the mapper choose the pairs."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.frames import has_frames
from colmap_plugins.options import DeepOptions, MatchOptions
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.planning import prune
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.plugins.loading import load_plugins
from colmap_plugins.pipeline.workers.memory import cache_limit
from colmap_plugins.pipeline.workers.worker import Job, Worker
from colmap_plugins.types import NO_GEOMETRY, NO_INDICES, Features, Found, Pair, PairResult
from colmap_plugins.verification.held_out import is_borne_out


class NewLinks:
    """For the scheduler. What is `found` is written at once in the end, so a resumed run plans the same."""

    def __init__(
        self, hooks: Hooks, options: MatchOptions, collection: DatabaseCollection, database: Database
    ) -> None:
        self._hooks, self._options, self._collection, self._database = hooks, options, collection, database
        self._deep = Worker(hooks, DeepOptions(**vars(options)))
        self._ordinary = Worker(hooks, dataclasses.replace(options, early_stop=False))
        self.found: list[PairResult] = []
        self.num_tried = 0

    def __call__(self, pairs: np.ndarray) -> np.ndarray:
        """(K,) the inliers of (K, 2) image ids. Stored matches, which may be imported, are never replaced."""
        stored = self._database.look_up(pairs)
        taken = {pair for pair, own in stored.items() if own.num_matches or own.num_inliers}
        rows = np.flatnonzero([pair not in taken for pair in map(tuple, pairs.tolist())])
        pruners = [each for each in self._hooks["prune_pairs"] if not each.is_trusted]
        rows = rows[prune(pairs[rows], pruners, self._collection, self._options)]
        rows = rows[self._collection.order_for_cache(pairs[rows])]

        def link(pair: list[int]) -> PairResult | None:
            first, second = map(self._collection.features, pair)
            return self._link(first, second, tuple(pair) not in stored) if first.can_match(second) else None

        inliers = np.zeros(len(pairs), np.int64)
        for row, result in zip(rows, self._collection.on_threads(link, pairs[rows].tolist()), strict=True):
            inliers[row] = _as_found(result).geometry.num_linking_inliers
            self.found += [result] if result and inliers[row] else []
        self.num_tried += len(rows)
        return inliers

    def _link(self, first: Features, second: Features, is_untried: bool) -> PairResult | None:
        result = self._deep.run_pair(first, second, Job()) if _can_try(first, second) else None
        matches, geometry = _as_found(result)
        if not (len(matches) or is_untried):
            return None
        if geometry.num_linking_inliers:
            matcher = self._hooks["match_features"][0]
            candidates = matcher.call(features1=first, features2=second, options=self._deep.options)
            if is_borne_out(first, second, candidates, geometry, self._options.min_num_inliers):
                return result
        # A link that the pruner or the early stop has lost needs no more evidence than any other.
        return self._ordinary.run_pair(first, second, Job())


class MoreMatches:
    """For the mapper, whose model tests what is found. Nothing is written."""

    def __init__(self, database: Database, options: MatchOptions, poll: Callable[[], None]) -> None:
        self._options = options
        self._collection = DatabaseCollection(
            database, cache_limit(options), threads=options.num_threads, poll=poll
        )

    @cached_property
    def _deep(self) -> Worker:
        hooks = Hooks([plugin for plugin in load_plugins(stages=[MatchOptions]) if plugin.is_builtin])
        hooks.notify("start_run", collection=self._collection, options=self._options)
        return Worker(hooks, DeepOptions(**vars(self._options)))

    def __call__(self, pairs: np.ndarray, usable: Mapping[int, np.ndarray]) -> dict[Pair, Found]:
        """See `mapping.asking.Ask`."""
        collection, parts = self._collection, _Parts(usable)
        worker, pairs = self._deep, pairs[collection.order_for_cache(pairs)]

        def match(pair: list[int]) -> Found | None:
            both = first, second = [*map(collection.features, pair)]
            if not _can_try(first, second):
                return None
            if not usable:
                return _as_found(worker.run_pair(first, second, Job()))
            matches, geometry = _as_found(worker.run_pair(first.derive(parts), second.derive(parts), Job()))
            return Found(
                parts.restore(both, matches),
                dataclasses.replace(geometry, inlier_matches=parts.restore(both, geometry.inlier_matches)),
            )

        results = zip(pairs.tolist(), collection.on_threads(match, pairs.tolist()), strict=True)
        found = {(a, b): result for (a, b), result in results if result}
        collection.free_memory()  # for the mapper
        return found


@dataclasses.dataclass(frozen=True, eq=False)
class _Parts:
    usable: Mapping[int, np.ndarray]  # rows of features, by image id

    def __call__(self, features: Features) -> Features:
        rows = self.usable[features.image.image_id]
        keypoints, descriptors = features.keypoints[rows], np.asarray(features.descriptors)[rows]
        return Features(features.image, keypoints, descriptors, features.descriptor_type)

    def restore(self, both: list[Features], matches: np.ndarray) -> np.ndarray:
        """Matches of two parts, as features of their images."""
        sides = [self.usable[each.image.image_id][own] for each, own in zip(both, matches.T, strict=True)]
        return np.stack(sides, axis=1).astype(np.uint32)


def _can_try(first: Features, second: Features) -> bool:
    """Among so many wrong candidates, positions alone find nothing."""
    return first.can_match(second) and all(each.derive(has_frames) for each in (first, second))


def _as_found(result: PairResult | None) -> Found:
    """What stands still in the frame may be an overlay, and is left to the ordinary pass."""
    if result is None or result.matches is None or result.geometry is None:
        return Found(NO_INDICES, NO_GEOMETRY)
    is_link = result.geometry.num_linking_inliers and not result.geometry.if_overlay
    return Found(result.matches, result.geometry if is_link else NO_GEOMETRY)
