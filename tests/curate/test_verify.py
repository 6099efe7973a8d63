import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.pictures import write_png


def messages(dataset):
    return "\n".join(f"{fault.kind}: {fault.message}" for fault in verify_dataset(dataset.root).faults)


@pytest.mark.parametrize("kind", ["crops", "night"])
def test_a_moved_dataset_without_sources_or_cache_is_sound_and_untouched(kind, request, command):
    dataset = request.getfixturevalue(kind)
    dataset.update(sources={role: str(dataset.root / "gone") for role in dataset.info["sources"]})
    shutil.rmtree(dataset.cache)
    before = {path: path.stat().st_mtime_ns for path in dataset.root.rglob("*")}
    status, said = command("verify", dataset.root)
    assert (status, "No fault" in said) == (0, True)
    assert {path: path.stat().st_mtime_ns for path in dataset.root.rglob("*")} == before


def test_each_fault_is_named(crops, command):
    rows = crops.rows("crops")
    lost, flipped, small, moved, outside, doubled, *_ = (row for row in rows if row["kept"])
    crops.file(lost["mask_path"]).unlink()
    content = bytearray(crops.file(flipped["raw_path"]).read_bytes())
    content[200] ^= 1
    crops.file(flipped["raw_path"]).write_bytes(content)
    small["target_sha256"] = write_png(crops.file(small["target_path"]), np.zeros((8, 8, 3), np.uint8))
    moved["split"] = "test" if moved["split"] == "train" else "train"
    outside["raw_path"] = "../secret.png"
    crops.write_rows("crops", [*rows, doubled])
    crops.file(rows[-1]["flow_path"]).unlink()
    status, said = command("verify", crops.root)
    assert status == 1
    for expected in (
        f"{crops.file(lost['mask_path'])}: cannot be read",
        f"{crops.file(flipped['raw_path'])}: has changed",
        f"{crops.file(small['target_path'])}: is 8×8×3 and should be 96×96×3",
        f"{moved['crop_id']} is in {moved['split']}, but its capture",
        "outside its folder, to ../secret.png",
        f"has {doubled['crop_id']} more than once",
        f"{crops.file(rows[-1]['flow_path'])}: is missing",
    ):
        assert expected in said


def test_workers_find_the_same(crops, monkeypatch):
    for row in [row for row in crops.rows("crops") if row["kept"]][::9]:
        crops.file(row["raw_path"]).unlink()
    alone = verify_dataset(crops.root, jobs=1)
    monkeypatch.setattr("ispw_tools.curate.verifying._HASHED_CROPS", 8)
    assert len(alone.faults) > 1
    assert verify_dataset(crops.root, jobs=2) == alone


def test_broken_manifests_are_faults_not_crashes(crops):
    table = crops.table("crops").drop_columns("ncc")
    pq.write_table(table.set_column(2, "x", table["x"].cast("string")), crops.manifest_path("crops"))
    crops.manifest_path("captures").write_bytes(b"PAR1")
    crops.manifest_path("wholes").unlink()
    crops.decisions.path.write_bytes(b"not a database" * 99)
    said = messages(crops)
    for expected in (
        "lacks the column ncc",
        "string in x",
        "captures.parquet is damaged",
        "wholes.parquet is missing",
    ):
        assert expected in said
    assert "decisions.sqlite cannot be used" in said


def test_decisions_that_are_lost_or_not_applied(crops):
    crops.decisions.record(
        REVIEW, {next(row["crop_id"] for row in crops.rows("crops") if row["kept"]): False}
    )
    assert messages(crops).startswith("decisions: crops: 1 of its rows")
    crops.decisions.path.unlink()
    assert "decisions.sqlite is missing" in messages(crops)


def test_night_pictures(night):
    first, second, _ = night.rows("labels")
    night.file(first["toned_path"]).write_bytes(b"")
    night.file(second["denoised_path"]).unlink()
    night.write_rows("labels", [first | {"illuminant": [1, float("nan"), 1]}])
    faults = [fault.message for fault in verify_dataset(night.root).faults]
    assert len(faults) == 3
    for expected, fault in zip(("illuminant", "toned", "denoised"), faults, strict=True):
        assert expected in fault


def test_an_import_is_decoded_and_searched_for_twins(zurich, cubes, command, capsys):
    assert messages(zurich) == messages(cubes) == ""
    for split in ("train", "test"):  # burnt-out crops are alike without leaking
        write_png(zurich.file(f"{split}/huawei_raw/0.png"), np.full((32, 32), 1023, np.uint16))
    assert messages(zurich) == ""
    shutil.copy(zurich.file("train/huawei_raw/3.png"), zurich.file("test/huawei_raw/1.png"))
    cut = zurich.file("train/canon/2.png")
    cut.write_bytes(cut.read_bytes()[:900])
    status, said = command("verify", zurich.root, "--json")
    damaged, twin = json.JSONDecoder().raw_decode(said)[0]["faults"]
    assert (status, damaged["kind"], twin["kind"]) == (1, "file", "leak")
    assert "train/huawei_raw/3.png (train) and test/huawei_raw/1.png (test)" in twin["message"]
    shutil.rmtree(zurich.file(""))
    assert "relink" in messages(zurich)
