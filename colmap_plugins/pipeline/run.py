"""The one pipeline behind every entry point: schedule, prune, match, refine, verify, write."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from colmap_plugins.database import Database, StoredPair
from colmap_plugins.errors import DatabaseError
from colmap_plugins.execution.dispatch import dispatch
from colmap_plugins.execution.executors import Executor, ThreadExecutor
from colmap_plugins.execution.memory import cache_limit
from colmap_plugins.execution.worker import Job, Worker
from colmap_plugins.kernels.notice import announcing_compilation
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.planning import outcome_of, plan_pair
from colmap_plugins.pipeline.summary import Summary
from colmap_plugins.plugins.calling import Hooks
from colmap_plugins.plugins.checks import check_mask
from colmap_plugins.plugins.loading import load_plugins
from colmap_plugins.plugins.scheduling import Scheduler
from colmap_plugins.progress import progress_bar
from colmap_plugins.scene.components import merge_components
from colmap_plugins.types import Outcome, Pair, PairResult, Status

logger = logging.getLogger(__name__)
_COMMIT_SECONDS = 0.25  # a longer write would leave the workers without chunks
_SLICE_PAIRS = 50_000  # of a batch, looked up and ordered at once


def match(
    database: str | os.PathLike,
    *,
    plugins: Iterable[object] = (),
    disable_plugins: Iterable[str] = (),
    scheduler: Any = None,
    progress: bool = True,
    is_cancelled: Callable[[], bool] = lambda: False,
    **options: Any,
) -> Summary:
    """Choose, match and verify the pairs of a COLMAP database, and store the results in it.

    Args:
        database: An existing database with features.
        plugins: Objects, classes, files or module names, called before the built-in plugins.
        disable_plugins: Names of plugins to leave out.
        scheduler: A Dask scheduler's address or a `distributed.Client`, to match on its workers.
        progress: Whether to show progress on standard error.
        is_cancelled: Polled several times a second. Once true, finished pairs are committed and
            the summary is returned. They are also committed before any exception leaves.
        options: The fields of `MatchOptions`.
    """
    start = time.monotonic()
    settings = MatchOptions.create(**options)
    with ExitStack() as stack:
        hooks = stack.enter_context(closing(Hooks(load_plugins(plugins, disable_plugins))))
        opened = stack.enter_context(
            Database(
                database,
                write=not settings.dry_run,
                lock_timeout=settings.lock_timeout,
                is_shared=not all(plugin.is_builtin for plugin in hooks.plugins),
            )
        )
        stack.enter_context(announcing_compilation())
        stack.enter_context(threadpool_limits(1))  # our threads already fill the processors
        run = _Run(opened, hooks, settings, is_cancelled)
        stack.callback(run.collection.free_memory)
        run.match(scheduler, progress)
        if settings.rig_verification and not (settings.dry_run or run.summary.cancelled):
            from colmap_plugins.pipeline.rigs import verify_rigs

            verify_rigs(opened, settings)
        run.summarize_graph()
        run.summary.seconds = time.monotonic() - start
        if not settings.dry_run:
            hooks.notify("run_finished", summary=run.summary, collection=run.collection)
    return run.summary


#: The arguments of `match` that are not `MatchOptions`.
RUN_ARGUMENTS = frozenset(match.__kwdefaults__ or ())


class _Cancelled(BaseException):
    """Passes through plugins, as an interrupt does."""


class _Run:
    def __init__(
        self, database: Database, hooks: Hooks, options: MatchOptions, is_cancelled: Callable[[], bool]
    ) -> None:
        self.database, self.hooks, self.options, self.is_cancelled = database, hooks, options, is_cancelled
        self.is_matching = False
        self.collection = DatabaseCollection(
            database,
            cache_limit(options, sum(image.num_features for image in database.images.values())),
            pruners=tuple(pruner.plugin for pruner in hooks["prune_pairs"]),
            on_read=self._poll,  # retrieval and pruning read images for a long time
        )
        self.summary = Summary(str(database.path), num_images=len(database.images))
        self.summary.plugins = [plugin.name for plugin in hooks.plugins if not plugin.is_builtin]
        self.uncommitted: list[PairResult] = []
        self.last_commit = time.monotonic()
        # The built-in matcher needs descriptors; a user's may read the photos themselves.
        self.needs_descriptors = all(matcher.is_trusted for matcher in hooks["match_features"])
        self._check_contents()
        if self.summary.plugins:
            logger.warning("Plugins: %s", ", ".join(self.summary.plugins))

    def _check_contents(self) -> None:
        database = self.database
        if not database.images:
            raise DatabaseError(f"{database.path} has no images; extract features into it first")
        if not database.has_rows("keypoints"):
            raise DatabaseError(f"{database.path} has no keypoints; extract features into it first")
        if self.needs_descriptors and not any(map(database.has_rows, ("matches", "two_view_geometries"))):
            described = database.images if database.has_rows("descriptors") else ()
            if all(self.collection.features(image_id).descriptors is None for image_id in described):
                raise DatabaseError(f"{database.path} has neither descriptors to match nor matches to verify")

    def match(self, cluster: Any, show_progress: bool) -> None:
        self.is_matching = True
        try:
            self._match_schedule(cluster, show_progress)
        except _Cancelled:
            self.summary.cancelled = True
        self.is_matching = False

    def _match_schedule(self, cluster: Any, show_progress: bool) -> None:
        self.hooks.notify("start_run", collection=self.collection, options=self.options)
        scheduler = Scheduler(self.hooks, self.collection, self.options)
        self.collection.is_mining = scheduler.is_mining
        with ExitStack() as stack:
            self.progress = stack.enter_context(
                progress_bar("Matching", scheduler.num_pairs, "pairs", show=show_progress)
            )
            self.executor = stack.enter_context(closing(_executor(Worker(self.hooks, self.options), cluster)))
            stack.callback(self._commit)
            outcomes = None
            while (pairs := scheduler.next_batch(outcomes)) is not None:
                outcomes = self._run_batch(pairs)
                self.hooks.notify("batch_finished", outcomes=list(outcomes), collection=self.collection)

    def _run_batch(self, pairs: np.ndarray) -> list[Outcome]:
        outcomes: dict[Pair, Outcome] = {}
        kept = self._prune(pairs)
        self.summary.num_pruned += len(pairs) - len(kept)
        # A mining budget counts the pairs that are matched.
        self._advance(0 if self.collection.is_mining else len(pairs) - len(kept))
        if self.options.dry_run:
            images = self.collection.images
            self.summary.planned_pairs += [(images[a].name, images[b].name) for a, b in kept.tolist()]
        kept = kept[self.collection.order_for_cache(kept)]
        for start in range(0, len(kept), _SLICE_PAIRS):
            self._run_pairs(kept[start : start + _SLICE_PAIRS], outcomes)
        self._commit()  # the next batch may repeat a pair
        return [outcomes.get((a, b)) or Outcome(a, b, Status.PRUNED) for a, b in pairs.tolist()]

    def _prune(self, pairs: np.ndarray) -> np.ndarray:
        if self.options.skip_image_pairs_in_same_frame:
            frames = [[self.collection.images[i].frame_id for i in pair] for pair in pairs.tolist()]
            pairs = pairs[np.array([first is None or first != second for first, second in frames], np.bool_)]
        for pruner in self.hooks["prune_pairs"]:
            if len(pairs):
                check = partial(check_mask, length=len(pairs))
                keep = pruner.call(check, pairs=pairs, collection=self.collection, options=self.options)
                pairs = pairs if keep is None else pairs[keep]
        return pairs

    def _run_pairs(self, pairs: np.ndarray, outcomes: dict[Pair, Outcome]) -> None:
        stored = self.database.look_up(pairs)

        def jobs() -> Iterator[Job]:
            for pair in map(tuple, pairs.tolist()):
                rows = stored.get(pair) or StoredPair(*pair)
                plan = plan_pair(rows, self.database, self.collection, self.options, self.needs_descriptors)
                if isinstance(plan, Job):
                    yield plan
                    continue
                self._settle(plan, outcomes)

        limit = self.collection.memory_limit
        for results in dispatch(self.executor, jobs(), len(pairs), self.collection.features, limit):
            for result in results:
                if result.matches is None and result.geometry is None:  # no plugin could match it
                    self._settle(
                        outcome_of(stored.get(result[:2]) or StoredPair(*result[:2]), self.options), outcomes
                    )
            results = [self._decide(result) for result in results if result[:2] not in outcomes]
            self.uncommitted += results
            for result in results:
                outcomes[result[:2]] = self._record(result)
            self._advance(len(results))

    def _decide(self, result: PairResult) -> PairResult:
        if result.geometry is None or result.geometry.if_overlay is None:
            return result
        from colmap_plugins.pipeline.still_pairs import StillPairs

        make = partial(StillPairs, self.database, self.collection, Worker(self.hooks, self.options))
        return self.collection.derive(StillPairs, make).decide(
            result, result.geometry, result.geometry.if_overlay
        )

    def _settle(self, outcome: Outcome, outcomes: dict[Pair, Outcome]) -> None:
        """Count a pair that stays as it is."""
        outcomes[outcome[:2]] = outcome
        self.summary.num_stored += outcome.status == Status.STORED
        self.summary.num_skipped += outcome.status == Status.SKIPPED
        self._advance(1)

    def _record(self, result: PairResult) -> Outcome:
        image_id1, image_id2, matches, geometry = result
        num_inliers = geometry.num_linking_inliers if geometry else 0
        self.summary.num_matched += 1
        self.summary.num_verified += num_inliers > 0
        self.summary.num_inliers += num_inliers
        if geometry and self.hooks["pair_verified"]:
            self.hooks.notify(
                "pair_verified",
                image1=self.collection.images[image_id1],
                image2=self.collection.images[image_id2],
                matches=self.database.read_matches(image_id1, image_id2) if matches is None else matches,
                geometry=geometry,
            )
        return Outcome(image_id1, image_id2, Status.MATCHED, num_inliers)

    def _advance(self, num_pairs: int) -> None:
        self.progress.advance(num_pairs)
        if time.monotonic() > self.last_commit + _COMMIT_SECONDS:
            self._commit()
        self._poll()

    def _poll(self) -> None:
        if self.is_matching and self.is_cancelled():
            raise _Cancelled

    def _commit(self) -> None:
        if self.uncommitted:
            try:
                self.database.write_pairs(self.uncommitted)
            except DatabaseError:
                self.uncommitted = []  # trying again on the way out would wait for the same lock
                raise
        self.uncommitted, self.last_commit = [], time.monotonic()

    def summarize_graph(self) -> None:
        images = self.collection.images
        if self.collection.is_mining and not self.options.dry_run:  # it need not revisit finished pairs
            self.summary.num_stored = max(self.database.count_geometries() - self.summary.num_matched, 0)
        nodes = {image_id: node for node, image_id in enumerate(images)}
        links = (pair for pair in self.database.stored_pairs(min_rows=1) if pair.is_linked)
        edges = np.fromiter((nodes[image_id] for pair in links for image_id in pair[:2]), np.int32)
        groups: dict[int, list[str]] = {}
        labels = merge_components(np.arange(len(images)), edges.reshape(-1, 2))
        for label, image in zip(labels.tolist(), images.values(), strict=True):
            groups.setdefault(label, []).append(image.name)
        self.summary.components = sorted((g for g in groups.values() if len(g) > 1), key=len, reverse=True)
        self.summary.isolated_images = [group[0] for group in groups.values() if len(group) == 1]
        self.summary.unusable_images = {images[i].name: why for i, why in self.collection.unusable.items()}


def _executor(worker: Worker, scheduler: Any) -> Executor:
    if scheduler is None:
        return ThreadExecutor(worker)
    from colmap_plugins.execution.cluster import ClusterExecutor

    return ClusterExecutor(worker, scheduler)
