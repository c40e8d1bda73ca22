"""What a run does with a pair, given the rows that it already has."""

import logging

from colmap_plugins.database import Database, StoredPair
from colmap_plugins.errors import DamagedPairError
from colmap_plugins.execution.worker import Job
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Collection, Outcome, Status

logger = logging.getLogger(__name__)


def plan_pair(
    stored: StoredPair,
    database: Database,
    collection: Collection,
    options: MatchOptions,
    needs_descriptors: bool,
) -> Job | Outcome:
    """A job, or the pair's outcome if there is nothing to do. Imported matches yield only to `rematch`."""
    image_id1, image_id2, num_matches, num_inliers, _ = stored
    has_matches = num_matches is not None
    has_only_inliers = bool(num_inliers) and not num_matches  # imported, and impossible to verify again
    is_finished = has_only_inliers or (has_matches and (num_inliers is not None or not options.verifies))
    skipped = Outcome(image_id1, image_id2, Status.SKIPPED)
    unchanged = (
        Outcome(image_id1, image_id2, Status.STORED, stored.num_linking_inliers) if is_finished else skipped
    )
    if options.dry_run or (is_finished and not (options.rematch or options.reverify)):
        return unchanged
    features1, features2 = collection.features(image_id1), collection.features(image_id2)
    if not (len(features1) and len(features2)):
        return unchanged
    can_match = features1.can_match(features2) or not needs_descriptors
    if can_match and (options.rematch or not (has_matches or is_finished)):
        return Job(image_id1, image_id2)
    if not has_matches or has_only_inliers or not options.verifies:
        return unchanged
    try:
        return Job(image_id1, image_id2, database.read_matches(image_id1, image_id2))
    except DamagedPairError as error:
        logger.warning("%s. It is skipped.", error)
        return skipped
