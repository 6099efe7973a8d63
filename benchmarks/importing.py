"""Importing a made-up ZRR of 48,043 pairs, against a Pillow loop that only reads each file's size.

The files are hard links to a few pictures, so they are in the disk's cache. A download on a cold disk
adds two small reads a file. Run: python benchmarks/importing.py
"""

import tempfile
from pathlib import Path

import numpy as np
from measuring import measure

from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import encode_jpeg
from ispw_tools.dataset.png import encode_png

COUNTS = {"train": 46_839, "test": 1_204}
LINKS_A_FILE = 1000  # NTFS allows 1,023
PILLOW = """
import pathlib, sys, PIL.Image
for path in pathlib.Path(sys.argv[1]).glob("*/*/*"):
    with PIL.Image.open(path) as picture:
        assert picture.size == (448, 448)
"""


def write_zrr(source: Path) -> None:
    rng = np.random.default_rng(0)
    contents = {
        "huawei_raw/{}.png": encode_png(rng.integers(63, 1021, (448, 448), np.uint16)),
        "canon/{}.jpg": encode_jpeg(rng.integers(0, 256, (448, 448, 3), np.uint8)),
    }
    for split, count in COUNTS.items():
        for pattern, content in contents.items():
            (source / split / pattern).parent.mkdir(parents=True)
            for n in range(count):
                path = source / split / pattern.format(n)
                if n % LINKS_A_FILE:
                    path.hardlink_to(source / split / pattern.format(n - n % LINKS_A_FILE))
                else:
                    path.write_bytes(content)


def main(root: Path) -> None:
    write_zrr(root / "zrr")
    theirs = measure("-c", PILLOW, root / "zrr")
    ours = measure("-m", "ispw_tools", "import", "zrr", root / "zrr", "-o", root / "ds")
    kept = sum(row["kept"] for row in open_dataset(root / "ds").rows("crops", ["kept"]))
    print(
        f"import zrr, {kept:,} pairs: {ours.seconds:.1f} s, {ours.total_mb:,.0f} MB; "
        f"Pillow: {theirs.seconds:.1f} s; {theirs.seconds / ours.seconds:.2f}× as fast"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
