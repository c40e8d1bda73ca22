"""The built-in schedulers. Each imports only what its pairs need, since imports outlast a small run."""

import dataclasses
import os
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.lists import pairs_from_names, read_pair_list
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.pairs import distinct_pairs
from colmap_plugins.options import MatchOptions
from colmap_plugins.pairing.fixed import (
    exhaustive_schedule,
    sequential_pairs,
    spatial_pairs,
    transitive_batches,
    warn_of_unpadded_numbers,
)
from colmap_plugins.pairing.weak_links import link_weak_photos
from colmap_plugins.types import Collection, CountedSchedule, Outcome

_BATCH_PAIRS = 100_000  # bounds the outcomes in memory; threads idle only briefly between batches
_MAX_IMAGES_FOR_ALL_PAIRS = 100  # up to which mining would save little


def _mines(num_images: int, options: MatchOptions) -> bool:
    if not isinstance(options.pairs, str) or options.pairs != "auto":
        return isinstance(options.pairs, str) and options.pairs == "mined"
    if options.budget is not None or options.query_images is not None:
        return options.query_images is not None or 2 * (options.budget or 0) < num_images - 1
    return num_images > _MAX_IMAGES_FOR_ALL_PAIRS and options.verifies


class MinedPairs:
    @hookimpl
    def schedule_pairs(self, collection: Collection, options: MatchOptions) -> CountedSchedule | None:
        if not _mines(len(collection.images), options):
            return None
        from colmap_plugins.pairing.mining_run import MiningRun

        run = MiningRun(collection, options)
        return CountedSchedule(run.schedule(), run.num_pairs)


class FixedPairs:
    """COLMAP's kinds of pairs, and listed ones."""

    @hookimpl
    def schedule_pairs(self, collection: Collection, options: MatchOptions) -> Iterable[np.ndarray] | None:
        images = list(collection.images.values())
        match options.pairs:
            case str("mined"):
                return None
            case str("auto" | "exhaustive"):
                return _with_deep_pass(exhaustive_schedule(collection, options), collection, options)
            case str("transitive"):
                return transitive_batches(collection, options.transitive_num_iterations)
            case str("spatial"):
                return _in_batches(spatial_pairs(images, options))
            case str("sequential"):
                warn_of_unpadded_numbers([image.name for image in images])
                batches = _in_batches(sequential_pairs(images, options))
                return (
                    _with_loop_detection(batches, collection, options) if options.loop_detection else batches
                )
            case str("matched"):
                return _in_batches(np.fromiter(collection.matched_pairs(), (np.int64, 2)))
            case str() | os.PathLike() as path:
                return _in_batches(read_pair_list(path, collection.images))
            case Iterable() as names:
                return _in_batches(pairs_from_names(names, collection.images))
        raise InputError(f"pairs must be a name, a path or pairs of image names, not {options.pairs!r}")


def _with_deep_pass(
    ordinary: CountedSchedule, collection: Collection, options: MatchOptions
) -> CountedSchedule:
    def schedule() -> Iterator[np.ndarray]:
        yield from ordinary
        link_weak_photos(collection, options)

    return CountedSchedule(schedule(), ordinary.num_pairs)


def _with_loop_detection(
    batches: list[np.ndarray], collection: Collection, options: MatchOptions
) -> CountedSchedule:
    """The batches, and then mined pairs for every few images."""
    queries = [image.name for image in collection.images.values()][:: options.loop_detection_period]
    budget = options.loop_detection_num_images
    mining = dataclasses.replace(options, pairs="mined", query_images=queries, budget=budget)

    def schedule() -> Generator[np.ndarray, list[Outcome], None]:
        for batch in batches:  # noqa: UP028  a list cannot be sent the outcomes
            yield batch
        yield from MinedPairs().schedule_pairs(collection, mining) or ()

    num_loop_pairs = len(queries) * min(budget, len(collection.images) - 1)
    return CountedSchedule(schedule(), sum(map(len, batches)) + num_loop_pairs)


def _in_batches(pairs: np.ndarray) -> list[np.ndarray]:
    pairs = distinct_pairs(pairs)
    return [pairs[start : start + _BATCH_PAIRS] for start in range(0, len(pairs), _BATCH_PAIRS)]
