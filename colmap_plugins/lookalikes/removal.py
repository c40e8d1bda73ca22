"""Copying a database without its look-alike pairs."""

import logging
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from colmap_plugins.database import Database
from colmap_plugins.errors import DamagedPairError, InputError, UnusableImageError
from colmap_plugins.lookalikes.detection import find_lookalikes
from colmap_plugins.lookalikes.evidence import Evidence
from colmap_plugins.outputs import SQLITE_SUFFIXES, check_output, replacing
from colmap_plugins.scene.cameras import calibration_matrix, is_pinhole
from colmap_plugins.scene.names import capture_order
from colmap_plugins.scene.positions import Positions
from colmap_plugins.types import MAPPER_MIN_INLIERS, NO_GEOMETRY, Camera, PairResult

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemovedPair:
    name1: str
    name2: str
    num_inliers: int
    evidence: Evidence
    reason: str

    def __str__(self) -> str:
        return f"{self.name1} {self.name2} ({self.num_inliers:,} inliers): {self.reason}"


@dataclass
class RemovalSummary:
    database: str
    output: str
    num_pairs: int = 0  # verified pairs that were judged
    removed: list[RemovedPair] = field(default_factory=list)  # the most convincing look-alikes first
    seconds: float = 0.0

    def __str__(self) -> str:
        counts = Counter(pair.evidence for pair in self.removed).most_common()
        causes = f" ({', '.join(f'{evidence}: {count:,}' for evidence, count in counts)})" if counts else ""
        return (
            f"Removed {len(self.removed):,} of {self.num_pairs:,} verified pairs as look-alikes{causes} "
            f"in {self.seconds:.1f} s. Wrote {self.output}."
        )


def remove_lookalikes(
    database: str | os.PathLike, output: str | os.PathLike, *, overwrite: bool = False
) -> RemovalSummary:
    """Copy a matched database to `output`, with an empty geometry for each pair of look-alikes.

    The input is only read. Removed pairs keep their matches, so only `reverify` and `rematch` restore
    them.
    """
    start, output = time.perf_counter(), Path(os.fsdecode(output))
    with Database(database) as source:
        if output.is_dir():
            raise InputError(f"{output} is a folder; name a file for the new database")
        check_output(output, overwrite=overwrite, inputs=[source.path])
        summary = RemovalSummary(str(source.path), str(output))
        results = _find(source, summary)
        with replacing(output, overwrite=overwrite) as scratch:
            source.connection.copy_to(scratch)
            with Database(scratch, write=True) as copy:
                copy.write_pairs(results)
                copy.mark_lookalikes(result[:2] for result in results)
            # SQLite would replay an earlier database's log into the new one.
            for suffix in SQLITE_SUFFIXES if overwrite or not output.exists() else ():
                Path(f"{output}{suffix}").unlink(missing_ok=True)
    summary.seconds = time.perf_counter() - start
    return summary


def _find(source: Database, summary: RemovalSummary) -> list[PairResult]:
    """Fill in the summary, and return the rows that remove its pairs."""
    stored = [pair for pair in source.stored_pairs(min_rows=MAPPER_MIN_INLIERS) if pair.is_linked]
    if not stored:
        raise InputError(f"{source.path} has no verified pairs; run `colmap-plugins match` on it first")
    linked = {image_id for pair in stored for image_id in pair[:2]}
    by_name = {image.name: image for image in source.images.values() if image.image_id in linked}
    images, keypoints = [], []
    for image in map(by_name.__getitem__, capture_order(by_name)):
        try:
            keypoints.append(source.read_features(image.image_id, with_descriptors=False).keypoints)
            images.append(image)
        except UnusableImageError as error:
            logger.warning("%s; its pairs are left as they are", error)
    rows = {image.image_id: row for row, image in enumerate(images)}
    pairs, inliers = [], []
    for pair in stored:
        try:
            if {*pair[:2]} <= rows.keys() and (geometry := source.read_geometry(*pair[:2])):
                inliers.append(geometry.inlier_matches)
                pairs.append(pair)
        except DamagedPairError as error:
            logger.warning("%s; it is left as it is", error)
    found = find_lookalikes(
        keypoints,
        np.array([(rows[pair.image_id1], rows[pair.image_id2]) for pair in pairs]),
        inliers,
        positions=Positions.of(images).in_metres(ignore_z=True),  # heights from GPS are the least reliable
        calibrations=[_calibration(image.camera) for image in images],
    )
    names = [(source.images[pair.image_id1].name, source.images[pair.image_id2].name) for pair in pairs]
    summary.num_pairs = len(pairs)
    results = []
    for link, (evidence, reason, culprit) in found.items():
        reason += "" if culprit is None else f", {' '.join(names[culprit])}"
        summary.removed.append(RemovedPair(*names[link], len(inliers[link]), evidence, reason))
        # A pair without stored matches would be matched again.
        matches = None if pairs[link].num_matches else inliers[link]
        results.append(PairResult(*pairs[link][:2], matches, NO_GEOMETRY))
    return results


def _calibration(camera: Camera) -> np.ndarray | None:
    return calibration_matrix(camera) if camera.has_prior_focal_length and is_pinhole(camera) else None
