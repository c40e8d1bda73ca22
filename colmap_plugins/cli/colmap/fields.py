"""From COLMAP's flags to the fields of pycolmap's option objects, and to the files that they name."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.cli.colmap.executable import find_colmap
from colmap_plugins.cli.colmap.spellings import LOG_FLAGS, Setting, read_flags, require
from colmap_plugins.cli.colmap.table import NeedsColmap
from colmap_plugins.errors import InputError
from colmap_plugins.formats.lists import ListFile, read_image_list

logger = logging.getLogger(__name__)
REMOVED_MAPPER_FLAGS = "Mapper.ba_global_use_pba", "Mapper.ba_global_pba_gpu_index"
MAPPER_LISTS = "Mapper.image_list_path", "Mapper.constant_rig_list_path", "Mapper.constant_camera_list_path"
Fields = dict[str, list[tuple[Any, str]]]  # by flag: the option objects and fields that it sets


class HelpRequested(Exception):
    """Carries a command's flags."""


def fields_of(*sections: tuple[str, Any]) -> Fields:
    """A flag for each plain field of these option objects."""
    fields: Fields = {}
    for prefix, options in sections:
        for name, value in options.todict().items():
            if not isinstance(value, dict | list | set):
                fields.setdefault(prefix + name, []).append((options, name))
    return fields


def mapper_fields(options: Any = None) -> tuple[Any, Fields]:
    """`pycolmap.IncrementalPipelineOptions`, by default new ones, and their flags."""
    options = options or pycolmap.IncrementalPipelineOptions()
    fields = fields_of(
        ("Mapper.", options), ("Mapper.", options.mapper), ("Mapper.tri_", options.triangulation)
    )
    coverage_gain = fields.pop("Mapper.ba_global_prune_points_min_coverage_gain")
    return options, fields | {"Mapper.ba_global_ignore_redundant_points3D_min_coverage_gain": coverage_gain}


def apply_flags(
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
                setattr(options, name, read_like(getattr(options, name), settings[flag]))
            except TypeError as error:  # a negative count
                raise InputError(
                    f"{settings[flag].spelling}: {settings[flag].text} is out of range"
                ) from error
    if "default_random_seed" in settings and (seed := settings["default_random_seed"].read_as(int)) >= 0:
        pycolmap.set_random_seed(seed)
    if unused := [settings[flag].spelling for flag in ignored if flag in settings]:
        logger.warning("No effect here: %s.", ", ".join(unused))
    return settings


def apply_or_hand_over(arguments: Sequence[str], *known: Any) -> dict[str, Setting]:
    try:
        return apply_flags(arguments, *known)
    except InputError as error:  # the flag may be one that only that COLMAP has
        raise NeedsColmap(str(error)) if find_colmap() else error from None


def read_like(default: Any, setting: Setting) -> Any:
    if members := {name.lower(): value for name, value in getattr(default, "__members__", {}).items()}:
        if setting.text.lower() not in members:
            raise InputError(f"{setting.spelling} must be one of {', '.join(members)}, not {setting.text!r}")
        return members[setting.text.lower()]
    return setting.read_as(str if isinstance(default, Path) else type(default))


def folder_named(settings: dict[str, Setting], flag: str) -> Path:
    return existing_folder(Path(require(settings, flag)), f"--{flag}: ")


def existing_folder(path: Path, source: str = "") -> Path:
    if not path.is_dir():
        raise InputError(f"{source}{path} is not an existing folder")
    return path


def listed_images(
    settings: dict[str, Setting], flag: str, names: list[str], owner: str, folder: Path | None = None
) -> list[str]:
    """None without the flag, which pycolmap takes for all."""
    if not (flag in settings and settings[flag].text):
        return []
    if not (listed := read_image_list(settings[flag].text, names, owner, folder)):
        raise InputError(f"{settings[flag].text} lists no images")
    return listed


def listed_ids(settings: dict[str, Setting], flag: str) -> set[int]:
    path = settings[flag].text if flag in settings else ""
    lines = ListFile(path) if path else ()
    ids = {Setting(f"{path}, line {number}", line).read_as(int) for number, line in lines if line}
    if min(ids, default=0) < 0:
        raise InputError(f"{path} lists {min(ids)}, which is no id")
    return ids
