import cv2
import numpy as np
import pycolmap
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import colmap_plugins as cp
from colmap_plugins.exporting.undistortion import Undistortion
from colmap_plugins.formats.trainers import plain_names
from colmap_plugins.kernels.cameras import from_pycolmap
from colmap_plugins.kernels.levelling import up_direction

LENSES = {
    "off centre": ("PINHOLE", [300, 320, 171.3, 110.8]),
    "barrel": ("SIMPLE_RADIAL", [300, 160, 120, -0.2]),
    "folding at the corners": ("SIMPLE_RADIAL", [200, 160, 120, -0.3]),
    "pincushion": ("OPENCV", [300, 305, 155, 124, 0.2, 0.05, 0.004, -0.003]),
    "fisheye of over 180 degrees": ("OPENCV_FISHEYE", [90, 90, 160, 120, 0.01, 0, 0, 0]),
}


def lens(model, params):
    return pycolmap.Camera(camera_id=1, model=model, width=320, height=240, params=params)


@pytest.mark.parametrize("down", [(0, 1, 0), (1, 0, 0), (0, -1, 0), (-1, 0, 0)])
@pytest.mark.parametrize("name", LENSES)
def test_each_pixel_comes_from_where_the_lens_shows_its_ray(name, down):
    source = lens(*LENSES[name])
    view = Undistortion(from_pycolmap(source), down, multiple=4)
    width, height, (fx, fy, cx, cy) = view.camera.width, view.camera.height, view.camera.params
    assert (cx, cy, width % 4, height % 4) == (width / 2, height / 2, 0, 0)
    assert (width > height) == (down[0] == 0) and width * height > 320 * 240 / 2
    assert np.allclose(view.rotation @ down, [0, 1, 0]) and np.linalg.det(view.rotation) == 1

    pixels = np.mgrid[:width, :height].T.reshape(-1, 2) + 0.5
    exact = source.img_from_cam(np.c_[(pixels - (cx, cy)) / (fx, fy), np.ones(len(pixels))] @ view.rotation)
    assert exact.min() > -0.01 and (exact.max(0) < (320.01, 240.01)).all()
    assert np.abs(view.lookup().reshape(-1, 2) + 0.5 - exact).max() < (0.2 if "fisheye" in name else 0.1)
    assert np.abs(view.pixels(exact[::50]) - pixels[::50]).max() < 0.01


def test_a_central_pinhole_keeps_every_pixel():
    view = Undistortion(from_pycolmap(lens("SIMPLE_PINHOLE", [301.7, 160, 120])), (0, 1, 0))
    photo = np.random.default_rng(0).integers(0, 256, (240, 320), np.uint8)
    assert np.array_equal(cv2.remap(photo, view.lookup(), None, cv2.INTER_CUBIC), photo)


@pytest.mark.parametrize(
    ("model", "params", "cause"),
    [("EQUIRECTANGULAR", [320, 240], "spherical"), ("SIMPLE_PINHOLE", [300, -5, 120], "absurd")],
)
def test_a_camera_that_no_pinhole_stands_for_is_refused(model, params, cause):
    with pytest.raises(cp.InputError, match=cause):
        Undistortion(from_pycolmap(lens(model, params)), (0, 1, 0))


CAPTURES = {  # headings and downward pitches, in degrees
    "half an orbit from above": (np.linspace(0, 180, 40), 45),
    "a steep orbit": (np.linspace(0, 360, 40), 75),
    "a straight walk": (np.zeros(40), 0),
    "a flight there and back": (np.r_[np.zeros(25), np.full(15, 180)], 90),
    "a flight that mostly keeps its heading": (np.linspace(-30, 30, 40), 90),
    "a ceiling": (np.linspace(0, 360, 40), -70),
    "a facade from below": (np.linspace(-40, 40, 40), -25),
}


@pytest.mark.parametrize("name", CAPTURES)
@given(st.integers(0, 999))
@settings(max_examples=10, derandomize=True, deadline=None)
def test_up_is_found_in_spite_of_crooked_photos(name, seed):
    rng, (headings, pitch) = np.random.default_rng(seed), CAPTURES[name]
    angles = np.c_[headings, np.full(40, -90.0 - pitch), np.zeros(40)] + rng.normal(0, 1, (40, 3))
    angles[:3, 2] = 90  # on their side, without EXIF to say so
    turn = Rotation.random(random_state=seed)
    rotations = (turn * Rotation.from_euler("ZXZ", angles, degrees=True)).inv().as_matrix()
    assert np.degrees(np.arccos(up_direction(rotations) @ turn.apply([0, 0, 1]))) < 3


def test_a_gimbal_shows_up_within_a_short_arc():
    angles = np.c_[np.linspace(0, 12, 30), np.full(30, -120), np.random.default_rng(0).normal(0, 0.05, 30)]
    assert up_direction(Rotation.from_euler("ZXZ", angles, degrees=True).inv().as_matrix())[2] > 0.999


@given(st.lists(st.text("aA./é-2 ", min_size=1, max_size=4).map(lambda stem: f"x{stem}y.JPG"), unique=True))
@settings(derandomize=True, deadline=None)
def test_names_stay_distinct_for_every_loader(names):
    plain = list(plain_names(names))
    assert len({name.split(".")[0].lower() for name in plain}) == len(names)
    assert all(name.isascii() and "/" not in name for name in plain)
