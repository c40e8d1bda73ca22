"""Running COLMAP's incremental mapper, and numbering its models by size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.database.layouts import readable_by_pycolmap
from colmap_plugins.options import MatchOptions
from colmap_plugins.outputs import replacing
from colmap_plugins.pipeline.summary import Summary
from colmap_plugins.progress import progress_bar

# COLMAP starts no model from a step forwards, which is all that a walk down a street offers.
_FORWARD_MOTION = {"init_max_forward_motion": 1.0, "init_min_tri_angle": 4.0}


@dataclass
class Model:
    path: str
    num_images: int
    num_points: int


def _size_of_largest(models: list[Any]) -> int:
    return max((model.num_reg_images() for model in models), default=0)


def map_images(
    database: Path, images: Path, sparse: Path, options: MatchOptions, summary: Summary, show: bool
) -> list[Model]:
    settings: dict[str, Any] = {
        "random_seed": options.seed,
        "num_threads": options.num_threads,
        "min_num_matches": max(options.min_num_inliers, 1),
    }
    with (
        replacing(sparse) as scratch,
        readable_by_pycolmap(database) as readable,
        progress_bar("Mapping", summary.num_images, "images", show=show) as progress,
    ):
        scratch.mkdir()
        found: list[Any] = []
        for attempt, mapper in enumerate(({}, _FORWARD_MOTION)):
            (unsorted := scratch.with_name(f"attempt-{attempt}")).mkdir()
            progress.done = 0
            mapped = pycolmap.incremental_mapping(
                readable,
                images,
                unsorted,
                settings | {"mapper": mapper},
                initial_image_pair_callback=lambda: progress.advance(2),
                next_image_callback=lambda: progress.advance(1),
            )
            found = max(found, list(mapped.values()), key=_size_of_largest)
            if 2 * _size_of_largest(found) >= len(summary.components[0]):
                break
        models = []
        for number, model in enumerate(sorted(found, key=lambda model: -model.num_reg_images())):
            (scratch / str(number)).mkdir()
            model.write(scratch / str(number))
            models.append(Model(str(sparse / str(number)), model.num_reg_images(), model.num_points3D()))
    return models
