"""What the stages need to know of COLMAP's camera models. pycolmap does the distortion."""

from typing import Any

import numpy as np

from colmap_plugins.types import Camera, Features

# By model id: how many focal lengths precede the principal point, in the models that are a pinhole
# with a distortion.
_PINHOLE_FOCAL_LENGTHS = {0: 1, 1: 2, 2: 1, 3: 1, 4: 2, 6: 2, 7: 2, 12: 1, 13: 2, 16: 2}
_WIDE_MODELS = (7, 16)  # FOV and EUCM: calibrated, they may see too far to the side for an image plane
_EQUIRECTANGULAR = 17  # COLMAP's model id
_MAX_TANGENT = 100.0  # of a ray's angle to the axis; a distortion that cannot be inverted gives any


def is_pinhole(camera: Camera) -> bool:
    return camera.model in _PINHOLE_FOCAL_LENGTHS and not (
        camera.model in _WIDE_MODELS and camera.has_prior_focal_length
    )


def is_spherical(camera: Camera) -> bool:
    return camera.model == _EQUIRECTANGULAR


def is_calibrated(camera: Camera) -> bool:
    """A spherical camera has no focal length to be unsure of."""
    return camera.has_prior_focal_length or is_spherical(camera)


def is_distorted(pinhole: Camera) -> bool:
    return any(pinhole.params[_PINHOLE_FOCAL_LENGTHS[pinhole.model] + 2 :])


def intrinsics(pinhole: Camera) -> tuple[float, float, float, float]:
    """fx, fy, cx, cy."""
    count, params = _PINHOLE_FOCAL_LENGTHS[pinhole.model], pinhole.params
    return float(params[0]), float(params[count - 1]), float(params[count]), float(params[count + 1])


def calibration_matrix(pinhole: Camera) -> np.ndarray:
    fx, fy, cx, cy = intrinsics(pinhole)
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def with_focal_length(pinhole: Camera, focal_length: float) -> Camera:
    count = _PINHOLE_FOCAL_LENGTHS[pinhole.model]
    params = (focal_length,) * count + pinhole.params[count:]
    return Camera(pinhole.camera_id, pinhole.model, pinhole.width, pinhole.height, params, False)


def undistorted_pixels(features: Features) -> np.ndarray:
    """(N, 2) float32: where a calibrated pinhole camera would see its keypoints without its distortion."""
    camera, (fx, fy, cx, cy) = features.image.camera, intrinsics(features.image.camera)
    plane = to_pycolmap(camera).cam_from_img(features.keypoints[:, :2].astype(np.float64))
    pixels = (np.nan_to_num(plane).clip(-_MAX_TANGENT, _MAX_TANGENT) * (fx, fy) + (cx, cy)).astype(np.float32)
    pixels.flags.writeable = False  # as keypoints are: kernels are compiled once per kind of array
    return pixels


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


def centers_of(poses: np.ndarray) -> np.ndarray:
    """(N, 3) of (N, 3, 4) camera-from-world poses."""
    return -np.einsum("nij,ni->nj", poses[:, :, :3], poses[:, :, 3])
