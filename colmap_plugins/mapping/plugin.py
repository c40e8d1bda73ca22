"""The built-in mapper."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.pairs import pair_rows, places_by_strength
from colmap_plugins.mapping.agreement import PairSamples
from colmap_plugins.mapping.asking import Ask, extend
from colmap_plugins.mapping.colors import keypoint_colors, point_colors
from colmap_plugins.mapping.drafting import Draft, Drafter
from colmap_plugins.mapping.hinges import LOOSE, find_loose
from colmap_plugins.mapping.placement import NUM_WITNESSES, Misplaced, find_misplaced
from colmap_plugins.mapping.scene import Points, Scene, rig_to_pycolmap
from colmap_plugins.mapping.settings import colmap_settings, needs_colmap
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
        scene = Scene.of(graph.images.values(), graph.database.read_rigs())
        if cause := needs_colmap(colmap_settings(options), scene):
            logger.warning("Handing over to COLMAP's mapper, which is slower, for %s.", cause)
            return None
        with ExitStack() as stack:
            drafter = graph.shared.get(Drafter) or stack.enter_context(
                closing(Drafter(graph, options, progress))
            )
            readers = ThreadPoolExecutor(int(np.clip(options.num_threads - 1, 1, _MAX_READERS)))
            stack.callback(readers.shutdown, cancel_futures=True)
            return _map(graph, drafter, readers if options.images is not None else None)


def _map(graph: ViewGraph, drafter: Drafter, readers: ThreadPoolExecutor | None) -> list[Any]:
    """While the drafter's process solves, `readers` read the colours."""
    from colmap_plugins.kernels.compiling import announcing_compilation

    images, wants_colors = drafter.scene.images, drafter.settings.extract_colors
    colors = {
        row: readers.submit(keypoint_colors, images[row], drafter.keypoints[row])
        for row in np.unique(pair_rows(graph)).tolist()
        if readers and wants_colors
    }
    with announcing_compilation():
        draft = drafter.draft(graph)
        if not drafter.kept and (ask := graph.shared.get(Ask)):  # or else the filter has asked already
            draft = extend(draft, drafter, ask)
        finished = [
            _checked(draft.graph, drafter, *_finished(draft, drafter, scene)) for scene in draft.scenes
        ]
    finished = [each for each in finished if len(each[1].xyz)]
    by_image = [drafter.wait_for(colors[row]) if row in colors else None for row in range(len(images))]
    if finished and wants_colors:
        _report_missing([images[row].name for row in colors if by_image[row] is None], readers is not None)
    return [_to_pycolmap(drafter, scene, points, by_image) for scene, points in finished]


def _finished(draft: Draft, drafter: Drafter, scene: Scene) -> tuple[Scene, Points]:
    """Without what is held too loosely, which would also have bent the rest."""
    from colmap_plugins.mapping.finishing import Finisher

    graph, problem, _ = draft
    scene, points = Finisher(problem, drafter.earlier).finish(scene)
    is_loose = find_loose(scene, points, graph, drafter.keypoints, problem.is_settled)
    if not is_loose.any():
        return scene, points
    names = [scene.images[row].name for row in np.flatnonzero(is_loose)]
    graph.shared.setdefault(Misplaced, {}).update(dict.fromkeys(names, LOOSE))
    return Finisher(problem, drafter.earlier).finish(scene.without(is_loose))


def _checked(graph: ViewGraph, drafter: Drafter, scene: Scene, points: Points) -> tuple[Scene, Points]:
    """Without the photos that may be misplaced, and then without those that only they held."""
    while True:
        graph = graph.select(scene.is_registered[pair_rows(graph)].all(axis=1))
        strong = graph.select(places_by_strength(graph.pairs, graph.num_inliers).min(axis=1) < NUM_WITNESSES)
        samples = PairSamples(strong, drafter.keypoints)
        reasons = find_misplaced(scene, points, samples.pairs, strong.num_inliers, samples.agreement(scene))
        if not reasons:
            return scene, points
        graph.shared.setdefault(Misplaced, {}).update(
            {scene.images[i].name: why for i, why in reasons.items()}
        )
        is_misplaced = np.isin(np.arange(len(scene.images)), list(reasons))
        scene, points = scene.without(is_misplaced), points.select(~is_misplaced[points.tracks.images])


def _to_pycolmap(drafter: Drafter, scene: Scene, points: Points, colors: list[np.ndarray | None]) -> Any:
    drafter.report()
    keypoints = {row: drafter.keypoints[row] for row in np.flatnonzero(scene.is_registered).tolist()}
    model = scene.to_pycolmap(points, keypoints, points.tracks.features, point_colors(points.tracks, colors))
    if scene.has_rigs:  # which give it metres
        rigs = pycolmap.RigMap()
        for rig_id in model.rigs:
            rigs[rig_id] = rig_to_pycolmap(rig_id, drafter.scene.rigs[rig_id])
        pycolmap.align_reconstruction_to_orig_rig_scales(rigs, model)
    else:
        model.normalize()
    model.update_point_3d_errors()
    return model


def _report_missing(names: list[str], has_folder: bool) -> None:
    if not has_folder:
        logger.warning("The points have no colour. To give them one, name the photos' folder with --images.")
    elif names:
        logger.warning(
            "%d photos, such as %s, could not be read, so their points lack colour.", len(names), names[0]
        )
