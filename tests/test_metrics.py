import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import convolve2d
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ispw_tools import metrics
from ispw_tools.benchmark.delta_e import mean_delta_e


def pair(height, width, seed=0, noise=12.0, contrast=1.0, level=128):
    rng = np.random.default_rng(seed)
    scene = level + contrast * cv2.GaussianBlur(rng.normal(0, 300, (height, width, 3)), (0, 0), 2)
    return [p.clip(0, 255).astype(np.uint8) for p in (scene + rng.normal(3, noise, scene.shape), scene)]


def ms_ssim(*pictures):
    return metrics.ssim_and_ms_ssim(*pictures)[1]


def reference_ssim(first, second, sample_covariance=False):
    return structural_similarity(
        first,
        second,
        data_range=255,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=sample_covariance,
        full=True,
    )


@given(
    st.integers(11, 90),
    st.integers(11, 90),
    st.floats(0, 60),
    st.sampled_from([0, 0.02, 1]),
    st.integers(0, 250),
    st.booleans(),
)
def test_agrees_with_scikit_image(height, width, noise, contrast, level, sample_covariance):
    first, second = pair(height, width, 1, noise, contrast, level)
    assert metrics.psnr(first, second) == pytest.approx(peak_signal_noise_ratio(second, first), abs=1e-6)
    assert metrics.ssim(first, second, sample_covariance=sample_covariance) == pytest.approx(
        reference_ssim(first, second, sample_covariance)[0], abs=2e-5
    )


def test_masked_scores_over_several_strips():
    first, second = pair(300, 700)
    first[:150] //= 2
    valid = np.random.default_rng(2).random((300, 700)) < np.linspace(0, 1, 300)[:, None]
    expected = reference_ssim(first, second)[1][5:-5, 5:-5][valid[5:-5, 5:-5]].mean()

    assert metrics.ssim(first, second, valid) == pytest.approx(expected, abs=1e-5)
    assert metrics.psnr(first, second, valid * np.uint8(255)) == pytest.approx(
        peak_signal_noise_ratio(second[valid], first[valid])
    )


@pytest.mark.parametrize("metric", [metrics.psnr, metrics.ssim, ms_ssim, mean_delta_e])
def test_the_type_of_a_picture_does_not_matter(metric):
    first, second = pair(176, 180)
    kept = first.copy()
    expected = pytest.approx(metric(first, second), abs=1e-4)
    assert metric(first / 255, second) == expected
    assert metric(first.astype(np.uint16) * 257, (second / 255).astype(np.float32)) == expected
    assert metric(first[::-1], second[::-1]) == expected
    assert math.isnan(metric(first, second, np.zeros((176, 180), bool)))
    assert (first == kept).all()


@pytest.mark.parametrize("metric", [metrics.psnr, metrics.ssim, ms_ssim, mean_delta_e])
def test_a_score_is_the_same_wherever_its_arrays_lie_in_memory(metric):
    pictures, held, scores = np.float32(pair(177, 183)) / 255, [], set()
    for offset in range(8):
        # What is held on to moves the score's own arrays too.
        held.append([np.empty(size, np.float32) for size in 16_000 + 4 * offset + np.arange(0, 400, 40)])
        moved = np.empty(offset + pictures.size, np.float32)[offset:].reshape(pictures.shape)
        moved[:] = pictures
        scores.add(metric(*moved))
    assert len(scores) == 1


def test_equal_pictures():
    picture = pair(176, 176)[0]
    assert metrics.psnr(picture, picture) == math.inf
    assert metrics.ssim_and_ms_ssim(picture, picture) == pytest.approx((1, 1))


def test_ms_ssim_against_the_textbook_formula():
    first, second = pair(181, 203, noise=30)
    window = cv2.getGaussianKernel(11, 1.5)

    def blur(picture):
        return np.dstack([convolve2d(picture[..., c], window @ window.T, "valid") for c in range(3)])

    x, y, expected = first / 255, second / 255, 1.0
    for scale, weight in enumerate([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]):
        mx, my = blur(x), blur(y)
        term = (2 * (blur(x * y) - mx * my) + 9e-4) / (blur(x * x + y * y) - mx * mx - my * my + 9e-4)
        if scale == 4:
            term *= (2 * mx * my + 1e-4) / (mx * mx + my * my + 1e-4)
        expected *= term.mean() ** weight
        h, w = x.shape[0] // 2, x.shape[1] // 2
        x, y = (p[: 2 * h, : 2 * w].reshape(h, 2, w, 2, 3).mean((1, 3)) for p in (x, y))

    assert ms_ssim(first, second) == pytest.approx(expected, abs=1e-5)


def test_angular_error():
    estimates = [[2, 4, 2], [1, 0, 0], [1, 1, 0], [0, 0, 0]]
    truths = [[1, 2, 1], [0, 3, 0], [5, 0, 0], [1, 1, 1]]
    assert metrics.angular_error(estimates, truths) == pytest.approx([0, 90, 45, math.nan], nan_ok=True)


def test_angular_statistics():
    assert metrics.angular_statistics([9, 1, 2, 3, 4, 5, 6, 18]) == (6, 4.5, 4.625, 1.5, 13.5)
    assert metrics.angular_statistics([2]) == (2, 2, 2, 2, 2)


def test_refuses_what_it_cannot_score():
    first, second = pair(20, 20)
    with pytest.raises(ValueError, match="shape"):
        metrics.psnr(first, second[1:])
    with pytest.raises(ValueError, match="176"):
        ms_ssim(first, second)
    with pytest.raises(ValueError, match="int64"):
        metrics.ssim(first.astype(np.int64), second)
