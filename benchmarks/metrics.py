"""PSNR and SSIM of ZRR's 1,204 test pairs of 448×448, against a scikit-image loop on the same cores.

Both start from the same files. The loop gets every core too. Run: python benchmarks/metrics.py [PAIRS]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ispw_tools.benchmark.compare import benchmark_dataset
from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.pictures import encode_jpeg
from ispw_tools.dataset.png import encode_png
from ispw_tools.jobs import Workers

SIDE, SCENES = 448, 16


def write_pairs(root: Path, count: int) -> None:
    """A ZRR test folder and predictions. Scenes repeat, which spares neither side any work."""
    rng = np.random.default_rng(0)
    for scene in range(SCENES):
        detail = cv2.GaussianBlur(rng.normal(0, 250, (SIDE, SIDE)), (0, 0), 2)[..., None]
        target = (detail + rng.uniform(60, 190, 3)).clip(0, 255)
        prediction = (np.roll(target, 1, 1) + rng.normal(2, 3, target.shape)).clip(0, 255)
        contents = {
            "zrr/test/huawei_raw/{}.png": encode_png(
                (63 + 957 * (target[..., 1] / 255) ** 2).astype(np.uint16)
            ),
            "zrr/test/canon/{}.jpg": encode_jpeg(target.astype(np.uint8), 95),
            "predictions/{}.png": encode_png(prediction.astype(np.uint8)),
        }
        for pattern, content in contents.items():
            (root / pattern).parent.mkdir(parents=True, exist_ok=True)
            for n in range(scene, count, SCENES):
                (root / pattern.format(n)).write_bytes(content)


def with_scikit_image(root: Path, n: int) -> tuple[float, float]:
    pair = [
        np.asarray(Image.open(root / name)) for name in (f"zrr/test/canon/{n}.jpg", f"predictions/{n}.png")
    ]
    return peak_signal_noise_ratio(*pair), structural_similarity(
        *pair, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )


def main(root: Path, count: int) -> None:
    write_pairs(root, count)
    import_dataset("zrr", root / "zrr", root / "ds")
    start = time.perf_counter()
    with Workers() as workers:
        theirs = dict(workers.map(partial(with_scikit_image, root), range(count)))
    theirs_s = time.perf_counter() - start
    print(f"scikit-image, {count:,} pairs on {workers.jobs} processes: {theirs_s:.1f} s")
    for label, metrics in (("PSNR and SSIM", ["psnr", "ssim"]), ("all six scores, with flow", None)):
        start = time.perf_counter()
        scores = benchmark_dataset(root / "ds", predictions=root / "predictions", metrics=metrics).per_sample
        ours_s = time.perf_counter() - start
        print(f"benchmark, {label}: {ours_s:.1f} s; {theirs_s / ours_s:.2f}× as fast")
    expected = np.array([theirs[int(name)] for name in scores["name"].to_pylist()])
    psnr_gap, ssim_gap = np.abs(np.column_stack([scores["psnr"], scores["ssim"]]) - expected).max(axis=0)
    print(f"Largest difference from scikit-image: {psnr_gap:.1e} dB, {ssim_gap:.1e} SSIM")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]) if len(sys.argv) > 1 else 1204)
