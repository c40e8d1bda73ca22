"""COLMAP's commands around matching, run on pycolmap where no COLMAP is installed.

Like COLMAP's, they replace their outputs without asking: scripts adjust a model in place.
"""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.compat.spellings import LOG_FLAGS, Setting, read_flags, require
from colmap_plugins.database.layouts import check_writable_by_pycolmap, readable_by_pycolmap
from colmap_plugins.errors import InputError
from colmap_plugins.machine import available_processors, has_gpu
from colmap_plugins.scene.lists import ListFile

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
    except (ValueError, RuntimeError) as error:  # pycolmap's failed checks
        raise InputError(f"{command}: {error}") from error


def feature_extractor(arguments: Sequence[str]) -> None:
    reader, extraction = pycolmap.ImageReaderOptions(), pycolmap.FeatureExtractionOptions()
    fields = _fields(
        ("ImageReader.", reader), ("FeatureExtraction.", extraction), ("SiftExtraction.", extraction.sift)
    )
    fields["descriptor_normalization"] = fields.pop("SiftExtraction.normalization")
    others = ("database_path", "image_path", "image_list_path", "camera_mode", *_SINGLE_CAMERA_FLAGS)
    settings = _apply(arguments, fields, others)
    if extraction.type != pycolmap.FeatureExtractorType.SIFT:
        raise InputError(f"--FeatureExtraction.type {extraction.type.name} needs COLMAP itself, with ONNX")
    if extraction.use_gpu and not has_gpu():
        logger.warning("pycolmap has no CUDA or finds no GPU, so it extracts on the CPU.")
        extraction.use_gpu = False
    database, images = require(settings, "database_path"), _folder(settings, "image_path")
    check_writable_by_pycolmap(database)
    if not Path(database).parent.is_dir():
        raise InputError(f"--database_path: the folder {Path(database).parent} does not exist")
    pycolmap.extract_features(
        database,
        images,
        _read_list(settings, "image_list_path"),
        _camera_mode(settings),
        reader,
        extraction,
        pycolmap.Device.auto if extraction.use_gpu else pycolmap.Device.cpu,
    )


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
    settings = _apply(arguments, fields, (*paths, *lists), ignored=_REMOVED_MAPPER_FLAGS)
    # Scripts often ask for 16 threads, and Ceres is many times slower with more than there are processors.
    options.num_threads = min(options.num_threads, available_processors())
    options.image_names = _read_list(settings, lists[0])
    options.constant_rigs, options.constant_cameras = (
        set(map(int, _read_list(settings, f))) for f in lists[1:]
    )
    images, output = _folder(settings, "image_path"), _folder(settings, "output_path")
    with readable_by_pycolmap(require(settings, "database_path")) as database:
        if "input_path" in settings and settings["input_path"].text:
            # COLMAP writes a continued model into the output itself, and pycolmap into a numbered folder.
            start = _folder(settings, "input_path")
            with tempfile.TemporaryDirectory(dir=output) as scratch:
                if models := pycolmap.incremental_mapping(database, images, scratch, options, start):
                    models[0].write(output)
        else:
            models = pycolmap.incremental_mapping(database, images, output, options)
    if not models:
        raise InputError("the mapper made no model; `colmap-plugins report` shows how the images are linked")


def bundle_adjuster(arguments: Sequence[str]) -> None:
    options = pycolmap.BundleAdjustmentOptions()
    fields = _fields(("BundleAdjustment.", options), ("BundleAdjustmentCeres.", options.ceres))
    fields |= {
        f"BundleAdjustmentCeres.{name}": [(options.ceres.solver_options, name)] for name in _SOLVER_FIELDS
    }
    settings = _apply(arguments, fields, ("input_path", "output_path"))
    model, output = pycolmap.Reconstruction(_folder(settings, "input_path")), _folder(settings, "output_path")
    pycolmap.bundle_adjustment(model, options)
    model.write(output)


def model_converter(arguments: Sequence[str]) -> None:
    settings = _apply(
        arguments, {}, ("input_path", "output_path", "output_type"), ignored=("skip_distortion",)
    )
    kind = require(settings, "output_type").upper()
    if kind not in ("BIN", "TXT", "PLY"):
        raise InputError(f"--output_type {kind} needs COLMAP itself; pycolmap writes BIN, TXT and PLY")
    model = pycolmap.Reconstruction(_folder(settings, "input_path"))
    if kind == "PLY":
        model.export_PLY(require(settings, "output_path"))
    else:
        (model.write_text if kind == "TXT" else model.write_binary)(_folder(settings, "output_path"))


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
    values = defaults | {
        name: settings[name].read_as(type(defaults[name])) for name in defaults if name in settings
    }
    policy = Setting("--copy_policy", str(values["copy_policy"]).replace("-", "").replace("_", ""))
    pycolmap.undistort_images(
        require(settings, "output_path"),
        _folder(settings, "input_path"),
        _folder(settings, "image_path"),
        _read_list(settings, "image_list_path"),
        undistort_options=options,
        **values | {"copy_policy": _read_like(pycolmap.FileCopyType.copy, policy)},
    )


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
            setattr(options, name, _read_like(getattr(options, name), settings[flag]))
    if "default_random_seed" in settings and (seed := settings["default_random_seed"].read_as(int)) >= 0:
        pycolmap.set_random_seed(seed)
    if unused := [settings[flag].spelling for flag in ignored if flag in settings]:
        logger.warning("No effect here: %s.", ", ".join(unused))
    return settings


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


def _read_list(settings: dict[str, Setting], flag: str) -> list[str]:
    if not (flag in settings and settings[flag].text):
        return []
    lines = [line for _, line in ListFile(settings[flag].text) if line]
    if not lines and flag.endswith("image_list_path"):
        raise InputError(f"{settings[flag].text} lists no images")  # which pycolmap would take for all
    return lines
