import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ispw_tools.dataset.png import SlidingEncoder, decode_own_png


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from([((), np.uint8), ((), np.uint16), ((3,), np.uint8)]),
    side=st.integers(4, 70),
    places=st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3)), min_size=1, max_size=8),
)
def test_a_windows_file_is_exact_and_the_same_after_any_others(kind, side, places):
    channels, dtype = kind
    picture = np.random.default_rng(side).integers(
        np.iinfo(dtype).max, size=(200, 200, *channels), dtype=dtype
    )
    encoder = SlidingEncoder()
    for x, y in (side // 2 * np.array(sorted(places))).tolist():
        window = picture[y : y + side, x : x + side]
        content = encoder.encode(window, x, y)
        assert content == SlidingEncoder().encode(window, x, y)
        assert np.array_equal(Image.open(io.BytesIO(content)), window)
        assert np.array_equal(decode_own_png(content), window)
