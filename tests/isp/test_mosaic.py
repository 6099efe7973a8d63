import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ispw_tools.isp.mosaic import PATTERNS, cell_rgb, demosaic, normalise, pack, red_xy, unpack


@pytest.mark.parametrize("cfa", PATTERNS)
def test_planes_are_red_the_green_on_its_row_the_other_green_and_blue(cfa):
    x, y = red_xy(cfa)
    assert cfa[2 * y + x] == "R"
    mosaic = np.roll(np.tile(np.uint16([[1, 2], [3, 4]]), (3, 4)), (y, x), axis=(0, 1))
    planes = pack(mosaic, cfa)
    assert planes.dtype == np.uint16
    assert (planes == np.reshape([1, 2, 3, 4], (4, 1, 1))).all()
    assert cell_rgb(planes)[0, 0].tolist() == [1, 2.5, 4]


@given(st.sampled_from(PATTERNS), st.integers(2, 9), st.integers(2, 9))
def test_unpack_restores_every_whole_cell(cfa, height, width):
    mosaic = np.arange(height * width).reshape(height, width)
    np.testing.assert_array_equal(unpack(pack(mosaic, cfa), cfa), mosaic[: height // 2 * 2, : width // 2 * 2])


def test_normalise_keeps_values_below_black_and_above_white():
    planes = np.tile(np.uint16([0, 100, 200, 300]), (4, 1, 1))
    scaled = normalise(planes, (100, 100, 100, 0), 200)
    assert scaled.dtype == np.float32
    assert scaled[0, 0].tolist() == [-1, 0, 1, 2]
    assert scaled[3, 0].tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("cfa", PATTERNS)
@pytest.mark.parametrize("shape", [(2, 2), (6, 10), (600, 500)])
def test_demosaic_is_bilinear_up_to_the_edges_and_across_its_bands(cfa, shape):
    mosaic = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    colours = np.tile(np.reshape(list(cfa), (2, 2)), (shape[0] // 2, shape[1] // 2))
    square, cross = np.outer([1, 2, 1], [1, 2, 1]) / 4, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    expected = [
        ndimage.convolve(mosaic * (colours == colour), cross if colour == "G" else square, mode="mirror")
        for colour in "RGB"
    ]
    np.testing.assert_allclose(demosaic(pack(mosaic, cfa), cfa), np.dstack(expected), atol=1e-6)
