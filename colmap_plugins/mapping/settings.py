"""COLMAP's mapper options, and which of them only its own mapper can honour."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database.images import IDENTITY
from colmap_plugins.machine import available_processors
from colmap_plugins.mapping.scene import Scene
from colmap_plugins.options import MapOptions

ONLY_IN_COLMAP = (
    "use_prior_position",
    "init_image_id1",
    "init_image_id2",
    "init_num_trials",
    "max_model_overlap",
    "max_runtime_seconds",
    "snapshot_frames_freq",
    "structure_less_registration_only",
    "load_all_images",
    "ba_use_gpu",
    "ba_local_backend",
    "ba_global_backend",
)


def colmap_settings(options: MapOptions) -> dict[str, Any]:
    """The fields of `pycolmap.IncrementalPipelineOptions` that are not its defaults."""
    # Ceres is many times slower with more threads than there are processors.
    threads = min(options.num_threads, available_processors())
    own = {
        "random_seed": options.seed,
        "num_threads": threads,
        "min_num_matches": max(options.min_num_inliers, 1),
    }
    settings = parse_settings(options.mapper_options)
    settings.mergedict(own)
    return _changes(settings.todict(), pycolmap.IncrementalPipelineOptions().todict())


def parse_settings(given: Any) -> Any:
    """Checked `pycolmap.IncrementalPipelineOptions` of our own, from such an object, a dict or None."""
    try:
        settings = pycolmap.IncrementalPipelineOptions(
            given.todict() if hasattr(given, "todict") else dict(given or {})
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"these are not options of COLMAP's mapper: {error}") from error
    if not settings.check():
        raise InputError("COLMAP refuses the mapper's options, for the reason above")
    return settings


def _changes(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changed = {name: value for name, value in values.items() if value != defaults[name]}
    return {name: _changes(v, defaults[name]) if isinstance(v, dict) else v for name, v in changed.items()}


def needs_colmap(settings: Mapping[str, Any], scene: Scene) -> str | None:
    """What only COLMAP's mapper can do here, if anything."""
    cameras = set(scene.camera_ids.tolist())
    for rig in scene.rigs.values():
        reference, pose = next(iter(rig.items()))
        if any(each is None for each in rig.values()):
            return "a rig whose cameras have no known poses"
        if reference not in cameras or not np.array_equal(np.asarray(pose), IDENTITY):
            return "a rig whose reference sensor has no images"
    return next((f"the option {name}" for name in ONLY_IN_COLMAP if name in settings), None)
