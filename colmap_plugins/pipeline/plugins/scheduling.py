"""Drawing checked batches from whichever plugin schedules the pairs."""

from collections.abc import Generator, Sized

import numpy as np

from colmap_plugins.errors import PluginError
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.plugins.checks import check_batch
from colmap_plugins.pipeline.plugins.loading import MINER
from colmap_plugins.types import Collection, CountedSchedule, Outcome, StartedBatch


class Scheduler:
    def __init__(self, hooks: Hooks, collection: Collection, options: MatchOptions) -> None:
        for source in hooks["schedule_pairs"]:
            if (schedule := source.call(collection=collection, options=options)) is not None:
                break
        else:
            raise PluginError("no plugin answered schedule_pairs")
        self._source, self._images = source, collection.images
        # A wrapper may add pairs of its own.
        self.is_mining = source.is_trusted and source.plugin == MINER
        with self._source.blame():
            self._batches = iter(schedule)
        self.num_pairs = schedule.num_pairs if isinstance(schedule, CountedSchedule) else None
        if isinstance(schedule, list | tuple):
            self.num_pairs = sum(len(batch) for batch in schedule if isinstance(batch, Sized))

    def next_batch(self, last: StartedBatch | None) -> np.ndarray | None:
        """Tell the plugin of the last batch, for which all but MatchMiner wait. None ends the schedule."""
        outcomes: StartedBatch | list[Outcome] | None = last if self.is_mining or not last else last.wait()
        with self._source.blame():
            try:
                batch = (
                    self._batches.send(outcomes)
                    if isinstance(self._batches, Generator)
                    else next(self._batches)
                )
            except StopIteration:
                return None
            return check_batch(batch, self._images)
