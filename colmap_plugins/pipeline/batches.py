"""Running the batches of a schedule: prune, plan, hand to the workers, write."""

import itertools
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.rows import PairRows, encode_pairs
from colmap_plugins.machine import long_lived
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.pipeline.planning import outcome_of, plan_pair, prune
from colmap_plugins.pipeline.progress import Progress
from colmap_plugins.pipeline.workers.dispatch import Dispatcher, Executor, Order
from colmap_plugins.pipeline.workers.memory import order_for_cache
from colmap_plugins.pipeline.workers.worker import UNTOUCHED, Finished, Job, Task, Worker
from colmap_plugins.summaries import Summary
from colmap_plugins.types import Outcome, PairResult, StartedBatch, Status

if TYPE_CHECKING:
    from colmap_plugins.pipeline.still_pairs import StillPairs

_COMMIT_SECONDS = 0.1  # a longer write would leave the workers without tasks
_SLICE_PAIRS = 120_000  # of a batch, looked up and planned at once
_STATUSES = list(Status)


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


@dataclass(eq=False)
class _Batch:
    outcomes: _Outcomes
    order: Order | None  # of its last pairs
    heard: list[Outcome] | None = None  # once it has finished


class Batches:
    """Batches finish in the order of their starts. Those that run together must share no pair."""

    def __init__(
        self,
        pipeline: Pipeline,
        database: Database,
        collection: DatabaseCollection,
        executor: Executor,
        summary: Summary,
        progress: Progress,
    ) -> None:
        self._pipeline, self._hooks, self._options = pipeline, pipeline.hooks, pipeline.options(MatchOptions)
        self._database = database
        self._collection = collection
        self._summary = summary
        self._progress = progress
        self._dispatcher, self._running = Dispatcher(executor, collection, self._keep_up), deque[_Batch]()
        self._uncommitted: list[PairRows] = []
        self._last_commit = time.monotonic()

    def start(self, pairs: np.ndarray) -> StartedBatch:
        while len(self._running) > 1:
            self._finish(self._running[0])
        outcomes = _Outcomes(
            pairs, np.full(len(pairs), _STATUSES.index(Status.PRUNED)), np.zeros(len(pairs), int)
        )
        kept = prune(pairs, self._hooks["prune_pairs"], self._collection, self._options)
        self._summary.num_pruned += len(pairs) - len(kept)
        # A mining budget counts the pairs that are matched.
        self._progress.advance(0 if self._collection.is_mining else len(pairs) - len(kept))
        self._keep_up()
        if self._options.dry_run:
            images = self._collection.images
            self._summary.planned_pairs += [(images[a].name, images[b].name) for a, b in pairs[kept].tolist()]
        # A cluster's workers each get a stretch of the order, which should not need all images.
        kept = kept[order_for_cache(pairs[kept], 0 if self._pipeline.client else self._collection.capacity)]
        self._running.append(batch := _Batch(outcomes, None))
        for start in range(0, len(kept), _SLICE_PAIRS):
            if batch.order:
                self._dispatcher.finish(batch.order)
            batch.order = self._start_pairs(kept[start : start + _SLICE_PAIRS], outcomes)
        return StartedBatch(len(kept), partial(self._finish, batch))

    def _finish(self, batch: _Batch) -> list[Outcome]:
        while batch.heard is None:
            first = self._running.popleft()
            if first.order:
                self._dispatcher.finish(first.order)
            self.commit()  # a later batch may repeat a pair
            first.heard = first.outcomes.as_list()
            self._hooks.notify("batch_finished", outcomes=list(first.heard), collection=self._collection)
        return batch.heard

    def _start_pairs(self, rows: np.ndarray, outcomes: _Outcomes) -> Order:
        """Only the pairs that have rows in the database are planned one by one."""
        stored, jobs = self._database.look_up(outcomes.pairs[rows]), {}
        outcomes.statuses[rows] = _STATUSES.index(Status.SKIPPED)
        is_due = np.full(len(rows), not self._options.dry_run)
        for at, pair in enumerate(map(tuple, outcomes.pairs[rows].tolist()) if stored else ()):
            if own := stored.get(pair):
                plan = plan_pair(own, self._database, self._collection, self._options, self._hooks)
                is_due[at] = isinstance(plan, Job)
                if isinstance(plan, Job):
                    jobs[int(rows[at])], plan = plan, outcome_of(own, self._options)
                outcomes.statuses[rows[at]] = _STATUSES.index(plan.status)
                outcomes.num_inliers[rows[at]] = plan.num_inliers
        self._settle(outcomes.statuses[rows[~is_due]])
        due, is_observed = rows[is_due], bool(self._hooks["pair_verified"])

        def to_task(part: np.ndarray) -> Task:
            own = {at: jobs[row] for at, row in enumerate(due[part].tolist()) if row in jobs} if jobs else {}
            return Task(outcomes.pairs[due[part]], own, is_observed)

        return self._dispatcher.start(
            outcomes.pairs[due], to_task, lambda part, finished: self._record(due[part], finished, outcomes)
        )

    def _record(self, rows: np.ndarray, finished: Finished, outcomes: _Outcomes) -> None:
        num_inliers, observed = finished.num_inliers.copy(), [*finished.observed]
        self._uncommitted.append(finished.rows)
        for at, undecided in finished.undecided.items():
            observed.append(result := self._still_pairs().decide(undecided))
            self._uncommitted.append(encode_pairs([result]))
            num_inliers[at] = result.geometry.num_linking_inliers if result.geometry else 0
        is_matched = num_inliers != UNTOUCHED
        matched, num_inliers = rows[is_matched], num_inliers[is_matched]
        outcomes.statuses[matched] = _STATUSES.index(Status.MATCHED)
        outcomes.num_inliers[matched] = num_inliers
        self._summary.num_matched += len(matched)
        self._summary.num_verified += int(np.count_nonzero(num_inliers))
        self._summary.num_inliers += int(num_inliers.sum())
        self._announce(observed)
        self._settle(outcomes.statuses[rows])

    def add(self, results: list[PairResult]) -> None:
        """For the next commit."""
        self._uncommitted += [encode_pairs(results)] if results else []
        self._announce(results)

    def _announce(self, results: list[PairResult]) -> None:
        for image_id1, image_id2, matches, geometry in results if self._hooks["pair_verified"] else ():
            if geometry:
                self._hooks.notify(
                    "pair_verified",
                    image1=self._collection.images[image_id1],
                    image2=self._collection.images[image_id2],
                    matches=self._database.read_matches(image_id1, image_id2) if matches is None else matches,
                    geometry=geometry,
                )

    def _still_pairs(self) -> "StillPairs":
        from colmap_plugins.pipeline.still_pairs import StillPairs

        make = partial(StillPairs, self._database, self._collection, Worker(self._hooks, self._options))
        return self._collection.derive(StillPairs, make)

    def _settle(self, statuses: np.ndarray) -> None:
        counts = dict(zip(_STATUSES, np.bincount(statuses, minlength=len(_STATUSES)).tolist(), strict=True))
        self._summary.num_stored += counts[Status.STORED]
        self._summary.num_skipped += counts[Status.SKIPPED]
        self._progress.advance(len(statuses))

    def _keep_up(self) -> None:
        if time.monotonic() > self._last_commit + _COMMIT_SECONDS:
            self.commit()
        self._pipeline.poll()

    def commit(self) -> None:
        if self._uncommitted:
            try:
                self._database.write_rows(self._uncommitted)
            except DatabaseError:
                self._uncommitted = []  # trying again on the way out would wait for the same lock
                raise
        self._uncommitted, self._last_commit = [], time.monotonic()
