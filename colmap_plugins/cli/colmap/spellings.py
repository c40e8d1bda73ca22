"""The flags that COLMAP has renamed between 3.8 and 4.2, and reading flags as COLMAP does."""

import configparser
import difflib
import logging
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from colmap_plugins.errors import InputError
from colmap_plugins.options import did_you_mean

logger = logging.getLogger(__name__)


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}.{name}": f"{new}.{name}" for name in names.split()}


#: An old spelling, and that of COLMAP 4.2.
RENAMED = {
    "random_seed": "default_random_seed",
    **_moved("SiftExtraction", "FeatureExtraction", "num_threads use_gpu gpu_index max_image_size"),
    **_moved(
        "SiftMatching", "FeatureMatching", "num_threads use_gpu gpu_index guided_matching max_num_matches"
    ),
    **_moved(
        "SiftMatching",
        "TwoViewGeometry",
        "min_num_inliers max_error confidence max_num_trials min_inlier_ratio multiple_models "
        "compute_relative_pose",
    ),
    "robust_alignment_max_error": "alignment_max_error",
    "image_list_path": "Mapper.image_list_path",
    "Mapper.ba_global_images_ratio": "Mapper.ba_global_frames_ratio",
    "Mapper.ba_global_images_freq": "Mapper.ba_global_frames_freq",
    "Mapper.snapshot_images_freq": "Mapper.snapshot_frames_freq",
    "Mapper.fix_existing_images": "Mapper.fix_existing_frames",
    "Mapper.local_ba_min_tri_angle": "Mapper.ba_local_min_tri_angle",
    "Mapper.ba_min_num_residuals_for_multi_threading": "Mapper.ba_min_num_residuals_for_cpu_multi_threading",
    "BundleAdjustment.refine_extrinsics": "BundleAdjustment.refine_rig_from_world",
    **_moved(
        "BundleAdjustment",
        "BundleAdjustmentCeres",
        "max_num_iterations max_linear_solver_iterations function_tolerance gradient_tolerance "
        "parameter_tolerance use_gpu gpu_index min_num_images_gpu_solver "
        "min_num_residuals_for_cpu_multi_threading max_num_images_direct_dense_cpu_solver "
        "max_num_images_direct_sparse_cpu_solver max_num_images_direct_dense_gpu_solver "
        "max_num_images_direct_sparse_gpu_solver",
    ),
}

#: Every command takes these, which steer COLMAP's own log. The values are its defaults.
LOG_FLAGS = {
    "log_level": 0,
    "log_to_stderr": True,
    "log_target": "stderr_and_file",
    "log_path": "",
    "log_severity": 0,
    "log_color": True,
}
_MIN_SIMILARITY = 0.9  # of a misspelt section; no two of COLMAP's are this alike


class Setting(NamedTuple):
    spelling: str  # as the user wrote it
    text: str

    def read_as(self, kind: type) -> Any:
        """The value as a bool, int, float or str."""
        if kind is not str and not self.text.strip():  # which click would take for false
            raise InputError(f"{self.spelling} needs a value")
        try:
            value = click.types.convert_type(kind).convert(self.text, None, None)
        except click.BadParameter as error:
            raise InputError(f"{self.spelling}: {error.message}") from error
        if (kind is int and not -(2**31) <= value < 2**31) or (kind is float and math.isnan(value)):
            raise InputError(f"{self.spelling}: {self.text} is out of range")
        return value


def read_flags(arguments: Sequence[str], known: Collection[str]) -> dict[str, Setting]:
    """The settings of a command line or of its project file, under their names in `known`."""
    spellings = {old: new for old, new in RENAMED.items() if new in known}
    spellings |= {name: name for name in (*known, "project_path")}
    settings = _collect(_split(arguments), spellings)
    if not (project := settings.pop("project_path", None)):
        return settings
    stored = _collect(_read_project(Path(project.text), spellings), spellings)
    # COLMAP ignores every other flag. A path that the file leaves open is used here, where COLMAP would fail.
    paths = {name: each for name, each in settings.items() if name.endswith("_path") and name not in stored}
    if ignored := [each.spelling for name, each in settings.items() if name not in paths]:
        logger.warning("With --project_path, as in COLMAP, these are ignored: %s.", ", ".join(ignored))
    return stored | paths


def require(settings: dict[str, Setting], name: str) -> str:
    """Remove a setting that must be given, and return it."""
    if not (name in settings and settings[name].text):
        raise InputError(f"--{name} is required")
    return settings.pop(name).text


def _split(arguments: Sequence[str]) -> Iterator[tuple[str, Setting]]:
    words = iter(arguments)
    for word in words:
        if not word.startswith("--"):
            raise InputError(f"expected a flag, not {word!r}; a path with spaces needs quotes")
        flag, has_value, text = word.partition("=")
        if not has_value and (text := next(words, "--")).startswith("--"):
            raise InputError(f"{flag} needs a value")
        yield flag[2:], Setting(flag, text)


def _collect(entries: Iterator[tuple[str, Setting]], spellings: dict[str, str]) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for key, setting in entries:
        candidates = {name for spelling, name in spellings.items() if spelling.startswith(key)}
        if key not in spellings and len(candidates) > 1:
            raise InputError(
                f"{setting.spelling} is short for several flags: {', '.join(sorted(candidates))}"
            )
        if not candidates:
            raise InputError(
                f"{setting.spelling} is not a flag of this command{did_you_mean(key, [*spellings])}"
            )
        name = spellings.get(key) or candidates.pop()
        if name in settings:
            raise InputError(f"{setting.spelling} repeats {settings[name].spelling}")
        settings[name] = setting
    return settings


def _read_project(path: Path, spellings: Collection[str]) -> Iterator[tuple[str, Setting]]:
    """The keys of a project file, which may hold every other command's as well."""
    from colmap_plugins.formats.lists import read_lines  # and NumPy with it

    parser = configparser.ConfigParser(delimiters="=", inline_comment_prefixes="#", interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        lines = read_lines(path, errors="surrogateescape")  # COLMAP writes paths as they are
        parser.read_file(["[.]", *map(str.strip, lines)], str(path))  # the first keys have no section
    except configparser.ParsingError as error:
        raise InputError(f"{path}, line {error.errors[0][0] - 1}: expected key=value or [Section]") from error
    except (configparser.DuplicateOptionError, configparser.DuplicateSectionError) as error:
        raise InputError(
            f"{path}, line {(error.lineno or 1) - 1}: this key or section is repeated"
        ) from error
    own_sections = {spelling.rpartition(".")[0].lower() for spelling in spellings}
    for section in parser.sections():
        for option, text in parser.items(section):
            key = f"{section}.{option}".lstrip(".")
            prefix = key.rpartition(".")[0].lower()
            is_own = difflib.get_close_matches(prefix, own_sections, cutoff=_MIN_SIMILARITY)
            if text and is_own and (key in spellings or key not in ("database_path", "image_path")):
                yield key, Setting(f"{key} in {path}", text)
