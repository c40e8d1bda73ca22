"""The options of each stage. Names and defaults follow COLMAP's where it has the option."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self, cast

from colmap_plugins.errors import InputError
from colmap_plugins.machine import available_processors

PAIRINGS = ("auto", "exhaustive", "mined", "sequential", "spatial", "transitive", "matched")
MATCHERS = ("cascade", "exact")
REFINERS = ("auto", "rrwm", "rrwhm", "none")
PRUNERS = ("auto", "learned", "none")
DEFAULT_BUDGET = 20.0  # pairs for each image: half to find the components, half to make them firm
EXTRACTORS = ("auto", "fast", "colmap")
MAPPERS = ("auto", "fast", "colmap")
DEFAULT_CAMERA_MODEL = "SIMPLE_RADIAL"


def _number(default: float | None, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _choice(choices: tuple[str, ...]) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every stage takes. docs/options.md explains each option."""

    images: str | os.PathLike | None = None  # the folder of photos
    seed: int = _number(0, 0)
    threads: int | None = _number(None, 1, 4096)
    lock_timeout: float = _number(30.0, 0, 86_400)

    @classmethod
    def create(cls, **options: Any) -> Self:
        """Like the constructor, with a suggestion for a misspelt name."""
        return cast(Self, distribute(options, [cls])[0])

    def __post_init__(self) -> None:
        for option in fields(self):
            name, value, rule = option.name, getattr(self, option.name), option.metadata
            if value is None and option.default is None:
                continue
            if "choices" in rule and value not in rule["choices"]:
                raise InputError(f"{name} must be one of {', '.join(rule['choices'])}, not {value!r}")
            if option.type == "bool" and value not in (True, False):
                raise InputError(f"{name} must be True or False, not {value!r}")
            if "range" in rule:
                _check_number(name, value, *rule["range"], whole=str(option.type).startswith("int"))

    @property
    def num_threads(self) -> int:
        """`threads`, or every processor that this process may use."""
        return self.threads or available_processors()


@dataclass(frozen=True, kw_only=True)
class ExtractOptions(Options):
    """The keyword arguments of `extract`."""

    extractor: str = _choice(EXTRACTORS)
    max_num_features: int = _number(8192, 1)
    min_num_features: int | None = _number(None, 0)  # None chooses by the photo's size
    max_image_size: int = _number(3200, 1)
    masks: str | os.PathLike | None = None
    camera_mask: str | os.PathLike | None = None
    extractor_options: Mapping[str, Any] | None = None  # further fields of pycolmap.FeatureExtractionOptions

    # Cameras. Unless told otherwise, photos share one if their EXIF names the same camera and lens.
    camera_model: str = DEFAULT_CAMERA_MODEL
    camera_params: str = ""
    default_focal_length_factor: float = _number(1.2, 0.001)
    single_camera: bool = False
    single_camera_per_folder: bool = False
    single_camera_per_image: bool = False
    existing_camera_id: int | None = _number(None, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.masks is not None and not Path(self.masks).is_dir():
            raise InputError(f"{self.masks} is not a folder of masks")
        if self.single_camera + self.single_camera_per_folder + self.single_camera_per_image > 1:
            raise InputError(
                "choose one of single_camera, single_camera_per_folder and single_camera_per_image"
            )


@dataclass(frozen=True, kw_only=True)
class MatchOptions(Options):
    """The keyword arguments of `match`."""

    # Which pairs: one of PAIRINGS, a pair list's path, or pairs of image names.
    pairs: str | os.PathLike | Sequence[tuple[str, str]] = "auto"
    budget: float | None = _number(None, 0.01)
    query_images: Sequence[str] | None = None  # mine only pairs that include one of these names
    skip_image_pairs_in_same_frame: bool = False
    overlap: int = _number(10, 1)
    quadratic_overlap: bool = True
    expand_rig_images: bool = True
    loop_detection: bool = False
    loop_detection_period: int = _number(10, 1)
    loop_detection_num_images: int = _number(50, 1)
    loop_detection_min_index_distance: int = _number(0, 0)
    spatial_ignore_z: bool = True
    spatial_is_gps: bool = True
    spatial_max_num_neighbors: int = _number(50, 1)
    spatial_min_num_neighbors: int = _number(0, 0)
    spatial_max_distance: float = _number(100.0, 0)
    transitive_num_iterations: int = _number(3, 1)

    # Methods.
    matcher: str = _choice(MATCHERS)
    refiner: str = _choice(REFINERS)
    pruner: str = _choice(PRUNERS)
    pruner_model: str | os.PathLike | None = None

    # Matching. None means COLMAP's value for strict matches, and lets the refiner look further.
    max_ratio: float | None = _number(None, 0.001, 1)
    max_distance: float | None = _number(None, 0.001)
    cross_check: bool = True
    early_stop: bool = True
    deep_pass: bool = True
    guided_matching: bool = False

    # Verification.
    skip_geometric_verification: bool = False
    rig_verification: bool = False
    min_num_inliers: int = _number(15, 0)
    min_inlier_ratio: float = _number(0.0, 0, 1)
    max_error: float = _number(4.0, 0.001)
    confidence: float = _number(0.999, 0, 1)
    max_num_trials: int = _number(10_000, 1)
    ransac_min_inlier_ratio: float = _number(0.25, 0, 1)
    min_E_F_inlier_ratio: float = _number(0.95, 0, 1)
    max_H_inlier_ratio: float = _number(0.8, 0, 1)
    detect_watermark: bool = True
    watermark_min_inlier_ratio: float = _number(0.7, 0, 1)
    watermark_border_size: float = _number(0.1, 0, 1)
    watermark_detection_max_error: float = _number(4.0, 0)
    filter_stationary_matches: bool = False
    stationary_matches_max_error: float = _number(4.0, 0)
    multiple_models: bool = False
    multiple_ignore_watermark: bool = True
    force_H_use: bool = False
    use_degensac: bool = False
    compute_relative_pose: bool = False

    # The run.
    reverify: bool = False
    rematch: bool = False
    dry_run: bool = False
    memory: int | str | None = None  # bytes, or a size such as "4GiB"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.pairs, str) and self.pairs not in PAIRINGS and not Path(self.pairs).exists():
            advice = did_you_mean(self.pairs, PAIRINGS)
            raise InputError(f"pairs {self.pairs!r} is no file, nor one of {', '.join(PAIRINGS)}{advice}")
        if self.reverify and self.rematch:
            raise InputError("reverify keeps the stored matches and rematch replaces them: choose one")
        if self.pruner_model is not None and self.pruner == "none":
            raise InputError("pruner_model has no use when pruner is none")
        if isinstance(self.query_images, str):
            raise InputError(f"query_images must be a list of names, not the text {self.query_images!r}")
        if self.memory is not None:
            parse_size(self.memory)

    @property
    def verifies(self) -> bool:
        """Guided matching needs the geometry, so it overrides `skip_geometric_verification`."""
        return self.guided_matching or not self.skip_geometric_verification


class DeepOptions(MatchOptions):
    """The same options, as hooks get them for a pair of the deep pass."""


@dataclass(frozen=True, kw_only=True)
class MapOptions(Options):
    """The keyword arguments of `map_images`."""

    mapper: str = _choice(MAPPERS)
    remove_lookalikes: bool = True
    deep_pass: bool = True
    min_num_inliers: int = _number(15, 0)
    ignore_watermarks: bool = True
    refine_principal_point: bool = True  # where the data pins it down
    share_cameras: bool = True  # where the data agrees
    georeference: bool = True  # where the photos have GPS
    gcp: str | os.PathLike | None = None  # a list of ground control points
    mapper_options: Mapping[str, Any] | None = None  # further fields of pycolmap.IncrementalPipelineOptions


def distribute(values: Mapping[str, Any], kinds: Sequence[type[Options]]) -> list[Options]:
    """An instance of each kind, with the values that are its own. None stands for the default."""
    names = [[option.name for option in fields(kind)] for kind in kinds]
    known = [name for each in names for name in each]
    for name in sorted(values.keys() - known):
        raise InputError(f"unknown option {name!r}{did_you_mean(name, known)}")
    return [
        kind(**{name: values[name] for name in own if values.get(name) is not None})
        for kind, own in zip(kinds, names, strict=True)
    ]


def _check_number(name: str, value: Any, low: float, high: float, *, whole: bool) -> None:
    kind: Any = numbers.Integral if whole else numbers.Real
    high = min(high, 2**31 - 1) if whole else high  # as in COLMAP
    if isinstance(value, kind) and low <= value <= min(high, sys.float_info.max):
        return
    bounds = f"of at least {low}, and finite" if high == math.inf else f"from {low} to {high}"
    raise InputError(f"{name} must be a {'whole ' if whole else ''}number {bounds}, not {value!r}")


def did_you_mean(name: str, known: Sequence[str]) -> str:
    """The end of an error message about an unknown name."""
    close = difflib.get_close_matches(name, known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def parse_size(size: int | str) -> int:
    """Bytes in a size such as 512M, 4 GB or 1.5GiB. Every unit is a power of 1024."""
    found = re.fullmatch(r"\s*(\d{1,30}\.?\d*)\s*([kmgt]?)(i?b)?\s*", str(size).lower())
    num_bytes = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0
    if num_bytes < 2**20:
        raise InputError(f"memory must be a size of at least 1MiB, such as 4GiB, not {size!r}")
    return num_bytes
