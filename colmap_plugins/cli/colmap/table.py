"""The one table from COLMAP's matching settings, as flags or as pycolmap's options, to ours."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from colmap_plugins.cli.colmap.spellings import LOG_FLAGS, Setting
from colmap_plugins.errors import InputError
from colmap_plugins.options import MatchOptions, did_you_mean

logger = logging.getLogger(__name__)


class Honoured(NamedTuple):
    default: Any  # COLMAP's, which also gives the type
    option: str
    convert: Callable[[Any], Any] = lambda value: value  # to our value, or to None for our default


class Ignored(NamedTuple):
    default: Any
    reason: str


class Refused(NamedTuple):
    default: Any
    reason: str


Row = Honoured | Ignored | Refused


def _same(prefix: str, our_prefix: str = "", /, **defaults: Any) -> dict[str, Row]:
    return {f"{prefix}{name}": Honoured(default, our_prefix + name) for name, default in defaults.items()}


def _ignored(prefix: str, reason: str, /, **defaults: Any) -> dict[str, Row]:
    return {f"{prefix}{name}": Ignored(default, reason) for name, default in defaults.items()}


def _threads(count: int) -> int | None:
    return count if count > 0 else None


def _seed(seed: int) -> int | None:
    return seed if seed >= 0 else None


def _brute_force(prefix: str) -> dict[str, Row]:
    return {
        f"{prefix}min_cossim": Honoured(0.85, "max_distance", lambda cos: math.sqrt(max(2 - 2 * cos, 0))),
        **_same(prefix, max_ratio=1.0, cross_check=True),
    }


ON_CPU = "matching runs on the CPU"
_NO_TREE = "retrieval is trained on these images and reads no vocabulary tree"
_NO_NETWORK = "no neural network runs"
_OWN_BATCHES = "batches and their threads follow the machine"
_OWN_RANSAC = "RANSAC chooses its own trials and refinement"
_TREE_SEARCH = {"num_checks": 64, "num_images_after_verification": 0, "max_num_features": -1}
_LOMA_MODELS = {f"{name}_model_path": "" for name in ("brute_force", "b", "b128", "r", "l", "g")}

#: A setting at COLMAP's default is no setting: project files and option objects spell out every one.
TABLE: dict[str, Row] = {
    "default_random_seed": Honoured(0, "seed", _seed),
    **_ignored("", "messages go to standard error", **LOG_FLAGS),
    "FeatureMatching.num_threads": Honoured(-1, "threads", _threads),
    **_same(
        "FeatureMatching.",
        guided_matching=False,
        rig_verification=False,
        skip_geometric_verification=False,
        skip_image_pairs_in_same_frame=False,
    ),
    **_ignored("FeatureMatching.", ON_CPU, use_gpu=False, gpu_index="-1"),
    "FeatureMatching.max_num_matches": Ignored(32768, "it is a limit of the GPU matcher"),
    **_same("SiftMatching.", max_ratio=0.8, max_distance=0.7, cross_check=True),
    "SiftMatching.cpu_brute_force_matcher": Honoured(False, "matcher", lambda _: "exact"),
    "SiftMatching.planar_scene": Honoured(False, "force_H_use"),
    **_ignored("SiftMatching.", _NO_NETWORK, lightglue_min_score=0.1, lightglue_model_path=""),
    **_brute_force("AlikedMatching.brute_force_"),
    **_ignored(
        "AlikedMatching.",
        _NO_NETWORK,
        lightglue_min_score=0.1,
        lightglue_model_path="",
        bruteforce_model_path="",
    ),
    **_brute_force("LomaMatching.brute_force_"),
    **_ignored("LomaMatching.", _NO_NETWORK, min_score=0.1, **_LOMA_MODELS),
    **_same(
        "TwoViewGeometry.",
        min_num_inliers=15,
        max_error=4.0,
        confidence=0.999,
        max_num_trials=10_000,
        multiple_models=False,
        compute_relative_pose=False,
        detect_watermark=True,
        multiple_ignore_watermark=True,
        watermark_detection_max_error=4.0,
        filter_stationary_matches=False,
        stationary_matches_max_error=4.0,
        use_degensac=False,
    ),
    "TwoViewGeometry.min_inlier_ratio": Honoured(0.25, "ransac_min_inlier_ratio"),
    "TwoViewGeometry.random_seed": Honoured(-1, "seed", _seed),
    "TwoViewGeometry.use_sampson_refinement": Ignored(True, _OWN_RANSAC),
    "ExhaustiveMatching.block_size": Ignored(50, _OWN_BATCHES),
    **_same(
        "SequentialMatching.",
        overlap=10,
        quadratic_overlap=True,
        expand_rig_images=True,
        loop_detection=False,
        loop_detection_period=10,
        loop_detection_num_images=50,
        loop_detection_min_index_distance=0,
    ),
    **_ignored("SequentialMatching.loop_detection_", _NO_TREE, num_nearest_neighbors=1, **_TREE_SEARCH),
    "SequentialMatching.vocab_tree_path": Ignored("", _NO_TREE),
    "SequentialMatching.num_threads": Ignored(-1, _OWN_BATCHES),
    "VocabTreeMatching.num_images": Honoured(100, "budget"),
    "VocabTreeMatching.match_list_path": Honoured("", "query_list"),
    **_ignored("VocabTreeMatching.", _NO_TREE, vocab_tree_path="", num_nearest_neighbors=5, **_TREE_SEARCH),
    "VocabTreeMatching.num_threads": Ignored(-1, _OWN_BATCHES),
    **_same(
        "SpatialMatching.",
        "spatial_",
        is_gps=True,
        ignore_z=True,
        max_num_neighbors=50,
        min_num_neighbors=0,
        max_distance=100.0,
    ),
    "SpatialMatching.num_threads": Ignored(-1, _OWN_BATCHES),
    **_same("TransitiveMatching.", "transitive_", num_iterations=3),
    "TransitiveMatching.batch_size": Ignored(1000, _OWN_BATCHES),
    "ImagePairsMatching.block_size": Ignored(1225, _OWN_BATCHES),
    # geometric_verifier's have no prefix.
    "batch_size": Ignored(1000, _OWN_BATCHES),
    "num_threads": Honoured(-1, "threads", _threads),
    "rig_verification": Honoured(False, "rig_verification"),
    # Only pycolmap has the rest.
    **_same(
        "TwoViewGeometryOptions.",
        min_inlier_ratio=0.0,
        min_E_F_inlier_ratio=0.95,
        max_H_inlier_ratio=0.8,
        watermark_min_inlier_ratio=0.7,
        watermark_border_size=0.1,
        force_H_use=False,
    ),
    **_ignored(
        "RANSACOptions.", _OWN_RANSAC, min_num_trials=100, dyn_num_trials_multiplier=3.0, num_threads=1
    ),
    "GeometricVerifierOptions.use_existing_relative_pose": Refused(False, "every geometry is estimated anew"),
}

MATCHER_TYPE = "FeatureMatching.type"
#: The matcher types that we replace, with the section that holds each one's settings.
_SECTIONS = {
    "SIFT": "SiftMatching",
    "SIFT_BRUTEFORCE": "SiftMatching",
    "ALIKED_BRUTEFORCE": "AlikedMatching",
    "LOMA_BRUTEFORCE": "LomaMatching",
}
_NEURAL_TYPES = ("SIFT_LIGHTGLUE", "ALIKED_LIGHTGLUE", "LOMA_B", "LOMA_B128", "LOMA_R", "LOMA_L", "LOMA_G")


class NeedsColmap(InputError):
    """A setting that only COLMAP itself can honour."""


def to_options(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Our options for these settings. One notice names all that have no effect."""
    other_sections = set(_SECTIONS.values()) - {_matcher_section(settings.get(MATCHER_TYPE))}
    options, ignored = {}, defaultdict(list)
    for name, row in TABLE.items():
        if name not in settings or (value := settings[name].read_as(type(row.default))) == row.default:
            continue
        spelling = settings[name].spelling
        if isinstance(row, Refused):
            raise InputError(f"{spelling} is not supported: {row.reason}")
        if isinstance(row, Ignored):
            ignored[row.reason].append(spelling)
        elif name.partition(".")[0] in other_sections:
            ignored[f"{MATCHER_TYPE} names another matcher"].append(spelling)
        elif (value := row.convert(value)) is not None:
            _check(spelling, row.option, value)
            options[row.option] = value
    if ignored:
        notes = (f"{', '.join(spellings)} ({reason})" for reason, spellings in ignored.items())
        logger.warning("No effect here: %s.", "; ".join(notes))
    return options


def _matcher_section(matcher: Setting | None) -> str:
    if matcher is None:
        return _SECTIONS["SIFT"]
    name = matcher.text.upper()
    if name in _NEURAL_TYPES:
        raise NeedsColmap(f"{matcher.spelling} {name} is a neural matcher, which only COLMAP itself runs")
    if name not in _SECTIONS:
        advice = did_you_mean(name, [*_SECTIONS, *_NEURAL_TYPES])
        raise InputError(f"{matcher.spelling}: {matcher.text!r} is not a matcher type{advice}")
    return _SECTIONS[name]


def _check(spelling: str, option: str, value: Any) -> None:
    try:
        if hasattr(MatchOptions, option):
            MatchOptions(**{option: value})
    except InputError as error:
        raise InputError(f"{spelling}: {error}") from error
