"""The built-in pruner."""

from typing import Any

import numpy as np

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Collection, Demand, Outcome


class Pruner:
    @hookimpl
    def start_run(self, collection: Collection, options: MatchOptions) -> None:
        self._screening = None
        if options.pruner == "learned" or options.pruner_model is not None:
            self._screening = _screening(collection, options, screens_all=True)
            collection.demands.add(Demand.FAIR_SAMPLES)

    @hookimpl
    def prune_pairs(
        self, pairs: np.ndarray, collection: Collection, options: MatchOptions
    ) -> np.ndarray | None:
        # Unasked, it screens only the miner's guesses: whoever else names a pair wants it matched.
        if self._screening is None and options.pruner == "auto" and collection.is_mining:
            self._screening = _screening(collection, options, screens_all=False)
        return self._screening.screen(pairs) if self._screening else None

    @hookimpl
    def batch_finished(self, outcomes: list[Outcome]) -> None:
        if self._screening:
            self._screening.learn(outcomes)

    def close(self) -> None:
        self._screening = None


def _screening(collection: Collection, options: MatchOptions, *, screens_all: bool) -> Any:
    from colmap_plugins.similarity.screening import Screening  # which a small run would wait for

    return Screening(collection, options, screens_all)
