"""Running COLMAP's incremental mapper."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.database.layouts import readable_by_pycolmap
from colmap_plugins.machine import available_processors
from colmap_plugins.options import MatchOptions
from colmap_plugins.outputs import scratch_folder
from colmap_plugins.progress import progress_bar
from colmap_plugins.types import Image

# COLMAP starts no model from a step forwards, which is all that a walk down a street offers.
_FORWARD_MOTION = {"init_max_forward_motion": 1.0, "init_min_tri_angle": 4.0}


def _size_of_largest(models: list[Any]) -> int:
    return max((model.num_reg_images() for model in models), default=0)


def map_images(
    database: Path,
    folder: Path,
    images: Sequence[Image],
    num_linked: int,
    options: MatchOptions,
    show: bool = False,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> list[Any]:
    """The `pycolmap.Reconstruction`s of these images, the largest first. At most `num_linked` can join."""
    settings: dict[str, Any] = {
        "random_seed": options.seed,
        "num_threads": min(options.num_threads, available_processors()),
        "min_num_matches": max(options.min_num_inliers, 1),
        "image_names": [image.name_bytes for image in images],
    }
    found: list[Any] = []
    with (
        readable_by_pycolmap(database) as readable,
        progress_bar("Mapping", len(images), "images", show=show) as progress,
    ):
        token = pycolmap.CancellationToken()

        def advance(count: int) -> None:
            progress.advance(count)
            if is_cancelled():
                token.cancel()

        for mapper in {}, _FORWARD_MOTION:
            progress.done = 0
            with scratch_folder(database.parent) as unused_output:
                mapped = pycolmap.incremental_mapping(
                    readable,
                    folder,
                    unused_output,
                    settings | {"mapper": mapper},
                    initial_image_pair_callback=lambda: advance(2),
                    next_image_callback=lambda: advance(1),
                    cancellation_token=token,
                )
            found = max(
                found, [model for model in mapped.values() if model.num_points3D()], key=_size_of_largest
            )
            if is_cancelled() or 2 * _size_of_largest(found) >= num_linked:
                break
    return sorted(found, key=lambda model: -model.num_reg_images())
