"""Rough poses from few tracks: the first half of mapping, and all that comparing explanations needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.child import Child, ChildDied
from colmap_plugins.errors import ColmapPluginsError
from colmap_plugins.kernels.pairs import pair_rows, strong_part
from colmap_plugins.machine import POLL_SECONDS
from colmap_plugins.mapping.earlier import Earlier
from colmap_plugins.mapping.fisheyes import with_fisheyes_estimated
from colmap_plugins.mapping.hinges import are_held
from colmap_plugins.mapping.scene import Scene
from colmap_plugins.mapping.settings import ONLY_IN_COLMAP, colmap_settings, needs_colmap
from colmap_plugins.mapping.solver import Solver
from colmap_plugins.options import MapOptions
from colmap_plugins.view_graph import ViewGraph

if TYPE_CHECKING:  # it imports Numba, during which the solver's process is to start
    from colmap_plugins.mapping.problem import Problem


class Draft(NamedTuple):
    graph: ViewGraph
    problem: Problem
    scenes: list[Scene]  # the largest first

    def is_of(self, graph: ViewGraph) -> bool:
        return all(
            np.array_equal(getattr(self.graph, key), getattr(graph, key)) for key in ("pairs", "num_inliers")
        )


class Drafter:
    """For one graph's images. While a child process solves, the caller watches for cancelling."""

    def __init__(self, graph: ViewGraph, options: MapOptions, progress: Callable[[int], None]) -> None:
        self._graph, self._options, self._progress, self._count = graph, options, progress, 0
        settings, images = colmap_settings(options), graph.images.values()
        self.scene = Scene.of(images, graph.database.read_rigs())
        if needs_colmap(settings, self.scene):  # a draft does without whatever that is
            settings = {name: value for name, value in settings.items() if name not in ONLY_IN_COLMAP}
            self.scene = Scene.of(images, {})
        self.settings, self._child = pycolmap.IncrementalPipelineOptions(settings), Child(Solver, settings)
        self._caller = ThreadPoolExecutor(1)
        self._started = self._caller.submit(self._child.call, "is_ready")
        self.kept: Draft | None = None  # which is not made again

    def close(self) -> None:
        wait([self._started])
        self._child.kill()
        self._caller.shutdown()
        self._child.close()
        self.kept = None

    @cached_property
    def keypoints(self) -> list[np.ndarray]:
        """Each image's (N, 2) pixels."""
        return [np.ascontiguousarray(self._graph.keypoints(each)[:, :2]) for each in self._graph.images]

    @cached_property
    def _initial(self) -> Scene:
        may_change = self.settings.ba_refine_focal_length and not self.settings.constant_cameras
        return with_fisheyes_estimated(self.scene, self._graph, self.keypoints) if may_change else self.scene

    @cached_property
    def earlier(self) -> list[Scene]:
        """The models that are to be continued."""
        earlier = self._graph.shared.get(Earlier)
        return earlier.scenes(self.scene) if earlier else []

    def draft(
        self,
        graph: ViewGraph,
        scenes: list[Scene] | None = None,
        *,
        starts: Sequence[Scene] = (),
        is_settled: np.ndarray | None = None,
    ) -> Draft:
        """`scenes` are its poses, if they are known from a part of the graph. `starts` are grown further."""
        from colmap_plugins.mapping.registration import Registration

        if self.kept and self.kept.is_of(graph) and is_settled is None:
            return self.kept
        problem = self._problem(graph, is_settled)
        self._solve("set_lenient", problem.is_lenient)
        strong = cache(lambda: self._problem(strong_part(graph), is_settled))
        if not scenes and not starts and is_settled is None and self.earlier:
            # The deep pass's matches are not stored, so it must place its photos again.
            is_weak = ~are_held(problem.tracks, len(graph.images))
            starts = [scene.without(is_weak) for scene in self.earlier]
        return Draft(graph, problem, scenes or Registration(problem, self.report, strong).run(starts))

    def _problem(self, graph: ViewGraph, is_settled: np.ndarray | None) -> Problem:
        from colmap_plugins.mapping.problem import Problem
        from colmap_plugins.mapping.tracks import build_tracks

        tracks, pairs = build_tracks(graph, self.keypoints, self.report), pair_rows(graph.strongest_first())
        return Problem(self._initial, tracks, pairs, self._options, self.settings, self._solve, is_settled)

    def report(self, num_registered: int = 0) -> None:
        self._count = max(self._count, num_registered)
        self._progress(self._count)

    def wait_for(self, future: Future) -> Any:
        while not wait([future], POLL_SECONDS).done:
            self.report()
        return future.result()

    def _solve(self, *call: Any) -> Any:
        try:
            result = self.wait_for(self._caller.submit(self._child.call, *call))
        except (ChildDied, RuntimeError, ValueError) as error:  # pycolmap's failed checks
            raise ColmapPluginsError(
                f"pycolmap failed or ran out of memory while mapping: {error}"
            ) from error
        self.report(result.size if isinstance(result, Scene) else 0)
        return result
