"""COLMAP's own mapper, as a plugin."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.kernels.pairs import ImageRows, merge_components
from colmap_plugins.mapping.settings import colmap_settings
from colmap_plugins.options import MapOptions
from colmap_plugins.view_graph import ViewGraph

# COLMAP starts no model from a step forwards, which is all that a walk down a street offers.
_FORWARD_MOTION = {"init_max_forward_motion": 1.0, "init_min_tri_angle": 4.0}


class ColmapMapper:
    """COLMAP's incremental mapper. If it gets under half of the largest component, it starts once more."""

    @hookimpl
    def map_images(
        self,
        graph: ViewGraph,
        database: Callable[[], Path],
        options: MapOptions,
        progress: Callable[[int], None],
    ) -> list[Any]:
        rows = ImageRows(graph.images)
        num_linked = np.bincount(merge_components(np.arange(len(rows)), rows.of(graph.pairs))).max()
        found: list[Any] = []
        for mapper in {}, _FORWARD_MOTION:
            found = max(found, _map(database(), options, mapper, progress), key=_size_of_largest)
            if 2 * _size_of_largest(found) >= num_linked:
                break
        return found


def _map(database: Path, options: MapOptions, mapper: dict, progress: Callable[[int], None]) -> list[Any]:
    settings: dict[str, Any] = {"extract_colors": options.images is not None} | colmap_settings(options)
    settings["mapper"] = mapper | settings.get("mapper", {})
    num_registered = 0

    def advance(count: int) -> None:
        nonlocal num_registered
        progress(num_registered := num_registered + count)

    models = pycolmap.incremental_mapping(
        database,
        options.images or database.parent,
        database.parent,
        settings,
        initial_image_pair_callback=lambda: advance(2),
        next_image_callback=lambda: advance(1),
    )
    return [model for model in models.values() if model.num_points3D()]


def _size_of_largest(models: list[Any]) -> int:
    return max((model.num_reg_images() for model in models), default=0)
