"""A model as its undistorted photos show it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from colmap_plugins.exporting.undistortion import Undistortion
from colmap_plugins.formats.model_arrays import ModelArrays, PosedImage
from colmap_plugins.formats.trainers import plain_names
from colmap_plugins.kernels.levelling import levelling


def pinhole_model(
    model: ModelArrays, views: Sequence[Undistortion], *, level: bool
) -> tuple[ModelArrays, np.ndarray]:
    """With each image's view, and what those still see. Also the (3, 4) new world from the old."""
    poses = np.array([view.rotation @ image.pose for image, view in zip(model.images, views, strict=True)])
    new_from_old = levelling(poses) if level else np.eye(3, 4)
    poses = poses @ np.linalg.inv(np.r_[new_from_old, [[0, 0, 0, 1]]])
    # A camera that was held both ways becomes two.
    cameras = {
        view: dataclasses.replace(view.camera, camera_id=number)
        for number, view in enumerate(dict.fromkeys(views), 1)
    }
    images, names = [], plain_names(image.name for image in model.images)
    for image, name, view, pose in zip(model.images, names, views, poses, strict=True):
        pixels = view.pixels(image.pixels)
        features = np.arange(len(seen := np.flatnonzero(~np.isnan(pixels[:, 0]))))
        images.append(
            PosedImage(name, cameras[view], pose, len(seen), features, pixels[seen], image.points[seen])
        )
    is_seen = np.bincount(np.concatenate([each.points for each in images]), minlength=len(model.xyz)) > 0
    rows = np.cumsum(is_seen) - 1
    images = [image._replace(points=rows[image.points]) for image in images]
    xyz = model.xyz[is_seen] @ new_from_old[:, :3].T + new_from_old[:, 3]
    return ModelArrays(images, xyz, model.colors[is_seen]), new_from_old
