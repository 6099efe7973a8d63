"""Reading photos and demosaicing, against the usual library calls, on one thread.

Run: python benchmarks/camera_files.py
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import rawpy
from measuring import timed
from numpy.typing import NDArray
from scipy import ndimage

from ispw_tools.camera.photo import read_photo
from ispw_tools.camera.raw import read_raw
from ispw_tools.isp.mosaic import demosaic, pack
from ispw_tools.simulate.files import write_dng, write_jpeg


def compare(job: str, ours: Callable[[], object], name: str, theirs: Callable[[], object]) -> None:
    ours_s, theirs_s = (timed(call, repeats=5) for call in (ours, theirs))
    print(
        f"{job}: {1000 * ours_s:.0f} ms; {name}: {1000 * theirs_s:.0f} ms; {theirs_s / ours_s:.2f}× as fast"
    )


def with_rawpy(path: Path) -> NDArray:
    with rawpy.imread(str(path)) as raw:
        return raw.raw_image_visible.copy()


def by_convolution(mosaic: NDArray) -> NDArray:
    """Bilinear demosaicing of RGGB in floats, the usual way."""
    colours = np.tile([[0, 1], [1, 2]], (mosaic.shape[0] // 2, mosaic.shape[1] // 2))
    square, cross = np.outer([1, 2, 1], [1, 2, 1]) / 4, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    return np.dstack(
        [ndimage.convolve(mosaic * (colours == c), k) for c, k in enumerate((square, cross, square))]
    )


def main(folder: Path) -> None:
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    rgb: NDArray = cv2.resize(rng.integers(0, 256, (448, 672, 3), dtype=np.uint8), (6720, 4480))
    mosaic = rng.integers(1, 1024, (3000, 4000), dtype=np.uint16)
    srgb, adobe = write_jpeg(folder / "a.jpg", rgb), write_jpeg(folder / "b.jpg", rgb, interop_index="R03")
    dng, floats = write_dng(folder / "a.dng", mosaic), mosaic.astype(np.float32)

    def with_opencv() -> object:
        return cv2.imdecode(np.fromfile(srgb, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)

    compare("30 MP JPEG, checked", lambda: read_photo(srgb), "OpenCV, unchecked", with_opencv)
    compare("30 MP Adobe RGB JPEG to sRGB", lambda: read_photo(adobe), "OpenCV, not converted", with_opencv)
    compare(
        "12 MP plain DNG, tags too", lambda: read_raw(dng), "rawpy, pixels alone", lambda: with_rawpy(dng)
    )
    compare(
        "12 MP demosaic",
        lambda: demosaic(pack(floats, "RGGB"), "RGGB"),
        "SciPy",
        lambda: by_convolution(floats),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
