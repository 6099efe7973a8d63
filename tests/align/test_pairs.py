import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.align.pairs import align_pair, lands_inside, pair_flow, resize_flow, warp


def texture(height, width, seed=0):
    noise = np.random.default_rng(seed).random((height, width, 3), np.float32)
    noise = noise[..., :1] + 0.2 * noise  # as in photos, the channels share most of their detail
    picture = cv2.GaussianBlur(noise, (0, 0), 1.5) + 3 * cv2.GaussianBlur(noise, (0, 0), 5)
    return cv2.normalize(picture, None, 0.05, 0.95, cv2.NORM_MINMAX)


def shifted_pair(dx, dy):
    scene = texture(200, 240)
    return scene[20:180, 20:220], scene[20 - dy : 180 - dy, 20 - dx : 220 - dx]


@pytest.mark.parametrize(("dx", "dy"), [(5, -2), (-3, 7)])
def test_recovers_a_shift_across_tone_colour_and_noise(dx, dy):
    reference, moving = shifted_pair(dx, dy)
    dim = reference**2.2 * [0.2, 0.5, 0.1] + np.random.default_rng(1).normal(0, 0.002, reference.shape)

    flow_xy, valid = align_pair(dim, (moving * 255).astype(np.uint8))

    assert valid.mean() > 0.85
    assert np.linalg.norm(flow_xy - (dx, dy), axis=2)[valid].mean() < 0.2
    assert np.abs(warp(moving, flow_xy) - reference)[valid].mean() < 0.005


def test_what_has_left_the_frame_is_invalid():
    valid = align_pair(*shifted_pair(6, 0)).valid
    assert not valid[:, -5:].any()
    assert valid[:, :150].mean() > 0.97


def test_a_changed_object_fails_the_check_in_places():
    reference, moving = shifted_pair(2, 1)
    moving = moving.copy()
    moving[40:120, 60:140] = texture(80, 80, seed=5)
    valid = align_pair(reference, moving).valid
    assert valid[50:110, 70:130].mean() < 0.75
    assert valid[5:150, 5:45].mean() > 0.95


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([0, 1]))
def test_a_picture_needs_no_flow_onto_itself(height, width, contrast):
    picture = texture(height, width) * contrast
    flow_xy, valid = align_pair(picture, picture)
    assert np.abs(flow_xy).max() < 1e-3
    assert valid.all()


def test_flow_found_at_half_size_serves_the_full_size():
    reference, moving = shifted_pair(6, -4)
    halves = [cv2.resize(p, (100, 80), interpolation=cv2.INTER_AREA) for p in (reference, moving)]
    flow_xy, valid = resize_flow(align_pair(*halves), (200, 160))
    assert np.median(flow_xy[valid], axis=0) == pytest.approx((6, -4), abs=0.1)


def test_slack_at_the_edge():
    flow_xy = np.full((4, 4, 2), (-0.25, 0), np.float32)
    assert lands_inside(flow_xy).all()
    assert lands_inside(flow_xy, slack_px=0).sum(axis=0).tolist() == [0, 4, 4, 4]


def test_sizes_must_agree():
    with pytest.raises(ValueError, match="one size"):
        pair_flow(texture(64, 64), texture(64, 66))
