"""Finding out whether keypoints' frames mean what COLMAP's do.

Import scripts store angles in degrees, clockwise or not at all, and COLMAP's matcher never notices. Matches
that are neighbours in both images are right whatever the frames say, so they can put the frames to the test.
"""

import itertools
from collections import defaultdict

import numpy as np

from colmap_plugins.kernels import kernel, lanes
from colmap_plugins.kernels.frame_sense import mirrored, sense_evidence
from colmap_plugins.kernels.frames import (
    FRAME_TOLERANCE,
    AgreementRule,
    describe_match,
    frame_agreement,
    has_frames,
    keypoint_frames,
)
from colmap_plugins.kernels.lanes import NUM_LANES
from colmap_plugins.kernels.sampling import largest_features
from colmap_plugins.types import Collection, DescriptorType, Features

_NUM_PAIRS = 8  # of neighbours by name, which are the likeliest to overlap
_NUM_MATCHES = 80  # beyond the best few, mutual neighbours are mostly wrong
_NUM_FEATURES = 300  # the largest of each image, so that the test takes a few milliseconds
_NEAR_SHARE = 0.12  # of the image's longer side: a few of the matches lie so near, and move alike
_RULE = AgreementRule(FRAME_TOLERANCE, noise=0.0, min_separation1=2.0, min_separation2=0.0)
# A pair overlaps if so many of its matches' neighbours, and this share, are neighbours in both images.
_MIN_NEIGHBORS, _MIN_NEIGHBOR_SHARE = 30, 0.5
_MIN_AGREEING_SHARE = 0.35  # of those; right frames give 0.6 to 1, and angles in degrees under 0.15
_MIN_TRUSTED_SHARE = 0.75  # of the pairs that overlap; one may do so on a pattern that is turned
_MIN_DEVIATIONS = 4.5  # of the evidence for a sense, which chance gives one image in 300,000
_MIN_TURN = 0.5  # the sine of a rotation between two images at which a wrong sense of the angles shows


def _layout_of(features: Features) -> tuple:
    """The same for images whose features probably came from one program."""
    return features.keypoints.shape[1], features.descriptor_kind


def _sense_of(features: Features) -> tuple[float, float]:
    is_sift = features.descriptor_type == DescriptorType.SIFT and features.keypoints.shape[1] > 2
    return sense_evidence(keypoint_frames(features.keypoints)) if is_sift else (0.0, 0.0)


class FrameConventions:
    """How a collection's frames are to be read, and whether they can be relied on."""

    def __init__(self, collection: Collection) -> None:
        image_ids = [image.image_id for image in collection.images.values() if image.num_features]
        rows = np.unique(np.linspace(0, len(image_ids) - 2, _NUM_PAIRS * (len(image_ids) > 1), dtype=int))
        sample, senses = [image_ids[row : row + 2] for row in rows], defaultdict(list)

        def examine(image_id: int) -> tuple[tuple, tuple[float, float]]:
            return _layout_of(features := collection.features(image_id)), features.derive(_sense_of)

        for layout, sense in collection.on_threads(examine, dict.fromkeys(itertools.chain(*sample))):
            senses[layout].append(sense)
        self._mirrored = {layout for layout, own in senses.items() if _sign(*np.sum(own, axis=0)) < 0}
        findings: dict[tuple, list[tuple[bool, bool]]] = defaultdict(list)
        for both in ([*map(collection.features, pair)] for pair in sample):
            if both[0].can_match(both[1]):
                finding = self._test(both)
                for features in both:
                    findings[_layout_of(features)] += [finding] if finding else []
        # COLMAP's extractor writes six columns. Four come from a script, and must prove even their sense.
        self._trusted = {
            layout
            for layout, found in findings.items()
            if sum(agrees for agrees, _ in found) >= _MIN_TRUSTED_SHARE * len(found)
            and (layout[0] == 6 or any(turns for _, turns in found))
        }

    @classmethod
    def of(cls, collection: Collection) -> "FrameConventions":
        return collection.derive("frame conventions", lambda: cls(collection))

    def frames(self, features: Features) -> np.ndarray:
        """(N, 6) keypoints as the CPU's would be. An image that does not show its sense has its layout's."""
        frames, sign = keypoint_frames(features.keypoints), _sign(*features.derive(_sense_of))
        return mirrored(frames) if (sign < 0 if sign else _layout_of(features) in self._mirrored) else frames

    def trusts(self, features: Features) -> bool:
        return features.derive(has_frames) and _layout_of(features) in self._trusted

    def _test(self, both: list[Features]) -> tuple[bool, bool] | None:
        """Whether two images' frames agree, and whether they turn. None unless they overlap."""
        rows = [largest_features(features.keypoints, _NUM_FEATURES) for features in both]
        frames1, frames2 = (both[side].derive(self.frames)[rows[side]] for side in (0, 1))
        reach1, reach2 = (
            _NEAR_SHARE * float(np.ptp(each[:, :2], axis=0).max()) for each in (frames1, frames2)
        )
        indices = _best_matches(
            *(np.asarray(each.descriptors)[at] for each, at in zip(both, rows, strict=True))
        )
        num_near, num_neighbors, num_agreeing, num_turned = _count_neighbors(
            frames1, frames2, indices, reach1, reach2
        )
        if num_neighbors < max(_MIN_NEIGHBORS, _MIN_NEIGHBOR_SHARE * num_near):
            return None
        return num_agreeing >= _MIN_AGREEING_SHARE * num_neighbors, 2 * num_turned > num_agreeing


def _sign(total: float, variance: float) -> float:
    """0 unless the evidence is beyond chance."""
    return np.sign(total) * (total**2 > _MIN_DEVIATIONS**2 * variance)


def _best_matches(*descriptors: np.ndarray) -> np.ndarray:
    """(M, 2): the most similar of the mutual nearest neighbours, by their cosine."""
    floats = [each.astype(np.float32) for each in descriptors]
    first, second = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-30) for each in floats)
    cosines = first @ second.T
    nearest, best = cosines.argmax(axis=1), cosines.max(axis=1)
    rows = np.flatnonzero(best == cosines.max(axis=0)[nearest])
    rows = rows[np.argsort(-best[rows], kind="stable")[:_NUM_MATCHES]]
    return np.c_[rows, nearest[rows]]


@kernel
def _count_neighbors(
    frames1: np.ndarray, frames2: np.ndarray, indices: np.ndarray, reach1: float, reach2: float
) -> tuple[int, int, int, int]:
    """Two matches at a time: near in image 1; near in both; of those, agreeing; and of those, turned."""
    columns = np.empty((8, len(indices) + NUM_LANES), np.float32)
    for k in range(columns.shape[1]):
        for row in range(8):
            is_match = k < len(indices)
            columns[row, k] = (
                describe_match(frames1, indices[k, 0], frames2, indices[k, 1])[row] if is_match else np.nan
            )
    num_near = num_neighbors = num_agreeing = num_turned = 0
    for k in range(len(indices)):
        match = describe_match(frames1, indices[k, 0], frames2, indices[k, 1])
        is_turned = match[6] ** 2 > _MIN_TURN**2 * (match[4] ** 2 + match[6] ** 2)
        for at in range(0, len(indices), NUM_LANES):
            agreement, distance1, distance2 = frame_agreement(columns, at, match, _RULE, True)
            is_apart = lanes.positive_bits(distance1 - _RULE.min_separation1**2)
            near = lanes.positive_bits(reach1**2 - distance1) & is_apart
            neighbors = near & lanes.positive_bits(reach2**2 - distance2)
            agreeing = lanes.count_bits(neighbors & lanes.positive_bits(agreement))
            num_near += lanes.count_bits(near)
            num_neighbors += lanes.count_bits(neighbors)
            num_agreeing += agreeing
            num_turned += agreeing * is_turned
    return num_near, num_neighbors, num_agreeing, num_turned
