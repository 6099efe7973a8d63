import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import srgb_decode, srgb_quantise
from ispw_tools.isp.sliders import Sliders, automatic_sliders, finish
from ispw_tools.isp.tone import imitate_tone, local_tone
from ispw_tools.simulate.scenes import dead_leaves

RAMP = np.repeat(np.arange(0, 65536, 257, np.uint16)[None, :, None], 3, axis=2)
amount = st.floats(-100, 100)


def street():
    """Lit 32 times as brightly on the right as on the left."""
    pools = np.exp2(np.linspace(-8, -3, 600, dtype=np.float32))[:, None]
    return srgb_decode(dead_leaves((600, 400), np.random.default_rng(0))) * pools


def test_a_lamp_stays_white_and_has_no_halo():
    picture = np.full((400, 600, 3), 0.004, np.float32)
    lamp = cv2.circle(np.zeros((400, 600), np.uint8), (300, 200), 40, 1, cv2.FILLED) > 0
    picture[lamp] = 1
    mapped = srgb_quantise(local_tone(picture).apply(picture))
    assert (mapped[lamp] == 255).all()
    assert np.ptp(mapped[~lamp]) <= 1


def test_pools_of_light_are_evened_out_and_their_detail_is_kept():
    picture = street()
    before, after = (np.log2(p[..., 1] + 1e-7) for p in (picture, local_tone(picture).apply(picture)))
    assert after[:, -80:].mean() - after[:, :80].mean() < before[:, -80:].mean() - before[:, :80].mean() - 1
    assert np.abs(np.diff(after[:, :300])).mean() > 0.8 * np.abs(np.diff(before[:, :300])).mean()


def test_no_curve_runs_downhill():
    gains_ev = local_tone(street()).gains_ev
    assert (np.diff(gains_ev + np.linspace(-16, 0, gains_ev.shape[2])) > 0).all()


def test_noise_alone_is_not_brightened_into_a_picture():
    dark = np.abs(np.random.default_rng(0).normal(0, 2e-4, (60, 90, 3))).astype(np.float32)
    assert local_tone(dark, dark_sigma=4e-3).apply(dark).mean() < 0.005


def test_a_window_is_mapped_as_in_the_whole():
    picture = street()
    tone = local_tone(picture)
    window = tone.apply(picture[50:120, 333:500].copy(), (333, 50), (600, 400))
    np.testing.assert_allclose(window, tone.apply(picture)[50:120, 333:500], rtol=1e-5)


def test_a_colour_too_bright_to_show_keeps_its_hue():
    picture = street()
    picture[:20, :20] = (0.9, 0.3, 0.0)
    red, green, blue = local_tone(picture).apply(picture)[10, 10]
    assert red == pytest.approx(1)
    assert (green - blue) / (red - blue) == pytest.approx(1 / 3, abs=0.01)


def test_a_local_operator_is_imitated():
    picture = street()
    wanted = picture * np.exp2(np.linspace(5, 2, 600, dtype=np.float32))[:, None]
    error = srgb_quantise(imitate_tone(picture, wanted).apply(picture)) - srgb_quantise(wanted).astype(float)
    assert np.abs(error).mean() < 1


def test_sliders_at_rest_change_nothing():
    assert np.array_equal(finish(RAMP, Sliders()), RAMP // 257)


@given(st.floats(-5, 5), amount, amount, amount)
def test_any_sliders_keep_black_white_grey_and_the_order_of_tones(exposure, highlights, shadows, contrast):
    (row,) = finish(RAMP, Sliders(exposure, highlights, shadows, contrast)).astype(int)
    assert (row[0] == 0).all() and (row[-1] == 255).all()
    assert (np.diff(row, axis=0) >= 0).all() and not np.ptp(row, axis=1).any()


def test_each_slider_moves_its_own_tones():
    def stops(**slider):
        tones = np.array([0.005, 0.6])
        return np.log2(Sliders(**slider).curve(tones) / tones)

    assert stops(exposure=1)[0] == pytest.approx(1, abs=0.02)
    assert stops(shadows=100) == pytest.approx((1.9, 0), abs=0.1)
    assert stops(highlights=-100) == pytest.approx((0, -0.7), abs=0.1)
    assert np.sign(stops(contrast=50)).tolist() == [-1, 1]


@pytest.mark.parametrize("value", [5.1, float("nan"), "1", None])
def test_a_slider_out_of_range_is_refused(value):
    with pytest.raises(UsageError, match="exposure"):
        Sliders(exposure=value)


@pytest.mark.parametrize("exposure", [0.25, 1, 4])
def test_the_automatic_setting_looks_like_night(exposure):
    picture = street() * np.float32(exposure)
    toned = srgb_quantise(local_tone(picture).apply(picture), np.uint16)
    median, bright = np.quantile(finish(toned, automatic_sliders(toned))[..., 1], [0.5, 0.99])
    assert 30 < median < 85 and bright > 140
