"""`export` against the scripts that each format's own library suggests, on the same samples.

    python benchmarks/export.py [--samples 2000]

The alternatives write a sample's id, position and levels with its pictures. They check no checksum.
"""

import argparse
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from measuring import timed

from ispw_tools import build_crops, export_dataset
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.simulate.rig import BLACK_DN, WHITE_DN, write_rig_shoot

os.environ["HF_HUB_OFFLINE"] = "1"
import datasets
import webdataset


def samples(dataset: DatasetFolder) -> Iterator[tuple[str, str, dict]]:
    for row in dataset.rows("crops"):
        facts = {"id": row["crop_id"], "x": row["x"], "y": row["y"], "black": BLACK_DN, "white": WHITE_DN}
        yield str(dataset.file(row["raw_path"])), str(dataset.file(row["target_path"])), facts


def zrr_by_opencv(dataset: DatasetFolder, out: Path) -> None:
    for number, (raw, target, _) in enumerate(samples(dataset)):
        scaled = (cv2.imread(raw, -1).astype(np.float32) - BLACK_DN) * (957 / (WHITE_DN - BLACK_DN)) + 63
        cv2.imwrite(str(out / f"{number}.png"), scaled.round().clip(0, 1023).astype(np.uint16))
        shutil.copyfile(target, out / f"{number}.jpg")


def tars_by_webdataset(dataset: DatasetFolder, out: Path) -> None:
    with webdataset.ShardWriter(str(out / "%05d.tar"), maxsize=500e6, verbose=0) as sink:
        for raw, target, facts in samples(dataset):
            pictures = {"raw.npy": cv2.imread(raw, -1), "target.png": Path(target).read_bytes()}
            sink.write({"__key__": facts["id"], "json": facts, **pictures})


def parquet_by_datasets(dataset: DatasetFolder, out: Path) -> None:
    """The steps of `push_to_hub`, without the upload."""
    rows = [facts | {"raw": raw, "target": target} for raw, target, facts in samples(dataset)]
    table = datasets.Dataset.from_list(rows)
    table = table.cast_column("raw", datasets.Image()).cast_column("target", datasets.Image())
    table = table.with_format("arrow").map(
        datasets.table.embed_table_storage, batched=True, keep_in_memory=True
    )
    table.to_parquet(out / "train.parquet")


def seconds(write: Callable[[Path], object], out: Path) -> float:
    out.mkdir()
    taken = timed(partial(write, out))
    shutil.rmtree(out)
    return taken


def main(folder: Path, count: int) -> None:
    datasets.disable_progress_bars()
    shoot = write_rig_shoot(folder, captures=2, scale=0.5, evs=(0,))
    build_crops(shoot.raw_dir, shoot.dslr_dir, folder / "ds", progress=False)
    dataset = open_dataset(folder / "ds")
    kept = cycle(row for row in dataset.rows("crops") if row["kept"])
    dataset.write_rows("crops", [next(kept) | {"crop_id": f"crop{number}"} for number in range(count)])
    others = {"zrr": zrr_by_opencv, "webdataset": tars_by_webdataset, "hf": parquet_by_datasets}
    for form, other in others.items():
        writers = partial(export_dataset, dataset.root, form, progress=False), partial(other, dataset)
        ours_s, theirs_s = (min(seconds(write, folder / "out") for _ in range(2)) for write in writers)
        print(
            f"{form:<11}{ours_s:5.1f} s; {other.__name__} {theirs_s:.1f} s; {theirs_s / ours_s:.2f}× as fast"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    with TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().samples)
