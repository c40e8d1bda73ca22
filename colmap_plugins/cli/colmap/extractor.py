"""COLMAP's `feature_extractor` and pycolmap's `extract_features`, on our extractor."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.cli.colmap.executable import create_with, find_colmap, read_help
from colmap_plugins.cli.colmap.fields import apply_or_hand_over, fields_of, folder_named, listed_images
from colmap_plugins.cli.colmap.matchers import with_environment
from colmap_plugins.cli.colmap.spellings import Setting, require
from colmap_plugins.cli.colmap.table import NeedsColmap
from colmap_plugins.errors import InputError
from colmap_plugins.extraction.settings import unimplemented
from colmap_plugins.formats.database.layouts import create_database
from colmap_plugins.formats.database.photos import PhotoTables
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.photos import describe_left_out, find_photos
from colmap_plugins.machine import has_cuda_device
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.extracting import Extraction, Task, check_options
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.summaries import ExtractSummary

logger = logging.getLogger(__name__)
PathArgument = os.PathLike | str | bytes
#: The options of ours that each mode sets.
_CAMERA_MODES = {
    pycolmap.CameraMode.SINGLE: "single_camera",
    pycolmap.CameraMode.PER_FOLDER: "single_camera_per_folder",
    pycolmap.CameraMode.PER_IMAGE: "single_camera_per_image",
}
_SINGLE_CAMERA_FLAGS = {
    "ImageReader.single_camera": pycolmap.CameraMode.SINGLE,
    "ImageReader.single_camera_per_folder": pycolmap.CameraMode.PER_FOLDER,
    "ImageReader.single_camera_per_image": pycolmap.CameraMode.PER_IMAGE,
}


def feature_extractor(arguments: Sequence[str]) -> None:
    reader, extraction = pycolmap.ImageReaderOptions(), pycolmap.FeatureExtractionOptions(use_gpu=True)
    fields = fields_of(
        ("ImageReader.", reader), ("FeatureExtraction.", extraction), ("SiftExtraction.", extraction.sift)
    )
    fields["descriptor_normalization"] = fields.pop("SiftExtraction.normalization")
    others = ("database_path", "image_path", "image_list_path", "camera_mode", *_SINGLE_CAMERA_FLAGS)
    settings, colmap = apply_or_hand_over(arguments, fields, others), find_colmap()
    if colmap and (reason := unimplemented(extraction)):
        raise NeedsColmap(f"Only COLMAP's extractor has {reason}")
    own = to_arguments(_camera_mode(settings), reader, extraction, {})
    if colmap and own.get("extractor") == "colmap":
        raise NeedsColmap("The flags ask for COLMAP's extractor")
    is_free = extraction.use_gpu and own.get("extractor", "auto") == "auto"
    if colmap and is_free and has_cuda_device() and "with CUDA" in read_help(colmap):
        raise NeedsColmap("COLMAP can extract on the GPU")
    database, images = Path(require(settings, "database_path")), folder_named(settings, "image_path")
    choose = partial(listed_images, settings, "image_list_path", owner=str(images), folder=images)
    summary = add_photos(database, images, choose, own, partial(create_with, colmap) if colmap else None)
    num_old = summary.num_images - summary.num_extracted
    logger.info("Extracted %d photos; %d were in %s already.", summary.num_extracted, num_old, database)


def _camera_mode(settings: dict[str, Setting]) -> Any:
    number = settings["camera_mode"].read_as(int) if "camera_mode" in settings else -1
    if number >= len(pycolmap.CameraMode.__members__):
        raise InputError(f"--camera_mode must be from 0 to 3, not {number}")
    if number >= 0:
        return pycolmap.CameraMode(number)
    modes = (
        mode
        for flag, mode in _SINGLE_CAMERA_FLAGS.items()
        if flag in settings and settings[flag].read_as(bool)
    )
    return next(modes, pycolmap.CameraMode.AUTO)


def extract_features(
    database_path: PathArgument,
    image_path: PathArgument,
    image_names: Sequence[str] = (),
    camera_mode: Any = pycolmap.CameraMode.AUTO,
    reader_options: Any = None,
    extraction_options: Any = None,
    device: Any = pycolmap.Device.auto,
    cancellation_token: Any = None,
    **own: Any,
) -> ExtractSummary:
    """Add the photos that the database lacks, or that have no features in it.

    Further keyword arguments are those of `extract`, and override the others.
    """
    reader = _options("reader_options", pycolmap.ImageReaderOptions, reader_options)
    extraction = _options("extraction_options", pycolmap.FeatureExtractionOptions, extraction_options)
    extraction.use_gpu = _member("device", pycolmap.Device, device) != pycolmap.Device.cpu
    if cancellation_token is not None:
        own = {"is_cancelled": lambda: cancellation_token.is_cancelled} | own
    if isinstance(image_names, str | bytes):
        raise InputError(f"image_names must be a list of names, not the text {image_names!r}")
    database, images = (Path(os.fsdecode(path)) for path in (database_path, image_path))
    mode, listed = _member("camera_mode", pycolmap.CameraMode, camera_mode), [*map(os.fsdecode, image_names)]
    return add_photos(database, images, lambda _: listed, to_arguments(mode, reader, extraction, own))


def _options(argument: str, kind: Any, given: Any) -> Any:
    """A new one of pycolmap's option objects, from another or from a dict."""
    try:
        return kind(given.todict() if isinstance(given, kind) else dict(given or {}))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{argument}: {error}") from error


def _member(argument: str, enum: Any, given: Any) -> Any:
    try:
        return enum(given)
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"{argument} must be one of {', '.join(enum.__members__)}, not {given!r}") from error


def to_arguments(camera_mode: Any, reader: Any, extraction: Any, own: dict[str, Any]) -> dict[str, Any]:
    """A pipeline's keyword arguments, from pycolmap's options, the environment and our `own`."""
    if extraction.type != pycolmap.FeatureExtractorType.SIFT:
        raise InputError(f"the feature type {extraction.type.name} needs COLMAP itself, with ONNX")
    if not reader.check():
        raise InputError("COLMAP refuses the image reader's options, for the reason above")
    paths = {"masks": reader.mask_path, "camera_mask": reader.camera_mask_path}
    same = ("camera_model", "camera_params", "default_focal_length_factor")
    from_colmap = {
        **{name: getattr(reader, name) for name in same},
        **{name: None if path == Path() else path for name, path in paths.items()},  # unset, it reads as "."
        **{name: camera_mode == mode for mode, name in _CAMERA_MODES.items()},
        "existing_camera_id": reader.existing_camera_id if reader.existing_camera_id >= 0 else None,
        "max_num_features": extraction.sift.max_num_features,
        "max_image_size": extraction.eff_max_image_size(),
        "threads": extraction.num_threads if extraction.num_threads > 0 else None,
        "extractor_options": extraction.todict(),
    }
    arguments = with_environment(ExtractOptions, from_colmap, own)
    arguments.pop("images", None)  # which the environment may name for other commands
    return arguments


def add_photos(
    database: Path,
    images: Path,
    choose: Callable[[list[str]], list[str]],
    arguments: dict[str, Any],
    create: Callable[[Path], None] | None = None,
) -> ExtractSummary:
    """`choose` gets the folder's names, and returns none for all. `create` writes an empty database."""
    if not database.parent.is_dir():
        raise InputError(f"the database's folder {database.parent} does not exist")
    with Pipeline(ExtractOptions, images=images, **arguments) as pipeline:
        check_options(options := pipeline.options(ExtractOptions))
        names, left_out = find_photos(images, Path(options.masks) if options.masks else None)
        if listed := choose([*names, *left_out]):
            names = sorted({*listed} - left_out.keys(), key=os.fsencode)
            left_out = {name: left_out[name] for name in listed if name in left_out}
        create_database(database, create)
        with pipeline.open(database, write=True) as opened:
            rows = {image.file_name: image for image in opened.images.values()}
            extracted = PhotoTables(opened).extracted_images()
            new = [name for name in names if name not in rows or rows[name].image_id not in extracted]
            work = Extraction(pipeline, opened)
            with pipeline.stage("extraction"):
                work.run([Task(name, rows.get(name), needs_camera=name not in rows) for name in new])
    for line in describe_left_out(left_out := left_out | work.left_out):
        logger.warning("%s", line)
    if len(work.left_out) == len(names):
        raise InputError(f"{images} holds no usable photo")
    return ExtractSummary(
        str(database),
        len(names) - len(new) + len(work.done),
        len(work.done),
        {printable(name): cause for name, cause in left_out.items()},
        seconds=pipeline.seconds["extraction"],
        cancelled=pipeline.was_cancelled,
    )
