"""COLMAP's `mapper` and pycolmap's `incremental_mapping`, on our mapper but with COLMAP's defaults."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.cli.colmap.executable import suit_installed_colmap
from colmap_plugins.cli.colmap.fields import (
    MAPPER_LISTS,
    REMOVED_MAPPER_FLAGS,
    apply_or_hand_over,
    folder_named,
    listed_ids,
    listed_images,
    mapper_fields,
)
from colmap_plugins.cli.colmap.matchers import with_environment
from colmap_plugins.cli.colmap.spellings import require
from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.layouts import readable_by_pycolmap
from colmap_plugins.formats.models import read_model, replacing_models
from colmap_plugins.formats.sparse import SparseFolder
from colmap_plugins.machine import available_processors
from colmap_plugins.mapping.settings import parse_settings
from colmap_plugins.options import MapOptions
from colmap_plugins.pipeline.mapping import map_database, read_control
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.verdicts import count

logger = logging.getLogger(__name__)
PathArgument = os.PathLike | str | bytes


def mapper(arguments: Sequence[str]) -> None:
    options, fields = mapper_fields()
    paths = ("database_path", "image_path", "input_path", "output_path")
    settings = apply_or_hand_over(arguments, fields, (*paths, *MAPPER_LISTS), REMOVED_MAPPER_FLAGS)
    options.constant_rigs, options.constant_cameras = (
        listed_ids(settings, flag) for flag in MAPPER_LISTS[1:]
    )
    images, output = folder_named(settings, "image_path"), folder_named(settings, "output_path")
    with Database(require(settings, "database_path")) as opened:
        names = [image.file_name for image in opened.images.values()]
    listed = listed_images(settings, MAPPER_LISTS[0], names, "the database")
    if "default_random_seed" in settings and options.random_seed < 0:
        options.random_seed = settings["default_random_seed"].read_as(int)
    given = options.todict() | {"image_names": [*map(os.fsencode, listed)]}
    has_start = "input_path" in settings and settings["input_path"].text
    start = folder_named(settings, "input_path") if has_start else ""
    models = incremental_mapping(opened.path, images, output, given, start)
    # COLMAP writes a continued model into the output itself.
    folders = [output] if start and models else [output / str(number) for number in models]
    suit_installed_colmap(folders)
    if not models:
        raise InputError("the mapper made no model; `colmap-plugins report` shows how the images are linked")


def incremental_mapping(
    database_path: PathArgument,
    image_path: PathArgument,
    output_path: PathArgument,
    options: Any = None,
    input_path: PathArgument = "",
    initial_image_pair_callback: Callable[[], None] | None = None,
    next_image_callback: Callable[[], None] | None = None,
    cancellation_token: Any = None,
    **own: Any,
) -> dict[int, Any]:
    """The models, the largest first, which are also written to `output_path`/0 and so on.

    A continued model is written into `output_path` itself. Further keyword arguments are those of
    `map_images`, and override the others.
    """
    database, images, output = (Path(os.fsdecode(path)) for path in (database_path, image_path, output_path))
    if not database.exists():
        raise InputError(f"{database} does not exist")  # a ValueError, as pycolmap's is
    settings = parse_settings(options)
    if input_path and Path(os.fsdecode(input_path)) != Path():
        logger.warning("Handing over to COLMAP's mapper, which is slower, to continue a model.")
        callbacks = initial_image_pair_callback, next_image_callback, cancellation_token
        return _continue(database, images, output, settings, Path(os.fsdecode(input_path)), *callbacks)
    # pycolmap cannot give back names that are not UTF-8.
    listed = options.get("image_names", ()) if isinstance(options, dict) else settings.image_names
    names, settings.image_names = set(map(os.fsdecode, listed)), []
    arguments = {
        "images": images,
        "seed": max(settings.random_seed, 0),
        "threads": settings.num_threads if settings.num_threads > 0 else None,
        "min_num_inliers": settings.min_num_matches,
        "ignore_watermarks": settings.ignore_watermarks,
        "refine_principal_point": False,
        "share_cameras": False,
        "georeference": False,
        "deep_pass": False,
        "mapper_options": settings.todict(),
        "is_cancelled": lambda: cancellation_token is not None and cancellation_token.is_cancelled,
    }
    num_heard = 0

    def on_progress(num_registered: int) -> None:
        nonlocal num_heard
        for size in range(max(num_heard, 1) + 1, num_registered + 1):
            if callback := initial_image_pair_callback if size == 2 else next_image_callback:
                callback()
        num_heard = max(num_heard, num_registered)

    with Pipeline(MapOptions, **with_environment(MapOptions, arguments, own)) as pipeline:
        with pipeline.open(database) as opened:
            known = [image.file_name for image in opened.images.values()]
        unlisted, control = {*known} - names if names else set(), read_control(pipeline, known)
        sparse = SparseFolder(output, overwrite=True, inputs=[])  # as COLMAP, it replaces without asking
        left_out = dict.fromkeys(unlisted, "it is not in the list of images")
        summary, models = map_database(
            pipeline, database, sparse, left_out, on_progress=on_progress, control=control
        )
    if summary.verdict and (
        any(model.doubts or not model.is_usable for model in summary.models) or not models
    ):
        logger.warning("%s", summary.verdict)
    elif summary.removed_pairs:
        logger.warning("Kept %s from the mapper.", count(len(summary.removed_pairs), "pair"))
    return dict(enumerate(models))


def _continue(
    database: Path, images: Path, output: Path, settings: Any, start: Path, *callbacks: Any
) -> dict[int, Any]:
    read_model(start)  # pycolmap would read a damaged one as it is
    settings.num_threads = min(settings.num_threads, available_processors())
    with readable_by_pycolmap(database) as readable, replacing_models(output) as scratch:
        models = pycolmap.incremental_mapping(readable, images, scratch, settings, start, *callbacks)
    return models
