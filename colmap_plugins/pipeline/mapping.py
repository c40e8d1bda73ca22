"""The mapping stage: filter the view graph, map it, write the models."""

import dataclasses
import logging
import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database.layouts import scratch_beside
from colmap_plugins.formats.sparse import SparseFolder
from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.options import MapOptions
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.pipeline.plugins.checks import check_graph, check_models
from colmap_plugins.pycolmap_import import quiet_pycolmap
from colmap_plugins.summaries import MapSummary, ModelVerdict
from colmap_plugins.types import UNLINKED_CONFIGS, Config
from colmap_plugins.view_graph import ViewGraph

logger = logging.getLogger(__name__)


def map_images(
    database: str | os.PathLike, output: str | os.PathLike, *, overwrite: bool = False, **arguments: Any
) -> MapSummary:
    """Build models from a matched database, which is only read, into `output`/0 and so on.

    Takes the fields of `MapOptions`, and `plugins`, `disable_plugins`, `progress` and `is_cancelled`.
    With `images`, the points get their colours.
    """
    with Pipeline(MapOptions, **arguments) as pipeline:
        with pipeline.open(database) as opened:
            if not opened.count_geometries():
                raise InputError(f"{database} has no verified pairs; run `colmap-plugins match` on it first")
        inputs = [Path(each) for each in (database, pipeline.options(MapOptions).images) if each]
        sparse = SparseFolder(Path(output), overwrite=overwrite, inputs=inputs)
        return map_database(pipeline, database, sparse)[0]


def map_database(
    pipeline: Pipeline,
    database: str | os.PathLike,
    sparse: SparseFolder,
    left_out: Collection[str] = (),
    on_filtered: Callable[[ViewGraph, ViewGraph], None] = lambda *_: None,
    on_progress: Callable[[int], None] = lambda _: None,
) -> tuple[MapSummary, list[Any]]:
    """The summary and the models. `left_out` names photos that are not to be mapped.

    `on_filtered` hears the graph before and after the filters, and `on_progress` how many images are
    registered.
    """
    models: list[Any] = []
    summary, options = MapSummary(os.fsdecode(database)), pipeline.options(MapOptions)
    with pipeline.stage("mapping"), quiet_pycolmap(), pipeline.open(database) as opened:
        if opened.folder and opened.folder.is_dir():
            options = dataclasses.replace(options, images=opened.folder)
        graph = ViewGraph.read(opened, min_inliers=options.min_num_inliers, configs=_configs(options))
        usable = (
            i
            for i, image in graph.images.items()
            if image.file_name not in left_out and len(graph.keypoints(i))
        )
        summary.num_images, graph = len(graph.images), graph.select_images(usable)
        filtered = _filter(pipeline, graph, options)
        on_filtered(graph, filtered)
        remaining = set(map(tuple, filtered.pairs.tolist())) if filtered.reasons else set()
        summary.num_pairs = len(filtered)
        summary.removed_pairs = [
            (*graph.names(pair), str(reason))
            for pair, reason in filtered.reasons.items()
            if pair not in remaining
        ]
        if len(filtered):
            models = _map(pipeline, filtered, options, on_progress)
        else:
            logger.warning(
                "No pair of photos has %d inliers, so there is nothing to map.", options.min_num_inliers
            )
        pipeline.poll()
        for model, path in zip(models, sparse.replace(models) if models else [], strict=True):
            summary.models.append(_judge(model, path, graph))
        for model, verdict in zip(models, summary.models, strict=True):
            pipeline.hooks.notify("model_finished", model=model, verdict=verdict)
    if not summary.models and sparse.had_models:
        logger.warning("%s still holds the models from before this run.", sparse.path)
    summary.seconds, summary.cancelled = pipeline.seconds["mapping"], pipeline.was_cancelled
    return summary, models if summary.models else []


def _configs(options: MapOptions) -> set[Config]:
    return (set(Config) - UNLINKED_CONFIGS) | (set() if options.ignore_watermarks else {Config.WATERMARK})


def _judge(model: Any, path: Path, graph: ViewGraph) -> ModelVerdict:
    verdict = ModelVerdict(str(path), model.num_reg_images(), model.num_points3D())
    for image in map(model.image, model.reg_image_ids()):
        given, found = to_pycolmap(graph.images[image.image_id].camera), image.camera
        verdict.num_shared += given.camera_id != found.camera_id
        centers = [camera.params[camera.principal_point_idxs()].tolist() for camera in (given, found)]
        if centers[0] != centers[1]:
            verdict.principal_points[found.camera_id] = centers[1]
    return verdict


def _filter(pipeline: Pipeline, graph: ViewGraph, options: MapOptions) -> ViewGraph:
    for each in pipeline.hooks["filter_graph"]:
        pipeline.poll()
        filtered = each.call(partial(check_graph, graph), graph=graph, options=options)
        if filtered is not None:
            is_link = filtered.are_links(options.min_num_inliers, _configs(options))
            graph = filtered.select(is_link, "a filter left it too few inliers")
    return graph


def _map(
    pipeline: Pipeline, graph: ViewGraph, options: MapOptions, on_progress: Callable[[int], None]
) -> list[Any]:
    """The models that have points, the largest first."""
    with ExitStack() as stack, pipeline.progress("Mapping", len(graph.images), "images") as bar:

        @cache
        def database() -> Path:
            graph.write_database(
                path := stack.enter_context(scratch_beside(graph.database.path)) / "graph.db"
            )
            return path

        def progress(num_registered: int) -> None:
            bar.done = num_registered
            on_progress(num_registered)
            pipeline.poll()

        check = partial(check_models, graph.images)
        models = pipeline.hooks.first(
            "map_images", check, graph=graph, database=database, options=options, progress=progress
        )
    return sorted(
        (model for model in models if model.num_points3D()), key=lambda model: -model.num_reg_images()
    )
