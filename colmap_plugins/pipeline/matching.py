"""The matching stage: schedule, prune, match, refine, verify, write."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database import Database, StoredPair
from colmap_plugins.kernels.compiling import announcing_compilation
from colmap_plugins.kernels.pairs import merge_components
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.pipeline import Cancelled, Pipeline
from colmap_plugins.pipeline.planning import outcome_of, plan_pair
from colmap_plugins.pipeline.plugins.checks import check_mask
from colmap_plugins.pipeline.plugins.scheduling import Scheduler
from colmap_plugins.pipeline.workers.dispatch import dispatch
from colmap_plugins.pipeline.workers.memory import cache_limit
from colmap_plugins.pipeline.workers.worker import Job, Worker
from colmap_plugins.summaries import Summary
from colmap_plugins.types import Demand, Outcome, Pair, PairResult, Status

_COMMIT_SECONDS = 0.25  # a longer write would leave the workers without chunks
_SLICE_PAIRS = 50_000  # of a batch, looked up and ordered at once


def match(database: str | os.PathLike, **arguments: Any) -> Summary:
    """Choose, match and verify the pairs of a COLMAP database, and store the results in it.

    Takes the fields of `MatchOptions`, and `plugins`, `disable_plugins`, `scheduler`, `progress` and
    `is_cancelled`. Finished pairs are committed before it returns or raises.
    """
    with Pipeline(MatchOptions, **arguments) as pipeline:
        return match_database(pipeline, database)


def match_database(pipeline: Pipeline, database: str | os.PathLike) -> Summary:
    start, options = time.monotonic(), pipeline.options(MatchOptions)
    with (
        pipeline.stage("matching"),
        pipeline.open(database, write=not options.dry_run) as opened,
        announcing_compilation(),
        threadpool_limits(1),  # our threads already fill the processors
        closing(_Run(opened, pipeline)) as run,
    ):
        run.match()
        if options.rig_verification and not (options.dry_run or run.summary.cancelled):
            from colmap_plugins.pipeline.rigs import verify_rigs

            verify_rigs(opened, options, pipeline.threads)
        run.summarize_graph()
        run.summary.seconds = time.monotonic() - start
        if not options.dry_run:
            pipeline.hooks.notify("run_finished", summary=run.summary, collection=run.collection)
    return run.summary


class _Run:
    def __init__(self, database: Database, pipeline: Pipeline) -> None:
        self.database, self.pipeline, self.is_matching = database, pipeline, False
        self.hooks, self.options = pipeline.hooks, pipeline.options(MatchOptions)
        self.collection = DatabaseCollection(
            database,
            cache_limit(self.options, sum(image.num_features for image in database.images.values())),
            pruners=tuple(pruner.plugin for pruner in self.hooks["prune_pairs"]),
            on_read=self._poll,  # retrieval and pruning read images for a long time
        )
        self.summary = Summary(str(database.path), len(database.images), plugins=pipeline.users_plugins)
        self.uncommitted: list[PairResult] = []
        self.last_commit = time.monotonic()
        # The built-in matcher needs descriptors; a user's may read the photos themselves.
        self.needs_descriptors = all(matcher.is_trusted for matcher in self.hooks["match_features"])
        if self.hooks["refine_matches"] and not any(
            plugin.name == "refiner" for plugin in self.hooks.plugins
        ):
            self.collection.demands.add(Demand.PROPOSALS)  # a user's has taken the built-in refiner's place
        self._check_contents()

    def close(self) -> None:
        self.collection.free_memory()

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

    def match(self) -> None:
        self.is_matching = True
        try:
            self._match_schedule()
        except Cancelled:
            self.summary.cancelled = True
        self.is_matching = False

    def _match_schedule(self) -> None:
        self.hooks.notify("start_run", collection=self.collection, options=self.options)
        scheduler = Scheduler(self.hooks, self.collection, self.options)
        self.collection.is_mining = scheduler.is_mining
        with ExitStack() as stack:
            self.progress = stack.enter_context(
                self.pipeline.progress("Matching", scheduler.num_pairs, "pairs")
            )
            self.executor = stack.enter_context(
                closing(self.pipeline.executor(Worker(self.hooks, self.options)))
            )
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
        if self.is_matching:
            self.pipeline.poll()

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
