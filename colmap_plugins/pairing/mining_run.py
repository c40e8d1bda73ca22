"""Mining the pairs of a collection, afresh or for the photos added since the last time."""

import logging
from collections.abc import Generator, Sequence
from functools import partial

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.pairs import ImageRows, stored_inliers
from colmap_plugins.kernels.retrieval.index import RetrievalIndex
from colmap_plugins.options import DEFAULT_BUDGET, MatchOptions
from colmap_plugins.pairing.miner import UNTRIED, Answer, Miner, MinerParts
from colmap_plugins.pairing.priors import collect_hints
from colmap_plugins.pairing.record import load_record, save_record
from colmap_plugins.pairing.weak_links import link_weak_photos
from colmap_plugins.types import Collection, NearMisses, Outcome, StartedBatch, Status

logger = logging.getLogger(__name__)
_MAX_ADDED_SHARE = 0.5  # of the images; beyond it the vocabulary is outdated, and all are mined afresh

Heard = StartedBatch | list[Outcome]  # the second if another scheduler passes the pairs on
Schedule = Generator[np.ndarray, Heard, None]


class MiningRun:
    """Translates between the miner, which numbers images from 0, and the pipeline."""

    def __init__(
        self, collection: Collection, options: MatchOptions, parts: MinerParts = MinerParts()
    ) -> None:
        self.collection, self.options, self.parts = collection, options, parts
        self.rows = ImageRows(collection.images)
        self.image_ids = self.rows.image_ids
        self.budget = options.budget or DEFAULT_BUDGET
        pruning = options.pruner, str(options.pruner_model), options.skip_image_pairs_in_same_frame
        self.settings = repr((float(self.budget), options.seed, pruning, collection.pruners))
        self.stored = stored_inliers(collection)
        self.queries, self.record = None, None
        self.keeps_record = options.query_images is None and not options.dry_run
        if options.query_images is not None:
            self.queries = _find_images(collection, options.query_images)
        elif not options.rematch:
            record = load_record(collection, self.settings, self.stored)
            if record and len(record.signatures) >= (1 - _MAX_ADDED_SHARE) * len(self.image_ids):
                self.record = record
                self.queries = np.flatnonzero(~np.isin(self.image_ids, list(record.signatures)))
        # Pairs without a query are not this run's to change, so knowing them keeps the schedule the same
        # when it is resumed. The other stored pairs answer only when their turn comes.
        query_ids = self.image_ids if self.queries is None else self.image_ids[self.queries]
        self.settled = self.stored[~np.isin(self.stored[:, :2], query_ids).any(axis=1)]
        self.num_pairs = int(min(self.budget, len(self.image_ids) - 1) * len(query_ids))
        self.owed = dict.fromkeys(
            collection.unfinished_pairs(options) if options.query_images is None else ()
        )

    def schedule(self) -> Schedule:
        index, is_complete = None, True
        if self.queries is None or len(self.queries):
            index = RetrievalIndex.of(self.collection, self.options, self.record)
            is_complete = yield from self._mine(index)
        if self.owed:
            _as_started((yield np.array(list(self.owed)))).wait()
        if index and is_complete:
            new_links = link_weak_photos(self.collection, self.options, self.queries)
            if self.keeps_record:  # before those are written, or a run cut short would mine on from them
                stored = np.r_[new_links, stored_inliers(self.collection)]
                stored = stored[np.unique(stored[:, 0] << 32 | stored[:, 1], return_index=True)[1]]
                save_record(self.collection, self.settings, index, stored)

    def _mine(self, index: RetrievalIndex) -> Generator[np.ndarray, Heard, bool]:
        """Returns whether the schedule ran to its end."""
        options = self.options
        miner = Miner(
            index.signatures,
            self.budget,
            hints=collect_hints(list(self.collection.images.values())),
            queries=self.queries,
            min_gap=options.loop_detection_min_index_distance,
            parts=self.parts,
            threads=options.num_threads,
            plans_ahead=True,
            near_misses=self._near_misses,
        )
        miner.remember(self.rows.of(self.settled[:, :2]), self.settled[:, 2])
        batches = miner.mine()
        try:
            pairs = next(batches)
            while True:
                batch = _as_started((yield self.image_ids[pairs]))
                if not options.verifies or (
                    options.dry_run and any(o.status == Status.SKIPPED for o in batch.wait())
                ):
                    logger.warning("Mining stops here: its further pairs depend on how these ones verify.")
                    self._inliers(batch)
                    return False
                pairs = batches.send(Answer(batch.num_kept, partial(self._inliers, batch)))
        except StopIteration:
            return True

    def _near_misses(self) -> np.ndarray:
        misses = self.collection.derive(NearMisses, NearMisses)
        pairs = sorted(misses, key=misses.__getitem__, reverse=True)
        return self.rows.of(np.array(pairs, np.int64).reshape(-1, 2))

    def _inliers(self, batch: StartedBatch) -> np.ndarray:
        """Waits for the batch, whose pairs are then no longer owed."""
        outcomes, answered = batch.wait(), (Status.MATCHED, Status.STORED)
        for outcome in outcomes if self.owed else ():
            self.owed.pop(outcome[:2], None)
        return np.array([each.num_inliers if each.status in answered else UNTRIED for each in outcomes])


def _as_started(heard: Heard) -> StartedBatch:
    if isinstance(heard, StartedBatch):
        return heard
    return StartedBatch(sum(outcome.status != Status.PRUNED for outcome in heard), heard.copy)


def _find_images(collection: Collection, names: Sequence[str]) -> np.ndarray:
    rows = {image.name: row for row, image in enumerate(collection.images.values())}
    for name in names:
        if name not in rows:
            raise InputError(f"the query image {name!r} is not in {collection.path}")
    return np.unique(np.array([rows[name] for name in names], np.int64))
