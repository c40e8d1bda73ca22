"""The models of an earlier run, to which photos are being added."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from colmap_plugins.formats.model_arrays import PosedImage
from colmap_plugins.mapping.calibration import with_shared
from colmap_plugins.mapping.scene import Scene
from colmap_plugins.types import Image

#: Of a model's photos. More new ones could correct the old ones' poses and lens, so all are mapped anew.
MAX_NEW_SHARE = 0.2
_MIN_SIZE = 50  # photos; a smaller model is mapped anew in seconds


class EarlierModel(NamedTuple):
    path: Path
    images: dict[str, PosedImage]  # by name


class Earlier(list[EarlierModel]):
    """In `ViewGraph.shared`, where their poses may stay as they are."""

    def scenes(self, initial: Scene) -> list[Scene]:
        if initial.has_rigs or len(self[0].images) < _MIN_SIZE:
            return []
        return [_scene(model, initial) for model in self]


def _scene(model: EarlierModel, initial: Scene) -> Scene:
    poses, hosts, shared = initial.poses.copy(), dict[int, Image](), dict[int, Image]()
    for row, image in enumerate(initial.images):
        if posed := model.images.get(image.file_name):
            camera = dataclasses.replace(image.camera, params=posed.camera.params)
            host = hosts.setdefault(posed.camera.camera_id, dataclasses.replace(image, camera=camera))
            poses[row], shared[image.camera.camera_id] = posed.pose, host
    return with_shared(initial._replace(poses=poses), shared)


def basis_of(scene: Scene, earlier: Sequence[Scene]) -> Scene | None:
    """The earlier model that this one has only added a few images to, without those that it has lost."""
    for each in earlier:
        if np.count_nonzero(scene.is_registered & ~each.is_registered) <= MAX_NEW_SHARE * scene.size:
            return each.without(~scene.is_registered)
    return None
