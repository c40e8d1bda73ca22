"""The matching stage: schedule, prune, match, refine, verify, write."""

import itertools
import os
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.rows import PairRows, encode_pairs
from colmap_plugins.kernels.compiling import announcing_compilation
from colmap_plugins.kernels.pairs import merge_components
from colmap_plugins.machine import long_lived
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.pipeline import Cancelled, Pipeline
from colmap_plugins.pipeline.planning import outcome_of, plan_pair
from colmap_plugins.pipeline.plugins.checks import check_mask
from colmap_plugins.pipeline.plugins.scheduling import Scheduler
from colmap_plugins.pipeline.workers.dispatch import Dispatcher
from colmap_plugins.pipeline.workers.memory import cache_limit, order_for_cache
from colmap_plugins.pipeline.workers.worker import UNTOUCHED, Finished, Job, Task, Worker
from colmap_plugins.summaries import Summary
from colmap_plugins.types import Demand, Outcome, Status

if TYPE_CHECKING:
    from colmap_plugins.pipeline.still_pairs import StillPairs

_COMMIT_SECONDS = 0.1  # a longer write would leave the workers without tasks
_SLICE_PAIRS = 120_000  # of a batch, looked up and planned at once
_STATUSES = list(Status)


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


class _Outcomes(NamedTuple):
    """Those of a batch, as columns."""

    pairs: np.ndarray
    statuses: np.ndarray  # places in _STATUSES
    num_inliers: np.ndarray

    def as_list(self) -> list[Outcome]:
        statuses = map(_STATUSES.__getitem__, self.statuses.tolist())
        rows = zip(*self.pairs.T.tolist(), statuses, self.num_inliers.tolist(), strict=True)
        with long_lived():  # and without Outcome's own constructor: either would take as long as writing them
            return list(map(tuple.__new__, itertools.repeat(Outcome), rows))


class _Run:
    def __init__(self, database: Database, pipeline: Pipeline) -> None:
        self.database, self.pipeline, self.is_matching = database, pipeline, False
        self.hooks, self.options = pipeline.hooks, pipeline.options(MatchOptions)
        self.collection = DatabaseCollection(
            database,
            cache_limit(self.options, sum(image.num_features for image in database.images.values())),
            pruners=tuple(pruner.plugin for pruner in self.hooks["prune_pairs"]),
            threads=self.options.num_threads,
            poll=self._poll,  # retrieval and pruning read images for a long time
        )
        self.summary = Summary(str(database.path), len(database.images), plugins=pipeline.users_plugins)
        self.uncommitted: list[PairRows] = []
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
            executor = stack.enter_context(closing(self.pipeline.executor(Worker(self.hooks, self.options))))
            self.dispatcher = Dispatcher(executor, self.collection)
            stack.callback(self._commit)
            outcomes = None
            while (pairs := scheduler.next_batch(outcomes)) is not None:
                outcomes = self._run_batch(pairs)
                self.hooks.notify("batch_finished", outcomes=list(outcomes), collection=self.collection)

    def _run_batch(self, pairs: np.ndarray) -> list[Outcome]:
        outcomes = _Outcomes(
            pairs, np.full(len(pairs), _STATUSES.index(Status.PRUNED)), np.zeros(len(pairs), int)
        )
        kept = self._prune(pairs)
        self.summary.num_pruned += len(pairs) - len(kept)
        # A mining budget counts the pairs that are matched.
        self._advance(0 if self.collection.is_mining else len(pairs) - len(kept))
        if self.options.dry_run:
            images = self.collection.images
            self.summary.planned_pairs += [(images[a].name, images[b].name) for a, b in pairs[kept].tolist()]
        # A cluster's workers each get a stretch of the order, which should not need all images.
        kept = kept[order_for_cache(pairs[kept], 0 if self.pipeline.client else self.collection.capacity)]
        for start in range(0, len(kept), _SLICE_PAIRS):
            self._run_pairs(kept[start : start + _SLICE_PAIRS], outcomes)
        self._commit()  # the next batch may repeat a pair
        return outcomes.as_list()

    def _prune(self, pairs: np.ndarray) -> np.ndarray:
        """The rows that stay."""
        rows = np.arange(len(pairs))
        if self.options.skip_image_pairs_in_same_frame:
            frames = [[self.collection.images[i].frame_id for i in pair] for pair in pairs.tolist()]
            rows = np.flatnonzero([first is None or first != second for first, second in frames])
        for pruner in self.hooks["prune_pairs"]:
            if len(rows):
                check = partial(check_mask, length=len(rows))
                keep = pruner.call(check, pairs=pairs[rows], collection=self.collection, options=self.options)
                rows = rows if keep is None else rows[keep]
        return rows

    def _run_pairs(self, rows: np.ndarray, outcomes: _Outcomes) -> None:
        """Only the pairs that have rows in the database are planned one by one."""
        stored, jobs = self.database.look_up(outcomes.pairs[rows]), {}
        outcomes.statuses[rows], is_due = (
            _STATUSES.index(Status.SKIPPED),
            np.full(len(rows), not self.options.dry_run),
        )
        for at, pair in enumerate(map(tuple, outcomes.pairs[rows].tolist()) if stored else ()):
            if own := stored.get(pair):
                plan = plan_pair(own, self.database, self.collection, self.options, self.needs_descriptors)
                is_due[at] = isinstance(plan, Job)
                if isinstance(plan, Job):
                    jobs[int(rows[at])], plan = plan, outcome_of(own, self.options)
                outcomes.statuses[rows[at]], outcomes.num_inliers[rows[at]] = (
                    _STATUSES.index(plan.status),
                    plan.num_inliers,
                )
        self._settle(outcomes.statuses[rows[~is_due]])
        due, is_observed = rows[is_due], bool(self.hooks["pair_verified"])

        def to_task(part: np.ndarray) -> Task:
            own = {at: jobs[row] for at, row in enumerate(due[part].tolist()) if row in jobs} if jobs else {}
            return Task(outcomes.pairs[due[part]], own, is_observed)

        for result in self.dispatcher.run(outcomes.pairs[due], to_task):
            if result:
                self._record(due[result[0]], result[1], outcomes)
            self._advance(0)

    def _record(self, rows: np.ndarray, finished: Finished, outcomes: _Outcomes) -> None:
        num_inliers, observed = finished.num_inliers.copy(), [*finished.observed]
        self.uncommitted.append(finished.rows)
        for at, undecided in finished.undecided.items():
            observed.append(result := self._still_pairs().decide(undecided))
            self.uncommitted.append(encode_pairs([result]))
            num_inliers[at] = result.geometry.num_linking_inliers if result.geometry else 0
        is_matched = num_inliers != UNTOUCHED
        matched, num_inliers = rows[is_matched], num_inliers[is_matched]
        outcomes.statuses[matched], outcomes.num_inliers[matched] = (
            _STATUSES.index(Status.MATCHED),
            num_inliers,
        )
        self.summary.num_matched += len(matched)
        self.summary.num_verified += int(np.count_nonzero(num_inliers))
        self.summary.num_inliers += int(num_inliers.sum())
        for image_id1, image_id2, matches, geometry in observed if self.hooks["pair_verified"] else ():
            if geometry:
                self.hooks.notify(
                    "pair_verified",
                    image1=self.collection.images[image_id1],
                    image2=self.collection.images[image_id2],
                    matches=self.database.read_matches(image_id1, image_id2) if matches is None else matches,
                    geometry=geometry,
                )
        self._settle(outcomes.statuses[rows])

    def _still_pairs(self) -> "StillPairs":
        from colmap_plugins.pipeline.still_pairs import StillPairs

        make = partial(StillPairs, self.database, self.collection, Worker(self.hooks, self.options))
        return self.collection.derive(StillPairs, make)

    def _settle(self, statuses: np.ndarray) -> None:
        counts = dict(zip(_STATUSES, np.bincount(statuses, minlength=len(_STATUSES)).tolist(), strict=True))
        self.summary.num_stored += counts[Status.STORED]
        self.summary.num_skipped += counts[Status.SKIPPED]
        self._advance(len(statuses))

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
                self.database.write_rows(self.uncommitted)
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
        self.summary.unusable_images = {
            image.name: why for i, image in images.items() if (why := self.collection.unusable.get(i))
        }
