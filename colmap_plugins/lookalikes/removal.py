"""Removing look-alike pairs from a view graph, and from a copy of its database."""

import os
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.lookalikes.detection import Evidence, Lookalike
from colmap_plugins.lookalikes.unfolding import unfold
from colmap_plugins.machine import raise_if_interrupted
from colmap_plugins.mapping.drafting import Drafter
from colmap_plugins.options import MapOptions
from colmap_plugins.outputs import SQLITE_SUFFIXES, check_output, replacing
from colmap_plugins.pycolmap_import import quiet_pycolmap
from colmap_plugins.types import NO_GEOMETRY, PairResult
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
        readable = graph.select_images(each for each in graph.images if len(graph.keypoints(each)))
        with (
            quiet_pycolmap(),
            closing(Drafter(readable, MapOptions(), lambda _: raise_if_interrupted())) as drafter,
        ):
            filtered = unfold(readable, drafter, is_thorough=True) if len(readable) else readable
        summary = write_copy(graph, filtered, output, overwrite=overwrite)
    summary.seconds = time.perf_counter() - start
    return summary


def write_copy(graph: ViewGraph, filtered: ViewGraph, output: Path, *, overwrite: bool) -> RemovalSummary:
    """Copy a graph's database, with an empty geometry for each pair that was filtered out as a look-alike.

    A pair whose inliers have changed is written with those that it has now.
    """
    reasons = {pair: why for pair, why in filtered.reasons.items() if isinstance(why, Lookalike)}
    stored = set(map(tuple, graph.pairs.tolist()))  # and not found by the mapper's deep pass
    reasons = {pair: why for pair, why in reasons.items() if pair in stored}
    gone = graph.select([pair in reasons for pair in map(tuple, graph.pairs.tolist())])
    rows, inliers = {pair: row for row, pair in enumerate(map(tuple, gone.pairs.tolist()))}, gone.inliers()
    summary, results = RemovalSummary(str(graph.database.path), str(output), len(graph)), []
    for pair, (evidence, reason, _) in reasons.items():
        matches = inliers.of(rows[pair])
        summary.removed.append(RemovedPair(*graph.names(pair), len(matches), evidence, reason))
        # A pair without stored matches would be matched again.
        results.append(PairResult(*pair, None if gone.num_matches[rows[pair]] else matches, NO_GEOMETRY))
    thinned = filtered.select(filtered.are_changed())
    results += [
        PairResult(a, b, None, geometry)
        for (a, b), geometry in zip(thinned.pairs.tolist(), thinned.geometries(), strict=True)
    ]
    with replacing(output, overwrite=overwrite) as scratch:
        graph.database.connection.copy_to(scratch)
        with Database(scratch, write=True) as copy:
            copy.write_pairs(results)
            copy.mark_lookalikes(reasons)
        # SQLite would replay an earlier database's log into the new one.
        for suffix in SQLITE_SUFFIXES if overwrite or not output.exists() else ():
            Path(f"{output}{suffix}").unlink(missing_ok=True)
    return summary
