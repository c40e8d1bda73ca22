"""The built-in pruner."""

import numpy as np

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Collection, Outcome


class Pruner:
    @hookimpl
    def start_run(self, collection: Collection, options: MatchOptions) -> None:
        self._screening = None
        if options.prunes_every_pair or (options.pruner == "auto" and options.mines(len(collection.images))):
            from colmap_plugins.similarity.screening import Screening

            self._screening = Screening(collection, options)

    @hookimpl
    def prune_pairs(self, pairs: np.ndarray) -> np.ndarray | None:
        return self._screening.screen(pairs) if self._screening else None

    @hookimpl
    def batch_finished(self, outcomes: list[Outcome]) -> None:
        if self._screening:
            self._screening.learn(outcomes)
