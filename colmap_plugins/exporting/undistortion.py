"""An upright pinhole camera with a central principal point, in place of any perspective one."""

from typing import Any

import cv2
import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels.cameras import is_spherical, to_pycolmap
from colmap_plugins.kernels.levelling import upright_from_stored
from colmap_plugins.types import Camera

_PINHOLE = 1  # COLMAP's model id
_MAX_TANGENT = np.tan(np.radians(65))  # further from its axis, a pinhole stretches a fisheye over fivefold
_MAX_SIDE = 2**15 - 2  # of what OpenCV resamples
_SIDE_SAMPLES = 65  # of each side of the photo, with its middle among them
_BISECTIONS = 14  # reach a pixel
_GRID_STEP = 8  # pixels between exact projections; interpolating between them errs by under a fifth of one


class Undistortion:
    """The largest such view that has no blank pixels, at the camera's own focal length.

    `down` is the photo's downward axis, as `Header.gravity`. The view's sides are multiples of `multiple`.
    """

    def __init__(self, camera: Camera, down: tuple[float, float, float], multiple: int = 1) -> None:
        if is_spherical(camera):
            raise InputError(f"camera {camera.camera_id} is spherical, and no pinhole can stand for it")
        self._source = source = to_pycolmap(camera)
        self.rotation = upright_from_stored(down)
        swap = np.abs(self.rotation[:2, :2])
        self._focal = swap @ (source.focal_length_x, source.focal_length_y)
        size = (2 * swap @ _half_extent(source) * self._focal + 1e-3) // multiple * multiple
        if not (size.min() > 0 and max(*size, camera.width, camera.height) <= _MAX_SIDE):
            raise InputError(
                f"camera {camera.camera_id} has an absurd calibration, or over {_MAX_SIDE:,} pixels a side"
            )
        self._centre = size / 2
        params = (*self._focal.tolist(), *self._centre.tolist())
        self.camera = Camera(camera.camera_id, _PINHOLE, int(size[0]), int(size[1]), params, False)

    def pixels(self, source_pixels: np.ndarray) -> np.ndarray:
        """(N, 2) where the view shows these, or NaN if it does not."""
        pixels = _to_plane(self._source, source_pixels) @ self.rotation[:2, :2].T * self._focal
        return np.where((np.abs(pixels) <= self._centre).all(1, keepdims=True), pixels + self._centre, np.nan)

    def lookup(self) -> np.ndarray:
        """(H, W, 2) float32 for `cv2.remap`: the source of each pixel."""
        width, height, step = self.camera.width, self.camera.height, _GRID_STEP
        # With a cell to spare on each side, since resizing repeats the outermost ones.
        x, y = np.meshgrid(*((np.arange(-1, side // step + 2) + 0.5) * step for side in (width, height)))
        plane = (np.c_[x.ravel(), y.ravel()] - self._centre) / self._focal @ self.rotation[:2, :2]
        coarse = _to_pixels(self._source, plane) - 0.5  # OpenCV counts from the first pixel's centre
        fine = cv2.resize(coarse.reshape(*x.shape, 2).astype(np.float32), None, fx=step, fy=step)
        return fine[step : step + height, step : step + width]


def _to_pixels(camera: Any, plane: np.ndarray) -> np.ndarray:
    return camera.img_from_cam(np.c_[plane, np.ones(len(plane))])


def _to_plane(camera: Any, pixels: np.ndarray) -> np.ndarray:
    """NaN too far to the side, and where the distortion folds back on itself and so has no inverse."""
    if not len(pixels):
        return np.empty((0, 2))
    plane = camera.cam_from_img(np.ascontiguousarray(pixels, np.float64))
    offsets = pixels - (camera.principal_point_x, camera.principal_point_y)
    is_inverse = np.abs(_to_pixels(camera, plane) - pixels).max(1) < 0.01
    is_valid = is_inverse & ((plane * offsets).sum(1) >= -1e-6) & (np.hypot(*plane.T) <= _MAX_TANGENT)
    return np.where(is_valid[:, None], plane, np.nan)


def _half_extent(camera: Any) -> np.ndarray:
    """(2,) of the central rectangle in the image plane that lies within the photo."""
    along, ones = np.linspace(0, 1, _SIDE_SAMPLES), np.ones(_SIDE_SAMPLES)
    sides = np.r_[np.c_[0 * ones, along], np.c_[ones, along], np.c_[along, 0 * ones], np.c_[along, ones]]
    centre = np.array([camera.principal_point_x, camera.principal_point_y])
    offsets = sides * (camera.width, camera.height) - centre
    # How far towards each point of the border the distortion can be undone.
    reach = np.zeros((len(sides), 1))
    for step in 0.5 ** np.arange(_BISECTIONS):
        further = np.minimum(reach + step, 1)
        reach = np.where(np.isnan(_to_plane(camera, centre + further * offsets)[:, :1]), reach, further)
    left, right, top, bottom = np.split(_to_plane(camera, centre + reach * offsets), 4)
    return np.array([np.r_[-left[:, 0], right[:, 0]].min(), np.r_[-top[:, 1], bottom[:, 1]].min()])
