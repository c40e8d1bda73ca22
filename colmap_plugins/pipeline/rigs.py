"""Verifying the stored matches again, two rig frames at a time."""

import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

import numpy as np

from colmap_plugins.errors import DamagedPairError, UnusableImageError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.images import Rig
from colmap_plugins.options import MatchOptions
from colmap_plugins.types import Config, Pair, PairResult
from colmap_plugins.verification.rigs import RigPair, RigView, estimate_rig_geometries

logger = logging.getLogger(__name__)
_GROUPS_PER_THREAD = 16  # read and committed together: enough to even out the threads' shares

Poses = dict[int, np.ndarray]  # camera from rig, by image id


def verify_rigs(database: Database, options: MatchOptions, pool: ThreadPoolExecutor) -> None:
    """Replace the geometries of frames that share several matched image pairs, by one pose of their rigs."""
    rigs = database.read_rigs()
    if not any(len(rig) > 1 for rig in rigs.values()):
        logger.warning("%s has no rig of several cameras, so rig verification has no effect.", database.path)
        return
    poses = _poses_on_rigs(database, rigs)
    groups = _group_by_frames(database, poses)
    estimate = partial(estimate_rig_geometries, options=options)
    step, num_verified = _GROUPS_PER_THREAD * options.num_threads, 0
    for start in range(0, len(groups), step):
        chunk = [_read_pairs(database, poses, group) for group in groups[start : start + step]]
        chunk = [pairs for pairs in chunk if len(pairs) > 1]
        results = []
        for pairs, found in zip(chunk, pool.map(estimate, ([*p.values()] for p in chunk)), strict=True):
            if found is not None:
                results += [PairResult(*ids, None, each) for ids, each in zip(pairs, found, strict=True)]
                num_verified += 1
        database.write_pairs(results)
    logger.info("Rig verification found poses for %d of %d pairs of frames.", num_verified, len(groups))


def _poses_on_rigs(database: Database, rigs: dict[int, Rig]) -> Poses:
    poses = {
        image_id: pose
        for image_id, image in database.images.items()
        if image.rig_id in rigs and (pose := rigs[image.rig_id].get(image.camera.camera_id)) is not None
    }
    if num_unknown := len(database.images) - len(poses):
        logger.warning("Rig verification leaves out %d images whose pose on a rig is unknown.", num_unknown)
    return poses


def _group_by_frames(database: Database, poses: Poses) -> list[list[Pair]]:
    """The matched image pairs of each pair of frames that has several."""
    groups, lookalikes = defaultdict(list), database.marked_lookalikes()
    for pair in database.stored_pairs("matches", min_rows=1):
        if {*pair[:2]} <= poses.keys() and pair.config != Config.WATERMARK and pair[:2] not in lookalikes:
            groups[frozenset(database.images[image_id].frame_id for image_id in pair[:2])].append(pair[:2])
    return [group for group in groups.values() if len(group) > 1]


def _read_pairs(database: Database, poses: Poses, group: list[Pair]) -> dict[Pair, RigPair]:
    first_frame = database.images[group[0][0]].frame_id
    read_features = cache(partial(database.read_features, with_descriptors=False))
    pairs = {}
    for ids in group:
        with suppress(DamagedPairError, UnusableImageError):  # the pair keeps its geometry
            matches = database.read_matches(*ids)
            assert matches is not None
            view1, view2 = (
                RigView(database.images[i].camera, poses[i], read_features(i).keypoints[indices, :2])
                for i, indices in zip(ids, matches.T, strict=True)
            )
            pairs[ids] = RigPair((view1, view2), matches, database.images[ids[0]].frame_id != first_frame)
    return pairs
