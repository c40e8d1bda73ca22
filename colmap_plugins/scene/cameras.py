"""What the stages need to know of COLMAP's camera models. pycolmap does the distortion."""

from typing import Any

import numpy as np

from colmap_plugins.types import Camera, Features

# By model id: how many focal lengths precede the principal point, in the models that are a pinhole
# with a distortion that vanishes when its parameters do.
_PINHOLE_FOCAL_LENGTHS = {0: 1, 1: 2, 2: 1, 3: 1, 4: 2, 6: 2, 12: 1, 13: 2}
_EQUIRECTANGULAR = 17


def is_pinhole(camera: Camera) -> bool:
    return camera.model in _PINHOLE_FOCAL_LENGTHS


def is_spherical(camera: Camera) -> bool:
    return camera.model == _EQUIRECTANGULAR


def is_distorted(pinhole: Camera) -> bool:
    return any(pinhole.params[_PINHOLE_FOCAL_LENGTHS[pinhole.model] + 2 :])


def calibration_matrix(pinhole: Camera) -> np.ndarray:
    count, params = _PINHOLE_FOCAL_LENGTHS[pinhole.model], pinhole.params
    return np.array([[params[0], 0, params[count]], [0, params[count - 1], params[count + 1]], [0, 0, 1]])


def calibrated_points(features: Features) -> np.ndarray:
    """(N, 2) float32 keypoints of a pinhole camera, undistorted, on the plane z = 1."""
    camera, pixels = features.image.camera, features.keypoints[:, :2]
    if is_distorted(camera):
        return np.nan_to_num(to_pycolmap(camera).cam_from_img(pixels.astype(np.float64))).astype(np.float32)
    K = calibration_matrix(camera)
    return ((pixels - K[:2, 2]) / K.diagonal()[:2]).astype(np.float32)


def camera_rays(features: Features) -> np.ndarray:
    """(N, 3) unit rays through the keypoints, for any camera model."""
    pixels = features.keypoints[:, :2].astype(np.float64)
    return to_pycolmap(features.image.camera).cam_ray_from_img(pixels).astype(np.float32)


def to_pycolmap(camera: Camera) -> Any:
    import pycolmap

    return pycolmap.Camera(
        camera_id=camera.camera_id,
        model=pycolmap.CameraModelId(camera.model),
        width=camera.width,
        height=camera.height,
        params=camera.params,
        has_prior_focal_length=camera.has_prior_focal_length,
    )


def from_pycolmap(camera: Any) -> Camera:
    params = tuple(camera.params.tolist())
    return Camera(
        camera.camera_id,
        int(camera.model),
        camera.width,
        camera.height,
        params,
        camera.has_prior_focal_length,
    )
