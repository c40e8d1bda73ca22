"""The matching stage: schedule, prune, match, refine, verify, write."""

import os
import time
from contextlib import closing
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from colmap_plugins.errors import DatabaseError
from colmap_plugins.formats.database import Database
from colmap_plugins.kernels.compiling import announcing_compilation
from colmap_plugins.kernels.pairs import ImageRows, merge_components
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.batches import Batches
from colmap_plugins.pipeline.collection import DatabaseCollection
from colmap_plugins.pipeline.deep_tries import NewLinks
from colmap_plugins.pipeline.pipeline import Cancelled, Pipeline
from colmap_plugins.pipeline.planning import allows_deep_pass, needs_descriptors
from colmap_plugins.pipeline.plugins.scheduling import Scheduler
from colmap_plugins.pipeline.workers.memory import cache_limit
from colmap_plugins.pipeline.workers.worker import Worker
from colmap_plugins.summaries import Summary
from colmap_plugins.types import Demand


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
            threads=self.options.num_threads,
            poll=self._poll,  # retrieval and pruning read images for a long time
        )
        self.summary = Summary(str(database.path), len(database.images), plugins=pipeline.users_plugins)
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
        if needs_descriptors(self.hooks) and not any(
            map(database.has_rows, ("matches", "two_view_geometries"))
        ):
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
        with (
            self.pipeline.progress("Matching", scheduler.num_pairs, "pairs") as progress,
            closing(self.pipeline.executor(Worker(self.hooks, self.options))) as executor,
        ):
            batches = Batches(self.pipeline, self.database, self.collection, executor, self.summary, progress)
            last, links = None, NewLinks(self.hooks, self.options, self.collection, self.database)
            self.collection.try_deeply = links if allows_deep_pass(self.hooks, self.options) else None
            try:
                while (pairs := scheduler.next_batch(last)) is not None:
                    last = batches.start(pairs)
                self._count_stored()
                self.summary.num_deep_tries, self.summary.num_deep_links = links.num_tried, len(links.found)
                batches.add(links.found)
            finally:
                batches.commit()

    def _poll(self) -> None:
        if self.is_matching:
            self.pipeline.poll()

    def _count_stored(self) -> None:
        if self.collection.is_mining and not self.options.dry_run:  # it need not revisit finished pairs
            self.summary.num_stored = max(self.database.count_geometries() - self.summary.num_matched, 0)

    def summarize_graph(self) -> None:
        images = self.collection.images
        groups: dict[int, list[str]] = {}
        labels = merge_components(np.arange(len(images)), ImageRows(images).of(self.collection.links()))
        for label, image in zip(labels.tolist(), images.values(), strict=True):
            groups.setdefault(label, []).append(image.name)
        self.summary.components = sorted((g for g in groups.values() if len(g) > 1), key=len, reverse=True)
        self.summary.isolated_images = [group[0] for group in groups.values() if len(group) == 1]
        self.summary.unusable_images = {
            image.name: why for i, image in images.items() if (why := self.collection.unusable.get(i))
        }
