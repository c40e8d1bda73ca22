import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from colmap_plugins.georeferencing.alignment import align

seeded = settings(max_examples=10, derandomize=True, deadline=None)
SURVEY = np.c_[np.mgrid[:8, :5].T.reshape(-1, 2) * 30.0, np.full(40, 80)]
LINE = np.c_[np.zeros(40), np.arange(40) * 5.0, np.full(40, 80)]  # northwards


def fitted(truth, fixes, rng, heading=0, pitch=90):
    """The alignment of a model in a random frame, its errors in metres, and its turn in degrees."""
    turn, scale = Rotation.from_rotvec(rng.normal(0, 2, 3)), 10 ** rng.uniform(-3, 1)
    angles = rng.normal([heading, -90 - pitch, 0], 1, (len(truth), 3))
    rotations = (turn * Rotation.from_euler("ZXZ", angles, degrees=True)).inv().as_matrix()
    centres = scale * turn.apply(truth) + rng.normal(0, 5, 3)
    if not (found := align(centres, fixes, lambda: rotations)):
        return None
    errors = np.linalg.norm(found.scale * centres @ found.rotation.T + found.translation - truth, axis=1)
    return found, errors, np.degrees((Rotation.from_matrix(found.rotation) * turn).magnitude())


@given(st.integers(0, 999), st.integers(0, 16), st.booleans())
@seeded
def test_wrong_fixes_are_named_and_do_not_move_the_model(seed, num_wrong, agree):
    rng = np.random.default_rng(seed)
    fixes, wrong = rng.normal(SURVEY, 1.5), rng.choice(40, num_wrong, replace=False)
    fixes[wrong] += Rotation.random(1 if agree else max(num_wrong, 1), random_state=seed).apply([100, 0, 0])
    found, errors, degrees = fitted(SURVEY, fixes, rng)
    assert np.flatnonzero(~found.is_used).tolist() == sorted(wrong)
    assert errors.max() < 2.5 and degrees < 1.2 and not found.is_roll_from_cameras


@pytest.mark.parametrize(("heading", "pitch"), [(0, 0), (90, 0), (0, 45), (0, 90), (180, 90)])
@given(st.integers(0, 999))
@seeded
def test_on_a_line_the_cameras_tell_the_roll(heading, pitch, seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(LINE, 0.1)
    found, _, degrees = fitted(truth, rng.normal(truth, 2), rng, heading, pitch)
    assert found.is_roll_from_cameras and degrees < 2


def test_fixes_that_show_the_roll_overrule_cameras_that_were_held_oddly():
    rng = np.random.default_rng(0)
    truth = rng.normal(LINE, (4, 0, 0))
    found, _, degrees = fitted(truth, rng.normal(truth, 1), rng, heading=90)
    assert not found.is_roll_from_cameras and degrees < 3 * np.degrees(found.roll_error) < 10


def test_the_stated_errors_are_those_that_occur():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(30):
        found = align(SURVEY, rng.normal(SURVEY, 3), None)
        ratios.append((found.scale - 1) / found.scale_error)
    assert 0.7 < np.std(ratios) < 1.4


@pytest.mark.parametrize("count", [3, 5, 40])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_fixes_of_one_spot_tell_no_scale(count, noise):
    rng = np.random.default_rng(0)
    assert fitted(SURVEY[:count], rng.normal(0, noise, (count, 3)), rng) is None


def test_fixes_that_have_nothing_to_do_with_the_model_tell_no_scale():
    rng = np.random.default_rng(0)
    assert fitted(SURVEY, rng.normal(0, 50, (40, 3)), rng) is None
