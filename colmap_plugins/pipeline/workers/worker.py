"""What happens to a chunk of pairs: match, refine, verify. The same on a thread and on a cluster.

A built-in plugin takes the whole chunk in one call. Any other is called for each pair, on its own hook only.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from colmap_plugins.errors import PluginError
from colmap_plugins.formats.database.rows import PairRows, encode_pairs
from colmap_plugins.kernels.chunks import Chunk, ChunkMatches
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.plugins.calling import Hooks, Implementation
from colmap_plugins.pipeline.plugins.checks import check_geometry, check_matches
from colmap_plugins.types import NO_GEOMETRY, Features, PairResult, TwoViewGeometry

UNTOUCHED = -1  # in place of the inliers of a pair that stays as it is
_PLUGIN_SECONDS = 0.5  # after which finished pairs go back to be committed, and the rest are sent again


class Job(NamedTuple):
    """What to do with a pair. The default is that for one without rows."""

    stored_matches: np.ndarray | None = None  # to verify, unless matching gives new ones
    is_to_match: bool = True
    is_irreplaceable: bool = False  # its rows were imported, and yield only to matches that a plugin finds
    saves_stored: bool = False  # `stored_matches` lie in the geometry alone, which verifying replaces


class Task(NamedTuple):
    pairs: np.ndarray  # (K, 2) image ids
    jobs: Mapping[int, Job]  # by row, where they are not the default
    is_observed: bool = False  # a plugin wants to hear of each verified pair


class Finished(NamedTuple):
    """The first pairs of a task."""

    num_inliers: np.ndarray  # (F,) those that link, or UNTOUCHED
    rows: PairRows
    observed: list[PairResult]
    undecided: dict[int, PairResult]  # by row: those with an `if_overlay`, which are in none of the above
    seconds: float


@dataclasses.dataclass(frozen=True)
class Worker:
    hooks: Hooks
    options: MatchOptions

    def run_task(self, task: Task, load: Callable[[int], Features]) -> Finished:
        """Finishes at least one pair, and all unless some take long one at a time."""
        start = time.monotonic()
        run = _ChunkRun(self.hooks, self.options, Chunk.load(task.pairs, load), task.jobs)
        num_inliers = np.where(run.is_touched, 0, UNTOUCHED)[: run.size]
        is_failed = run.is_failed() & (not task.is_observed)
        results = run.results(np.flatnonzero(run.is_touched[: run.size] & ~is_failed), task.pairs)
        undecided = {}
        for row, result in results.items():
            if geometry := result.geometry:
                num_inliers[row] = geometry.num_linking_inliers
                if geometry.if_overlay:
                    undecided[row] = result
        decided = [result for row, result in results.items() if row not in undecided]
        rows = encode_pairs(decided, task.pairs[: run.size][is_failed])
        return Finished(num_inliers, rows, decided * task.is_observed, undecided, time.monotonic() - start)

    def run_pair(self, features1: Features, features2: Features, job: Job) -> PairResult | None:
        """None if the pair stays as it is."""
        run = _ChunkRun(self.hooks, self.options, Chunk.of_pair(features1, features2), {0: job})
        pairs = np.array([[features1.image.image_id, features2.image.image_id]])
        return run.results(np.flatnonzero(run.is_touched), pairs).get(0)


class _ChunkRun:
    """Making one does the work. Masks are (K,), and only their first `size` rows count."""

    def __init__(self, hooks: Hooks, options: MatchOptions, chunk: Chunk, jobs: Mapping[int, Job]) -> None:
        self._hooks, self._options, self._chunk, self.size = hooks, options, chunk, len(chunk.pairs)
        self._matches, self._geometries = ChunkMatches.none(self.size), dict[int, TwoViewGeometry]()
        self.is_touched = np.zeros(self.size, np.bool_)
        is_due = chunk.by_side(len).min(axis=1) > 0
        is_due[[row for row, job in jobs.items() if not job.is_to_match]] = False
        self._match(is_due)
        self._refine()
        self._is_saved = self.is_touched.copy()  # whether its matches are written
        if jobs:
            self._use_stored(jobs)
        if options.verifies:
            self._verify()
        if options.guided_matching:
            linked = [row for row, geometry in self._geometries.items() if geometry.num_linking_inliers]
            self._geometries |= self._each(
                np.array(sorted(linked), int), lambda row: self._guide(row, self._geometries[row])
            )

    def is_failed(self) -> np.ndarray:
        """(size,) which get empty matches and an empty geometry."""
        return (self._is_saved & (self._matches.counts == 0) & self._options.verifies)[: self.size]

    def results(self, rows: np.ndarray, image_ids: np.ndarray) -> dict[int, PairResult]:
        indices, default = self._matches.indices, NO_GEOMETRY if self._options.verifies else None
        columns = rows, image_ids[rows], self._matches.bounds[rows], self._is_saved[rows]
        return {
            row: PairResult(
                first, second, indices[start:end] if is_saved else None, self._geometries.get(row, default)
            )
            for row, (first, second), (start, end), is_saved in zip(
                *(each.tolist() for each in columns), strict=True
            )
        }

    def _match(self, is_due: np.ndarray) -> None:
        kinds = self._chunk.kinds()
        for matcher in self._hooks["match_features"]:
            if not matcher.in_chunk:
                self.is_touched[self._ask_for_matches(matcher, is_due & ~self.is_touched)] = True
                continue
            for kind in range(1, kinds.max() + 1):
                if len(rows := self._rows(is_due & ~self.is_touched & (kinds == kind))):
                    found = matcher.in_chunk(self._chunk.take(rows), self._options)
                    self._matches, self.is_touched[rows] = self._matches.replace(rows, found), True
        if len(self._rows(is_due & ~self.is_touched & (kinds > 0))):
            raise PluginError("no plugin answered match_features")

    def _refine(self) -> None:
        for refiner in self._hooks["refine_matches"]:
            if not refiner.in_chunk:
                self._ask_for_matches(refiner, self.is_touched)
            elif len(rows := self._rows(self.is_touched)):
                refined = refiner.in_chunk(self._chunk.take(rows), self._matches.take(rows), self._options)
                self._matches = self._matches.replace(rows, refined)
        # COLMAP, too, stores too few matches as none.
        self._matches.bounds[self._matches.counts < self._options.min_num_inliers] = 0

    def _use_stored(self, jobs: Mapping[int, Job]) -> None:
        counts, stored = self._matches.counts, {}
        for row, job in jobs.items():
            if not self.is_touched[row] or (job.is_irreplaceable and not counts[row]):
                self.is_touched[row], self._is_saved[row] = job.stored_matches is not None, False
                if job.stored_matches is not None:
                    stored[row] = check_matches(*self._chunk.both(row), job.stored_matches)
                    self._is_saved[row] = job.saves_stored
        self._matches = self._matches.replace(np.array(list(stored), int), ChunkMatches.join(stored.values()))

    def _verify(self) -> None:
        is_due = self.is_touched & (self._matches.counts >= max(self._options.min_num_inliers, 1))
        for verifier in self._hooks["verify_matches"]:
            if not len(rows := self._rows(is_due)):
                break
            if verifier.in_chunk:
                found = verifier.in_chunk(self._chunk.take(rows), self._matches.take(rows), self._options)
                self._geometries |= self._each(rows, partial(_next_of, found))
            else:
                self._geometries |= self._each(rows, partial(self._call, verifier, check_geometry))
            is_due[list(self._geometries)] = False
        if len(self._rows(is_due)):
            raise PluginError("no plugin answered verify_matches")

    def _guide(self, row: int, geometry: TwoViewGeometry) -> TwoViewGeometry:
        if not geometry.num_linking_inliers:
            return geometry
        features1, features2 = self._chunk.both(row)
        arguments: dict[str, Any] = {"features1": features1, "features2": features2, "options": self._options}
        check = partial(check_matches, features1, features2)
        guided = self._hooks.first("match_guided", check, geometry=geometry, **arguments)
        if_overlay = geometry.if_overlay and self._guide(row, geometry.if_overlay)
        return dataclasses.replace(geometry, inlier_matches=guided.indices, if_overlay=if_overlay)

    def _rows(self, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask[: self.size])

    def _ask_for_matches(self, plugin: Implementation, is_due: np.ndarray) -> np.ndarray:
        """Returns the rows that it answered."""
        found = self._each(self._rows(is_due), partial(self._call, plugin, check_matches))
        rows = np.array(list(found), int)
        self._matches = self._matches.replace(rows, ChunkMatches.join(found.values()))
        return rows

    def _call(self, plugin: Implementation, check: Callable[..., Any], row: int) -> Any:
        features1, features2 = self._chunk.both(row)
        arguments: dict[str, Any] = {"features1": features1, "features2": features2, "options": self._options}
        if plugin.hook != "match_features":
            arguments["matches"] = self._matches.of(row)
        return plugin.call(partial(check, features1, features2), **arguments)

    def _each(self, rows: np.ndarray, call: Callable[[int], Any]) -> dict[int, Any]:
        """The answers that are not None, by row. If they take long, the chunk ends where they stop."""
        deadline, answers = time.monotonic() + _PLUGIN_SECONDS, {}
        for row in rows[rows < self.size].tolist():
            try:
                if (answer := call(row)) is not None:
                    answers[row] = answer
            except PluginError as error:
                names = " and ".join(features.image.name for features in self._chunk.both(row))
                raise PluginError(f"{error} (on {names})") from error.__cause__
            if time.monotonic() > deadline:
                self.size = row + 1
                break
        return answers


def _next_of(answers: Iterator[Any], _row: int) -> Any:
    return next(answers)
