import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colmap_plugins.similarity.patches import LEVEL_SIDES, build_pyramid, correspond, sample_patches


def texture(seed):
    noise = np.random.default_rng(seed).integers(256, size=(32, 32, 3), dtype=np.uint8)
    return cv2.resize(noise, (128, 128), interpolation=cv2.INTER_CUBIC)


def compare(image1, image2, count=50, colour=False):
    patches = sample_patches(count, np.random.default_rng(0))
    return correspond(build_pyramid(image1, colour), build_pyramid(image2, colour), patches)


@given(count=st.integers(1, 8000), seed=st.integers(0, 1000))
def test_patches_are_distinct_and_inside_the_image(count, seed):
    patches = sample_patches(count, np.random.default_rng(seed))
    assert sum(map(len, patches)) == min(count, sum((side - 7) ** 2 for side in LEVEL_SIDES))
    for corners, side in zip(patches, LEVEL_SIDES, strict=True):
        assert len(np.unique(corners, axis=0)) == len(corners)
        assert ((corners >= 0) & (corners + 8 <= side)).all()


@given(seed=st.integers(0, 1000))
def test_the_search_finds_the_best_correlation_that_opencv_finds(seed):
    pyramids = [build_pyramid(texture(seed + i), colour=False) for i in range(2)]
    patches = sample_patches(20, np.random.default_rng(seed))
    expected = []
    for source, target, corners in zip(*pyramids, patches, strict=True):
        for x, y in corners:
            window = target.grey[max(y - 8, 0) : y + 16, max(x - 8, 0) : x + 16]
            scores = cv2.matchTemplate(window, source.grey[y : y + 8, x : x + 8], cv2.TM_CCOEFF_NORMED)
            expected.append(scores.max())
    assert correspond(*pyramids, patches)[2][:20, 5] == pytest.approx(expected, abs=0.01)


def test_a_shifted_image_gives_its_shift_and_equal_descriptors():
    appearance1, appearance2, geometry = compare(texture(0), np.roll(texture(0), (4, 10), (0, 1)), 500)
    smallest = (geometry[:, 2] == 1 / 8) & (abs(geometry[:, :2] - 0.5) < 0.3).all(axis=1)
    assert smallest.sum() > 50
    assert (geometry[smallest, 3:5] * 128 == [10, 4]).all()
    assert np.array_equal(appearance1[smallest], appearance2[smallest])


def test_flat_patches_stay_in_place():
    geometry = compare(np.full((20, 30), 255, np.uint8), np.zeros((20, 30), np.uint8))[2]
    assert not geometry[:, 3:6].any()


def test_gradients_fall_in_their_orientation():
    ramp = np.tile(np.arange(0, 256, 2, dtype=np.uint8), (128, 1))
    for orientation, image in (0, ramp), (2, ramp.T), (4, ramp[:, ::-1]), (6, ramp.T[::-1]):
        cells = compare(image, image)[0][:, :128].reshape(-1, 16, 8)
        assert (cells.argmax(axis=2) == orientation).all()


@pytest.mark.parametrize(("colour", "channels"), [(False, 1), (True, 3)])
def test_summaries_and_residuals_equal_numpy(colour, channels):
    first, second, geometry = compare(texture(0), texture(1), colour=colour)
    edges = np.cumsum([0, 128, 16 * channels, 8] + [1] * (4 * channels - 1))
    gradients, tones, orientations, summaries = np.split(first, edges[1:4], axis=1)
    tones = tones.reshape(-1, channels, 16)
    expected = np.dstack(
        [tones.sum(axis=2) // 16, tones.min(axis=2), tones.max(axis=2), np.ptp(tones, axis=2)]
    )

    assert np.linalg.norm(gradients, axis=1) == pytest.approx(500, rel=0.15)
    assert np.array_equal(orientations, gradients.reshape(-1, 16, 8).sum(axis=1) // 16)
    assert np.array_equal(summaries.reshape(-1, channels, 4), expected)
    assert np.array_equal(geometry[:, 6:], np.add.reduceat(abs(first.astype(int) - second), edges, axis=1))
