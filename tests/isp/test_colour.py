import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ispw_tools.isp import colour
from ispw_tools.isp.colour import Calibration, ColourProfile, flat

TUNGSTEN = np.array([[0.5309, -0.0229, -0.0336], [-0.6241, 1.3265, 0.3337], [-0.0817, 0.1215, 0.6664]])
DAYLIGHT = np.array([[0.4716, 0.0603, -0.0830], [-0.7798, 1.5474, 0.2480], [-0.1496, 0.1937, 0.6651]])
FORWARD = [
    np.array([[0.8924, -0.1041, 0.1760], [0.4351, 0.6621, -0.0972], [0.0505, -0.1562, 0.9308]]),
    np.array([[0.7978, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0.0, 0.0, 0.8251]]),
]
INDIVIDUAL = [np.diag([0.96, 1, 0.97]), np.diag([0.98, 1, 1.02])]
BALANCE = (1.05, 1.0, 0.95)


def profile(forward=False):
    calibrations = (
        Calibration(kelvin, flat(matrix), flat(FORWARD[i]) if forward else None, flat(INDIVIDUAL[i]))
        for i, (kelvin, matrix) in enumerate([(2850.0, TUNGSTEN), (6500.0, DAYLIGHT)])
    )
    return ColourProfile(tuple(calibrations), BALANCE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("white_xy", [(0.50, 0.41), (0.42, 0.40), (0.37, 0.39), (0.33, 0.34), (0.29, 0.30)])
def test_agrees_with_colour_hdri(white_xy, forward):
    dng = pytest.importorskip("colour_hdri.models.dng")
    camera = (2850, 6500, TUNGSTEN, DAYLIGHT, *INDIVIDUAL, BALANCE)
    neutral = dng.xy_to_camera_neutral(white_xy, *camera)
    forwards = FORWARD if forward else [np.eye(3)] * 2
    xyz_from_camera = dng.matrix_camera_space_to_XYZ(white_xy, *camera, *forwards, "Bradford")
    expected = colour.SRGB_FROM_XYZ_D50 @ xyz_from_camera * neutral
    expected /= expected[1].sum()

    np.testing.assert_allclose(profile().neutral_of(white_xy), neutral, atol=1e-3)
    np.testing.assert_allclose(profile(forward).srgb_from_camera(neutral), expected, atol=3e-3)


def test_the_order_of_the_lights_does_not_matter():
    swapped = ColourProfile(profile().calibrations[::-1], BALANCE)
    np.testing.assert_allclose(
        swapped.srgb_from_camera((0.6, 1, 0.5)), profile().srgb_from_camera((0.6, 1, 0.5))
    )


def test_a_daylight_matrix_recovers_the_planted_colours():
    camera_from_srgb = np.array([[0.6, 0.3, 0.1], [0.1, 0.7, 0.2], [0.05, 0.35, 0.6]])
    camera_from_xyz = np.diag([0.45, 1, 0.7]) @ camera_from_srgb @ colour.SRGB_FROM_XYZ
    known = ColourProfile.from_daylight_matrix(camera_from_xyz)
    assert known.daylight_neutral() == pytest.approx((0.45, 1, 0.7))
    np.testing.assert_allclose(known.srgb_from_camera((0.9, 1, 0.3)) @ camera_from_srgb, np.eye(3), atol=1e-9)


@given(st.floats(0.1, 3), st.floats(0.02, 2), st.booleans())
@example(0.5, 0.0625, False)
@example(1.0, 0.0625, False)
def test_any_light_gives_a_moderate_matrix_that_keeps_white(red, blue, forward):
    matrix = profile(forward).srgb_from_camera((red, 1, blue))
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    assert np.abs(matrix).max() < 8
    assert (np.diag(matrix) > 0).all()


@pytest.mark.parametrize("forward", [False, True])
def test_profile_survives_json(forward):
    assert ColourProfile.from_dict(json.loads(json.dumps(profile(forward).to_dict()))) == profile(forward)


def test_the_srgb_curve():
    encoded = colour.srgb_encode(np.array([-1, 0, 0.002, 0.18, 1, 2]))
    assert encoded == pytest.approx([0, 0, 0.02584, 0.46136, 1, 1], abs=1e-5)
    assert colour.srgb_decode(encoded) == pytest.approx([0, 0, 0.002, 0.18, 1, 1], abs=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_code_survives_decoding_and_encoding(dtype):
    codes = np.arange(np.iinfo(dtype).max + 1, dtype=dtype)
    np.testing.assert_array_equal(colour.srgb_quantise(colour.srgb_decode(codes), dtype), codes)


def test_gray_world_leaves_out_clipped_pixels():
    picture = np.float32([[[0.1, 0.4, 0.2], [0.8, 1.0, 1.0]]])
    assert colour.gray_world(picture) == pytest.approx((0.25, 1, 0.5))
    assert colour.gray_world(np.zeros((2, 2, 3))) == (1, 1, 1)


@pytest.mark.parametrize("neutral", [(0.5, 1, 0.6), (1.3, 1, 0.2)])
def test_render_keeps_grey_grey_and_clipped_highlights_white(neutral):
    picture = np.float32([[0.18 * np.array(neutral), (1, 1, 1)]])
    matrix = profile().srgb_from_camera(neutral)
    assert colour.render_srgb(picture, neutral, matrix).tolist() == [[[118] * 3, [255] * 3]]
    assert np.ptp(colour.render_srgb(picture, neutral, matrix, gain=0.5)[0, 1]) == 0
