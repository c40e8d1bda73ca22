"""What happens to one photo. The same on a thread and on a cluster."""

import dataclasses
from functools import partial

import numpy as np

from colmap_plugins.formats.pixels import Photo, is_unmasked
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.plugins.calling import Hooks
from colmap_plugins.pipeline.plugins.checks import check_features
from colmap_plugins.types import Features, Image


def find_features(
    hooks: Hooks, options: ExtractOptions, image: Image, photo: Photo, mask: np.ndarray | None
) -> Features:
    if mask is not None:
        mask.flags.writeable = False
    check = partial(check_features, image)
    found = hooks.first(
        "extract_features", check, image=image, pixels=photo.pixels, mask=mask, options=options
    )
    if mask is None:
        return found
    is_kept = is_unmasked(found.keypoints, mask)
    descriptors = None if found.descriptors is None else found.descriptors[is_kept]
    return dataclasses.replace(found, keypoints=found.keypoints[is_kept], descriptors=descriptors)
