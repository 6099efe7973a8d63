import numpy as np
import pytest
from skimage import color

from ispw_tools.benchmark.delta_e import ciede2000, lab_from_srgb, mean_delta_e


def test_agrees_with_scikit_image_over_the_whole_gamut():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 256, (2, 150, 150, 3), np.uint8)
    valid = rng.random((150, 150)) < np.linspace(0, 1, 150)[:, None]
    first[:75] //= 4
    expected = color.deltaE_ciede2000(color.rgb2lab(first), color.rgb2lab(second))

    assert ciede2000(lab_from_srgb(first), lab_from_srgb(second)) == pytest.approx(expected, abs=1e-3)
    assert mean_delta_e(first, second, valid) == pytest.approx(expected[valid].mean(), abs=1e-4)
    assert mean_delta_e(first, first) == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((0, 0), (-1, 2)),
        ((0, 0), (0, 0)),
        ((20, 0), (-30, 0)),
        ((20, 0.01), (-30, 0)),
        ((20, -0.01), (-30, 0)),
    ],
)
def test_greys_and_opposite_hues(first, second):
    pair = np.float32([[[50, *first]]]), np.float32([[[55, *second]]])
    assert ciede2000(*pair).item() == pytest.approx(color.deltaE_ciede2000(*pair).item(), abs=1e-4)
