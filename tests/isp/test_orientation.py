import numpy as np
import pytest
from PIL import Image, ImageOps

from ispw_tools.isp import orientation as o

pytestmark = pytest.mark.parametrize("code", range(1, 9))
STORED = np.arange(35, dtype=np.uint8).reshape(5, 7)


def test_upright_agrees_with_pillow_and_can_be_undone(code):
    image = Image.fromarray(STORED)
    image.getexif()[274] = code
    shown = o.upright(STORED, code)
    np.testing.assert_array_equal(shown, ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(o.as_stored(shown, code), STORED)
    assert o.upright_size((7, 5), code) == shown.shape[::-1]
    assert o.is_mirrored(code) == (code in (2, 4, 5, 7))


def test_points_follow_their_pixels(code):
    x, y, _ = o.upright_from_stored((7, 5), code) @ (5, 1, 1)
    assert o.upright(STORED, code)[int(y), int(x)] == STORED[1, 5]


def test_boxes_hold_the_same_pixels(code):
    x, y, width, height = box = o.upright_box((1, 2, 4, 3), (7, 5), code)
    inside = o.upright(STORED, code)[y : y + height, x : x + width]
    np.testing.assert_array_equal(inside, o.upright(STORED[2:5, 1:5], code))
    assert o.stored_box(box, (7, 5), code) == (1, 2, 4, 3)
