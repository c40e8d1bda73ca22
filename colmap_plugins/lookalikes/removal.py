"""Removing look-alike pairs from a view graph, and from a copy of its database."""

import dataclasses
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.names import natural_key
from colmap_plugins.kernels.cameras import calibration_matrix, is_pinhole
from colmap_plugins.kernels.pairs import ImageRows
from colmap_plugins.kernels.positions import Positions
from colmap_plugins.lookalikes.detection import Evidence, Lookalike, find_lookalikes
from colmap_plugins.outputs import SQLITE_SUFFIXES, check_output, replacing
from colmap_plugins.types import MAPPER_MIN_INLIERS, NO_GEOMETRY, Camera, PairResult
from colmap_plugins.view_graph import ViewGraph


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
    with ViewGraph.open(database) as graph:
        if output.is_dir():
            raise InputError(f"{output} is a folder; name a file for the new database")
        check_output(output, overwrite=overwrite, inputs=[graph.database.path])
        if not len(graph):
            raise InputError(f"{database} has no verified pairs; run `colmap-plugins match` on it first")
        summary = write_copy(graph, without_lookalikes(graph), output, overwrite=overwrite)
    summary.seconds = time.perf_counter() - start
    return summary


def without_lookalikes(graph: ViewGraph) -> ViewGraph:
    """Each reason is a `Lookalike`, the most convincing first. Weak and damaged pairs are not judged."""
    linked = set(graph.pairs.ravel().tolist())
    images = [image for image in graph.images.values() if image.image_id in linked]
    images.sort(key=lambda image: natural_key(image.name))
    keypoints = [graph.keypoints(image.image_id) for image in images]
    ends, inliers = ImageRows(image.image_id for image in images).of(graph.pairs), graph.inliers()
    has_keypoints = np.array([len(each) > 0 for each in keypoints], np.bool_)[ends].all(axis=1)
    judged = np.flatnonzero(has_keypoints & (np.diff(inliers.starts) >= MAPPER_MIN_INLIERS))
    found = find_lookalikes(
        keypoints,
        ends[judged],
        [inliers.of(row) for row in judged.tolist()],
        positions=Positions.of(images).in_metres(ignore_z=True),  # heights from GPS are the least reliable
        calibrations=[_calibration(image.camera) for image in images],
    )
    reasons = {}
    for link, (evidence, reason, culprit) in found.items():
        reason += "" if culprit is None else f", {' '.join(graph.names(graph.pairs[judged[culprit]]))}"
        reasons[tuple(graph.pairs[judged[link]].tolist())] = Lookalike(evidence, reason)
    kept = graph.select(~np.isin(np.arange(len(graph)), judged[list(found)]))
    return dataclasses.replace(kept, reasons={**graph.reasons, **reasons})


def write_copy(graph: ViewGraph, filtered: ViewGraph, output: Path, *, overwrite: bool) -> RemovalSummary:
    """Copy a graph's database, with an empty geometry for each pair that was filtered out as a look-alike."""
    reasons = {pair: why for pair, why in filtered.reasons.items() if isinstance(why, Lookalike)}
    gone = graph.select([pair in reasons for pair in map(tuple, graph.pairs.tolist())])
    rows, inliers = {pair: row for row, pair in enumerate(map(tuple, gone.pairs.tolist()))}, gone.inliers()
    summary, results = RemovalSummary(str(graph.database.path), str(output), len(graph)), []
    for pair, (evidence, reason, _) in reasons.items():
        matches = inliers.of(rows[pair])
        summary.removed.append(RemovedPair(*graph.names(pair), len(matches), evidence, reason))
        # A pair without stored matches would be matched again.
        results.append(PairResult(*pair, None if gone.num_matches[rows[pair]] else matches, NO_GEOMETRY))
    with replacing(output, overwrite=overwrite) as scratch:
        graph.database.connection.copy_to(scratch)
        with Database(scratch, write=True) as copy:
            copy.write_pairs(results)
            copy.mark_lookalikes(reasons)
        # SQLite would replay an earlier database's log into the new one.
        for suffix in SQLITE_SUFFIXES if overwrite or not output.exists() else ():
            Path(f"{output}{suffix}").unlink(missing_ok=True)
    return summary


def _calibration(camera: Camera) -> np.ndarray | None:
    return calibration_matrix(camera) if camera.has_prior_focal_length and is_pinhole(camera) else None
