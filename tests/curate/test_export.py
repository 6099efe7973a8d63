"""Each format is opened by its real consumer, from local files."""

import cv2
import numpy as np
import pytest
from PIL import Image

from ispw_tools.curate.exporting import export_dataset
from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.errors import DatasetError


@pytest.fixture
def load_hf(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return lambda folder: datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "hub"))


def load_tars(folder, pattern="*.tar"):
    shards = sorted(map(str, (folder / "data").glob(pattern)))
    return list(pytest.importorskip("webdataset").WebDataset(shards, shardshuffle=False).decode("rgb8"))


def kept(dataset):
    return {row["crop_id"]: row for row in dataset.rows("crops") if row["kept"]}


def assert_pixels(found, dataset, relative):
    np.testing.assert_array_equal(found, read_picture(dataset.file(relative)), strict=True)


def decoded(content):
    return cv2.imdecode(np.frombuffer(content, "uint8"), cv2.IMREAD_UNCHANGED)[..., ::-1]


def everything_in(folder):
    """Parquet's values and the tars' members are stored plainly, so a search of the bytes finds any text."""
    return b"".join(path.name.encode() + path.read_bytes() for path in sorted(folder.rglob("*.*")))


def test_datasets_reads_crops_bit_for_bit(built, load_hf, tmp_path):
    export_dataset(built.root, "hf", tmp_path / "out", shard_mb=0.2, license="cc-by-4.0", title="A: <b>\n---")
    loaded, rows = load_hf(tmp_path / "out"), kept(built)
    captures = {row["capture_id"]: row for row in built.rows("captures")}
    assert len(list((tmp_path / "out/data").glob("train-*"))) > 1
    for split, samples in loaded.items():
        for sample in samples:
            row = rows.pop(sample["id"])
            assert split.startswith(row["split"])
            assert (sample["x"], sample["black_dn"]) == (row["x"], captures[row["capture_id"]]["black_dn"])
            for name in ("raw", "target", "mask"):
                assert_pixels(np.asarray(sample[name]), built, row[f"{name}_path"])
    assert not rows
    card = (tmp_path / "out/README.md").read_text("utf-8")
    assert f"| train | {len(loaded['train'])} |" in card
    for expected in ('license: "cc-by-4.0"', "# A: \\<b\\> ---\n", "Simulated DSLR", "`min_ncc`: 0.97"):
        assert expected in card


def test_webdataset_reads_crops_bit_for_bit(built, tmp_path):
    export_dataset(built.root, "webdataset", tmp_path / "out", shard_mb=0.2)
    samples, rows = load_tars(tmp_path / "out"), kept(built)
    assert sorted(sample["__key__"] for sample in samples) == sorted(rows)
    for sample in samples:
        row = rows[sample["json"]["id"]]
        assert sample["__url__"].rpartition("data")[2][1:].startswith(row["split"])
        assert_pixels(sample["raw.npy"], built, row["raw_path"])
        assert_pixels(sample["target.png"], built, row["target_path"])
        assert_pixels(sample["mask.png"][..., 0], built, row["mask_path"])


def test_night_frames_keep_sixteen_bits_and_stale_ones_stay_home(night, load_hf, tmp_path):
    stale, *labels = night.rows("labels")
    night.write_rows("labels", [stale | {"target_stale": True}, *labels])
    assert "stale: 1" in export_dataset(night.root, "hf", tmp_path / "hf").notes[0]
    export_dataset(night.root, "webdataset", tmp_path / "tar")
    tars = {sample["__key__"]: sample for sample in load_tars(tmp_path / "tar")}
    tables = {sample["id"]: sample for split in load_hf(tmp_path / "hf").values() for sample in split}
    assert len(tars) == len(tables) == len(labels)
    for row in labels:
        tar, table = tars[row["capture_id"]], tables[row["capture_id"]]
        assert tar["json"]["illuminant"] == table["illuminant"] == row["illuminant"]
        assert tar["json"]["marks"] == table["marks"] != []
        for found in (tar["raw.npy"], np.asarray(table["raw"])):
            assert_pixels(found, night, row["denoised_path"])
        for found in (tar["toned.npy"], decoded(table["toned_png"])):
            assert_pixels(found, night, row["toned_path"])
        for found in (tar["target.png"], np.asarray(table["target"])):
            assert_pixels(found, night, row["target_path"])
    assert "white patches that annotators marked: 2" in (tmp_path / "hf/README.md").read_text("utf-8")


def test_zrr_has_the_levels_that_its_loaders_assume(crops, tmp_path):
    black, white = np.array([[500, 510], [520, 530]]), 16000
    levels = {"black_dn": black.ravel().tolist(), "white_dn": white}
    crops.write_rows("captures", [row | levels for row in crops.rows("captures")])
    rows = crops.rows("crops")
    train = [row for row in rows if row["kept"] and row["split"] == "train"]
    mosaic = np.random.default_rng(0).integers(0, white, (96, 96), np.uint16)
    train[0]["raw_sha256"] = write_png(crops.file(train[0]["raw_path"]), mosaic)
    crops.write_rows("crops", rows)
    counts = export_dataset(crops.root, "zrr", tmp_path / "out").counts
    assert import_dataset("zrr", tmp_path / "out", tmp_path / "back").counts == counts
    back = open_dataset(tmp_path / "back")
    again = kept(back)
    facts = ["capture_id", "scene", "split", "neutral", "srgb_from_camera", "brightness"]
    assert all(row in crops.rows("captures", facts) for row in back.rows("captures", facts))
    for number, row in enumerate(train):
        assert_pixels(
            read_picture(back.file(again[f"train-{number}"]["target_path"])), crops, row["target_path"]
        )
    assert_pixels(np.asarray(Image.open(tmp_path / "out/train/canon/0.jpg")), crops, train[0]["target_path"])
    as_liteispnet = (read_picture(back.file(again["train-0"]["raw_path"])) - 63.0) / 957
    truth = (mosaic - np.tile(black, (48, 48))) / (white - np.tile(black, (48, 48)))
    assert np.abs(as_liteispnet - truth).max() <= 0.501 / 957


@pytest.mark.parametrize("form", ["zrr", "webdataset", "hf"])
def test_no_name_or_tag_is_published_and_exports_repeat(form, crops, night, zurich, tmp_path):
    tags = Image.Exif()
    tags.get_ifd(0x8825)[18] = "Zermatt"  # GPS
    Image.new("RGB", (32, 32)).save(zurich.file("train/canon/0.png"), "JPEG", exif=tags)
    assert b"Zermatt" in zurich.file("train/canon/0.png").read_bytes()
    for dataset in (crops, zurich) if form == "zrr" else (crops, zurich, night):
        folders = [tmp_path / f"{dataset.root.name}-{name}" for name in ("first", "second", "named")]
        for folder in folders:
            export_dataset(
                dataset.root, form, folder, with_names=folder == folders[2], jobs=folders.index(folder) + 1
            )
        first, second, named = map(everything_in, folders)
        assert first == second
        private = [row["raw_source"] for row in dataset.rows("captures")] + ["Annotator-One"] * (
            dataset is night
        )
        for text in private:
            assert (text.encode() in first, text.encode() in named) == (False, True)
        assert b"Zermatt" not in named
        assert str(tmp_path.parent).encode() not in named


def test_an_imported_frame_loses_its_name_and_its_calibration_target(cubes, load_hf, tmp_path):
    export_dataset(cubes.root, "hf", tmp_path / "hf")
    assert b"Zermatt" not in everything_in(tmp_path / "hf")
    export_dataset(cubes.root, "webdataset", tmp_path / "tar", with_names=True)
    expected = read_picture(cubes.file("Zermatt.a.png"))
    expected[10:, 25:] = 0
    (tar,) = (one for one in load_tars(tmp_path / "tar") if one["json"]["raw_source"] == "Zermatt.a.png")
    np.testing.assert_array_equal(tar["raw.npy"], expected)
    assert any(np.array_equal(decoded(one["raw_png"]), expected) for one in load_hf(tmp_path / "hf")["train"])


def test_an_imported_target_keeps_sixteen_bits(zurich, tmp_path):
    deep = np.random.default_rng(0).integers(0, 2**16, (32, 32, 3), np.uint16)
    write_png(zurich.file("test/canon/0.png"), deep)
    export_dataset(zurich.root, "webdataset", tmp_path / "out", with_names=True)
    (sample,) = (one for one in load_tars(tmp_path / "out") if one["__key__"] == "test-0")
    np.testing.assert_array_equal(sample["target.npy"], deep, strict=True)


def test_an_import_whose_download_has_moved_asks_for_relink(zurich, tmp_path):
    zurich.file("").rename(tmp_path / "moved")
    with pytest.raises(DatasetError, match="relink"):
        export_dataset(zurich.root, "hf", tmp_path / "out")


def test_whole_frames(built, tmp_path):
    export_dataset(built.root, "webdataset", tmp_path / "out", whole=True)
    rows = {row["whole_id"]: row for row in built.rows("wholes")}
    for sample in load_tars(tmp_path / "out"):
        assert_pixels(sample["raw.npy"], built, rows.pop(sample["__key__"])["raw_path"])
    assert not rows


def test_a_damaged_sample_is_named_and_left_out(crops, command, tmp_path):
    damaged, *sound = kept(crops).values()
    crops.file(damaged["target_path"]).write_bytes(b"")
    status, said = command("export", crops.root, "--format", "zrr", "-o", tmp_path / "out")
    assert (status, str(crops.file(damaged["target_path"])) in said) == (1, True)
    numbers = sorted(int(path.stem) for path in (tmp_path / "out" / damaged["split"] / "canon").iterdir())
    assert numbers == list(range(sum(row["split"] == damaged["split"] for row in sound)))


def test_refusals_write_nothing(crops, night, command, tmp_path):
    assert command("export", night.root, "--format", "zrr", "-o", tmp_path / "out")[0] == 2
    assert command("export", crops.root, "--format", "hf", "-o", night.root)[0] == 2
    crops.decisions.record(REVIEW, {next(iter(kept(crops))): False})
    with pytest.raises(DatasetError, match="filter"):
        export_dataset(crops.root, "hf", tmp_path / "out")
    assert not (tmp_path / "out").exists()
