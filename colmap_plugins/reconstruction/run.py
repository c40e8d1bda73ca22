"""The steps from photos to models and a report, in one workspace."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.lookalikes import remove_lookalikes as prune
from colmap_plugins.options import MatchOptions
from colmap_plugins.outputs import check_output
from colmap_plugins.pipeline.run import RUN_ARGUMENTS, match
from colmap_plugins.pipeline.summary import Summary
from colmap_plugins.plugins.calling import Hooks
from colmap_plugins.plugins.loading import load_plugins
from colmap_plugins.reconstruction.extraction import extract, extraction_options, photo_names, reader_options
from colmap_plugins.reconstruction.mapping import Model, map_images
from colmap_plugins.report import write_report


@dataclass
class RunSummary:
    matching: Summary
    models: list[Model]  # the largest first
    report: str
    verdict: str
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    lookalikes: Any = None  # what `remove_lookalikes` removed

    def __str__(self) -> str:
        lines = [str(self.matching), *([str(self.lookalikes)] if self.lookalikes else [])]
        for model in self.models:
            share = f"{model.num_images:,} of {self.matching.num_images:,} images"
            lines.append(f"Model {model.path}: {share}, {model.num_points:,} points.")
        if not self.models:
            lines.append("No model could be built.")
        lines.append(f"Report {self.report}: {self.verdict}")
        lines.append(
            "Time: " + ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in self.seconds.items()) + "."
        )
        return "\n".join(lines)


def run(
    images: str | os.PathLike,
    workspace: str | os.PathLike,
    *,
    camera_model: str = "SIMPLE_RADIAL",
    single_camera: bool = False,
    masks: str | os.PathLike | None = None,
    max_num_features: int | None = None,
    max_image_size: int | None = None,
    remove_lookalikes: bool = False,
    overwrite: bool = False,
    **arguments: Any,
) -> RunSummary:
    """Write `database.db`, `sparse/0` and so on, and `report.html` into `workspace`.

    A database that is already there is carried on: only new photos are extracted and matched.

    Args:
        camera_model: A COLMAP camera model's name.
        single_camera: Whether all photos share their intrinsics.
        masks: A folder of COLMAP masks: `NAME.png` for the photo `NAME`, black where to ignore it.
        max_num_features: Features a photo; COLMAP's default is 8,192.
        max_image_size: Pixels along the longer side, to which larger photos are reduced.
        remove_lookalikes: Map `pruned.db`, a copy without false edges between look-alike structures.
        overwrite: Replace existing models and reports.
        arguments: The arguments of `match`.
    """
    images, workspace = Path(images), Path(workspace)
    database, pruned = workspace / "database.db", workspace / "pruned.db"
    sparse, report = workspace / "sparse", workspace / "report.html"
    # Everything that can be refused is, before the slow extraction.
    options = MatchOptions.create(
        **{name: value for name, value in arguments.items() if name not in RUN_ARGUMENTS}
    )
    Hooks(load_plugins(arguments.get("plugins", ()), arguments.get("disable_plugins", ()))).close()
    names = photo_names(images, masks)
    reader = reader_options(camera_model, masks)
    extraction = extraction_options(max_num_features, max_image_size, options.num_threads)
    outputs = [report, *([pruned] if remove_lookalikes else []), *([sparse] if any(sparse.glob("*")) else [])]
    for output in outputs:
        check_output(output, overwrite=overwrite, inputs=[images, *([Path(masks)] if masks else [])])
    show, seconds, lookalikes = arguments.get("progress", True), {}, None

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start, level = time.monotonic(), pycolmap.logging.minloglevel
        pycolmap.logging.minloglevel = max(level, int(pycolmap.logging.Level.ERROR))
        try:
            yield
        finally:
            seconds[name], pycolmap.logging.minloglevel = time.monotonic() - start, level

    with stage("extraction"):
        workspace.mkdir(parents=True, exist_ok=True)
        mode = pycolmap.CameraMode.SINGLE if single_camera else pycolmap.CameraMode.AUTO
        extract(database, images, names, mode, reader, extraction, show)
    with stage("matching"):
        summary = match(database, **arguments)
        if remove_lookalikes and summary.components:
            lookalikes, database = prune(database, pruned, overwrite=overwrite), pruned
    with stage("mapping"):
        models = map_images(database, images, sparse, options, summary, show) if summary.components else []
    with stage("report"):
        verdict = write_report(database, report, images=images, overwrite=overwrite).headline
    return RunSummary(summary, models, str(report), verdict, seconds, lookalikes)
