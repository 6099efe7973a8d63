import json

import numpy as np
import pytest

from ispw_tools.isp.mosaic import sites_yx
from ispw_tools.isp.shading import GainMap, Shading

# The gain of plane p is (p + 1) · (1 + x + 2y), with x and y as shares of the frame.
SHADING = Shading(
    tuple(
        GainMap(np.float32([[1, 2], [3, 4]]) * (plane + 1), (0, 0), (1, 1), site)
        for plane, site in enumerate(sites_yx("GBRG"))
    )
)


def test_gains_are_sampled_at_each_sites_own_pixel_centre():
    gains = SHADING.gains((10, 6))
    assert (gains.shape, gains.dtype) == ((4, 6, 10), np.float32)
    y, x = np.mgrid[:12, :20] + 0.5
    for plane, (row, column) in enumerate(sites_yx("GBRG")):
        expected = (plane + 1) * (1 + x / 20 + 2 * y / 12)
        np.testing.assert_allclose(gains[plane], expected[row::2, column::2], rtol=1e-6)


def test_a_window_is_that_part_of_the_frame():
    np.testing.assert_allclose(
        SHADING.gains((10, 6), (3, 1, 5, 2)), SHADING.gains((10, 6))[:, 1:3, 3:8], 1e-6
    )


def test_gains_are_constant_beyond_the_grid():
    gain_map = GainMap(np.float32([[1, 3]]), (0, 0.25), (1, 0.5), (0, 0))
    assert gain_map.at(np.array([0.9]), np.array([0, 0.5, 1])).tolist() == [[1, 2, 3]]


def test_two_maps_multiply():
    both = SHADING.maps[0].times(SHADING.maps[1])
    assert both.at(np.array([0.3]), np.array([0.7])).item() == pytest.approx(2 * 2.3**2, rel=1e-3)


def test_survives_json():
    restored = Shading.from_dict(json.loads(json.dumps(SHADING.to_dict())))
    np.testing.assert_array_equal(restored.gains((10, 6)), SHADING.gains((10, 6)))
