"""The recipe of the ISPW paper, section 4, scripted plainly: the baseline for `build-crops`.

    python benchmarks/recipe.py PAIRS.json OUT [--jobs 2]

SIFT + RANSAC between the phone's JPEG and the half-size DSLR photo finds the shared view. ECC then gives
each 320×320 crop its own homography, and crops with an NCC under 0.5 are dropped. The recipe is told its
pairs, as a JSON list of [RAW, photo], and writes PNG crops and the fixed columns of our two manifests.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rawpy

SIDE, STRIDE, BORDER = 320, 160, 32
BACKWARD_CUBIC = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP


def shared_view(phone_grey: np.ndarray, dslr: np.ndarray) -> np.ndarray | None:
    """The homography from the phone's pixels to the DSLR's."""
    half = cv2.resize(
        cv2.cvtColor(dslr, cv2.COLOR_BGR2GRAY), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
    )
    sift = cv2.SIFT.create(20000, enable_precise_upscale=True)
    our_points, ours = sift.detectAndCompute(phone_grey, None)
    their_points, theirs = sift.detectAndCompute(half, None)
    if min(len(our_points), len(their_points)) < 8:
        return None
    ends = [
        (our_points[best.queryIdx].pt, their_points[best.trainIdx].pt)
        for best, second in cv2.FlannBasedMatcher().knnMatch(ours, theirs, k=2)
        if best.distance < 0.75 * second.distance
    ]
    if len(ends) < 8:
        return None
    source, target = np.float32(ends).transpose(1, 0, 2)
    return cv2.findHomography(source, 2 * target + 0.5, cv2.RANSAC, 6.0)[0]


def aligned(phone_grey: np.ndarray, bordered: np.ndarray) -> np.ndarray:
    """The middle of `bordered`, warped onto the phone's crop if ECC converges."""
    homography = np.float32([[1, 0, BORDER], [0, 1, BORDER], [0, 0, 1]])
    until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)
    grey = cv2.cvtColor(bordered, cv2.COLOR_BGR2GRAY)
    with suppress(cv2.error):
        homography = cv2.findTransformECC(
            phone_grey, grey, homography.copy(), cv2.MOTION_HOMOGRAPHY, until, None, 5
        )[1]
    return cv2.warpPerspective(bordered, homography, (SIDE, SIDE), None, BACKWARD_CUBIC, cv2.BORDER_REPLICATE)


def cut_pair(out: Path, pair: list[str]) -> list[dict]:
    cv2.setNumThreads(1)
    raw_path = Path(pair[0])
    with rawpy.imread(pair[0]) as raw:
        mosaic = raw.raw_image_visible.copy()
        ((red_y, red_x),) = np.argwhere(raw.raw_colors_visible[:2, :2] == 0).tolist()
    phone = cv2.imread(
        str(raw_path.with_suffix(".jpg")), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
    )
    dslr = cv2.imread(pair[1], cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if (dslr_from_phone := shared_view(phone, dslr)) is None:
        return []
    height, width = phone.shape
    warped = cv2.warpPerspective(dslr, dslr_from_phone, (width, height), flags=BACKWARD_CUBIC)
    warped = np.pad(warped, ((BORDER, BORDER), (BORDER, BORDER), (0, 0)), "edge")
    rows = []
    for y, x in product(range(red_y, height - SIDE + 1, STRIDE), range(red_x, width - SIDE + 1, STRIDE)):
        outline = cv2.perspectiveTransform(
            np.float32([list(product((x, x + SIDE), (y, y + SIDE)))]), dslr_from_phone
        )
        if outline.min() < 0 or (outline >= dslr.shape[1::-1]).any():
            continue
        window = np.s_[y : y + SIDE, x : x + SIDE]
        target = aligned(phone[window], warped[y : y + SIDE + 2 * BORDER, x : x + SIDE + 2 * BORDER])
        ncc = cv2.matchTemplate(phone[window], cv2.cvtColor(target, cv2.COLOR_BGR2GRAY), cv2.TM_CCOEFF_NORMED)
        kept, paths = bool(ncc >= 0.5), {}
        for name, picture in (("raw", mosaic[window]), ("target", target)):
            paths[f"{name}_path"] = f"{name}/{raw_path.stem}_{x}_{y}.png" if kept else None
            if kept:
                cv2.imwrite(str(out / paths[f"{name}_path"]), picture)
        rows.append({"capture_id": raw_path.stem, "x": x, "y": y, "kept": kept, **paths})
    return rows


def run_recipe(pairs: list[list[str]], out: Path, jobs: int) -> None:
    for name in ("raw", "target", "manifests"):
        (out / name).mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        crops = [row for rows in pool.map(partial(cut_pair, out), pairs) for row in rows]
    captures = [
        {"capture_id": Path(raw).stem, "raw_source": Path(raw).name, "target_source": Path(photo).name}
        for raw, photo in pairs
    ]
    for name, rows in (("crops", crops), ("captures", captures)):
        pq.write_table(pa.Table.from_pylist(rows), out / "manifests" / f"{name}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    run_recipe(json.loads(options.pairs.read_bytes()), options.out, options.jobs)
