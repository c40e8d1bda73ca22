"""Deciding the pairs whose inliers stand still, by matching a few pairs of the images around them."""

import dataclasses
from functools import partial

import numpy as np

from colmap_plugins.errors import DamagedPairError
from colmap_plugins.formats.database import Database
from colmap_plugins.pipeline.workers.worker import Job, Worker
from colmap_plugins.types import Collection, Features, PairResult, TwoViewGeometry
from colmap_plugins.verification.backdrops import Backdrop, Witness, as_witness

_BLOCK = 32  # images in name order that share their witnesses; another session may have another backdrop
# In name order. The object must have turned enough to move, and not so far that it no longer matches.
_OFFSETS = (1, 2, 3, 5, 8, 13, 21)
_PAIRS_PER_OFFSET = 10  # spread over the block, which bounds the extra matching to 70 pairs
_MOVING_SHARE = 0.8  # of one offset's pairs; if so many move with no overlay, the camera does, and we stop
_DUPLICATE_SHARE = 0.9  # of both images' features; a pair with so many inliers leaves nothing that changed


class StillPairs:
    """Its witnesses are fixed by the images' names, so no verdict depends on the order of the pairs."""

    def __init__(self, database: Database, collection: Collection, worker: Worker) -> None:
        self._database, self._collection = database, collection
        self._worker = Worker(worker.hooks, dataclasses.replace(worker.options, guided_matching=False))
        self._image_ids = [image_id for image_id, image in collection.images.items() if image.num_features]
        self._rows = {image_id: row for row, image_id in enumerate(self._image_ids)}

    def decide(self, result: PairResult) -> PairResult:
        if (geometry := result.geometry) is None or (if_overlay := geometry.if_overlay) is None:
            return result
        both = [self._collection.features(image_id) for image_id in result[:2]]
        is_overlay = len(geometry.inlier_matches) < _DUPLICATE_SHARE * max(map(len, both)) and any(
            features.derive(self._backdrop).explains(matched)
            for features, matched in zip(both, geometry.inlier_matches.T, strict=True)
        )
        return result._replace(
            geometry=if_overlay if is_overlay else dataclasses.replace(geometry, if_overlay=None)
        )

    def _backdrop(self, features: Features) -> Backdrop:
        start = max(min(self._rows[features.image.image_id] // _BLOCK * _BLOCK, len(self._rows) - _BLOCK), 0)
        return Backdrop(
            features, self._collection.derive(("witnesses", start), partial(self._witnesses, start))
        )

    def _witnesses(self, start: int) -> list[Witness]:
        block = self._image_ids[start : start + _BLOCK]
        witnesses: list[Witness] = []
        for offset in (offset for offset in _OFFSETS if offset < len(block)):
            rows = np.unique(np.linspace(0, len(block) - offset - 1, _PAIRS_PER_OFFSET, dtype=int))
            pairs = [
                pair for row in rows if (pair := self._match(*sorted((block[row], block[row + offset]))))
            ]
            witnesses += [witness for pair in pairs if (witness := as_witness(*pair))]
            num_moving = sum(bool(each.num_linking_inliers and not each.if_overlay) for *_, each in pairs)
            if not witnesses and num_moving >= _MOVING_SHARE * len(rows):
                break
        return witnesses

    def _match(
        self, image_id1: int, image_id2: int
    ) -> tuple[Features, Features, np.ndarray, TwoViewGeometry] | None:
        """A pair's features, matches and geometry, none of which is stored."""
        both = self._collection.features(image_id1), self._collection.features(image_id2)
        try:
            stored = None if both[0].can_match(both[1]) else self._database.read_matches(image_id1, image_id2)
        except DamagedPairError:
            return None
        if not all(map(len, both)) or not (
            result := self._worker.run_pair(*both, Job(stored, stored is None))
        ):
            return None
        matches = stored if result.matches is None else result.matches
        return None if matches is None or result.geometry is None else (*both, matches, result.geometry)
