import json
import os
import shutil
import sys
from collections import Counter
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ispw_tools.cli import main
from ispw_tools.curate.headers import read_shapes
from ispw_tools.curate.importing import import_dataset
from ispw_tools.curate.layouts import bundled_layouts, load_layout
from ispw_tools.curate.linking import relink
from ispw_tools.curate.matching import Key, Pattern
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import UsageError

LEVELS = {"black": 64, "white": 1023}


def put(path, value=100, shape=(16, 16), dtype=np.uint16):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), np.full(shape, value, dtype))


def put_pair(raw, target, value=100):
    put(raw, value)
    put(target, value, (16, 16, 3), np.uint8)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture
def zrr(tmp_path):
    for split, count in (("train", 12), ("test", 3)):
        for n in range(count):
            folder = tmp_path / "zrr" / split
            put_pair(folder / f"huawei_raw/{n}.png", folder / f"canon/{n}.jpg", 100 + 4 * n)
    return tmp_path / "zrr"


@pytest.fixture
def pairs(tmp_path):
    for capture in ("IMG_1", "IMG_2", "IMG_3"):
        for n in (0, 1):
            put_pair(tmp_path / f"mine/raw/{capture}_{n}.png", tmp_path / f"mine/srgb/{capture}_{n}.png")
    return tmp_path / "mine"


def test_zrr_keeps_its_splits_and_copies_nothing(zrr, tmp_path, capsys):
    before = sorted(zrr.rglob("*"))

    assert run("import", "zrr", zrr, "-o", tmp_path / "ds") == 0

    dataset = open_dataset(tmp_path / "ds")
    rows = dataset.rows("crops")
    assert [row["crop_id"] for row in rows] == [f"test-{n}" for n in range(3)] + [
        f"train-{n}" for n in range(12)
    ]
    assert {(row["capture_id"], row["x"], row["size"], row["kept"]) for row in rows} == {
        (None, None, 16, True)
    }
    assert dataset.file(rows[0]["raw_path"]) == zrr / "test/huawei_raw/0.png"
    assert (dataset.info["imported"]["black_dn"], dataset.info["imported"]["white_dn"]) == ([63] * 4, 1020)
    assert not list(dataset.root.rglob("*.png"))
    assert sorted(zrr.rglob("*")) == before
    said = capsys.readouterr().err
    assert "train: 12 samples, 46,827 fewer than the published 46,839" in said
    assert "15 are 16×16, not the published 448×448" in said


def test_workers_find_the_same(zrr, monkeypatch):
    alone = import_dataset("zrr", zrr, dry_run=True)
    monkeypatch.setattr("ispw_tools.curate.checking._BATCH", 4)
    assert import_dataset("zrr", zrr, dry_run=True, jobs=2) == alone


@pytest.mark.parametrize("mode", ["L", "I;16", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_headers_tell_what_pillow_does(tmp_path, mode):
    tags = Image.Exif()
    tags[0x010E] = "long " * 500
    savings = {
        "a.png": {},
        "a.jpg": {},
        "tagged.jpg": {"exif": tags},
        "b.jpg": {"progressive": True},
        "a.tif": {},
    }
    for name, options in savings.items():
        with suppress(OSError):  # the format has no such mode
            Image.new(mode, (30, 20)).save(tmp_path / name, **options)
    names = [path.name for path in tmp_path.iterdir() if path.stat().st_size]
    channels = 3 if mode == "P" else Image.getmodebands(mode)
    assert set(read_shapes(str(tmp_path), names)) == {(30, 20, channels)}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_is_named(zrr):
    (zrr / "test/canon/0.jpg").rename(zrr / os.fsdecode(b"test/canon/caf\xe9.jpg"))
    with pytest.raises(UsageError, match=r"caf.*not UTF-8"):
        import_dataset("zrr", zrr, dry_run=True)


def test_a_gap_in_a_partial_download_shifts_no_pair(zrr, tmp_path):
    (zrr / "train/canon/2.jpg").unlink()
    (zrr / "train/huawei_raw/7.png").unlink()
    (zrr / "train/canon/._3.jpg").write_bytes(b"a resource fork")
    (zrr / "train/canon/Thumbs.db").write_bytes(b"")

    assert run("import", "zrr", zrr, "-o", tmp_path / "ds") == 0

    dataset = open_dataset(tmp_path / "ds")
    rows = dataset.rows("crops")
    assert {row["crop_id"]: row["reason"] for row in rows if not row["kept"]} == {
        "train-2": "no_target",
        "train-7": "no_raw",
    }
    for row in filter(lambda row: row["kept"], rows):
        raw, target = (read_picture(dataset.file(row[column])) for column in ("raw_path", "target_path"))
        assert raw.mean() == pytest.approx(target.mean(), abs=1)


def test_files_that_cannot_serve_are_named_and_the_rest_is_imported(zrr, tmp_path, capsys):
    for cut in (zrr / "train/huawei_raw/0.png", zrr / "train/canon/1.jpg"):
        cut.write_bytes(cut.read_bytes()[:-25])
    put(zrr / "train/canon/2.jpg", shape=(16, 18, 3), dtype=np.uint8)
    put(zrr / "train/canon/3.png", shape=(16, 16, 3), dtype=np.uint8)
    put(zrr / "train/huawei_raw/4.png", shape=(8, 8, 4))
    (zrr / "train/huawei_raw/5.png").write_bytes(b"")
    with (zrr / "train/canon/6.jpg").open("ab") as sound:
        sound.write(b"a maker's trailer")

    assert run("import", "zrr", zrr, "-o", tmp_path / "ds") == 1

    reasons = [row["reason"] for row in open_dataset(tmp_path / "ds").rows("crops")[3:10]]
    assert reasons == [
        "unreadable",
        "unreadable",
        "size_mismatch",
        "ambiguous",
        "not_a_mosaic",
        "unreadable",
        None,
    ]
    said = capsys.readouterr().err
    assert all(name in said for name in ("0.png", "1.jpg", "2.jpg", "3.png", "4.png", "5.png"))


def test_another_bit_depth_is_refused_until_its_levels_are_given(zrr, tmp_path):
    put(zrr / "test/huawei_raw/0.png", 9000)
    with pytest.raises(UsageError, match=r"reaches 9000.*--white"):
        import_dataset("zrr", zrr, tmp_path / "ds")
    assert not (tmp_path / "ds").exists()

    import_dataset("zrr", zrr, tmp_path / "ds", black=512, white=16383)
    assert open_dataset(tmp_path / "ds").info["imported"]["white_dn"] == 16383


def test_ultraisp_has_no_test_targets(tmp_path):
    source = tmp_path / "mai"
    for split in ("train", "val"):
        put_pair(source / split / "mediatek_raw/0.png", source / split / "fujifilm/0.png")
    put(source / "test/mediatek_raw/0.png", 4000)

    imported = import_dataset("ultraisp", source, tmp_path / "ds")

    assert imported.counts == {"train": 1, "val": 1}
    assert not imported.faults


def test_lists_split_by_capture(pairs, tmp_path):
    (tmp_path / "test.txt").write_bytes("\ufeffIMG_2\r\n\r\nIMG_9\r\n".encode())
    (tmp_path / "val.txt").write_text("raw/IMG_3_0.png\nsrgb\\IMG_3_1.PNG\n")

    imported = import_dataset(
        "ispw",
        pairs,
        tmp_path / "ds",
        raw="raw/{capture}_{name}.png",
        target="srgb/{capture}_{name}.*",
        test_list=tmp_path / "test.txt",
        val_list=tmp_path / "val.txt",
        **LEVELS,
    )

    dataset = open_dataset(tmp_path / "ds")
    expected = {("IMG_1", "train"), ("IMG_2", "test"), ("IMG_3", "val")}
    for manifest in ("crops", "captures"):
        assert {(row["capture_id"], row["split"]) for row in dataset.rows(manifest)} == expected
    assert dataset.rows("captures")[0]["black_dn"] == [64] * 4
    assert "test: 1 captures, 19 fewer than the published 20." in imported.notes
    assert any("IMG_9" in note for note in imported.notes)


@pytest.mark.parametrize(
    ("listed", "tested"),
    [
        ("1", ["1"]),
        ('"YARD.dng"', ["Yard"]),
        ("raw/1/0.png\n1/1.png", ["1"]),
        ("D:\\data\\srgb\\Yard\\0.png\nYard_1", ["Yard"]),
        ("/data/Yard\nraw/absent/1.png\nabsent/0.png", ["Yard"]),
    ],
)
def test_a_list_finds_its_own_captures_where_file_names_recur(tmp_path, listed, tested):
    for capture in ("0", "1", "Yard"):
        for n in (0, 1):
            put_pair(tmp_path / f"raw/{capture}/{n}.png", tmp_path / f"srgb/{capture}/{n}.png")
    (tmp_path / "test.txt").write_text(listed)
    patterns = {"raw": "raw/{capture}/{name}", "target": "srgb/{capture}/{name}"}

    found = import_dataset(
        "pairs", tmp_path, dry_run=True, test_list=tmp_path / "test.txt", **patterns, **LEVELS
    )

    assert [item.key.capture for item in found.items if item.split == "test"] == tested * 2


def test_a_listed_name_that_fits_several_samples_is_refused(tmp_path):
    for capture in "ab":
        put_pair(tmp_path / f"raw/{capture}/0.png", tmp_path / f"srgb/{capture}/0.png")
    (tmp_path / "test.txt").write_text("0.png")
    patterns = {"raw": "raw/{capture}/{name}", "target": "srgb/{capture}/{name}"}
    with pytest.raises(UsageError, match="could be a_0 or b_0"):
        import_dataset("pairs", tmp_path, dry_run=True, test_list=tmp_path / "test.txt", **patterns, **LEVELS)


def test_a_capture_in_two_split_folders_is_pointed_out(tmp_path):
    for n, split in enumerate(("train", "test")):
        put_pair(tmp_path / f"{split}/raw/a_{n}.png", tmp_path / f"{split}/srgb/a_{n}.png")
    patterns = {"raw": "{split}/raw/{capture}_{name}", "target": "{split}/srgb/{capture}_{name}"}
    assert "splits leak" in import_dataset("pairs", tmp_path, dry_run=True, **patterns, **LEVELS).notes[0]


def test_frames_take_the_light_and_the_scene_of_their_own_folder(tmp_path):
    source = tmp_path / "frames"
    for capture, red in (("a", 1), ("b", 2)):
        for n in (0, 1):
            put(source / f"{capture}/{n}.png", 300, (16, 16, 3))
        (source / capture / "gt.csv").write_text(f"image,r,g,b\n0,{red},1,1\n1,{red},1,1")
    options = {"raw": "{capture}/{name}", **LEVELS}

    import_dataset("nr2r", source, tmp_path / "ds", illuminants="{capture}/gt.csv", **options)

    dataset = open_dataset(tmp_path / "ds")
    assert [row["illuminant"][0] for row in dataset.rows("labels")] == [1, 1, 2, 2]
    for manifest in ("labels", "captures"):
        assert [row["scene"] for row in dataset.rows(manifest)] == ["a", "a", "b", "b"]
    with pytest.raises(UsageError, match="another illuminant"):
        import_dataset("nr2r", source, dry_run=True, illuminants="*/gt.csv", **options)


def test_damage_inside_a_raw_or_a_colour_mask_costs_only_its_sample(zrr, capsys):
    for path in zrr.glob("*/huawei_raw/*.png"):
        put(path.parent.with_name("mask") / path.name, 255, dtype=np.uint8)
    put(zrr / "test/mask/1.png", 255, (16, 16, 3), np.uint8)
    content = (zrr / "test/huawei_raw/0.png").read_bytes()
    (zrr / "test/huawei_raw/0.png").write_bytes(content[:45] + bytes(8) + content[53:])

    assert run("import", "zrr", zrr, "--dry-run") == 1

    said = capsys.readouterr().err
    for expected in ("12 train, 1 test", "0.png: is damaged", "1.png is not a grey picture"):
        assert expected in said
    assert run("import", "zrr", zrr) == 2


def test_a_train_list_leaves_out_what_no_list_names(pairs, tmp_path):
    (tmp_path / "train.txt").write_text("IMG_1_0")
    (tmp_path / "test.txt").write_text("not_downloaded")
    lists = {"train_list": tmp_path / "train.txt", "test_list": tmp_path / "test.txt"}
    imported = import_dataset("pairs", pairs, dry_run=True, raw="raw", target="srgb/*.png", **lists, **LEVELS)
    assert [item.reason for item in imported.items] == [None] + ["unlisted"] * 5


@pytest.mark.parametrize(
    ("options", "listed", "message"),
    [
        ({"raw": None}, None, "does not say where"),
        ({"white": None}, None, "--black and --white"),
        ({"white": 10}, None, "black below white"),
        ({"cfa": "bggr"}, None, "must be RGGB"),
        ({"raw": "raw/{name}.png"}, None, "cannot be matched by name"),
        ({"raw": "../{capture}_{name}.png"}, None, "inside the source folder"),
        ({"raw": "raw/{id}.png"}, None, r"has \{id\}"),
        ({"raw": "raws/{capture}_{name}.png"}, None, "matched 0"),
        ({}, "IMG_1_0", "would leak"),
        ({}, "another", "names none"),
    ],
)
def test_a_wrong_call_writes_nothing(pairs, tmp_path, options, listed, message):
    (tmp_path / "test.txt").write_text(listed or "IMG_1")
    sound = {"raw": "raw/{capture}_{name}.png", "target": "srgb/{capture}_{name}.png", **LEVELS}
    with pytest.raises(UsageError, match=message):
        import_dataset("pairs", pairs, tmp_path / "ds", test_list=tmp_path / "test.txt", **sound | options)
    assert not (tmp_path / "ds").exists()


def test_a_users_layout_file(pairs, tmp_path):
    layout = tmp_path / "lab.json"
    layout.write_text(
        json.dumps({"raw": "raw", "target": "srgb", "black_dn": 64, "white_dn": 1023}), "utf-8-sig"
    )
    assert import_dataset(layout, pairs, tmp_path / "ds").counts == {"train": 6}

    layout.write_text(json.dumps({"raws": "raw", "white_dn": "high"}))
    with pytest.raises(UsageError, match=r"white_dn.*raws"):
        load_layout(layout)


def test_the_bundled_layouts_load():
    kinds = {name: load_layout(name).kind for name in bundled_layouts()}
    assert kinds.items() >= {("zrr", "crops"), ("ispw", "crops"), ("nr2r", "night"), ("cubepp", "night")}


def test_cubepp_keeps_the_frames_of_one_illuminant(tmp_path):
    for name in ("00_0001", "00_0002"):
        put(tmp_path / f"cube/PNG/{name}.png", 3000, (16, 24, 3))
    (tmp_path / "cube/gt.csv").write_text(
        "image,mean_r,mean_g,mean_b,left_r,left_g,left_b\n00_0001,0.25,0.5,0.25,1,1,1\n00_0002,,,,1,1,1\n"
    )

    assert run("import", "cubepp", tmp_path / "cube", "-o", tmp_path / "ds") == 0

    dataset = open_dataset(tmp_path / "ds", "night")
    (label,) = dataset.rows("labels")
    assert (label["camera_rgb_path"], label["denoised_path"]) == ("PNG/00_0001.png", None)
    assert (label["illuminant"], label["black_dn"]) == ([0.5, 1, 0.5], [2048] * 4)
    assert [row["reason"] for row in dataset.rows("captures")] == [None, "no_illuminant"]
    assert dataset.info["imported"]["hidden_from_xy"] == [1892, 728]


def test_cubepp_recognises_simplecubepp(tmp_path):
    for split, header, red in (("train", "image,r,g,b", 0.2), ("test", "image,mean_r,mean_g,mean_b", 0.4)):
        put(tmp_path / f"cube/{split}/PNG/{split}_1.png", 3000, (16, 24, 3))
        (tmp_path / f"cube/{split}/gt.csv").write_text(f"{header}\n{split}_1.PNG,{red},0.4,0.2\n")

    import_dataset("cubepp", tmp_path / "cube", tmp_path / "ds")

    dataset = open_dataset(tmp_path / "ds")
    assert {row["split"]: row["illuminant"][0] for row in dataset.rows("labels")} == {"train": 0.5, "test": 1}
    assert dataset.info["imported"]["hidden_from_xy"] == [473, 182]


def test_nr2r_takes_mosaics_and_needs_their_pattern(pairs, tmp_path):
    options = {"raw": "raw", "target": "srgb", **LEVELS}
    with pytest.raises(UsageError, match="--cfa"):
        import_dataset("nr2r", pairs, tmp_path / "ds", **options)

    import_dataset("nr2r", pairs, tmp_path / "ds", cfa="gbrg", **options)

    label = open_dataset(tmp_path / "ds").rows("labels")[0]
    assert (label["denoised_path"], label["target_path"]) == ("raw/IMG_1_0.png", "srgb/IMG_1_0.png")
    assert (label["cfa"], label["illuminant"]) == ("GBRG", None)


def test_an_export_comes_back_with_its_masks_and_captures(pairs, tmp_path):
    for path in (pairs / "raw").iterdir():
        put(pairs / "mask" / path.name, 255, dtype=np.uint8)
    folders = {"raw": "raw", "target": "srgb", "mask": "mask"}
    patterns = {role: f"{folder}/{{capture}}_{{name}}.png" for role, folder in folders.items()}
    import_dataset("pairs", pairs, tmp_path / "ds", **patterns, **LEVELS)
    assert run("export", tmp_path / "ds", "--format", "zrr", "-o", tmp_path / "export") == 0

    notes = import_dataset("zrr", tmp_path / "export", tmp_path / "again").notes

    assert not notes, "it is not Zurich's data, so it is not compared with that"
    assert open_dataset(tmp_path / "again").info["imported"]["layout"] == "export"
    rows = open_dataset(tmp_path / "again").rows("crops")
    assert [row["mask_path"] for row in rows] == [f"train/mask/{n}.png" for n in range(6)]
    assert list(Counter(row["capture_id"] for row in rows).values()) == [2, 2, 2]
    (tmp_path / "export/train/samples.jsonl").write_text('{"number": 0, "cap')
    with pytest.raises(UsageError, match="line 1, is damaged"):
        import_dataset("zrr", tmp_path / "export", tmp_path / "again")


def test_a_moved_source_is_linked_anew(zrr, tmp_path):
    import_dataset("zrr", zrr, tmp_path / "ds")
    moved = shutil.move(zrr, tmp_path / "moved")
    with pytest.raises(UsageError, match="lacks 30 of the 30"):
        relink(tmp_path / "ds", tmp_path / "moved/train")

    assert run("relink", tmp_path / "ds", moved) == 0

    assert open_dataset(tmp_path / "ds").file("test/canon/0.jpg").is_file()


def test_importing_again_takes_in_new_files_and_keeps_decisions(zrr, tmp_path):
    import_dataset("zrr", zrr, tmp_path / "ds")
    open_dataset(tmp_path / "ds").decisions.record("review", {"test-1": False})
    put_pair(zrr / "val/huawei_raw/0.png", zrr / "val/canon/0.png")

    again = import_dataset("zrr", zrr, tmp_path / "ds")
    assert again.counts["val"] == 1
    assert any("outrank" in note for note in again.notes)

    assert [row["crop_id"] for row in open_dataset(tmp_path / "ds").rows("crops") if not row["kept"]] == [
        "test-1"
    ]
    with pytest.raises(UsageError, match="holds an import of zrr"):
        import_dataset("pairs", zrr, tmp_path / "ds", raw="val/huawei_raw", target="val/canon", **LEVELS)


@given(st.from_regex(r"[a-zé0-9][a-z0-9 _.+()\[\]-]{0,8}[a-z0-9]", fullmatch=True))
def test_a_pattern_recovers_any_name(tmp_path_factory, name):
    source = tmp_path_factory.mktemp("names")
    (source / "Validation" / name).mkdir(parents=True)
    (source / "Validation" / name / f"{name}_raw.TIFF").touch()
    (source / "Validation" / name / f"{name}_raw.json").touch()

    found = Pattern("{split}/{name}/{name}_raw.*").find(source)

    assert found == {Key("val", "", name): [f"Validation/{name}/{name}_raw.TIFF"]}
