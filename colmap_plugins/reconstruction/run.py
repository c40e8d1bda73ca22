"""The steps from photos to models and a report, in one workspace."""

import logging
import numbers
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.database import Database
from colmap_plugins.errors import InputError
from colmap_plugins.lookalikes import remove_lookalikes as prune
from colmap_plugins.machine import has_gpu
from colmap_plugins.options import MatchOptions
from colmap_plugins.outputs import check_output
from colmap_plugins.pipeline.run import RUN_ARGUMENTS, match
from colmap_plugins.pipeline.summary import Summary
from colmap_plugins.plugins.calling import Hooks
from colmap_plugins.plugins.loading import as_list, load_plugins
from colmap_plugins.reconstruction.extraction import ExtractionSettings, create_database
from colmap_plugins.reconstruction.mapping import map_images
from colmap_plugins.reconstruction.photos import describe_left_out, find_photos
from colmap_plugins.reconstruction.record import Record
from colmap_plugins.reconstruction.sparse import Model, SparseFolder
from colmap_plugins.reconstruction.updating import DEFAULT_CAMERA_MODEL, Update
from colmap_plugins.report import write_report
from colmap_plugins.scene.names import printable
from colmap_plugins.types import Image

logger = logging.getLogger(__name__)


@dataclass
class RunSummary:
    matching: Summary
    models: list[Model] = field(default_factory=list)  # the largest first
    report: str = ""
    verdict: str = ""
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    lookalikes: Any = None  # what `remove_lookalikes` removed
    left_out: dict[str, str] = field(default_factory=dict)  # the cause, by photo
    changes: dict[str, list[str]] = field(default_factory=dict)  # the photos, by what was new about them
    cancelled: bool = False

    def __str__(self) -> str:
        lines = [str(self.matching), *([str(self.lookalikes)] if self.lookalikes else [])]
        if self.left_out:
            lines.append(f"Could not use {len(self.left_out):,} photos; --json lists them with their causes.")
        for model in self.models:
            share = f"{model.num_images:,} of {self.matching.num_images:,} images"
            lines.append(f"Model {model.path}: {share}, {model.num_points:,} points.")
        if not self.models:
            lines.append(
                "Stopped before a model was built." if self.cancelled else "No model could be built."
            )
        if self.report:
            lines.append(f"Report {self.report}: {self.verdict}")
        lines.append(
            "Time: " + ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in self.seconds.items()) + "."
        )
        return "\n".join(lines)


def run(
    images: str | os.PathLike,
    workspace: str | os.PathLike,
    *,
    camera_model: str = DEFAULT_CAMERA_MODEL,
    single_camera: bool = False,
    masks: str | os.PathLike | None = None,
    max_num_features: int | None = None,
    max_image_size: int | None = None,
    remove_lookalikes: bool = False,
    overwrite: bool = False,
    **arguments: Any,
) -> RunSummary:
    """Write `database.db`, `sparse/0` and so on, and `report.html` into `workspace`.

    A workspace that is already there is carried on: only what depends on a changed photo, mask or flag is
    made again.

    Args:
        camera_model: A COLMAP camera model's name.
        single_camera: Whether all photos share their intrinsics.
        masks: A folder of COLMAP masks: `NAME.png` for the photo `NAME`, black where to ignore it.
        max_num_features: Features a photo; COLMAP's default is 8,192.
        max_image_size: Pixels along the longer side, to which larger photos are reduced.
        remove_lookalikes: Map `pruned.db`, a copy without false edges between look-alike structures.
        overwrite: Replace existing models and reports.
        arguments: The arguments of `match`. `is_cancelled` is polled in every stage.
    """
    folder, workspace = Path(images), Path(workspace)
    workspace = workspace.resolve() if ".." in workspace.parts and not workspace.exists() else workspace
    database, pruned, report = workspace / "database.db", workspace / "pruned.db", workspace / "report.html"
    # Everything that can be refused is, before the slow extraction.
    options = MatchOptions.create(
        **{name: value for name, value in arguments.items() if name not in RUN_ARGUMENTS}
    )
    arguments |= {name: as_list(arguments.get(name, ())) for name in ("plugins", "disable_plugins")}
    Hooks(load_plugins(arguments["plugins"], arguments["disable_plugins"])).close()
    settings = _settings(camera_model, single_camera, masks, max_num_features, max_image_size, options)
    names, left_out = find_photos(folder, settings.mask_folder)
    _require_photos(folder, len(names), left_out)
    inputs = [folder, database, *([Path(masks)] if masks else [])]
    sparse = SparseFolder(workspace / "sparse", overwrite=overwrite, inputs=inputs)
    for output in report, *([pruned] if remove_lookalikes else []):
        check_output(output, overwrite=overwrite, inputs=inputs)
    record = Record.load(workspace / "workspace.json")
    is_released = report.exists() and not record.path.exists()
    if is_released:
        sparse.adopt(record, report)
    show, is_cancelled = (
        arguments.get("progress", True),
        _latched(arguments.get("is_cancelled", lambda: False)),
    )
    arguments["is_cancelled"] = is_cancelled
    result = RunSummary(Summary(str(database), cancelled=True))

    with _stage("extraction", result):
        create_database(database)
        with Database(database, write=True, lock_timeout=options.lock_timeout) as opened:
            update = Update(opened, record, folder, settings)
            update.run(names, is_released, show, is_cancelled)
            left_out |= update.left_out
            usable = _usable_images(opened, names, left_out)
        result.left_out = {printable(name): cause for name, cause in left_out.items()}
        result.changes = {kind: [*map(printable, each)] for kind, each in update.done.items()}
    if not is_cancelled():
        _require_photos(folder, len(usable), left_out)
        for line in describe_left_out(left_out):
            logger.warning("%s", line)
        with _stage("matching", result):
            result.matching = match(database, **arguments)
            if remove_lookalikes and result.matching.components and not is_cancelled():
                result.lookalikes, database = prune(database, pruned, overwrite=overwrite), pruned
    if not is_cancelled():
        with _stage("mapping", result):
            num_linked = min(max(map(len, result.matching.components), default=0), len(usable))
            found = (
                map_images(database, folder, usable, num_linked, options, show, is_cancelled)
                if num_linked
                else []
            )
            if found and not is_cancelled():
                result.models = sparse.replace(found, record)
    result.cancelled = not result.models and is_cancelled()
    if not result.models and sparse.had_models:
        logger.warning("%s still holds the models from before this run.", sparse.path)
    if not result.cancelled:
        with _stage("report", result):
            result.verdict = write_report(database, report, images=folder, overwrite=overwrite).headline
            result.report = str(report)
    return result


def _settings(
    camera_model: str,
    single_camera: bool,
    masks: str | os.PathLike | None,
    max_num_features: int | None,
    max_image_size: int | None,
    options: MatchOptions,
) -> ExtractionSettings:
    for name, value in ("max_num_features", max_num_features), ("max_image_size", max_image_size):
        if value is not None and not (isinstance(value, numbers.Integral) and 0 < value < 2**31):
            raise InputError(f"{name} must be a positive whole number under 2**31, not {value}")
    reader = pycolmap.ImageReaderOptions(camera_model=camera_model.upper())
    features = pycolmap.FeatureExtractionOptions(num_threads=options.num_threads, use_gpu=has_gpu())
    reader.mask_path = Path(masks).absolute() if masks else reader.mask_path
    features.sift.max_num_features = max_num_features or features.sift.max_num_features
    features.max_image_size = max_image_size or features.max_image_size
    mode = pycolmap.CameraMode.SINGLE if single_camera else pycolmap.CameraMode.AUTO
    return ExtractionSettings(mode, reader, features)


def _require_photos(folder: Path, count: int, left_out: dict[str, str]) -> None:
    if count < 2:
        causes = "".join(f" {line}" for line in describe_left_out(left_out))
        raise InputError(f"{folder} holds {count} usable photos, and a model needs at least 2.{causes}")


def _usable_images(database: Database, names: list[str], left_out: dict[str, str]) -> list[Image]:
    """The images to map. Those without a photo join `left_out`."""
    images, present = database.read_images().values(), set(names)
    for image in images:
        if image.file_name not in present:
            left_out.setdefault(image.file_name, "no such photo in the folder; its rows stay in the database")
        elif image.camera.model < 0:
            left_out.setdefault(image.file_name, "its camera is missing, damaged or absurd")
    return [image for image in images if image.file_name not in left_out]


def _latched(is_cancelled: Callable[[], bool]) -> Callable[[], bool]:
    """Stays true once it was, so that no later stage takes half a result for a whole one."""
    was_cancelled = False

    def poll() -> bool:
        nonlocal was_cancelled
        was_cancelled = was_cancelled or bool(is_cancelled())
        return was_cancelled

    return poll


@contextmanager
def _stage(name: str, result: RunSummary) -> Iterator[None]:
    """Time the block, and keep COLMAP's log quiet in it."""
    start, level = time.monotonic(), pycolmap.logging.minloglevel
    pycolmap.logging.minloglevel = max(level, int(pycolmap.logging.Level.ERROR))
    try:
        yield
    finally:
        result.seconds[name], pycolmap.logging.minloglevel = time.monotonic() - start, level
