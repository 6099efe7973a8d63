"""`filter`, `report`, `split` and `verify` against pandas scripts, as whole processes.

    python benchmarks/curate.py [--captures 10000] [--samples 12000]

The first three run on generated manifests of 300 crops a capture. These have no pictures and no cache, so
`split` takes the stored scenes, as its alternative does. Ours redraw the report; the scripts for `filter`
and `split` do not. `verify` runs on a small build whose rows are repeated, so its files are in the disk's
cache.
"""

import argparse
import shutil
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from measuring import measure

from ispw_tools import build_crops
from ispw_tools.crops.settings import CropSettings, Limits
from ispw_tools.dataset.folder import building, open_dataset
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.splits import Place, store_places
from ispw_tools.simulate.rig import write_rig_shoot

CROPS_A_CAPTURE = 300
START = """
import pathlib, sys, numpy, pandas
root = pathlib.Path(sys.argv[1])
crops_path, captures_path = root / "manifests/crops.parquet", root / "manifests/captures.parquet"
"""
SCRIPTS = {
    "filter": """
crops = pandas.read_parquet(crops_path)
crops.loc[crops.kept & (crops.misalignment_px > 1), ["kept", "reason"]] = False, "misaligned"
crops.to_parquet(crops_path)
""",
    "report": """
measures = ["ncc", "misalignment_px"]
crops = pandas.read_parquet(crops_path, columns=["capture_id", "kept", "reason", "split", *measures])
captures = pandas.read_parquet(captures_path, columns=["capture_id", "scene", "raw_iso", "brightness"])
kept = crops[crops.kept].merge(captures)
tables = [crops.reason.value_counts().to_frame(), kept.groupby("split")[["capture_id", "scene"]].nunique()]
tables.append(kept.groupby("split")[["raw_iso", "brightness"]].quantile([0.1, 0.5, 0.9]))
tables.append(crops.groupby("capture_id").kept.agg(["mean", "size"]).nsmallest(200, "mean"))
tables += [pandas.DataFrame(numpy.histogram(own[name], 50)) for own in (crops, kept) for name in measures]
(root / "report.html").write_text("".join(table.to_html() for table in tables))
""",
    "split": """
captures, crops = pandas.read_parquet(captures_path), pandas.read_parquet(crops_path)
scenes = captures.scene.unique()
splits = numpy.random.default_rng(0).choice(["train", "val", "test"], len(scenes), p=[0.7, 0.15, 0.15])
captures["split"] = captures.scene.map(pandas.Series(splits, scenes))
crops["split"] = crops.capture_id.map(captures.set_index("capture_id").split)
captures.to_parquet(captures_path)
crops.to_parquet(crops_path)
""",
    "verify": """
import hashlib, io, PIL.Image
for crop in pandas.read_parquet(crops_path).query("kept").itertuples():
    for path, sha256 in (crop.raw_path, crop.raw_sha256), (crop.target_path, crop.target_sha256):
        content = (root / path).read_bytes()
        assert hashlib.sha256(content).hexdigest() == sha256
        assert PIL.Image.open(io.BytesIO(content)).size == (crop.size, crop.size)
""",
}


def split_of(number: int) -> str:
    return {0: "test", 1: "val"}.get(number // 2 % 10, "train")


def generated_rows(ids: list[str]) -> Iterator[pa.Table]:
    """Rows with the lengths and the entropy of real ones, 27 captures at a time."""
    rng = np.random.default_rng(0)
    for start in range(0, len(ids), 27):
        numbers = np.repeat(np.arange(start, min(start + 27, len(ids))), CROPS_A_CAPTURE).tolist()
        count, captures = len(numbers), [ids[number] for number in numbers]
        y, x = np.multiply(np.divmod(np.arange(count) % CROPS_A_CAPTURE, 20), 160).tolist()
        stems = [f"{capture}_{left}_{top}_320" for capture, left, top in zip(captures, x, y, strict=True)]
        misalignment = rng.lognormal(-0.7, 0.8, count).astype(np.float32)
        columns = {
            "crop_id": [f"{stem}_ev0" for stem in stems],
            "capture_id": captures,
            "x": x,
            "y": y,
            "size": np.full(count, 320),
            "kept": misalignment <= 2,
            "reason": pa.array(["misaligned"] * count, mask=misalignment <= 2),
            "split": [split_of(number) for number in numbers],
            "ncc": rng.uniform(0.5, 1, count),
            "misalignment_px": misalignment,
            **{name: rng.uniform(0, 0.4, count) for name in ("changed_share", "clipped_share", "sharpness")},
            "target_source": [f"IMG_{number}.JPG" for number in numbers],
            "homography": pa.ListArray.from_arrays(np.arange(count + 1) * 9, rng.random(count * 9)),
        }
        for name in ("raw", "target"):
            columns[f"{name}_path"] = [f"crops/{stem[:16]}-01234567/{name}/{stem}.png" for stem in stems]
            columns[f"{name}_sha256"] = np.frombuffer(rng.bytes(32 * count).hex().encode(), "S64")
        schema = schema_of("crops")
        yield pa.table({name: columns.get(name, pa.nulls(count)) for name in schema.names}).cast(schema)


def generate(folder: Path, captures: int) -> None:
    rng = np.random.default_rng(0)
    ids = [rng.bytes(8).hex() for _ in range(captures)]
    places = {key: Place(ids[number // 2 * 2], split_of(number)) for number, key in enumerate(ids)}
    with building(folder, "crops", {}) as dataset:
        dataset.update(settings=vars(CropSettings()) | {"ev": 0, "limits": vars(Limits())})
        store_places(dataset.decisions, places)
        rows = (
            {"capture_id": key, "status": "paired", "raw_source": f"{key}.dng", **place._asdict()}
            | {"raw_iso": 50 * 2 ** rng.integers(6), "brightness": rng.lognormal(-2.3, 0.5)}
            | {"bracket_evs": [0], "bracket_sha256": [key * 4]}
            for key, place in places.items()
        )
        dataset.write_rows("captures", rows)
        dataset.write_tables("crops", generated_rows(ids))


def compare(command: str, ours: Path, theirs: Path, *options: object) -> None:
    own, other = (
        measure("-m", "ispw_tools", command, ours, *options),
        measure("-c", START + SCRIPTS[command], theirs),
    )
    print(
        f"{command:<7}{own.seconds:5.1f} s, {own.total_mb:,.0f} MB; pandas {other.seconds:.1f} s, "
        f"{other.total_mb:,.0f} MB; {other.seconds / own.seconds:.2f}× as fast",
        flush=True,
    )


def compare_manifest_commands(folder: Path, captures: int) -> None:
    ours, theirs = folder / "ours", folder / "theirs"
    generate(ours, captures)
    shutil.copytree(ours, theirs)
    print(f"{captures * CROPS_A_CAPTURE:,} rows", flush=True)
    compare("filter", ours, theirs, "--max-misalignment", 1, "--yes")
    assert open_dataset(ours).table("crops", ["kept"])[0] == open_dataset(theirs).table("crops", ["kept"])[0]
    compare("report", ours, theirs)
    compare("split", ours, theirs, "--ratios", "70,15,15")


def compare_verify(folder: Path, samples: int) -> None:
    shoot = write_rig_shoot(folder, captures=2, scale=0.5, evs=(0,))
    build_crops(shoot.raw_dir, shoot.dslr_dir, folder / "ds", progress=False)
    dataset = open_dataset(folder / "ds")
    kept = cycle(row for row in dataset.rows("crops") if row["kept"])
    dataset.write_rows("crops", [next(kept) | {"crop_id": f"crop{number}"} for number in range(samples)])
    print(f"{samples:,} samples", flush=True)
    compare("verify", dataset.root, dataset.root)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--captures", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=12_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        compare_manifest_commands(Path(scratch), arguments.captures)
        compare_verify(Path(scratch), arguments.samples)
