"""The built-in mapper."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.child import Child, ChildDied
from colmap_plugins.errors import ColmapPluginsError
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.pairs import ImageRows
from colmap_plugins.machine import POLL_SECONDS
from colmap_plugins.mapping.colors import keypoint_colors, point_colors
from colmap_plugins.mapping.scene import Points, Scene, rig_to_pycolmap
from colmap_plugins.mapping.settings import colmap_settings, needs_colmap
from colmap_plugins.mapping.solver import Solver
from colmap_plugins.options import MapOptions
from colmap_plugins.view_graph import ViewGraph

logger = logging.getLogger(__name__)
_MAX_READERS = 8  # each holds a photo at full size


class FastMapper:
    @hookimpl
    def map_images(
        self, graph: ViewGraph, options: MapOptions, progress: Callable[[int], None]
    ) -> list[Any] | None:
        if options.mapper == "colmap":
            return None
        settings, scene = (
            colmap_settings(options),
            Scene.of(graph.images.values(), graph.database.read_rigs()),
        )
        if cause := needs_colmap(settings, scene):
            logger.warning("Handing over to COLMAP's mapper, which is slower, for %s.", cause)
            return None
        with ExitStack() as stack:
            return _Job(stack, scene, settings, options, progress).run(graph)


class _Job:
    """While a child process solves, threads read the colours, and the caller watches for cancelling."""

    def __init__(
        self,
        stack: ExitStack,
        scene: Scene,
        settings: dict,
        options: MapOptions,
        progress: Callable[[int], None],
    ) -> None:
        self._scene, self._options, self._progress, self._count = scene, options, progress, 0
        self._settings, self._child = pycolmap.IncrementalPipelineOptions(settings), Child(Solver, settings)
        stack.callback(self._child.close)
        self._caller = stack.enter_context(ThreadPoolExecutor(1))
        started = self._caller.submit(self._child.call, "is_ready")  # while this process imports Numba
        stack.callback(self._child.kill)
        stack.callback(wait, [started])
        self._readers = ThreadPoolExecutor(int(np.clip(options.num_threads - 1, 1, _MAX_READERS)))
        stack.callback(self._readers.shutdown, cancel_futures=True)

    def run(self, graph: ViewGraph) -> list[Any]:
        from colmap_plugins.kernels.compiling import announcing_compilation
        from colmap_plugins.mapping.finishing import Finisher
        from colmap_plugins.mapping.problem import Problem
        from colmap_plugins.mapping.registration import Registration
        from colmap_plugins.mapping.tracks import build_tracks

        self._keypoints = [
            np.ascontiguousarray(graph.keypoints(image_id)[:, :2]) for image_id in graph.images
        ]
        pairs = ImageRows(graph.images).of(graph.strongest_first().pairs)
        has_colors = self._settings.extract_colors and self._options.images is not None
        colors = {
            row: self._readers.submit(keypoint_colors, self._scene.images[row], self._keypoints[row])
            for row in (np.unique(pairs).tolist() if has_colors else ())
        }
        with announcing_compilation():
            tracks = build_tracks(graph, self._keypoints, self._report)
            problem = Problem(self._scene, tracks, pairs, self._options, self._settings, self._solve)
            scenes = Registration(problem, self._report).run()
            finished = [each for each in map(Finisher(problem).finish, scenes) if len(each[1].xyz)]
        if not finished:
            logger.warning("No two photos share enough from places far enough apart to start a model.")
        by_image = [
            self._wait_for(colors[row]) if row in colors else None for row in range(len(graph.images))
        ]
        if finished and self._settings.extract_colors:
            _report_missing(
                [self._scene.images[row].name for row in colors if by_image[row] is None], has_colors
            )
        models = [self._to_pycolmap(scene, points, by_image) for scene, points in finished]
        return models

    def _to_pycolmap(self, scene: Scene, points: Points, colors: list[np.ndarray | None]) -> Any:
        self._report()
        keypoints = {row: self._keypoints[row] for row in np.flatnonzero(scene.is_registered).tolist()}
        model = scene.to_pycolmap(
            points, keypoints, points.tracks.features, point_colors(points.tracks, colors)
        )
        if scene.has_rigs:  # which give it metres
            rigs = pycolmap.RigMap()
            for rig_id in model.rigs:
                rigs[rig_id] = rig_to_pycolmap(rig_id, self._scene.rigs[rig_id])
            pycolmap.align_reconstruction_to_orig_rig_scales(rigs, model)
        else:
            model.normalize()
        model.update_point_3d_errors()
        return model

    def _report(self, num_registered: int = 0) -> None:
        self._count = max(self._count, num_registered)
        self._progress(self._count)

    def _wait_for(self, future: Future) -> Any:
        while not wait([future], POLL_SECONDS).done:
            self._report()
        return future.result()

    def _solve(self, *call: Any) -> Any:
        try:
            result = self._wait_for(self._caller.submit(self._child.call, *call))
        except (ChildDied, RuntimeError, ValueError) as error:  # pycolmap's failed checks
            raise ColmapPluginsError(
                f"pycolmap failed or ran out of memory while mapping: {error}"
            ) from error
        self._report(result.size if isinstance(result, Scene) else 0)
        return result


def _report_missing(names: list[str], has_folder: bool) -> None:
    if not has_folder:
        logger.warning("The points have no colour. To give them one, name the photos' folder with --images.")
    elif names:
        logger.warning(
            "%d photos, such as %s, could not be read, so their points lack colour.", len(names), names[0]
        )
