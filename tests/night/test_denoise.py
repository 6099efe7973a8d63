from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import Raw
from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import srgb_decode
from ispw_tools.isp.hot_pixels import remove_hot_pixels
from ispw_tools.isp.mosaic import PATTERNS, normalise, pack, unpack
from ispw_tools.isp.noise import Noise, frame_noise
from ispw_tools.metrics import psnr
from ispw_tools.models.denoiser import WEIGHTS, load_denoiser
from ispw_tools.night import denoise
from ispw_tools.night.denoise import denoise_planes, denoise_raw
from ispw_tools.simulate.noise import SensorNoise, add_noise
from ispw_tools.simulate.scenes import dead_leaves
from ispw_tools.training import denoiser as training

SENSOR = SensorNoise(3e-4, 2e-6)
NOISE = Noise(np.full(4, SENSOR.shot), np.full(4, SENSOR.read))
SIGMA = SENSOR.read**0.5


def exposed(clean_planes, sensor=SENSOR):
    return pack(add_noise(unpack(clean_planes, "RGGB"), sensor, np.random.default_rng(1)), "RGGB")


def scene(size=(640, 480), peak=0.06):
    grey = srgb_decode(dead_leaves(size, np.random.default_rng(0), smallest_px=20)[..., 1].copy())
    return pack(cv2.GaussianBlur(grey * peak, (0, 0), 0.7), "RGGB")


def flat(colour, side=192):
    return np.ones((4, side, side), np.float32) * np.float32(colour)[:, None, None]


@pytest.mark.parametrize("sensor", [SensorNoise(7e-5, 3e-7), SENSOR, SensorNoise(2e-3, 3e-5, hot_share=1e-4)])
def test_noise_is_estimated_from_the_frame(sensor):
    noise = frame_noise(exposed(scene((1280, 960)), sensor))
    assert noise.origin == "estimated"
    for level in (0.004, 0.03):
        assert noise.shot * level + noise.read == pytest.approx(sensor.shot * level + sensor.read, rel=0.2)


@pytest.mark.parametrize(
    ("factor", "origin"), [(1, "profile"), (10, "corrected"), (0.1, "corrected"), (0, "corrected")]
)
def test_a_profile_is_used_unless_plainly_wrong(factor, origin):
    noise = frame_noise(exposed(scene()), [(factor * SENSOR.shot, factor * SENSOR.read)] * 4)
    assert noise.origin == origin
    assert noise.shot * 0.01 + noise.read == pytest.approx(5e-6, rel=0.25)


def test_noise_cut_off_at_black_is_not_underestimated():
    noise = frame_noise(np.maximum(exposed(flat([0, 0, 0, 0])), 0))
    assert noise.shot * 0.4 * SIGMA + noise.read == pytest.approx(SENSOR.read, rel=0.25)


def test_a_shot_comes_out_much_nearer_the_truth(shoot):
    for shot in shoot.shots:
        raw = read_raw(shot.path)
        denoised, _ = denoise_raw(raw)
        clean, noisy, ours = (
            np.clip((mosaic - 2048.0) / 2000, 0, 1) ** 0.45
            for mosaic in (shot.clean_dn, raw.mosaic_dn, denoised)
        )
        assert psnr(ours, clean) > psnr(noisy, clean) + 4
        assert (denoised[shot.clean_dn == 15000] == 15000).mean() > 0.97


@pytest.mark.parametrize("sigmas", [0, 0.3, 3])
def test_shadows_keep_their_colour(sigmas):
    noisy = exposed(flat(np.array([0.8, 1, 1, 0.3]) * sigmas * SIGMA))
    denoised = denoise_planes(noisy, NOISE)
    assert np.abs((denoised - noisy).mean(axis=(1, 2))).max() < 0.025 * SIGMA
    assert denoised.std(axis=(1, 2)).max() < 0.1 * SIGMA


def test_rounding_does_not_tint_a_level_between_two_counts():
    raw = Raw(np.full((64, 64), 66, np.uint16), "RGGB", (64,) * 4, 1023, 1023)
    denoised, _ = denoise_raw(raw, lambda planes, _: np.full_like(planes, 2.3 / 959))
    assert denoised.mean() == pytest.approx(66.3, abs=0.05)


def test_tiles_leave_no_seam(monkeypatch):
    noisy = exposed(scene((448, 256)))
    whole = denoise_planes(noisy, NOISE)
    monkeypatch.setattr(denoise, "TILE_CELLS", 96)
    error = np.abs(denoise_planes(noisy, NOISE) - whole) / NOISE.variance(whole) ** 0.5
    assert max(error.mean(axis=(0, 1)).max(), error.mean(axis=(0, 2)).max()) < 0.03


@pytest.mark.parametrize("cfa", PATTERNS)
def test_any_pattern_and_size_reaches_the_denoiser_as_rggb(cfa):
    mosaic = unpack(flat([100, 200, 300, 400], 20).astype(np.uint16), cfa)[:37, :39]
    seen = []
    denoised, _ = denoise_raw(Raw(mosaic, cfa, (0,) * 4, 1024, 1024), lambda p, _: seen.append(p) or p)
    assert np.array_equal(denoised, mosaic)
    assert np.array_equal(seen[0] * 1024, flat([100, 200, 300, 400], 64))


@given(st.integers(1, 1200), st.integers(1, 1200))
def test_tiles_cover_any_frame_and_keep_their_margins_out(height, width):
    def spoil_margins(tile, _):
        assert tile.shape[1] % 32 == tile.shape[2] % 32 == 0
        tile[:, :16] = tile[:, -16:] = tile[:, :, :16] = tile[:, :, -16:] = -1
        return tile

    planes = np.arange(height * width, dtype=np.float32).reshape(1, height, width)
    inner = np.s_[:, 16:-16, 16:-16]
    assert np.array_equal(denoise_planes(planes, NOISE, spoil_margins)[inner], planes[inner])


def test_the_result_is_the_same_on_any_number_of_threads():
    noisy, threads, results = exposed(scene((600, 420))), torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(denoise_planes(noisy, NOISE))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert np.array_equal(*results)


def test_hot_pixels_go_and_stars_stay():
    stars = np.zeros((256, 256), np.float32)
    stars[16::32, 16::33] = 0.5
    clean = pack(cv2.GaussianBlur(stars, (0, 0), 0.5) + 0.002, "RGGB")
    noisy = exposed(clean)
    spoilt = noisy.copy()
    spoilt[0, ::16, ::16], spoilt[2, 1::16, 3::16] = 1, 40 * SIGMA
    remove_hot_pixels(spoilt, NOISE)
    assert np.abs(spoilt - noisy).max() < 6 * SIGMA


def test_row_noise_is_weakened():
    noisy = exposed(flat([0.004] * 4), replace(SENSOR, row_sigma=0.3 * SIGMA))
    assert denoise_planes(noisy, NOISE).mean(axis=2).std() < 0.4 * noisy.mean(axis=2).std()


@pytest.mark.parametrize("value", [0, 500, 1023])
def test_a_frame_without_noise_is_left_as_it_is(value):
    denoised, _ = denoise_raw(Raw(np.full((40, 50), value, np.uint16), "RGGB", (64,) * 4, 1023, 1023))
    assert np.abs(denoised - float(value)).max() <= 1


@pytest.mark.parametrize("broken", [lambda planes, _: planes[:3], lambda planes, _: planes * np.nan])
def test_a_denoiser_that_breaks_its_contract_is_refused(broken):
    with pytest.raises(UsageError, match="finite values of the same shape"):
        denoise_planes(flat([0] * 4, 8), NOISE, broken)


@pytest.mark.parametrize("name", ["pixel7_small.dng", "blackmagic_pocket.dng"])
def test_real_frames_come_out_cleaner_with_no_cast(real_data, name):
    raw = read_raw(real_data / "raw" / name)
    raw = replace(raw, mosaic_dn=raw.mosaic_dn[:512, :512])
    denoised, noise = denoise_raw(raw)
    before, after = (
        normalise(pack(m, raw.cfa), raw.black_dn, raw.white_dn) for m in (raw.mosaic_dn, denoised)
    )
    sigma = noise.variance(after).mean() ** 0.5
    assert np.median(np.abs(np.diff(after, 2))) < 0.3 * np.median(np.abs(np.diff(before, 2)))
    assert np.abs((after - before).mean(axis=(1, 2))).max() < 0.05 * sigma


def test_the_weights_are_small():
    assert WEIGHTS.stat().st_size < 2_000_000


def test_a_stopped_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    photo = tmp_path / "photo.png"
    cv2.imwrite(str(photo), dead_leaves((400, 400), np.random.default_rng(0)))
    monkeypatch.setattr(training, "BATCH", 1)
    monkeypatch.setattr(training, "CHECKPOINT_STEPS", 2)
    whole = load_denoiser(training.train([photo], tmp_path / "whole.safetensors", 4, 3))

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "CHECKPOINT_STEPS", 3)
        patch.setattr(training, "save_denoiser", stop)
        training.train([photo], tmp_path / "resumed.safetensors", 4, 3)
    assert (tmp_path / "resumed.checkpoint").exists()
    resumed = load_denoiser(training.train([photo], tmp_path / "resumed.safetensors", 4, 3))
    assert whole.tail.weight.any()
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
