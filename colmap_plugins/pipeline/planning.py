"""What a run does with a pair, given the options, the pruners and the rows that it already has."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import cast

import numpy as np

from colmap_plugins.errors import DamagedPairError
from colmap_plugins.formats.database import Database, StoredPair
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.plugins.calling import Hooks, Implementation
from colmap_plugins.pipeline.plugins.checks import check_mask
from colmap_plugins.pipeline.workers.worker import Job
from colmap_plugins.types import Collection, Outcome, Status, TwoViewGeometry

logger = logging.getLogger(__name__)


def needs_descriptors(hooks: Hooks) -> bool:
    """The built-in matcher does; a user's may read the photos themselves."""
    return hooks.are_trusted("match_features")


def allows_deep_pass(hooks: Hooks, options: MatchOptions) -> bool:
    """Not where the user has named the pairs, bounded the matches, or replaced what finds them."""
    return (
        options.deep_pass
        and isinstance(options.pairs, str)
        and options.pairs in ("auto", "exhaustive", "mined")
        and options.refiner in ("auto", "rrwm")
        and options.max_ratio is None
        and options.verifies
        and not options.dry_run
        and hooks.are_trusted("schedule_pairs", "match_features")
        and {"matcher", "refiner"} <= {plugin.name for plugin in hooks.plugins if plugin.is_builtin}
    )


def prune(
    pairs: np.ndarray, pruners: Iterable[Implementation], collection: Collection, options: MatchOptions
) -> np.ndarray:
    """The rows of (K, 2) image ids that stay."""
    rows = np.arange(len(pairs))
    if options.skip_image_pairs_in_same_frame:
        frames = [[collection.images[i].frame_id for i in pair] for pair in pairs.tolist()]
        rows = np.flatnonzero([first is None or first != second for first, second in frames])
    for pruner in pruners:
        if len(rows):
            check = partial(check_mask, length=len(rows))
            keep = pruner.call(check, pairs=pairs[rows], collection=collection, options=options)
            rows = rows if keep is None else rows[keep]
    return rows


def outcome_of(stored: StoredPair, options: MatchOptions) -> Outcome:
    """Of a pair that is left as it is."""
    has_rows = stored.num_matches is not None or stored.has_only_inliers
    if has_rows and (stored.is_verified or not options.verifies):
        return Outcome(*stored[:2], Status.STORED, stored.num_linking_inliers)
    return Outcome(*stored[:2], Status.SKIPPED)


def plan_pair(
    stored: StoredPair,
    database: Database,
    collection: Collection,
    options: MatchOptions,
    hooks: Hooks,
) -> Job | Outcome:
    """A job, or the pair's outcome if there is nothing to do. Imported matches yield only to `rematch`."""
    image_id1, image_id2, num_matches, num_inliers, _ = stored
    has_matches, unchanged = num_matches is not None, outcome_of(stored, options)
    if options.dry_run or (unchanged.status == Status.STORED and not (options.rematch or options.reverify)):
        return unchanged
    features1, features2 = collection.features(image_id1), collection.features(image_id2)
    if not (len(features1) and len(features2)):
        return unchanged
    is_due = options.rematch or not (has_matches or num_inliers)
    if is_due and features1.can_match(features2):
        return Job()
    to_verify = None
    try:
        if options.verifies and stored.has_unverified_inliers:  # the user's program chose these
            to_verify = cast(TwoViewGeometry, database.read_geometry(image_id1, image_id2)).inlier_matches
        elif options.verifies and has_matches and not stored.has_only_inliers:
            to_verify = database.read_matches(image_id1, image_id2)
    except DamagedPairError as error:
        logger.warning("%s. It is skipped.", error)
        return Outcome(image_id1, image_id2, Status.SKIPPED)
    asks_plugin = is_due and not needs_descriptors(hooks)
    if not asks_plugin and to_verify is None:
        return unchanged
    holds_imports = bool(num_matches or num_inliers)
    return Job(to_verify, asks_plugin, holds_imports, saves_stored=stored.has_only_inliers)
