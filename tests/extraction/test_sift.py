"""Our SIFT on arrays, against COLMAP's as the exact reference."""

import cv2
import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colmap_plugins.extraction import scale_space, sift
from colmap_plugins.extraction.filters import INTERPOLATION, Canvas, apply_filter, blurring, doubling
from colmap_plugins.extraction.settings import SiftSettings
from colmap_plugins.extraction.sift import extract_sift
from colmap_plugins.extraction.stock import OnePhoto

from photos import agreement, photos  # noqa: F401


@pytest.fixture(scope="module")
def grey(photos):  # noqa: F811
    return cv2.imread(photos / "0001.jpg", cv2.IMREAD_GRAYSCALE)[:, 1:]  # an odd width


def test_the_defaults_are_colmaps():
    assert SiftSettings.of(pycolmap.SiftExtractionOptions()) == SiftSettings()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_num_features": 150},
        {"first_octave": 0},
        {"first_octave": 1, "peak_threshold": 0.002},
        {"num_octaves": 1},
        {"num_octaves": -1},
        {"octave_resolution": 1},
        {"octave_resolution": 2},
        {"octave_resolution": 5},
        {"peak_threshold": 0.02, "edge_threshold": 4},
        {"max_num_orientations": 1},
        {"max_num_orientations": 9},
        {"upright": True},
        {"normalization": "L2"},
    ],
    ids=str,
)
def test_features_are_colmaps(grey, options):
    settings = pycolmap.FeatureExtractionOptions(sift=options, use_gpu=False)
    stock = OnePhoto(settings).extract(np.dstack([grey] * 3), None)
    ours = extract_sift(grey, SiftSettings.of(settings.sift))
    assert len(stock[0]) > 50
    for share, distance in agreement(stock, ours), agreement(ours, stock):
        assert share > 0.94 and distance < 35  # of 512; other features lie about 400 away
    np.testing.assert_allclose(np.linalg.norm(ours[1].astype(float), axis=1), 512, rtol=0.02)


def level_of(values):
    level = Canvas().level(0, *values.shape)
    level.values[:, : level.width] = values
    return level


@given(st.integers(1, 40), st.integers(1, 140), st.floats(0.3, 30))
def test_filters_are_opencvs(height, width, variance):
    values = np.random.default_rng(width).random((height, width), np.float32)
    size = (2 * int(np.ceil(4 * variance**0.5)) + 1,) * 2
    blurred, doubled = level_of(values), level_of(np.zeros((2 * height, 2 * width)))
    apply_filter(level_of(values), blurred, blurring(variance))
    apply_filter(level_of(values), doubled, doubling(variance))
    grid = np.meshgrid(np.arange(2 * width, dtype="f4") / 2, np.arange(2 * height, dtype="f4") / 2)
    larger = cv2.remap(values, *grid, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    for level, source in (blurred, values), (doubled, larger):
        padded = np.pad(source, size[0], "edge")
        expected = cv2.GaussianBlur(padded, size, variance**0.5)[size[0] : -size[0], size[0] : -size[0]]
        np.testing.assert_allclose(level.values[:, : level.width], expected, atol=1e-5)


@pytest.mark.parametrize("width", [128, 129])
def test_interpolation_restores_a_blurred_level(width):
    fine = cv2.GaussianBlur(np.random.default_rng(0).random((91, width), np.float32), (41, 41), 3.2)
    result = level_of(np.full_like(fine, np.nan))
    apply_filter(level_of(fine[:90:2, :128:2]), result, INTERPOLATION)
    errors = np.abs(result.values[:, :width] - fine)
    assert errors[8:-8, 8:-8].max() < 2e-4 and errors.max() < 0.05


def test_an_octave_that_the_quota_discards_is_never_made(grey, monkeypatch):
    widths = []
    monkeypatch.setattr(scale_space, "apply_filter", lambda *a: widths.append(a[1].width) or apply_filter(*a))
    assert len(extract_sift(grey, SiftSettings(max_num_features=20))[0]) > 20
    assert max(widths) == grey.shape[1]


def test_the_threshold_falls_just_far_enough_and_only_where_it_must(grey):
    settings, faint = SiftSettings(upright=True), (100 + 0.1 * grey).astype(np.uint8)
    np.testing.assert_equal(extract_sift(grey, settings, 300), extract_sift(grey, settings))
    found = extract_sift(faint, settings, 300)
    assert len(extract_sift(faint, settings)[0]) < 10 and 295 <= len(found[0]) <= 300
    assert agreement(found, extract_sift(grey, settings))[0] > 0.8  # real features, and not noise


def test_a_masked_background_does_not_feed_a_faint_object(grey):
    photo, mask = grey.copy(), np.zeros_like(grey)
    photo[:, 160:], mask[:, 170:] = 100 + 0.1 * grey[:, 160:], 255
    keypoints, _ = extract_sift(photo, SiftSettings(upright=True), 100, mask)
    assert len(keypoints) >= 95 and keypoints[:, 0].min() >= 170


def test_sixteen_bits_keep_what_eight_would_round_away(grey):
    settings, dark = SiftSettings(upright=True), grey.astype(np.uint16) * 2
    assert agreement(extract_sift(dark, settings, 300), extract_sift(grey, settings))[0] > 0.95


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 2, 256]), st.integers(-1, 2))
def test_any_small_photo_gives_features_inside_it(height, width, num_greys, first_octave):
    pixels = np.random.default_rng(0).integers(0, num_greys, (height, width), np.uint8) * np.uint8(255)
    keypoints, descriptors = extract_sift(pixels, SiftSettings(first_octave=first_octave), 50)
    assert descriptors.shape == (len(keypoints), 128) and np.isfinite(keypoints).all()
    assert ((keypoints[:, :2] >= 0) & (keypoints[:, :2] <= (width, height))).all()
    assert num_greys > 1 or not len(keypoints)


def test_bands_give_the_features_of_whole_levels(grey, monkeypatch):
    monkeypatch.setattr(sift, "_BAND_PIXELS", 10**9)
    whole = extract_sift(grey, SiftSettings(), 1500)
    monkeypatch.setattr(sift, "_BAND_PIXELS", 1)
    monkeypatch.setattr(sift, "_MIN_BAND_ROWS", 6)
    banded = extract_sift(grey, SiftSettings(), 1500)
    for share, distance in agreement(whole, banded), agreement(banded, whole):
        assert share > 0.995 and distance == 0


@pytest.mark.parametrize("growth", [0.01, 1000])
def test_a_wrong_guess_of_the_levels_to_keep_changes_nothing(grey, monkeypatch, growth):
    expected = extract_sift(grey, settings := SiftSettings(max_num_features=400))
    monkeypatch.setattr(sift, "_GROWTH", growth)
    np.testing.assert_equal(extract_sift(grey, settings), expected)


def test_a_canvas_takes_the_memory_that_is_planned_for(grey):
    large, canvas = np.tile(grey, (8, 8)), Canvas()
    extract_sift(large, SiftSettings(max_num_features=10**6, peak_threshold=0.03), canvas=canvas)
    assert sum(each.nbytes for each in canvas._memory.values()) < scale_space.BYTES_PER_PIXEL * large.size
