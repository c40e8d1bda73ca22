"""The mapping stage: filter the view graph, map it, and write and judge the models."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from colmap_plugins.errors import InputError
from colmap_plugins.formats.control_points import SurveyedPoint, read_control_points
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.layouts import scratch_beside
from colmap_plugins.formats.sparse import SparseFolder
from colmap_plugins.georeferencing.control import check_layout
from colmap_plugins.georeferencing.site import Site
from colmap_plugins.hookspecs import PAIR_HOOKS
from colmap_plugins.mapping.asking import Ask
from colmap_plugins.mapping.earlier import Earlier, EarlierModel
from colmap_plugins.mapping.placement import Misplaced
from colmap_plugins.options import MapOptions, MatchOptions
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.pipeline.planning import allows_deep_pass
from colmap_plugins.pipeline.plugins.checks import check_graph, check_models
from colmap_plugins.pycolmap_import import quiet_pycolmap
from colmap_plugins.summaries import MapSummary
from colmap_plugins.types import UNLINKED_CONFIGS, Config
from colmap_plugins.view_graph import ViewGraph

if TYPE_CHECKING:
    from colmap_plugins.judging.judge import Judgement

logger = logging.getLogger(__name__)
_SAY_IN_MATCHES = "schedule_pairs", "prune_pairs", *PAIR_HOOKS, "filter_graph"


def map_images(
    database: str | os.PathLike, output: str | os.PathLike, *, overwrite: bool = False, **arguments: Any
) -> MapSummary:
    """Build models from a matched database, which is only read, into `output`/0 and so on.

    Takes the fields of `MapOptions`, and `plugins`, `disable_plugins`, `progress` and `is_cancelled`.
    With `images`, the points get their colours.
    """
    with Pipeline(MapOptions, **arguments) as pipeline:
        with pipeline.open(database) as opened:
            control = read_control(pipeline, (image.file_name for image in opened.images.values()))
            if not opened.count_geometries():
                raise InputError(f"{database} has no verified pairs; run `colmap-plugins match` on it first")
        inputs = [Path(each) for each in (database, pipeline.options(MapOptions).images) if each]
        sparse = SparseFolder(Path(output), overwrite=overwrite, inputs=inputs)
        return map_database(pipeline, database, sparse, control=control).summary


def read_control(pipeline: Pipeline, photos: Iterable[str]) -> list[SurveyedPoint]:
    """The control points that the options name, if they could fix a model."""
    if (path := pipeline.options(MapOptions).gcp) is None:
        return []
    points = read_control_points(path, photos)
    try:
        check_layout(points)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return points


class Mapped(NamedTuple):
    summary: MapSummary
    models: list[Any]  # `pycolmap.Reconstruction`s


def map_database(
    pipeline: Pipeline,
    database: str | os.PathLike,
    sparse: SparseFolder,
    left_out: Mapping[str, str] = MappingProxyType({}),
    on_judged: Callable[[ViewGraph, Judgement], None] = lambda *_: None,
    on_progress: Callable[[int], None] = lambda _: None,
    *,
    control: Sequence[SurveyedPoint] = (),
    earlier: Sequence[EarlierModel] = (),
    may_keep_poses: bool = False,
    is_abandoned: Callable[[list[set[str]]], bool] = lambda _: False,
) -> Mapped:
    """`left_out` has the photos that are not to be mapped, with the causes.

    `on_judged` hears the graph before the filters and the judgement, while the database is still open.
    `on_progress` hears how many images are registered. The models stay in the frames of `earlier` ones.
    `is_abandoned` hears the names in each model, and nothing is written if it says so.
    """
    models: list[Any] = []
    summary, options = MapSummary(os.fsdecode(database)), pipeline.options(MapOptions)
    with ExitStack() as stack:
        with pipeline.stage("mapping"), quiet_pycolmap():
            opened = stack.enter_context(pipeline.open(database))
            if opened.folder and opened.folder.is_dir():
                options = dataclasses.replace(options, images=opened.folder)
            whole = ViewGraph.read(opened, min_inliers=options.min_num_inliers, configs=_configs(options))
            usable = (
                i
                for i, image in whole.images.items()
                if image.file_name not in left_out and len(whole.keypoints(i))
            )
            summary.num_images, graph = len(whole.images), whole.select_images(usable)
            if matching := _options_to_ask(pipeline, options):
                graph.shared[Ask] = _asker(pipeline, opened, matching)
            graph.shared[Earlier] = Earlier(earlier if may_keep_poses else ())
            filtered, models = _filter_and_map(pipeline, graph, options, on_progress)
            if is_abandoned([{graph.images[i].file_name for i in each.reg_image_ids()} for each in models]):
                return Mapped(summary, [])
            summary.num_pairs = len(filtered)
            summary.removed_pairs = [
                (*graph.names(pair), str(why)) for pair, why in filtered.set_aside().items()
            ]
            pipeline.poll()
            from colmap_plugins.judging.judge import judge_models  # after the solver's process has started

            causes = {
                each.name: left_out[each.file_name]
                for each in whole.images.values()
                if each.file_name in left_out
            }
            site = Site(whole.images, control, earlier, uses_gps=options.georeference)
            placed = [site.place(model) for model in models]
            paths = sparse.replace(models, [each.files for each in placed]) if models else []
            judgement = judge_models(
                dataclasses.replace(filtered, images=whole.images),
                paths,
                causes | whole.shared.get(Misplaced, {}),
                [each.summary for each in placed],
            )
            summary.models, summary.verdict = judgement.figures, judgement.verdict
            summary.unregistered = judgement.unregistered
            for model, verdict in zip(models, summary.models, strict=True):
                pipeline.hooks.notify("model_finished", model=model, verdict=verdict, summary=summary)
        summary.seconds, summary.cancelled = pipeline.seconds["mapping"], pipeline.was_cancelled
        if not summary.models and sparse.had_models:
            logger.warning("%s still holds the models from before this run.", sparse.path)
        if not summary.cancelled:
            on_judged(graph, judgement)
    return Mapped(summary, models if summary.models else [])


def _options_to_ask(pipeline: Pipeline, options: MapOptions) -> MatchOptions | None:
    """None if the mapper is to see only stored matches, as where a user's plugin has a say in those."""
    if not (
        options.deep_pass and options.mapper != "colmap" and pipeline.hooks.are_trusted(*_SAY_IN_MATCHES)
    ):
        return None
    if pipeline.has_stage(MatchOptions):
        matching = pipeline.options(MatchOptions)
        return matching if allows_deep_pass(pipeline.hooks, matching) else None
    return MatchOptions(seed=options.seed, threads=options.threads, min_num_inliers=options.min_num_inliers)


def _asker(pipeline: Pipeline, database: Database, options: MatchOptions) -> Ask:
    """It imports the matcher only if it is asked."""

    @cache
    def more_matches() -> Ask:
        from colmap_plugins.pipeline.deep_tries import MoreMatches

        return MoreMatches(database, options, pipeline.poll)

    return lambda pairs, usable: more_matches()(pairs, usable) if len(pairs) else {}


def _configs(options: MapOptions) -> set[Config]:
    return (set(Config) - UNLINKED_CONFIGS) | (set() if options.ignore_watermarks else {Config.WATERMARK})


def _filter_and_map(
    pipeline: Pipeline, graph: ViewGraph, options: MapOptions, on_progress: Callable[[int], None]
) -> tuple[ViewGraph, list[Any]]:
    """What the mapper saw, and the models that have points, the largest first."""
    with ExitStack() as stack, pipeline.progress("Mapping", len(graph.images), "images") as bar:

        def progress(num_registered: int) -> None:
            bar.done = num_registered
            on_progress(num_registered)
            pipeline.poll()

        for each in pipeline.hooks["filter_graph"]:
            pipeline.poll()
            filtered = each.call(partial(check_graph, graph), graph=graph, options=options, progress=progress)
            if filtered is not None:
                is_link = filtered.are_links(options.min_num_inliers, _configs(options))
                graph = filtered.select(is_link, "a filter left it too few inliers")
        if not len(graph):
            logger.warning(
                "No pair of photos has %d inliers, so there is nothing to map.", options.min_num_inliers
            )
            return graph, []

        @cache
        def database() -> Path:
            graph.write_database(
                path := stack.enter_context(scratch_beside(graph.database.path)) / "graph.db"
            )
            return path

        check = partial(check_models, graph.images)
        models = pipeline.hooks.first(
            "map_images", check, graph=graph, database=database, options=options, progress=progress
        )
    with_points = (model for model in models if model.num_points3D())
    return graph, sorted(with_points, key=lambda model: -model.num_reg_images())
