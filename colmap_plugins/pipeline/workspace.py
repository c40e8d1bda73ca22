"""From photos to a database, and on to models and a report in one workspace."""

import dataclasses
import logging
import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database.layouts import create_database
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.photos import describe_left_out, find_clips, find_photos
from colmap_plugins.formats.record import Record
from colmap_plugins.formats.sparse import SparseFolder
from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions
from colmap_plugins.outputs import check_output
from colmap_plugins.pipeline.extracting import check_options
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.pipeline.updating import Update
from colmap_plugins.pycolmap_import import quiet_pycolmap
from colmap_plugins.summaries import ExtractSummary, MapSummary, RunSummary, Summary
from colmap_plugins.view_graph import ViewGraph

if TYPE_CHECKING:
    from colmap_plugins.judging.judge import Judgement

logger = logging.getLogger(__name__)


def extract(images: str | os.PathLike, database: str | os.PathLike, **arguments: Any) -> ExtractSummary:
    """Add a folder's photos and their features to a database, which is created if there is none.

    Takes the fields of `ExtractOptions`, and `plugins`, `disable_plugins`, `scheduler`, `progress` and
    `is_cancelled`. A later call redoes only what depends on a changed photo, mask or option.
    """
    with Pipeline(ExtractOptions, images=images, **arguments) as pipeline:
        photos = _Photos(pipeline, Path(database), min_count=1)
        return photos.extract(is_adding=True)


def run(
    images: str | os.PathLike,
    workspace: str | os.PathLike,
    *,
    overwrite: bool = False,
    frames: int | None = None,
    **arguments: Any,
) -> RunSummary:
    """Write `database.db`, `sparse/0` and so on, and `report.html` into `workspace`.

    Takes the arguments of `extract`, `match` and `map_images`. A workspace that is already there is carried
    on, and `overwrite` replaces its models and report. `images` may also be a clip or a folder of clips, and
    `frames` how many to take from each.
    """
    from colmap_plugins.pipeline.mapping import map_database
    from colmap_plugins.pipeline.matching import match_database
    from colmap_plugins.report.thumbnails import MAX_THUMBNAILS, Thumbnails

    folder, workspace = Path(images), Path(workspace)
    workspace = workspace.resolve() if ".." in workspace.parts and not workspace.exists() else workspace
    database, pruned, report = workspace / "database.db", workspace / "pruned.db", workspace / "report.html"
    if frames is not None and not (isinstance(frames, int) and frames >= 2):
        raise InputError(f"frames must be a whole number of at least 2, not {frames!r}")
    if clips := find_clips(folder, workspace / "frames"):
        (folder := workspace / "frames").mkdir(parents=True, exist_ok=True)
        if not (arguments.get("single_camera") or arguments.get("single_camera_per_image")):
            arguments.setdefault("single_camera_per_folder", True)
    elif frames is not None:
        raise InputError(f"frames is for clips, and {images} is no clip, nor a folder of clips alone")
    with Pipeline(ExtractOptions, MatchOptions, MapOptions, images=folder, **arguments) as pipeline:
        # Everything that can be refused is, before the slow extraction.
        removes = arguments.get("remove_lookalikes")  # only when asked for, since the copy is large
        masks = pipeline.options(ExtractOptions).masks
        inputs = [folder, database, *clips.values(), *([Path(masks)] if masks else [])]
        sparse = SparseFolder(workspace / "sparse", overwrite=overwrite, inputs=inputs)
        for output in report, *([pruned] if removes else []):
            check_output(output, overwrite=overwrite, inputs=inputs)
        result = RunSummary(Summary(str(database), cancelled=True), MapSummary(str(database), cancelled=True))
        if clips:
            from colmap_plugins.pipeline.frames import save_frames

            with pipeline.stage("frames"):
                save_frames(pipeline, clips, folder, frames)
            if pipeline.was_cancelled:
                return dataclasses.replace(result, cancelled=True)
        photos = _Photos(pipeline, database, min_count=2)
        if is_released := report.exists() and not photos.record.path.exists():
            sparse.adopt(report)

        extracted = photos.extract(is_adding=False, is_released=is_released)
        result.left_out, result.changes, result.seconds = (
            extracted.left_out,
            extracted.changes,
            pipeline.seconds,
        )

        def write_outputs(graph: ViewGraph, judgement: "Judgement") -> None:
            if removes and len(graph):
                from colmap_plugins.lookalikes.removal import write_copy

                result.lookalikes = write_copy(graph, judgement.graph, pruned, overwrite=overwrite)
            with pipeline.stage("report"):
                from colmap_plugins.report.page import write_page

                write_page(judgement.graph.database, report, thumbnails, judgement, overwrite=overwrite)
                result.report, result.verdict = str(report), judgement.verdict.headline

        if not pipeline.was_cancelled:
            result.matching = match_database(pipeline, database)
        if not pipeline.was_cancelled:
            with closing(Thumbnails(folder)) as thumbnails:
                if result.matching.num_images <= MAX_THUMBNAILS:  # or the verdict chooses among them
                    with pipeline.open(database) as opened:
                        thumbnails.start(opened.images.values())
                mapped = map_database(pipeline, database, sparse, photos.left_out, write_outputs)
            result.mapping = mapped.summary
        result.models, result.cancelled = result.mapping.models, pipeline.was_cancelled
    return result


class _Photos:
    """The extraction stage. Making it finds the photos and refuses what it can, but writes nothing."""

    def __init__(self, pipeline: Pipeline, database: Path, min_count: int) -> None:
        options = pipeline.options(ExtractOptions)
        check_options(options)
        self._pipeline, self._database, self._min_count = pipeline, database, min_count
        self._folder, masks = Path(options.images or ""), Path(options.masks) if options.masks else None
        self._names, self.left_out = find_photos(self._folder, masks)
        self._require(len(self._names))
        self.record = Record.load(database)

    def extract(self, *, is_adding: bool, is_released: bool = False) -> ExtractSummary:
        """Unless `is_adding`, images that have no photo in the folder join `left_out`."""
        pipeline, summary = self._pipeline, ExtractSummary(str(self._database))
        with pipeline.stage("extraction"), quiet_pycolmap():
            create_database(self._database)
            with pipeline.open(self._database, write=True) as opened:
                update = Update(pipeline, opened, self.record, is_adding=is_adding)
                try:
                    update.run(self._names, is_released)
                finally:
                    self.left_out |= update.left_out
                    summary.num_extracted = update.num_extracted
                    summary.changes = {kind: [*map(printable, each)] for kind, each in update.done.items()}
                present = set(self._names)
                for image in opened.read_images().values():
                    if (name := image.file_name) in present and image.camera.model < 0:
                        self.left_out.setdefault(name, "its camera is missing, damaged or absurd")
                    elif name not in present and not is_adding:
                        self.left_out.setdefault(
                            name, "no such photo in the folder; its rows stay in the database"
                        )
            summary.num_images = len(present - self.left_out.keys())
            self._require(summary.num_images)
            for line in describe_left_out(self.left_out):
                logger.warning("%s", line)
        summary.left_out = {printable(name): cause for name, cause in self.left_out.items()}
        summary.seconds, summary.cancelled = pipeline.seconds["extraction"], pipeline.was_cancelled
        return summary

    def _require(self, count: int) -> None:
        if count < self._min_count:
            causes = "".join(f" {line}" for line in describe_left_out(self.left_out))
            need = f", and a model needs at least {self._min_count}" if self._min_count > 1 else ""
            raise InputError(f"{self._folder} holds {count} usable photos{need}.{causes}")
