"""Sound data passes, the training tells, and the command reports."""

import itertools
import json
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from ispw_tools.cli import main
from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.pictures import write_png
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.validate import learning, selection
from ispw_tools.validate.results import ANGLE, Count, Learning, Verdict
from ispw_tools.validate.selection import select
from ispw_tools.validate.verdict import validate_dataset
from tests.validate import planting as plant


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(learning, "_FEW_STEPS", 3)
    monkeypatch.setattr(learning, "_MANY_STEPS", 6)


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["validate", *map(str, arguments)])
    return stop.value.code, capsys.readouterr()


def keep_only(dataset, captures):
    dataset.write_rows("labels" if dataset.kind == "night" else "crops", plant.sample_rows(dataset, captures))


@pytest.mark.parametrize("kind", ["crops", "night"])
@pytest.mark.parametrize("kept", [slice(None), slice(0, 1), slice(1, 2), slice(2, 4)])
def test_sound_data_passes_however_little(request, kind, kept):
    dataset = request.getfixturevalue(kind)
    captures = plant.capture_ids(dataset)[kept]
    keep_only(dataset, captures)
    verdict = validate_dataset(dataset.root, training="none", jobs=1)
    assert verdict.sound and verdict.captures == Count(len(captures), len(captures))


def test_the_real_pairs_pass(real_data, tmp_path):
    pairs = real_data / "real-pairs"
    build_crops(pairs / "raw", pairs / "dslr", tmp_path / "ds", size=256, stride=256, jobs=1, progress=False)
    verdict = validate_dataset(tmp_path / "ds", training="none")
    assert verdict.sound and verdict.captures == Count(4, 4)


@pytest.mark.parametrize("kind", ["crops", "night"])
def test_one_capture_can_be_learned_from(request, kind, monkeypatch):
    monkeypatch.setattr(learning, "_FEW_STEPS", 10)
    monkeypatch.setattr(learning, "_MANY_STEPS", 120)
    dataset = request.getfixturevalue(kind)
    keep_only(dataset, plant.capture_ids(dataset)[2:3])
    verdict = validate_dataset(dataset.root)
    assert verdict.learning.learned and not verdict.learning.held_out
    assert verdict.learning.steps == (120 if kind == "night" else 10)
    assert verdict.sound and verdict.headline.startswith("The direct checks found no fault. A network ")


@pytest.mark.parametrize(
    ("trained_on", "held_out", "degrees", "ending"),
    [
        (8, True, 3, "This dataset is sound, and can be learned from."),
        (8, True, 22, "no fault. A network learned the pictures, but not the illuminants."),
        (1, True, 22, "no fault. A network that was given 1 sample fitted the pictures, but missed the"),
        (1, True, 3, "no fault. A network fitted 1 sample, which does not show"),
        (8, False, 3, "no fault. A network fitted 8 samples, which does not show"),
    ],
)
def test_the_headline_says_no_more_than_the_training_showed(tmp_path, trained_on, held_out, degrees, ending):
    scores = {ANGLE: {"the network": degrees, "one fixed light": 9}}
    found = Learning("cbunet", 60, True, trained_on, 2, held_out, scores)
    assert (
        ending in Verdict(tmp_path, "night", Count(10, 10), Count(10, 10), 0, 0, [], found, tmp_path).headline
    )


@pytest.mark.parametrize(("training", "learned", "steps"), [("full", False, 6), ("short", None, 3)])
def test_nothing_is_learned_from_targets_of_noise(crops, training, learned, steps):
    rng = np.random.default_rng(0)
    plant.change_pictures(
        crops,
        plant.capture_ids(crops),
        "target_path",
        lambda old: rng.integers(256, size=old.shape, dtype=np.uint8),
    )
    verdict = validate_dataset(crops.root, training=training)
    assert verdict.learning.learned is learned and verdict.learning.steps == steps and not verdict.sound


def test_frames_without_targets_are_scored_on_their_lights(night):
    plant.change_column(night, plant.capture_ids(night), "target_path", lambda path: None)
    verdict = validate_dataset(night.root, training="short", jobs=1)
    assert verdict.sound and list(verdict.learning.scores) == ["illuminant error"]


def test_a_dataset_that_was_read_in_part_is_not_called_sound(crops, monkeypatch):
    shots = select(crops).shots
    plant.change_pictures(crops, [shots[-1].capture], "target_path", plant.swapped)
    monkeypatch.setattr(selection, "_MOST_WORK_MP", sum(shot.work_mp for shot in shots) - 0.01)

    partial = validate_dataset(crops.root, training="none")

    assert partial.captures == Count(3, 4) and "no fault in the 3 captures that were read" in partial.headline
    assert "sound" not in replace(partial, learning=Learning("ispw", 60, True, 9, 2, True)).headline
    assert "Add --thorough to read the other 1 capture." in partial.to_dict()["skipped"]
    whole = validate_dataset(crops.root, training="none", thorough=True)
    assert whole.faults == {"swapped_red_blue": [shots[-1].capture]}


def test_a_slow_machine_reads_as_much_as_a_quick_one(crops, monkeypatch):
    expected = validate_dataset(crops.root, training="none").to_dict()
    hours = itertools.count(time.time(), 3600)
    for clock in ("time", "monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: next(hours))
    assert validate_dataset(crops.root, training="none").to_dict() == expected


def test_a_rejected_frame_no_longer_fails_the_dataset(night):
    (capture,) = plant.capture_ids(night)[:1]
    plant.change_pictures(night, [capture], "target_path", plant.swapped)
    night.decisions.record("review", {capture: False})
    plant.change_column(night, plant.capture_ids(night)[1:2], "target_stale", lambda stale: True)
    verdict = validate_dataset(night.root, training="none")
    assert verdict.sound and verdict.captures == Count(2, 2) and "stale: 1" in verdict.coverage


def test_a_capture_that_crashes_its_worker_is_a_fault(crops, monkeypatch):
    monkeypatch.setattr("ispw_tools.validate.verdict._LITTLE_WORK_MP", 0)
    monkeypatch.setattr(Workers, "map", lambda _, work, items, label: ((item, Crashed()) for item in items))
    assert validate_dataset(crops.root, jobs=2).faults == {"unreadable": plant.capture_ids(crops)}


def test_a_large_dataset_is_sampled_evenly(crops):
    template = plant.sample_rows(crops, plant.capture_ids(crops))[0]
    rows = (template | {"crop_id": f"{n}", "capture_id": f"c{n % 50}"} for n in range(20_000))
    crops.write_rows("crops", rows)
    chosen = select(crops, 500)
    assert (chosen.captures, chosen.samples) == (50, 20_000)
    assert [len(shot.samples) for shot in chosen.shots] == [10] * 50
    assert all({sample.capture for sample in shot.samples} == {shot.capture} for shot in chosen.shots)


def test_damaged_files_are_named_and_the_rest_is_checked(crops):
    ids = plant.capture_ids(crops)
    first, second, third = (plant.sample_rows(crops, [capture])[0] for capture in ids[:3])
    crops.file(first["raw_path"]).unlink()
    crops.file(second["target_path"]).write_bytes(b"not a picture")
    write_png(crops.file(third["target_path"]), np.zeros((10, 10), np.uint8))
    plant.change_pictures(crops, ids[3:], "target_path", plant.swapped)
    assert validate_dataset(crops.root, training="none").faults == {
        "unreadable": ids[:3],
        "swapped_red_blue": ids[3:],
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", ["raw_path", "target_path"])
@pytest.mark.parametrize("value", [0, 255])
def test_blank_pictures_are_a_fault(crops, column, value):
    captures = plant.capture_ids(crops)[:1]
    plant.change_pictures(crops, captures, column, lambda picture: np.full_like(picture, value))
    assert set(map(tuple, validate_dataset(crops.root, training="none").faults.values())) == {tuple(captures)}


def test_command_prints_words_or_json_and_escapes_names(crops, capsys, tmp_path):
    assert command(capsys, crops.root, "--training", "none")[0] == 0
    captures = plant.capture_ids(crops)[:1]
    plant.change_column(crops, captures, "raw_source", lambda name: "<script>.dng")
    plant.change_pictures(crops, captures, "target_path", plant.moved(3, 0))

    status, printed = command(capsys, crops.root, "--training", "none")
    assert status == 1 and "<script>.dng: The target lies +3." in printed.out
    status, printed = command(
        capsys, crops.root, "--training", "none", "--json", "--report", tmp_path / "v.html"
    )
    found = json.loads(printed.out)
    assert (
        status == 1 and not found["sound"] and found["faults"][0]["captures"][0]["capture_id"] == captures[0]
    )
    page = (tmp_path / "v.html").read_text("utf-8")
    assert "&lt;script&gt;.dng" in page and "<script>" not in page and "data:image/jpeg" in page


def test_wrong_calls(crops, night, tmp_path):
    with pytest.raises(UsageError, match=r"ends in \.html"):
        validate_dataset(crops.root, report=crops.root / "dataset.json")
    crops.write_rows("crops", [])
    with pytest.raises(UsageError, match="no kept crops"):
        validate_dataset(crops.root)
    night.manifest_path("labels").unlink()
    with pytest.raises(UsageError, match="night render"):
        validate_dataset(night.root)


def test_the_checks_need_no_camera_library_and_no_torch(sound_crops, sound_night, tmp_path):
    script = (
        "import sys; sys.modules.update(rawpy=None, exifread=None, torch=None)\n"
        "from ispw_tools.validate.verdict import validate_dataset\n"
        "for path in sys.argv[2:]:\n"
        "    assert validate_dataset(path, training='none', report=sys.argv[1], jobs=1).sound"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "v.html", sound_crops, sound_night], check=True)
