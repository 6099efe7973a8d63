"""Each fault is named, with its captures and nothing else, in one capture and in all."""

import shutil

import numpy as np
import pytest

from ispw_tools.crops.build import build_crops
from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.isp.sliders import Sliders
from ispw_tools.night.frames import load_frames
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks import Mark, load_marks, save_mark, save_sliders
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.validate.verdict import validate_dataset
from tests.validate import planting as plant

IN_TARGETS = {
    "swapped_red_blue": plant.pictures("target_path", plant.swapped),
    "shifted_targets": plant.pictures("target_path", plant.moved(2, -1)),
    "linear_target": plant.pictures("target_path", plant.linear),
    "stray_exposure": plant.pictures("target_path", plant.exposed(-2)),
    "shuffled_pairs": plant.shuffle,
}
IN_CROPS = IN_TARGETS | {
    "bayer_phase": plant.pictures("raw_path", plant.moved(0, 1)),
    "black_level": plant.black_off_by(-32),
    "white_level": plant.white_times(4),
    "illuminant": plant.light_times("neutral", (1.35, 1, 0.7)),
}
IN_FRAMES = IN_TARGETS | {
    "bayer_phase": plant.stated("cfa", lambda cfa: "BGGR"),
    "black_level": plant.black_off_by(100),
    "white_level": plant.white_times(0.5),
    "illuminant": plant.light_times("illuminant", (0.85, 1, 1.2)),
}
WHERE = pytest.mark.parametrize("where", [slice(1, 2), slice(None)], ids=["one", "all"])


def faults(dataset):
    return validate_dataset(dataset, training="none", jobs=1).faults


@WHERE
@pytest.mark.parametrize("check", IN_CROPS)
def test_fault_in_a_crop_dataset(crops, check, where):
    captures = plant.capture_ids(crops)[where]
    IN_CROPS[check](crops, captures)
    assert faults(crops.root) == {check: captures}


@WHERE
@pytest.mark.parametrize("check", IN_FRAMES)
def test_fault_in_a_night_dataset(night, check, where):
    captures = plant.capture_ids(night)[where]
    IN_FRAMES[check](night, captures)
    assert faults(night.root) == {check: captures}


def test_faults_in_the_sources_that_build_crops_lets_through(rig, tmp_path):
    shoot = shutil.copytree(rig.raw_dir.parent, tmp_path / "shoot")
    raws = [shoot / "phone" / capture.raw.name for capture in rig.captures]
    plant.retag(raws[0], "cfa", plant.other_order)
    plant.retag(raws[1], "cfa", plant.other_phase)
    plant.retag(raws[2], "black", plant.level(0))
    plant.retag(raws[3], "neutral", lambda light: [light[0] * 0.6, 1, light[2] * 1.3])
    plant.retag(raws[1], "white", plant.level(4095))
    plant.repaint(shoot / "dslr" / rig.captures[0].photos[0].name, plant.linear)
    build_crops(
        shoot / "phone", shoot / "dslr", tmp_path / "ds", size=192, stride=144, jobs=1, progress=False
    )

    ids = plant.capture_ids(open_dataset(tmp_path / "ds"))
    assert faults(tmp_path / "ds") == {
        "swapped_red_blue": [ids[0]],
        "white_level": [ids[1]],
        "linear_target": [ids[0]],
        "bayer_phase": [ids[1]],
        "black_level": [ids[2]],
        "illuminant": [ids[3]],
    }


def test_night_targets_that_agree_with_their_faulty_sources(night_shoot, tmp_path):
    raw_dir = shutil.copytree(night_shoot.raw_dir, tmp_path / "raw")
    raws = [raw_dir / shot.path.name for shot in night_shoot.shots]
    plant.retag(raws[0], "cfa", plant.other_order)
    plant.retag(raws[1], "black", plant.level(1900))
    plant.retag(raws[3], "white", plant.level(65535))
    ingest_night(raw_dir, tmp_path / "ds", denoiser="none", jobs=1)
    import_marks(tmp_path / "ds", night_shoot.marks, jobs=1)
    render_night(tmp_path / "ds", jobs=1)

    ids = plant.capture_ids(open_dataset(tmp_path / "ds"))
    expected = {"swapped_red_blue": [ids[0]], "black_level": [ids[1]], "white_level": [ids[3]]}
    assert faults(tmp_path / "ds") == expected


def test_a_mark_on_a_coloured_surface_and_a_wild_slider(night):
    astronaut, _, other, _ = load_frames(night).values()
    (annotator,) = load_marks(astronaut)
    boxes = [(x, y, 16, 16) for x in range(0, 520, 16) for y in range(0, 340, 16)]
    usable = [(patch.illuminant[0], box) for box in boxes if not (patch := astronaut.measure(box)).problem]
    save_mark(astronaut, annotator, Mark((max(usable)[1],)))  # her orange suit
    save_sliders(other, Sliders(exposure=2), "someone")
    render_night(night.root, jobs=1)
    assert faults(night.root) == {"illuminant": [astronaut.id], "stray_exposure": [other.id]}


def test_two_exchanged_crops_are_named_among_sound_ones(crops):
    capture = plant.capture_ids(crops)[2]
    first, *_, last = plant.sample_rows(crops, [capture])
    paths = [crops.file(row["target_path"]) for row in (first, last)]
    for path, picture in zip(paths[::-1], [read_picture(path) for path in paths], strict=True):
        write_png(path, picture)
    (fault,) = validate_dataset(crops.root, training="none").to_dict()["faults"]
    assert fault["check"] == "shuffled_pairs"
    assert [case["samples"] for case in fault["captures"]] == [[first["crop_id"], last["crop_id"]]]


@pytest.mark.parametrize(("stops", "expected"), [(1, False), (0, True), (-1, True)])
def test_an_exposure_that_is_not_what_its_bracket_says(crops, stops, expected):
    capture = plant.capture_ids(crops)[0]
    brighter = []
    for row in plant.sample_rows(crops, [capture]):
        path = f"brighter/{row['crop_id']}.png"
        write_png(crops.file(path), plant.exposed(stops)(read_picture(crops.file(row["target_path"]))))
        brighter.append(row | {"crop_id": f"{row['crop_id']}+1", "ev": 1.0, "target_path": path})
    crops.write_rows("crops", crops.rows("crops") + brighter)
    assert faults(crops.root) == ({"stray_exposure": [capture]} if expected else {})


def test_a_dim_raw_is_no_stray_exposure(crops):
    rng = np.random.default_rng(0)

    def dimmed(mosaic):
        return np.rint(64 + (mosaic - 64.0) / 8 + rng.normal(0, 6, mosaic.shape)).astype(np.uint16)

    plant.change_pictures(crops, plant.capture_ids(crops)[:1], "raw_path", dimmed)
    assert faults(crops.root) == {}


def test_imported_crops_without_captures(crops, tmp_path):
    rows = plant.sample_rows(crops, plant.capture_ids(crops))
    for number, row in enumerate(rows):
        for role in ("raw", "target"):
            write_png(
                tmp_path / "download" / role / f"{number}.png", read_picture(crops.file(row[f"{role}_path"]))
            )

    def imported(out, black_dn=64):
        patterns = {"raw": "raw/{name}.png", "target": "target/{name}.png"}
        import_dataset("pairs", tmp_path / "download", tmp_path / out, **patterns, black=black_dn, white=1023)
        return faults(tmp_path / out)

    assert imported("sound") == {}
    no_black = imported("no black", black_dn=0)
    assert list(no_black) == ["black_level"] and len(no_black["black_level"]) > 0.9 * len(rows)
    shutil.copy(tmp_path / "download/target/20.png", tmp_path / "download/target/5.png")
    assert imported("stranger") == {"shuffled_pairs": ["5"]}
