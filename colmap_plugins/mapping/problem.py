"""What is to be mapped, and the steps that registering and finishing a model share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.mapping.solver import is_sane
from colmap_plugins.mapping.thinning import choose_keyframes, thin
from colmap_plugins.mapping.triangulation import Limits, triangulate
from colmap_plugins.options import MapOptions

TO_REGISTER = 150  # observations of each image: five times what COLMAP needs to register one


@dataclass
class Problem:
    """Images are rows of the scene, and masks of them are (N,)."""

    initial: Scene
    tracks: Tracks
    pairs: np.ndarray  # (P, 2) linked images, the strongest first
    options: MapOptions
    settings: Any  # pycolmap.IncrementalPipelineOptions
    solve: Callable[..., Any]  # calls a method of a `Solver`
    #: Only where the deep pass has been asked: (N,) the images that were placed without it.
    is_settled: np.ndarray | None = None

    @property
    def is_lenient(self) -> bool:
        """For a sparse capture: points of two images count too, and fewer may register an image."""
        return self.is_settled is not None

    @cached_property
    def frames(self) -> np.ndarray:
        """(N,) each image's frame, named by the first image in it."""
        frame_ids = np.array([image.frame_id for image in self.initial.images])
        firsts, numbers = np.unique(frame_ids, return_index=True, return_inverse=True)[1:]
        return firsts[numbers]

    @property
    def limits(self) -> Limits:
        return Limits(self.settings.mapper.filter_max_reproj_error, self.settings.mapper.filter_min_tri_angle)

    def tracks_of(self, images: np.ndarray) -> Tracks:
        return self.tracks.select(images[self.tracks.images])

    def thin(self, tracks: Tracks, quota: int, needy: np.ndarray) -> np.ndarray:
        return thin(tracks, self.initial, self.pairs, quota, needy)

    def keyframes(self, tracks: Tracks, group: np.ndarray, min_count: int) -> np.ndarray:
        chosen = tracks.select(self.thin(tracks, TO_REGISTER, group))
        return group & self.whole_frames(choose_keyframes(chosen, self.initial, min_count))

    def whole_frames(self, images: np.ndarray) -> np.ndarray:
        return np.isin(self.frames, self.frames[images])

    def has_diverged(self, scene: Scene) -> np.ndarray:
        cameras = {scene.images[row].camera for row in np.flatnonzero(scene.is_registered)}
        bogus = [camera.camera_id for camera in cameras if not is_sane(to_pycolmap(camera), self.settings)]
        return np.isin(scene.camera_ids, bogus)

    def triangulate(self, tracks: Tracks, scene: Scene) -> Points:
        return triangulate(tracks, scene, self.limits, self.options.num_threads)
