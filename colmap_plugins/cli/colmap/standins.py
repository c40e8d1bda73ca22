"""The one table of COLMAP's commands that run on pycolmap where no COLMAP is installed.

Like COLMAP's, they replace their outputs without asking, since scripts adjust a model in place. They do
so only once the new ones are whole.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import pycolmap

from colmap_plugins.cli.colmap import aligning, model_tools
from colmap_plugins.cli.colmap.executable import suit_installed_colmap
from colmap_plugins.cli.colmap.fields import (
    MAPPER_LISTS,
    REMOVED_MAPPER_FLAGS,
    Fields,
    apply_flags,
    existing_folder,
    fields_of,
    listed_ids,
    listed_images,
    mapper_fields,
    read_like,
)
from colmap_plugins.cli.colmap.spellings import Setting, require
from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.layouts import (
    check_writable_by_pycolmap,
    create_database,
    readable_by_pycolmap,
)
from colmap_plugins.formats.models import name_of, read_model, replacing_models
from colmap_plugins.machine import available_processors
from colmap_plugins.outputs import replacing


class File(NamedTuple):
    """A flag that names one. `open` gives what the command gets, and commits an output if it succeeds."""

    open: Callable[[Path], AbstractContextManager] = nullcontext
    is_required: bool = True


@contextmanager
def _changed_database(path: Path) -> Iterator[Path]:
    Database(path).close()  # pycolmap would create one that is missing
    check_writable_by_pycolmap(path)
    yield path


def _new_file(path: Path) -> AbstractContextManager[Path]:
    if path.exists():
        raise InputError(f"{path} already exists")
    return replacing(path, overwrite=False)


_PATH, _ANY_PATH = File(), File(is_required=False)
_FOLDER = File(lambda path: nullcontext(existing_folder(path).absolute()))
_MODEL = File(lambda path: nullcontext(read_model(existing_folder(path))))
_OUTPUT = File(lambda path: replacing_models(existing_folder(path)))
_DATABASE, _CHANGED_DATABASE = File(readable_by_pycolmap), File(_changed_database)
_IN_AND_OUT = {"input_path": _MODEL, "output_path": _OUTPUT}
_TO_MAP = {"database_path": _DATABASE, "image_path": _FOLDER, "output_path": _OUTPUT}
_MAPPER_LISTS = dict.fromkeys(MAPPER_LISTS, "")


def _unprefixed(options: Any) -> tuple[Any, Fields]:
    return options, fields_of(("", options))


def _adjustment_fields() -> tuple[Any, Fields]:
    options = pycolmap.BundleAdjustmentOptions()
    ceres = "BundleAdjustmentCeres."
    sections = ("BundleAdjustment.", options), (ceres, options.ceres), (ceres, options.ceres.solver_options)
    return options, fields_of(*sections)


def _global_fields() -> tuple[Any, Fields]:
    options = pycolmap.GlobalPipelineOptions()
    mapper, adjustment = options.mapper, options.mapper.bundle_adjustment
    sections = [("", options), ("", mapper), ("gp_", mapper.global_positioning), ("ba_", adjustment)]
    sections += [("ba_ceres_", adjustment.ceres), ("ba_ceres_", adjustment.ceres.solver_options)]
    sections += [("tri_", mapper.retriangulation), ("ra_", mapper.rotation_averaging)]
    return options, fields_of(*((f"GlobalMapper.{prefix}", each) for prefix, each in sections))


def _hierarchical_fields() -> tuple[Any, Fields]:
    options, prefix = pycolmap.HierarchicalPipelineOptions(), "HierarchicalMapper."
    own = fields_of((prefix, options), (prefix, options.clustering_options))
    older = {name: own[prefix + name] for name in ("num_workers", "image_overlap", "leaf_max_num_images")}
    return options, mapper_fields(options.incremental_options)[1] | own | older


def _undistort(given: Any) -> None:
    policy = Setting("--copy_policy", given.copy_policy.replace("-", "").replace("_", ""))
    names = [*map(name_of, given.input_path.images.values())]
    pycolmap.undistort_images(
        given.output_path,
        given.settings["input_path"].text,
        given.image_path,
        [*map(os.fsencode, listed_images(given.settings, "image_list_path", names, "the model"))],
        undistort_options=given.options,
        copy_policy=read_like(pycolmap.FileCopyType.copy, policy),
        num_threads=min(given.num_threads, available_processors()),
        **{key: getattr(given, key) for key in ("output_type", "num_patch_match_src_images", "jpeg_quality")},
    )


class Standin(NamedTuple):
    #: Gets the flags' values by name, `options` and `settings`. A model that it returns is the output.
    run: Callable[[Any], Any]
    flags: Mapping[str, Any]  # each a `File`, or a default
    options: Callable[[], tuple[Any, Fields]] = lambda: (None, {})  # pycolmap's, with their flags
    ignored: Sequence[str] = ()


STANDINS = {
    "bundle_adjuster": Standin(
        lambda g: pycolmap.bundle_adjustment(g.input_path, g.options) or g.input_path,
        _IN_AND_OUT,
        _adjustment_fields,
    ),
    "database_creator": Standin(lambda g: create_database(g.database_path), {"database_path": _PATH}),
    "database_merger": Standin(
        lambda g: model_tools.merge_databases(g.database_path1, g.database_path2, g.merged_database_path),
        {"database_path1": _DATABASE, "database_path2": _DATABASE, "merged_database_path": File(_new_file)},
    ),
    "global_mapper": Standin(
        lambda g: pycolmap.global_mapping(g.database_path, g.image_path, g.output_path, g.options),
        _TO_MAP | {"GlobalMapper.image_list_path": ""},
        _global_fields,
        ["GlobalMapper.gp_max_num_iterations"],
    ),
    "hierarchical_mapper": Standin(
        lambda g: pycolmap.hierarchical_mapping(g.database_path, g.image_path, g.output_path, g.options),
        _TO_MAP | _MAPPER_LISTS,
        _hierarchical_fields,
        REMOVED_MAPPER_FLAGS,
    ),
    "image_registrator": Standin(
        lambda g: model_tools.register_images(g.input_path, g.database_path, g.options),
        {"database_path": _DATABASE} | _IN_AND_OUT | _MAPPER_LISTS,
        mapper_fields,
        REMOVED_MAPPER_FLAGS,
    ),
    "image_undistorter": Standin(
        _undistort,
        {
            "image_path": _FOLDER,
            "input_path": _MODEL,
            "output_path": File(replacing_models),
            "image_list_path": "",
        }
        | {"output_type": "COLMAP", "copy_policy": "copy", "num_patch_match_src_images": 20}
        | {"jpeg_quality": -1, "num_threads": -1},
        lambda: _unprefixed(pycolmap.UndistortCameraOptions()),
    ),
    "model_aligner": Standin(
        aligning.align_model,
        _IN_AND_OUT
        | dict.fromkeys(["database_path", "ref_images_path", "ref_model_path", "transform_path"], _ANY_PATH)
        | {"ref_is_gps": True, "merge_image_and_ref_origins": False, "alignment_type": "custom"}
        | {
            "min_common_images": 3,
            "alignment_max_error": 0.0,
            "robust_alignment": True,
            "estimate_scale": True,
        },
    ),
    "model_analyzer": Standin(
        lambda g: model_tools.analyze(g.path, g.verbose), {"path": _MODEL, "verbose": False}
    ),
    "model_converter": Standin(
        lambda g: model_tools.convert(g.input_path, g.output_path, require(g.settings, "output_type")),
        {"input_path": _FOLDER, "output_path": _PATH, "output_type": ""},
        ignored=["skip_distortion"],
    ),
    "model_merger": Standin(
        lambda g: model_tools.merge_models(g.input_path1, g.input_path2, g.max_reproj_error),
        {"input_path1": _MODEL, "input_path2": _MODEL, "output_path": _OUTPUT, "max_reproj_error": 64.0},
    ),
    "model_orientation_aligner": Standin(
        lambda g: aligning.level_model(g.input_path, g.method),
        _IN_AND_OUT | {"image_path": _ANY_PATH, "method": "IMAGE-ORIENTATION"},
        ignored=["max_image_size"],
    ),
    "point_triangulator": Standin(
        lambda g: pycolmap.triangulate_points(
            g.input_path,
            g.database_path,
            g.image_path,
            g.output_path,
            g.clear_points,
            g.options,
            g.refine_intrinsics,
        ),
        {"input_path": _MODEL, "clear_points": True, "refine_intrinsics": False} | _TO_MAP | _MAPPER_LISTS,
        mapper_fields,
        REMOVED_MAPPER_FLAGS,
    ),
    "rig_configurator": Standin(
        lambda g: model_tools.configure_rigs(g.database_path, g.rig_config_path, g.input_path),
        {"database_path": _CHANGED_DATABASE, "rig_config_path": _PATH}
        | {name: kind._replace(is_required=False) for name, kind in _IN_AND_OUT.items()},
    ),
    "view_graph_calibrator": Standin(
        lambda g: pycolmap.calibrate_view_graph(g.database_path, g.options),
        {"database_path": _CHANGED_DATABASE},
        lambda: _unprefixed(pycolmap.ViewGraphCalibrationOptions()),
    ),
}


def run_standin(command: str, arguments: Sequence[str]) -> None:
    standin = STANDINS[command]
    options, fields = standin.options()
    settings = apply_flags(arguments, fields, [*standin.flags], standin.ignored)
    with ExitStack() as stack:
        given = SimpleNamespace(options=options, settings=settings)
        for flag, kind in standin.flags.items():
            if not isinstance(kind, File):
                setattr(given, flag, settings[flag].read_as(type(kind)) if flag in settings else kind)
            elif kind.is_required or (flag in settings and settings[flag].text):
                setattr(given, flag, stack.enter_context(kind.open(Path(require({**settings}, flag)))))
            else:
                setattr(given, flag, None)
        _read_lists(given)
        result = standin.run(given)
        if result is False or result == {}:  # how pycolmap reports it
            raise InputError(f"{command} failed; `colmap-plugins report` shows how the images are linked")
        if isinstance(result, pycolmap.Reconstruction) and given.output_path:
            result.write(given.output_path)
        elif isinstance(result, dict):
            suit_installed_colmap(given.output_path / str(number) for number in result)


def _read_lists(given: Any) -> None:
    """Into a mapper's options."""
    options = getattr(given.options, "incremental_options", given.options)
    for flag in {MAPPER_LISTS[0], "GlobalMapper.image_list_path"} & given.settings.keys():
        with Database(given.database_path) as opened:
            names = [image.file_name for image in opened.images.values()]
        options.image_names = [*map(os.fsencode, listed_images(given.settings, flag, names, "the database"))]
    if hasattr(options, "constant_rigs"):
        options.constant_rigs, options.constant_cameras = (
            listed_ids(given.settings, f) for f in MAPPER_LISTS[1:]
        )
