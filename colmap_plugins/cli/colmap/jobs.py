"""What the matcher commands do beyond one call of `match`."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database, StoredPair
from colmap_plugins.formats.lists import read_image_list
from colmap_plugins.formats.match_list import read_match_list
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.matching import match
from colmap_plugins.summaries import Summary
from colmap_plugins.types import Config, PairResult, TwoViewGeometry

logger = logging.getLogger(__name__)


def match_pairs(database: str, *, query_list: str | None = None, **arguments: Any) -> Summary:
    if query_list:
        with Database(database) as opened:
            names = [image.name for image in opened.images.values()]
        arguments = {"query_images": read_image_list(query_list, names)} | arguments
    return match(database, **arguments)


def verify_stored(database: str, **arguments: Any) -> Summary:
    """Verify the stored matches that have no inliers yet: also failed ones, but no removed look-alikes."""
    if arguments.get("reverify") or arguments.get("rematch"):
        return match(database, pairs="matched", **arguments)
    with Database(database) as opened:
        matched, lookalikes = list(opened.stored_pairs("matches", min_rows=1)), opened.marked_lookalikes()
        matched += [pair for pair in opened.stored_pairs(min_rows=1) if pair.has_only_inliers]
        due = (pair for pair in matched if not pair.num_inliers or pair.has_unverified_inliers)
        pairs = [_names(opened, pair) for pair in due if pair[:2] not in lookalikes]
    arguments["reverify"] = True
    summary = match(database, pairs=pairs, **arguments)
    summary.num_stored += len(matched) - len(pairs)
    return summary


def import_list(database: str, path: str, kind: str, **arguments: Any) -> Summary:
    """Match the pairs of a list, verify its `raw` matches, or store its `inliers` unverified."""
    if kind == "pairs":
        return match(database, pairs=Path(path), **arguments)
    if kind not in ("raw", "inliers"):
        raise InputError(f"--match_type must be pairs, raw or inliers, not {kind!r}")
    start = time.monotonic()
    options = MatchOptions.create(
        **{name: arguments[name] for name in arguments if hasattr(MatchOptions, name)}
    )
    with Database(database, write=not options.dry_run, lock_timeout=options.lock_timeout) as opened:
        listed = read_match_list(path, opened.images)
        pairs = [_names(opened, pair) for pair in listed]
        is_kept = _holds_matches if kind == "raw" else _holds_inliers
        stored = {} if options.rematch else opened.look_up(np.array([*listed], np.int64).reshape(-1, 2))
        new = {pair: matches for pair, matches in listed.items() if not is_kept(stored.get(pair))}
        if len(new) < len(listed):
            logger.warning(
                "%d listed pairs keep what is already stored; --rematch replaces it.", len(listed) - len(new)
            )
        if not options.dry_run:
            to_result = _raw_result if kind == "raw" else _inlier_result
            opened.write_pairs([to_result(opened, pair, matches) for pair, matches in new.items()])
        summary = Summary(str(opened.path), len(opened.images))
    if options.dry_run:
        summary.planned_pairs = pairs
    elif kind == "raw":
        arguments["rematch"] = False  # it has replaced the matches already
        return match(database, pairs=pairs, **arguments)
    else:
        summary.num_matched, summary.num_verified = len(new), sum(map(bool, map(len, new.values())))
        summary.num_inliers, summary.seconds = sum(map(len, new.values())), time.monotonic() - start
    return summary


def _names(database: Database, pair: tuple) -> tuple[str, str]:
    return database.images[pair[0]].name, database.images[pair[1]].name


def _holds_inliers(stored: StoredPair | None) -> bool:
    return bool(stored and stored.num_inliers)


def _holds_matches(stored: StoredPair | None) -> bool:
    return bool(stored and (stored.num_matches or stored.num_inliers))


def _raw_result(_: Database, pair: tuple[int, int], matches: np.ndarray) -> PairResult:
    return PairResult(*pair, matches, None)


def _inlier_result(database: Database, pair: tuple[int, int], matches: np.ndarray) -> PairResult:
    is_calibrated = all(database.images[image_id].camera.has_prior_focal_length for image_id in pair)
    config = Config.CALIBRATED if is_calibrated else Config.UNCALIBRATED
    return PairResult(*pair, None, TwoViewGeometry(config, matches))
