"""Memory cards as they come: folders, partners, exposures, damage and privacy."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ispw_tools import plan_crops
from ispw_tools.camera.photo import read_photo, read_photo_header
from ispw_tools.cli import main
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import as_stored
from ispw_tools.simulate.files import write_jpeg
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from ispw_tools.simulate.scenes import dead_leaves
from ispw_tools.simulate.scoring import visible_shift_px
from tests.crops.conftest import build, pairs_of

PAIRS = {f"IMG_000{n + 1}.dng": f"DSC_{3 * n + 1:04d}.JPG" for n in range(4)}


def plan(card, **options):
    return plan_crops(card / "phone", card / "dslr", jobs=2, progress=False, **options)


def rewrite(path, change=lambda rgb: rgb, extra_exif=None, **tags):
    write_jpeg(
        path, change(read_photo(path)), replace(read_photo_header(path).tags, **tags), extra_exif=extra_exif
    )


def run(*arguments):
    with pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    return ending.value.code


def test_subfolders_odd_names_copies_and_clutter(card, finished, tmp_path):
    dslr = card / "dslr"
    for number, path in enumerate(sorted(dslr.iterdir())):
        folder = dslr / "café 夜景" / ("100CANON" if number < 7 else "101CANON")
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / f"IMG_{number % 7}.jpeg")
    for name in ("._IMG_0.jpeg", "Thumbs.db", "MVI_1.MOV", "IMG_0.xmp"):
        (folder / name).write_bytes(b"clutter")
    shutil.copy(card / "phone" / "IMG_0001.dng", card / "phone" / "IMG_0001 (2).DNG")
    (card / "phone" / "IMG_0002.dng").rename(card / "phone" / "<img src=x>.DNG")
    summary, captures, crops = build(card, tmp_path / "ds")
    assert summary.captures == {"paired": 4}
    assert pairs_of(captures)["IMG_0003.dng"] == "café 夜景/100CANON/IMG_6.jpeg"
    assert captures[1]["raw_copies"] == ["IMG_0001 (2).DNG"]
    assert {row["target_path"] for row in crops if row["kept"]} == {
        path.relative_to(finished).as_posix() for path in finished.glob("crops/*/target/*")
    }
    assert "<img src=x>" not in summary.report.read_text("utf-8")


def test_shots_with_no_partner_and_another_scene_at_the_right_time(card):
    (card / "phone" / "IMG_0001.dng").unlink()
    for number in (4, 5, 6):
        rewrite(
            card / "dslr" / f"DSC_000{number}.JPG",
            lambda rgb: dead_leaves(rgb.shape[1::-1], np.random.default_rng(9)),
        )
    rows = plan(card)
    assert pairs_of(rows) == dict(list(PAIRS.items())[2:])
    alone = {row.get("raw_source") or row["target_source"]: row["reason"] for row in rows if row["reason"]}
    assert alone == dict.fromkeys(["IMG_0002.dng", "DSC_0001.JPG", "DSC_0004.JPG"], "no_partner")


def test_without_clocks_content_pairs_but_never_guesses(tmp_path):
    views = [
        write_jpeg(tmp_path / f"{n}.jpg", dead_leaves((900, 600), np.random.default_rng(n))) for n in range(7)
    ]
    write_rig_shoot(tmp_path, views, captures=8, scale=0.12, evs=[0], clocks=False)
    rows = plan(tmp_path)
    assert pairs_of(rows) == {f"IMG_000{n}.dng": f"DSC_000{n}.JPG" for n in range(2, 8)}
    assert [row["reason"] for row in rows if row["reason"]] == ["ambiguous"] * 4

    table = tmp_path / "pairs.csv"
    table.write_text("\ufeffRAW; Target\r\n\r\nimg_0008;C:\\card\\dslr\\DSC_0008.JPG\r\n", "utf-8")
    rows = plan(tmp_path, pairs=table)
    assert len(pairs_of(rows)) == 8
    assert (rows[0]["paired_by"], rows[7]["paired_by"]) == ("content", "user")
    table.write_text("raw,target\nIMG_0002.dng,DSC_0003.JPG\n")
    assert plan(tmp_path, pairs=table)[1]["reason"] == "no_overlap"
    table.write_text("raw,target\nIMG_0002.dng,nothing.jpg\n")
    with pytest.raises(UsageError, match=r"row 2: nothing\.jpg is not in"):
        plan(tmp_path, pairs=table)


@pytest.mark.parametrize("photo", range(3))
def test_a_small_dim_capture_is_paired(tmp_path, photo):
    write_rig_shoot(tmp_path, sample_photos()[photo:][:1], captures=4, scale=0.2, awkward=True, evs=[0])
    assert pairs_of(plan(tmp_path))["IMG_0004.dng"] == "DSC_0004.JPG"


def test_every_orientation_gives_the_same_targets(tmp_path):
    shoot = write_rig_shoot(tmp_path, captures=8, scale=0.12, evs=[0])
    ideals = [capture.truth() for capture in shoot.captures]
    for code, capture in enumerate(shoot.captures, 1):
        rewrite(capture.photos[0], lambda rgb, code=code: as_stored(rgb, code), orientation=code)
    _, captures, crops = build(tmp_path, tmp_path / "ds")
    for capture, (ideal, seen) in zip(captures, ideals, strict=True):
        row = next(row for row in crops if row["capture_id"] == capture["capture_id"] and row["kept"])
        window = np.s_[row["y"] : row["y"] + 96, row["x"] : row["x"] + 96]
        assert (
            visible_shift_px(ideal[window], read_picture(tmp_path / "ds" / row["target_path"]), seen[window])
            < 0.6
        )


def test_an_edited_copy_does_not_shift_its_bracket(card):
    rewrite(
        shutil.copy(card / "dslr" / "DSC_0001.JPG", card / "dslr" / "DSC_0001-edit.JPG"), lambda rgb: rgb // 2
    )
    (card / "dslr" / "DSC_0004.JPG").write_bytes(b"")
    rows = plan(card)
    assert pairs_of(rows)["IMG_0001.dng"] == "DSC_0001.JPG"
    assert [row["target_source"] for row in rows if row["reason"] == "rendition"] == ["DSC_0001-edit.JPG"]
    (card / "pairs.csv").write_text("raw,target\nIMG_0001,DSC_0001-edit\nIMG_0002,DSC_0004\n")
    rows = plan(card, pairs=card / "pairs.csv")
    assert (rows[0]["target_source"], rows[1]["reason"]) == ("DSC_0001-edit.JPG", "damaged_target")


def test_one_view_metered_in_changing_light_is_no_bracket(tmp_path):
    view = write_jpeg(tmp_path / "view.jpg", dead_leaves((900, 600), np.random.default_rng(0)))
    shoot = write_rig_shoot(tmp_path, [view], captures=3, scale=0.12, evs=[0])
    scene = read_photo(shoot.captures[0].photos[0])
    for n, capture in enumerate(shoot.captures):
        rewrite(capture.photos[0], lambda _, n=n: scene - n, taken_s=1e9 + 40 * n, exposure_s=4**n / 500)
    assert [row["bracket_evs"] for row in plan(tmp_path) if "bracket_evs" in row] == [[0]] * 3


def test_the_choice_of_exposure(card):
    assert pairs_of(plan(card, ev=-1))["IMG_0001.dng"] == "DSC_0002.JPG"
    assert {row["reason"] for row in plan(card, ev=3)} == {"no_such_exposure"}
    for number in (1, 2, 3):
        rewrite(card / "dslr" / f"DSC_000{number}.JPG", lambda rgb: rgb // 2)
    assert pairs_of(plan(card, ev="best"))["IMG_0001.dng"] == "DSC_0003.JPG"


def test_each_exposure_is_aligned_for_its_own_shift(card, tmp_path):
    rewrite(card / "dslr" / "DSC_0003.JPG", lambda rgb: np.roll(rgb, (7, -12), (0, 1)))
    _, captures, crops = build(card, tmp_path / "ds", ev="all")
    assert pairs_of(captures) == PAIRS
    rows = [
        row
        for row in crops
        if row["capture_id"] == captures[0]["capture_id"] and (row["x"], row["y"]) == (96, 96)
    ]
    assert {row["ev"]: row["target_source"][-5] for row in rows} == {0: "1", -1: "2", 1: "3"}
    assert len({row["raw_path"] for row in rows}) == 1
    middle, _, moved = (
        cv2.perspectiveTransform(np.float32([[[48, 48]]]), np.reshape(row["homography"], (3, 3)))
        for row in rows
    )
    assert (moved - middle).ravel() == pytest.approx((-12, 7), abs=0.3)


def test_damaged_files_are_named_and_the_rest_is_built(card, tmp_path, capsys):
    damaged = {
        card / "phone" / "IMG_0001.dng": lambda content: content[: len(content) // 2],
        card / "dslr" / "DSC_0004.JPG": lambda content: content[: len(content) // 2],  # EV 0
        card / "dslr" / "DSC_0009.JPG": lambda content: b"",  # EV +1
        card / "dslr" / "DSC_0011.JPG": lambda content: b"<html>not found</html>",  # EV -1
    }
    for path, damage in damaged.items():
        path.write_bytes(damage(path.read_bytes()))
    assert (
        run("build-crops", card / "phone", card / "dslr", "-o", tmp_path / "ds", "--size", 96, "--stride", 96)
        == 1
    )
    messages = capsys.readouterr().err
    assert all(f"Cannot use {path.name}: " in messages for path in damaged)
    _, captures, _ = build(card, tmp_path / "ds")
    assert pairs_of(captures) == dict(list(PAIRS.items())[2:])
    unreadable = {
        row["raw_source"] or row["target_source"] for row in captures if row["status"] == "unreadable"
    }
    assert unreadable == {path.name for path in damaged}


def test_nothing_private_reaches_the_dataset(card, tmp_path):
    for path in (card / "dslr").iterdir():
        rewrite(path, extra_exif={0xA430: "Secret Owner", 0xA431: "Secret Serial"})
    assert b"Secret" in path.read_bytes()
    build(card, tmp_path / "ds")
    assert not [
        path for path in (tmp_path / "ds").rglob("*") if path.is_file() and b"Secret" in path.read_bytes()
    ]


def test_a_dry_run_shows_brackets_and_writes_nothing(card, tmp_path, capsys):
    assert run("build-crops", card / "phone", card / "dslr", "-o", tmp_path / "ds", "--dry-run") == 0
    shown = capsys.readouterr().out
    assert "IMG_0002.dng + DSC_0004.JPG  (paired by time" in shown
    assert "EV -1    DSC_0005.JPG" in shown
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dslr phone", "wrong way round"),
        ("phone nowhere", "nowhere is not a folder"),
        ("phone phone", "given twice"),
        ("phone dslr --stride 161", "starts on red"),
        ("phone dslr --ev bright", "number of stops"),
        ("phone dslr --min-ncc nan", "--min-ncc is nan"),
        ("phone dslr -o phone/ds", "never written to"),
        ("phone dslr -o .", "never written to"),
    ],
)
def test_wrong_calls(card, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(card)
    before = sorted(card.rglob("*"))
    assert run("build-crops", *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(card.rglob("*")) == before
