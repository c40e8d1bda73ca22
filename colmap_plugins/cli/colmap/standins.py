"""COLMAP's commands around matching, run on pycolmap where no COLMAP is installed, and our own two.

Like COLMAP's, they replace their outputs without asking, since scripts adjust a model in place. They do
so only once the new ones are whole.
"""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.cli.colmap.executable import create_with, find_colmap, read_help
from colmap_plugins.cli.colmap.mapper import incremental_mapping
from colmap_plugins.cli.colmap.spellings import LOG_FLAGS, Setting, read_flags, require
from colmap_plugins.cli.colmap.table import NeedsColmap
from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.lists import ListFile, read_image_list
from colmap_plugins.formats.models import (
    check_ply,
    model_files,
    name_of,
    read_model,
    replace_models,
)
from colmap_plugins.machine import available_processors, has_cuda_device
from colmap_plugins.outputs import check_output, replacing, scratch_folder

logger = logging.getLogger(__name__)
_SINGLE_CAMERA_FLAGS = {
    "ImageReader.single_camera": pycolmap.CameraMode.SINGLE,
    "ImageReader.single_camera_per_folder": pycolmap.CameraMode.PER_FOLDER,
    "ImageReader.single_camera_per_image": pycolmap.CameraMode.PER_IMAGE,
}
_SOLVER_FIELDS = (
    "max_num_iterations",
    "max_linear_solver_iterations",
    "function_tolerance",
    "gradient_tolerance",
    "parameter_tolerance",
)
_REMOVED_MAPPER_FLAGS = ("Mapper.ba_global_use_pba", "Mapper.ba_global_pba_gpu_index")

Fields = dict[str, list[tuple[Any, str]]]  # by flag: the option objects and fields that it sets


class HelpRequested(Exception):
    """Carries a command's flags."""


def run_standin(command: str, arguments: Sequence[str]) -> None:
    functions = (feature_extractor, mapper, bundle_adjuster, model_converter, image_undistorter)
    commands = {function.__name__: function for function in functions}
    try:
        commands[command](arguments)
    except InputError:
        raise
    except (ValueError, RuntimeError, IndexError) as error:  # pycolmap's failed checks
        raise InputError(f"{command}: {error}") from error


def feature_extractor(arguments: Sequence[str]) -> None:
    # Only here, since they import OpenCV and Pillow.
    from colmap_plugins.cli.colmap.extractor import add_photos, to_arguments
    from colmap_plugins.extraction.settings import unimplemented

    reader, extraction = pycolmap.ImageReaderOptions(), pycolmap.FeatureExtractionOptions(use_gpu=True)
    fields = _fields(
        ("ImageReader.", reader), ("FeatureExtraction.", extraction), ("SiftExtraction.", extraction.sift)
    )
    fields["descriptor_normalization"] = fields.pop("SiftExtraction.normalization")
    others = ("database_path", "image_path", "image_list_path", "camera_mode", *_SINGLE_CAMERA_FLAGS)
    settings, colmap = _apply_or_hand_over(arguments, fields, others), find_colmap()
    if colmap and (reason := unimplemented(extraction)):
        raise NeedsColmap(f"Only COLMAP's extractor has {reason}")
    own = to_arguments(_camera_mode(settings), reader, extraction, {})
    if colmap and own.get("extractor") == "colmap":
        raise NeedsColmap("The flags ask for COLMAP's extractor")
    is_free = extraction.use_gpu and own.get("extractor", "auto") == "auto"
    if colmap and is_free and has_cuda_device() and "with CUDA" in read_help(colmap):
        raise NeedsColmap("COLMAP can extract on the GPU")
    database, images = Path(require(settings, "database_path")), _folder(settings, "image_path")
    choose = partial(_listed_images, settings, "image_list_path", owner=str(images), folder=images)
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


def mapper(arguments: Sequence[str]) -> None:
    options = pycolmap.IncrementalPipelineOptions()
    fields = _fields(
        ("Mapper.", options), ("Mapper.", options.mapper), ("Mapper.tri_", options.triangulation)
    )
    coverage_gain = fields.pop("Mapper.ba_global_prune_points_min_coverage_gain")
    fields["Mapper.ba_global_ignore_redundant_points3D_min_coverage_gain"] = coverage_gain
    lists = ("Mapper.image_list_path", "Mapper.constant_rig_list_path", "Mapper.constant_camera_list_path")
    paths = ("database_path", "image_path", "input_path", "output_path")
    settings = _apply_or_hand_over(arguments, fields, (*paths, *lists), _REMOVED_MAPPER_FLAGS)
    options.constant_rigs, options.constant_cameras = (_listed_ids(settings, flag) for flag in lists[1:])
    images, output = _folder(settings, "image_path"), _folder(settings, "output_path")
    with Database(require(settings, "database_path")) as opened:
        names = [image.file_name for image in opened.images.values()]
    listed = _listed_images(settings, lists[0], names, "the database")
    if "default_random_seed" in settings and options.random_seed < 0:
        options.random_seed = settings["default_random_seed"].read_as(int)
    given = options.todict() | {"image_names": [*map(os.fsencode, listed)]}
    has_start = "input_path" in settings and settings["input_path"].text
    start = _folder(settings, "input_path") if has_start else ""
    models = incremental_mapping(opened.path, images, output, given, start)
    # COLMAP writes a continued model into the output itself.
    folders = [output] if start and models else [output / str(number) for number in models]
    if (colmap := find_colmap()) and "rig_configurator" not in read_help(colmap):
        # Before 3.12 COLMAP changes a model without rigs and frames, whose stale poses newer ones would read.
        for path in (file for folder in folders for file in model_files(folder)[3:]):
            path.unlink()
    if not models:
        raise InputError("the mapper made no model; `colmap-plugins report` shows how the images are linked")


def bundle_adjuster(arguments: Sequence[str]) -> None:
    options = pycolmap.BundleAdjustmentOptions()
    fields = _fields(("BundleAdjustment.", options), ("BundleAdjustmentCeres.", options.ceres))
    fields |= {
        f"BundleAdjustmentCeres.{name}": [(options.ceres.solver_options, name)] for name in _SOLVER_FIELDS
    }
    settings = _apply(arguments, fields, ("input_path", "output_path"))
    model, output = read_model(_folder(settings, "input_path")), _folder(settings, "output_path")
    pycolmap.bundle_adjustment(model, options)
    with scratch_folder(output) as scratch:
        model.write(scratch)
        replace_models(output, scratch)


def model_converter(arguments: Sequence[str]) -> None:
    settings = _apply(
        arguments, {}, ("input_path", "output_path", "output_type"), ignored=("skip_distortion",)
    )
    kind = require(settings, "output_type").upper()
    if kind not in ("BIN", "TXT", "PLY"):
        raise InputError(f"--output_type {kind} needs COLMAP itself; pycolmap writes BIN, TXT and PLY")
    model = read_model(source := _folder(settings, "input_path"))
    if kind == "PLY":
        check_output(
            output := Path(require(settings, "output_path")), overwrite=True, inputs=model_files(source)
        )
        with replacing(output) as scratch:
            model.export_PLY(scratch)
            check_ply(scratch, output, model.num_points3D())
    else:
        with scratch_folder(output := _folder(settings, "output_path")) as scratch:
            (model.write_text if kind == "TXT" else model.write_binary)(scratch)
            replace_models(output, scratch)


def image_undistorter(arguments: Sequence[str]) -> None:
    options = pycolmap.UndistortCameraOptions()
    defaults = {
        "output_type": "COLMAP",
        "copy_policy": "copy",
        "num_patch_match_src_images": 20,
        "jpeg_quality": -1,
        "num_threads": -1,
    }
    paths = ("image_path", "input_path", "output_path", "image_list_path")
    settings = _apply(arguments, _fields(("", options)), (*paths, *defaults))
    values: dict[str, Any] = defaults | {
        name: settings[name].read_as(type(defaults[name])) for name in defaults if name in settings
    }
    policy = Setting("--copy_policy", str(values["copy_policy"]).replace("-", "").replace("_", ""))
    values["copy_policy"] = _read_like(pycolmap.FileCopyType.copy, policy)
    values["num_threads"] = min(values["num_threads"], available_processors())
    source, images = _folder(settings, "input_path"), _folder(settings, "image_path").absolute()
    listed = _listed_images(
        settings, "image_list_path", [*map(name_of, read_model(source).images.values())], str(source)
    )
    with scratch_folder(output := Path(require(settings, "output_path"))) as scratch:
        names = [*map(os.fsencode, listed)]
        pycolmap.undistort_images(scratch, source, images, names, undistort_options=options, **values)
        replace_models(output, scratch)


def _fields(*sections: tuple[str, Any]) -> Fields:
    """A flag for each plain field of these option objects."""
    fields: Fields = {}
    for prefix, options in sections:
        for name, value in options.todict().items():
            if not isinstance(value, dict | list | set):
                fields.setdefault(prefix + name, []).append((options, name))
    return fields


def _apply(
    arguments: Sequence[str], fields: Fields, others: Sequence[str], ignored: Sequence[str] = ()
) -> dict[str, Setting]:
    """Set the fields from a command line, and return all of its settings."""
    ignored = [*ignored, *LOG_FLAGS]
    known = [*others, *fields, "default_random_seed", *ignored]
    if {"-h", "--help"} & {*arguments}:
        raise HelpRequested(known)
    settings = read_flags(arguments, known)
    for flag in fields.keys() & settings.keys():
        for options, name in fields[flag]:
            try:
                setattr(options, name, _read_like(getattr(options, name), settings[flag]))
            except TypeError as error:  # a negative count
                raise InputError(
                    f"{settings[flag].spelling}: {settings[flag].text} is out of range"
                ) from error
    if "default_random_seed" in settings and (seed := settings["default_random_seed"].read_as(int)) >= 0:
        pycolmap.set_random_seed(seed)
    if unused := [settings[flag].spelling for flag in ignored if flag in settings]:
        logger.warning("No effect here: %s.", ", ".join(unused))
    return settings


def _apply_or_hand_over(arguments: Sequence[str], *known: Any) -> dict[str, Setting]:
    try:
        return _apply(arguments, *known)
    except InputError as error:  # the flag may be one that only that COLMAP has
        raise NeedsColmap(str(error)) if find_colmap() else error from None


def _read_like(default: Any, setting: Setting) -> Any:
    if members := {name.lower(): value for name, value in getattr(default, "__members__", {}).items()}:
        if setting.text.lower() not in members:
            raise InputError(f"{setting.spelling} must be one of {', '.join(members)}, not {setting.text!r}")
        return members[setting.text.lower()]
    return setting.read_as(str if isinstance(default, Path) else type(default))


def _folder(settings: dict[str, Setting], flag: str) -> Path:
    path = Path(require(settings, flag))
    if not path.is_dir():
        raise InputError(f"--{flag}: {path} is not an existing folder")
    return path


def _listed_images(
    settings: dict[str, Setting], flag: str, names: list[str], owner: str, folder: Path | None = None
) -> list[str]:
    """None without the flag, which pycolmap takes for all."""
    if not (flag in settings and settings[flag].text):
        return []
    if not (listed := read_image_list(settings[flag].text, names, owner, folder)):
        raise InputError(f"{settings[flag].text} lists no images")
    return listed


def _listed_ids(settings: dict[str, Setting], flag: str) -> set[int]:
    path = settings[flag].text if flag in settings else ""
    lines = ListFile(path) if path else ()
    ids = {Setting(f"{path}, line {number}", line).read_as(int) for number, line in lines if line}
    if min(ids, default=0) < 0:
        raise InputError(f"{path} lists {min(ids)}, which is no id")
    return ids
