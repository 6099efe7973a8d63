"""`benchmark` against plain loops that take the same scores of the same 448×448 files, on the same cores.

    python benchmarks/metrics.py [PAIRS]

PSNR and SSIM are taken of ZRR's 1,204 test pairs, and all six scores of a fifth as many.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from measuring import timed
from numpy.typing import NDArray
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ispw_tools import benchmark_dataset, import_dataset
from ispw_tools.benchmark.protocols import align_with_raw
from ispw_tools.dataset.pictures import encode_jpeg
from ispw_tools.dataset.png import encode_png
from ispw_tools.isp.mosaic import normalise, pack
from ispw_tools.jobs import Workers

SIDE, SCENES = 448, 16
RAW, TARGET, PREDICTION = "zrr/test/huawei_raw/{}.png", "zrr/test/canon/{}.jpg", "predictions/{}.png"
ssim = partial(structural_similarity, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)


def write_pairs(root: Path, count: int) -> None:
    """A ZRR test folder and predictions. Scenes repeat, which spares neither side any work."""
    rng = np.random.default_rng(0)
    for scene in range(SCENES):
        detail = cv2.GaussianBlur(rng.normal(0, 250, (SIDE, SIDE)), (0, 0), 2)[..., None]
        target = (detail + rng.uniform(60, 190, 3)).clip(0, 255)
        seen = np.roll(target, 1, 1)
        contents = {
            RAW: encode_png((63 + 957 * (seen[..., 1] / 255) ** 2).astype(np.uint16)),
            TARGET: encode_jpeg(target.astype(np.uint8), 95),
            PREDICTION: encode_png((seen + rng.normal(2, 3, seen.shape)).clip(0, 255).astype(np.uint8)),
        }
        for pattern, content in contents.items():
            (root / pattern).parent.mkdir(parents=True, exist_ok=True)
            for n in range(scene, count, SCENES):
                (root / pattern.format(n)).write_bytes(content)


def read(root: Path, n: int, *patterns: str) -> list[NDArray]:
    return [np.asarray(Image.open(root / pattern.format(n))) for pattern in patterns]


def two_scores(root: Path, n: int) -> dict[str, float]:
    pair = read(root, n, TARGET, PREDICTION)
    return {"psnr": peak_signal_noise_ratio(*pair), "ssim": ssim(*pair)}


def six_scores(root: Path, n: int) -> dict[str, float]:
    """scikit-image at its quickest, in float32. Its flow is `benchmark`'s own calls of DIS and remap."""
    mosaic, stored, predicted = read(root, n, RAW, TARGET, PREDICTION)
    target, prediction = stored / np.float32(255), predicted / np.float32(255)
    warped, valid = align_with_raw(normalise(pack(mosaic, "RGGB"), 63, 1020), stored, None)
    inner = np.s_[5:-5, 5:-5]
    return {
        "psnr": peak_signal_noise_ratio(target, prediction, data_range=1),
        "ssim": ssim(target, prediction, data_range=1),
        "psnr_aligned": peak_signal_noise_ratio(warped[valid], prediction[valid], data_range=1),
        "ssim_aligned": ssim(warped, prediction, data_range=1, full=True)[1][inner][valid[inner]].mean(),
        "ms_ssim": ms_ssim(target, prediction),
        "delta_e": deltaE_ciede2000(rgb2lab(target), rgb2lab(prediction)).mean(),
    }


def ms_ssim(x: NDArray, y: NDArray) -> float:
    """The textbook formula on OpenCV's filters, since scikit-image has none."""
    score = 1.0
    for scale, weight in enumerate((0.0448, 0.2856, 0.3001, 0.2363, 0.1333)):
        mx, my, squares, xy = (cv2.GaussianBlur(p, (11, 11), 1.5) for p in (x, y, x * x + y * y, x * y))
        term = (2 * (xy - mx * my) + 9e-4) / (squares - mx * mx - my * my + 9e-4)
        if scale == 4:
            term *= (2 * mx * my + 1e-4) / (mx * mx + my * my + 1e-4)
        score *= term[5:-5, 5:-5].mean() ** weight
        x, y = (cv2.resize(p, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for p in (x, y))
    return score


def compare(root: Path, count: int, plain: Callable[[Path, int], dict[str, float]]) -> None:
    write_pairs(root, count)
    import_dataset("zrr", root / "zrr", root / "ds", progress=False)
    theirs, ours, metrics = {}, [], list(plain(root, 0))

    def loop() -> None:
        with Workers() as workers:
            theirs.update(workers.map(partial(plain, root), range(count)))

    def command() -> None:
        found = benchmark_dataset(
            root / "ds", predictions=root / "predictions", metrics=metrics, progress=False
        )
        ours.extend(found.per_sample.to_pylist())

    theirs_s, ours_s = timed(loop), timed(command)
    speed = f"{ours_s:.1f} s against the loop's {theirs_s:.1f} s, {theirs_s / ours_s:.1f}× as fast"
    print(f"{len(metrics)} scores of {count:,} pairs: {speed}. The largest differences:")
    for metric in metrics:
        gaps = [abs(row[metric] - float(theirs[int(row["name"])][metric])) for row in ours]
        print(f"  {metric}: {max(gaps):.0e}")


if __name__ == "__main__":
    pairs = int(sys.argv[1]) if len(sys.argv) > 1 else 1204
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder, "two"), pairs, two_scores)
        compare(Path(folder, "six"), pairs // 5, six_scores)
