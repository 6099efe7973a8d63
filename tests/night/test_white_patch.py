import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.isp.noise import Noise
from ispw_tools.isp.white_patch import Patch, combine_illuminants, combine_patches, measure_patch
from ispw_tools.metrics import angular_error

LIGHT = (0.9, 1.0, 0.3)
NOISE = Noise(np.full(4, 3e-4), np.full(4, 2e-6))


def card(level=0.05, side=48, light=LIGHT):
    return np.full((side, side, 3), level, np.float32) * np.float32(light)


def measure(rgb, seed=0):
    planes = rgb.transpose(2, 0, 1)[[0, 1, 1, 2]]
    planes = planes + np.random.default_rng(seed).normal(0, NOISE.variance(planes) ** 0.5)
    return measure_patch(np.minimum(planes, 1).astype(np.float32), (planes >= 1).any(axis=0), NOISE)


@given(st.floats(0.3, 1.3), st.floats(0.15, 1), st.floats(0.04, 0.3), st.floats(0.5, 10), st.integers(0, 99))
def test_a_glint_of_another_colour_is_ignored_whether_or_not_it_clips(red, blue, level, glint, seed):
    rgb = card(level, light=(red, 1, blue))
    cv2.circle(rgb, (15, 20), 5, (0.4 * glint, glint, glint), cv2.FILLED)
    patch = measure(cv2.GaussianBlur(rgb, (0, 0), 0.5), seed)
    assert patch.problem is None
    assert angular_error(patch.illuminant, (red, 1, blue)) < 0.5


def test_a_card_lit_from_one_side_is_even_in_colour():
    patch = measure(card() * np.linspace(0.5, 1.5, 48, dtype=np.float32)[:, None])
    assert patch.problem is None
    assert angular_error(patch.illuminant, LIGHT) < 0.3


def test_the_stated_uncertainty_is_the_error_that_noise_causes():
    patches = [measure(card(0.01, 20), seed) for seed in range(60)]
    errors = angular_error([patch.illuminant for patch in patches], LIGHT)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(patches[0].uncertainty_deg, rel=0.25)


@pytest.mark.parametrize("columns", [6, 14, 24])
def test_a_box_that_strays_off_the_card_is_right_or_flagged(columns):
    rgb = card()
    rgb[:, :columns] = (0.02, 0.06, 0.04)
    patch = measure(rgb)
    assert patch.problem == "uneven" if columns == 24 else angular_error(patch.illuminant, LIGHT) < 0.3


@pytest.mark.parametrize(
    ("rgb", "problem"),
    [
        (card(1.05), "clipped"),
        (card(0), "too_dark"),
        (card(0.005, 6), "too_dark"),
        (card(side=2), "too_small"),
        (card(side=0), "too_small"),
        (np.linspace(card()[0], card(light=(0.6, 1, 0.6))[0], 48), "uneven"),
    ],
)
def test_a_bad_patch_is_flagged_with_its_reason(rgb, problem):
    assert measure(rgb).problem == problem


def test_a_noisy_patch_counts_for_less():
    light = combine_patches(
        [Patch(LIGHT, None, uncertainty_deg=0.05), Patch((0.8, 1, 0.3), None, uncertainty_deg=1.4)]
    )
    assert 0.89 < light[0] < 0.9


def test_one_stray_annotator_among_three_is_outvoted():
    assert angular_error(combine_illuminants([LIGHT, (0.905, 1, 0.3), (0.5, 1, 0.6)]), LIGHT) < 0.7
