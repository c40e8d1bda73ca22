"""What happens to one pair: match, refine, verify. The same on a thread and on a cluster."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.plugins.checks import check_geometry, check_matches
from colmap_plugins.types import NO_GEOMETRY, NO_MATCHES, Features, Matches, PairResult, TwoViewGeometry

_CHUNK_SECONDS = 0.5  # after which finished pairs go back to be committed, and the rest are sent again


class Job(NamedTuple):
    image_id1: int
    image_id2: int
    stored_matches: np.ndarray | None = None  # to verify, unless matching gives new ones
    is_to_match: bool = True
    is_irreplaceable: bool = False  # its rows were imported, and yield only to matches that a plugin finds
    saves_stored: bool = False  # `stored_matches` lie in the geometry alone, which verifying replaces


@dataclasses.dataclass(frozen=True)
class Worker:
    hooks: Hooks
    options: MatchOptions

    def run_chunk(self, features: Mapping[int, Features], jobs: Sequence[Job]) -> list[PairResult]:
        """The results of the first jobs: at least one, and all that finish in time."""
        deadline = time.monotonic() + _CHUNK_SECONDS
        results = []
        for job in jobs:
            results.append(self.run_pair(features[job.image_id1], features[job.image_id2], job))
            if time.monotonic() > deadline:
                break
        return results

    def run_pair(self, features1: Features, features2: Features, job: Job) -> PairResult:
        """A result with neither matches nor a geometry leaves the pair as it is."""
        matches = self._match(features1, features2) if job.is_to_match else None
        if matches is not None and (len(matches.indices) or not job.is_irreplaceable):
            return PairResult(*job[:2], matches.indices, self._verify(features1, features2, matches))
        if job.stored_matches is None:
            return PairResult(*job[:2], None, None)
        geometry = self._verify(features1, features2, check_matches(features1, features2, job.stored_matches))
        return PairResult(*job[:2], job.stored_matches if job.saves_stored else None, geometry)

    def _match(self, features1: Features, features2: Features) -> Matches | None:
        check = partial(check_matches, features1, features2)
        arguments: dict[str, Any] = {"features1": features1, "features2": features2, "options": self.options}
        is_required = features1.can_match(features2)
        matches = self.hooks.first("match_features", check, is_required=is_required, **arguments)
        if matches is None:
            return None
        for refiner in self.hooks["refine_matches"]:
            refined = refiner.call(check, matches=matches, **arguments)
            matches = matches if refined is None else refined
        # COLMAP, too, stores too few matches as none.
        return matches if len(matches.indices) >= self.options.min_num_inliers else NO_MATCHES

    def _verify(self, features1: Features, features2: Features, matches: Matches) -> TwoViewGeometry | None:
        options = self.options
        if not options.verifies:
            return None
        if len(matches.indices) < max(options.min_num_inliers, 1):
            return NO_GEOMETRY
        arguments: dict[str, Any] = {"features1": features1, "features2": features2, "options": options}
        check = partial(check_geometry, features1, features2)
        geometry = self.hooks.first("verify_matches", check, matches=matches, **arguments)
        return self._guide(features1, features2, geometry) if options.guided_matching else geometry

    def _guide(self, features1: Features, features2: Features, geometry: TwoViewGeometry) -> TwoViewGeometry:
        if not geometry.num_linking_inliers:
            return geometry
        arguments: dict[str, Any] = {"features1": features1, "features2": features2, "options": self.options}
        check = partial(check_matches, features1, features2)
        guided = self.hooks.first("match_guided", check, geometry=geometry, **arguments)
        if_overlay = geometry.if_overlay and self._guide(features1, features2, geometry.if_overlay)
        return dataclasses.replace(geometry, inlier_matches=guided.indices, if_overlay=if_overlay)
