"""From photos and clips to models and a report, in one workspace."""

import os
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colmap_plugins.errors import InputError
from colmap_plugins.formats.photos import find_clips, find_photos
from colmap_plugins.formats.sparse import SparseFolder
from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions
from colmap_plugins.outputs import check_output
from colmap_plugins.pipeline.photo_folder import PhotoFolder
from colmap_plugins.pipeline.pipeline import Cancelled, Pipeline
from colmap_plugins.summaries import MapSummary, RunSummary, Summary
from colmap_plugins.view_graph import ViewGraph

if TYPE_CHECKING:
    from colmap_plugins.judging.judge import Judgement
    from colmap_plugins.report.thumbnails import Thumbnails


def run(
    images: str | os.PathLike,
    workspace: str | os.PathLike,
    *,
    overwrite: bool = False,
    frames: int | None = None,
    **arguments: Any,
) -> RunSummary:
    """Write `database.db`, `sparse/0` and so on, and `report.html` into `workspace`.

    Takes the arguments of `extract`, `match` and `map_images`. `images` is a folder of photos and clips, or
    one clip, and `frames` how many to take from each clip. Photos that are new since the last run are added
    to its models. Any other change needs `overwrite`, which replaces the models and the report.
    """
    folder, workspace = Path(images), Path(workspace)
    workspace = workspace.resolve() if ".." in workspace.parts and not workspace.exists() else workspace
    if frames is not None and not (isinstance(frames, int) and frames >= 2):
        raise InputError(f"frames must be a whole number of at least 2, not {frames!r}")
    if clips := find_clips(folder, workspace / "frames"):
        if folder.resolve().is_relative_to((workspace / "frames").resolve()):
            raise InputError(f"{folder} lies where the clips' frames go; choose another workspace")
        (folder := workspace / "frames").mkdir(parents=True, exist_ok=True)
    elif frames is not None:
        raise InputError(f"frames is for clips, and {images} has none")
    with Pipeline(ExtractOptions, MatchOptions, MapOptions, images=folder, **arguments) as pipeline:
        # Only when asked for, since the copy is large.
        writes_pruned = bool(arguments.get("remove_lookalikes"))
        return _Run(pipeline, Path(images), workspace, clips, frames, overwrite, writes_pruned).finish()


class _Run:
    """Making it refuses all that it can, before the slow stages."""

    def __init__(
        self,
        pipeline: Pipeline,
        source: Path,
        workspace: Path,
        clips: dict[str, Path],
        num_frames: int | None,
        overwrite: bool,
        writes_pruned: bool,
    ) -> None:
        from colmap_plugins.pipeline.last_run import LastRun

        self._pipeline, self._source, self._workspace = pipeline, source, workspace
        self._database, self._report = workspace / "database.db", workspace / "report.html"
        self._pruned = workspace / "pruned.db" if writes_pruned else None
        options, outputs = pipeline.options(ExtractOptions), [*filter(None, [self._report, self._pruned])]
        self._folder, self._masks = Path(options.images or ""), Path(options.masks) if options.masks else None
        self._last = LastRun(workspace, outputs, pipeline, num_frames, overwrite=overwrite)
        self._overwrite = overwrite or bool(self._last)
        inputs = [source, self._folder, self._database, *filter(None, [self._masks])]
        self._sparse = SparseFolder(workspace / "sparse", overwrite=self._overwrite, inputs=inputs)
        for output in outputs:
            check_output(output, overwrite=self._overwrite, inputs=inputs)
        self._frames, self._unlinked = None, dict[str, str]()
        if clips:
            from colmap_plugins.pipeline.frames import Frames

            self._frames = Frames(pipeline, clips, self._folder, num_frames)
        self._last.compare("clips", self._frames.digests if self._frames else {})
        database = str(self._database)
        self._result = RunSummary(Summary(database, cancelled=True), MapSummary(database, cancelled=True))
        self._result.seconds = pipeline.seconds

    def finish(self) -> RunSummary:
        pipeline, result = self._pipeline, self._result
        with suppress(Cancelled):
            if self._frames:
                with pipeline.stage("frames"):
                    self._frames.save(self._photos_beside_clips())
            while self._reconstruct():
                pass
        result.models, result.cancelled = result.mapping.models, pipeline.was_cancelled
        if result.report and not result.is_up_to_date:
            self._last.replace_with(result)
        return result

    def _photos_beside_clips(self) -> dict[str, Path]:
        assert self._frames
        if self._source.is_file():
            return {}
        names, left_out = find_photos(self._source, self._masks, self._folder)
        self._unlinked = {name: cause for name, cause in left_out.items() if name not in self._frames.digests}
        return {name: self._source / name for name in names}

    def _reconstruct(self) -> bool:
        """Whether it stopped short of writing the models, since a clip has given more frames."""
        from colmap_plugins.pipeline.mapping import map_database, read_control
        from colmap_plugins.pipeline.matching import match_database
        from colmap_plugins.report.thumbnails import MAX_THUMBNAILS, Thumbnails

        pipeline, result, last = self._pipeline, self._result, self._last
        pipeline.poll()
        photos = PhotoFolder(pipeline, self._database, min_count=2, skipped=self._workspace / "frames")
        photos.left_out |= self._unlinked
        last.compare("photos", photos.digests())
        if last.is_up_to_date:
            result.mapping.models, result.verdict, result.report = (
                last.figures(),
                last.verdict,
                str(self._report),
            )
            result.is_up_to_date, result.matching.cancelled, result.mapping.cancelled = True, False, False
            return False
        control = read_control(pipeline, photos.names)
        if is_released := self._report.exists() and not photos.record.path.exists():
            self._sparse.adopt(self._report)
        extracted = photos.extract(is_adding=False, is_released=is_released)
        result.left_out = extracted.left_out
        for kind, names in extracted.changes.items():
            result.changes.setdefault(kind, []).extend(names)
        pipeline.poll()
        result.matching = match_database(pipeline, self._database)
        pipeline.poll()
        with closing(Thumbnails(self._folder)) as thumbnails:
            if result.matching.num_images <= MAX_THUMBNAILS:  # or the verdict chooses among them
                with pipeline.open(self._database) as opened:
                    thumbnails.start(opened.images.values())
            result.mapping = map_database(
                pipeline,
                self._database,
                self._sparse,
                photos.left_out,
                partial(self._write_outputs, thumbnails),
                control=control,
                earlier=last.models(),
                may_keep_poses=last.may_keep_poses,
                is_abandoned=self._frames.save_in_gaps if self._frames else lambda _: False,
            ).summary
        return result.mapping.verdict is None and not pipeline.was_cancelled

    def _write_outputs(self, thumbnails: "Thumbnails", graph: ViewGraph, judgement: "Judgement") -> None:
        from colmap_plugins.report.page import write_page

        result, overwrite = self._result, self._overwrite
        if self._pruned and len(graph):
            from colmap_plugins.lookalikes.removal import write_copy

            result.lookalikes = write_copy(graph, judgement.graph, self._pruned, overwrite=overwrite)
        with self._pipeline.stage("report"):
            write_page(judgement.graph.database, self._report, thumbnails, judgement, overwrite=overwrite)
            result.report, result.verdict = str(self._report), judgement.verdict.headline
