"""Stored geometries beside pycolmap's: the configuration, the fields, and the pose that they give."""

import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

import colmap_plugins as cp

ROTATION = Rotation.from_euler("xyz", [5, -12, 3], degrees=True).as_matrix()
FIELDS = ("F", "E", "H", "camera1", "camera2")
FOCAL_LENGTH = 900.0


def make_camera(model, has_prior, camera_id=1):
    """A calibration tells of the distortion. Without one, there is none to tell of."""
    camera = pycolmap.Camera.create_from_model_id(
        camera_id, pycolmap.CameraModelId(model), FOCAL_LENGTH, 1024, 768
    )
    camera.has_prior_focal_length = has_prior
    if has_prior and camera.extra_params_idxs():
        params = np.array(camera.params)
        params[camera.extra_params_idxs()[0]] = 0.3 if camera.model_name in ("FOV", "EUCM") else -0.1
        camera.params = params
    return camera


def verify_both(path, cameras, scene, **options):
    """The two images' pixels, our stored geometry, and pycolmap's."""
    rng = np.random.default_rng(0)
    points = rng.uniform([-2.5, -2, 4], [2.5, 2, 8], (300, 3))
    points[:, 2] = 6 + 0.1 * points[:, 0] if scene == "planar" else points[:, 2]
    motion = pycolmap.Rigid3d(np.c_[ROTATION, [0, 0, 0] if scene == "panoramic" else [1.2, -0.8, 0.3]])
    pixels = [
        (camera.img_from_cam(seen) + rng.normal(0, 0.2, (len(seen), 2))).astype("f4")
        for camera, seen in zip(cameras, (points, motion * points), strict=True)
    ]
    matches = np.arange(len(points), dtype="u4").repeat(2).reshape(-1, 2)
    with pycolmap.Database.open(path) as database:
        for camera in {camera.camera_id: camera for camera in cameras}.values():
            database.write_camera(camera, use_camera_id=True)
        for number, camera in enumerate(cameras):
            image_id = database.write_image(pycolmap.Image(name=f"{number}.jpg", camera_id=camera.camera_id))
            database.write_keypoints(image_id, pixels[number])
        database.write_matches(1, 2, matches)
        cp.match(path, **options)
        ours = database.read_two_view_geometry(1, 2)
    views = cameras[0], pixels[0], cameras[1], pixels[1]
    return views, ours, pycolmap.estimate_two_view_geometry(*views, matches, {"ransac": {"random_seed": 0}})


def rotation_error(views, geometry):
    if not pycolmap.estimate_two_view_geometry_pose(*views, geometry):
        return np.inf
    return np.degrees(geometry.cam2_from_cam1.rotation.angle_to(pycolmap.Rotation3d(ROTATION)))


def stored_fields(geometry):
    return {name for name in FIELDS if getattr(geometry, name) is not None}


@pytest.mark.parametrize("scene", ["general", "planar", "panoramic"])
@pytest.mark.parametrize("has_prior", [True, False])
@pytest.mark.parametrize("model", range(18))
def test_config_fields_and_pose_are_pycolmaps(tmp_path, model, has_prior, scene):
    camera = make_camera(model, has_prior)
    views, ours, stock = verify_both(tmp_path / "d.db", [camera, camera], scene)
    assert len(ours.inlier_matches) >= 0.97 * max(len(stock.inlier_matches), 250)
    if not len(stock.inlier_matches):  # a fisheye without a focal length, on which COLMAP gives up
        return
    # COLMAP misses the homography of a fisheye without distortion.
    assert ours.config == stock.config or (model in (14, 15) and scene != "general")
    assert stored_fields(ours) >= stored_fields(stock)
    assert rotation_error(views, ours) < max(1, 1.5 * rotation_error(views, stock))


@pytest.mark.parametrize("scene", ["general", "planar", "panoramic"])
@pytest.mark.parametrize(
    "kinds",
    [((2, True), (2, False)), ((2, False), (2, False)), ((17, False), (2, False)), ((5, True), (2, False))],
)
def test_two_cameras_get_pycolmaps_config_and_a_pose(tmp_path, kinds, scene):
    cameras = [make_camera(*kind, camera_id) for camera_id, kind in enumerate(kinds, 1)]
    views, ours, stock = verify_both(tmp_path / "d.db", cameras, scene)
    assert ours.config == stock.config and stored_fields(ours) >= stored_fields(stock)
    assert rotation_error(views, ours) < max(1, 1.5 * rotation_error(views, stock))


def test_a_shared_camera_gets_its_focal_length(tmp_path):
    camera = make_camera(2, False)
    geometry = verify_both(tmp_path / "d.db", [camera, camera], "general")[1]
    assert geometry.camera1.focal_length == geometry.camera2.focal_length == pytest.approx(FOCAL_LENGTH, 0.03)


def test_an_uncalibrated_panorama_gets_its_relative_pose(tmp_path):
    camera = make_camera(2, False)
    geometry = verify_both(tmp_path / "d.db", [camera, camera], "panoramic", compute_relative_pose=True)[1]
    assert geometry.cam2_from_cam1.rotation.angle_to(pycolmap.Rotation3d(ROTATION)) < 0.01
