"""COLMAP's `automatic_reconstructor`, up to the sparse model, as our three drop-in stages in turn."""

import logging
from collections.abc import Sequence

from colmap_plugins.cli.colmap.executable import find_colmap, read_help
from colmap_plugins.cli.colmap.extractor import feature_extractor
from colmap_plugins.cli.colmap.fields import apply_or_hand_over, folder_named
from colmap_plugins.cli.colmap.mapper import mapper
from colmap_plugins.cli.colmap.matchers import with_environment
from colmap_plugins.cli.colmap.spellings import Setting
from colmap_plugins.cli.colmap.table import NeedsColmap
from colmap_plugins.errors import InputError
from colmap_plugins.formats.sparse import stored_models
from colmap_plugins.options import MatchOptions
from colmap_plugins.pipeline.matching import match

logger = logging.getLogger(__name__)
#: COLMAP's longest side and number of features.
_QUALITIES = {"low": (1000, 2048), "medium": (1600, 4096), "high": (2400, 8192), "extreme": (3200, 8192)}
_READER = "mask_path", "camera_model", "camera_params", "single_camera", "single_camera_per_folder"
_STAGES = "extraction", "matching", "sparse"
_OTHERS = (
    "workspace_path",
    "image_path",
    "image_list_path",
    "quality",
    "num_threads",
    "dense",
    "feature",
    "mapper",
)
_IGNORED = "data_type", "vocab_tree_path", "mesher", "use_gpu", "gpu_index", "Mapper.ba_backend"


def automatic_reconstructor(arguments: Sequence[str]) -> None:
    settings = apply_or_hand_over(arguments, {}, (*_OTHERS, *_STAGES, *_READER), _IGNORED)

    def given(flag: str, default: str) -> Setting:
        return settings.get(flag, Setting(f"--{flag}", default))

    # A COLMAP with CUDA makes a dense model unless it is told not to.
    has_cuda = "dense" not in settings and (colmap := find_colmap()) and "with CUDA" in read_help(colmap)
    if has_cuda or given("dense", "0").read_as(bool):
        raise NeedsColmap("A dense model needs COLMAP itself, with CUDA")
    for flag, ours in ("feature", "sift"), ("mapper", "incremental"):
        if given(flag, ours).text.lower() != ours:
            raise NeedsColmap(f"--{flag} {settings[flag].text} needs COLMAP itself")
    if not (limits := _QUALITIES.get(given("quality", "high").text.lower())):
        raise InputError(f"--quality must be one of {', '.join(_QUALITIES)}")
    workspace, images = folder_named(settings, "workspace_path"), folder_named(settings, "image_path")
    database, sparse, threads = (
        workspace / "database.db",
        workspace / "sparse",
        given("num_threads", "-1").read_as(int),
    )
    shared = [f"--database_path={database}", f"--image_path={images}"]
    shared.append(f"--image_list_path={given('image_list_path', '').text}")
    extracts, matches, maps = (given(stage, "1").read_as(bool) for stage in _STAGES)
    seed = max(given("default_random_seed", "0").read_as(int), 0)
    if extracts:
        reader = [f"--ImageReader.{flag}={settings[flag].text}" for flag in _READER if flag in settings]
        own = {"FeatureExtraction.max_image_size": limits[0], "SiftExtraction.max_num_features": limits[1]}
        own |= {"FeatureExtraction.num_threads": threads, "FeatureExtraction.use_gpu": 0}
        feature_extractor([*shared, *reader, *(f"--{flag}={value}" for flag, value in own.items())])
    if matches:
        options = {"threads": threads if threads > 0 else None, "seed": seed}
        logger.info("%s", match(database, **with_environment(MatchOptions, options, {})))
    if maps and stored_models(sparse):
        logger.warning("As in COLMAP, the models in %s are kept, and nothing is mapped.", sparse)
    elif maps:
        sparse.mkdir(exist_ok=True)
        mapper(
            [*shared, f"--output_path={sparse}", f"--Mapper.num_threads={threads}", f"--random_seed={seed}"]
        )
