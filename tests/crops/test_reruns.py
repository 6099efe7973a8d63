"""Stops, repeats, additions and changed settings."""

import json
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from ispw_tools import open_dataset
from ispw_tools.crops.cutting import Cutter
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.files import file_checksum
from ispw_tools.dataset.folder import writing
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.dataset.splits import Place, store_places
from ispw_tools.errors import DatasetError, UsageError
from ispw_tools.simulate.files import write_jpeg
from ispw_tools.simulate.rig import write_rig_shoot
from ispw_tools.simulate.scenes import dead_leaves
from tests.crops.conftest import build, contents

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def command(card, out):
    options = ["-o", out, "--size", "96", "--stride", "96", "--jobs", "1"]
    return [sys.executable, "-m", "ispw_tools", "build-crops", card / "phone", card / "dslr", *options]


def written(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("crops/*/*/*.png")}


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_goes_on_to_the_same_dataset(card, finished, tmp_path, name):
    out = tmp_path / "ds"
    with subprocess.Popen(command(card, out), stderr=subprocess.PIPE, text=True) as process:
        while not any(out.glob("crops/*/rows.json")) and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.communicate()[1]  # it returns once the workers are gone too
    assert process.returncode != 0
    done = {path: when for path, when in written(out).items() if (path.parents[1] / "rows.json").exists()}
    build(card, out)
    assert contents(out) == contents(finished)
    assert done.items() <= written(out).items()


@posix_only
def test_a_full_disk_is_named_and_loses_nothing(card, finished, tmp_path):
    import resource

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    ended = subprocess.run(
        command(card, tmp_path / "ds"), capture_output=True, text=True, preexec_fn=limit_files
    )
    assert ended.returncode == 1
    assert "Free some disk space" in ended.stderr
    assert "Traceback" not in ended.stderr
    build(card, tmp_path / "ds")
    assert contents(tmp_path / "ds") == contents(finished)


def test_a_finished_run_starts_no_worker_and_lost_files_come_back(card, finished, tmp_path, monkeypatch):
    out = tmp_path / "ds"
    first = build(card, out)
    with monkeypatch.context() as patch:
        patch.delattr("loky.ProcessPoolExecutor")
        assert build(card, out) == first
    next(out.glob("crops/*/target/*")).unlink()
    shutil.rmtree(out / "cache")
    build(card, out)
    assert contents(out) == contents(finished)
    for patterns in (["crops/*/raw/*"], ["crops/*/rows.json", "cache/shots/*", "cache/features/*"]):
        for pattern in patterns:
            next(out.glob(pattern)).write_bytes(b"")
        build(card, out)
        assert contents(out) == contents(finished)


def test_crops_outlive_damage_to_their_source(card, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "ds")
    (card / "phone" / "IMG_0001.dng").write_bytes(b"")
    before = written(out)
    assert build(card, out)[0].problems
    assert written(out) == before


def test_added_captures_leave_the_old_ones_alone(card, tmp_path):
    late = card / "phone" / "IMG_0001.dng"
    late.rename(tmp_path / late.name)
    _, old, _ = build(card, tmp_path / "ds")
    before = written(tmp_path / "ds")
    (tmp_path / late.name).rename(late)
    _, new, _ = build(card, tmp_path / "ds")
    assert before.items() < written(tmp_path / "ds").items()
    assert new[1:] == old[:3]
    assert {row["split"] for row in old[:3]} == {"train", "val", "test"}


def test_changed_settings_leave_nothing_old_and_reviews_stand(card, finished, tmp_path):
    out = tmp_path / "ds"
    build(card, out, align="flow", ev=1, whole=True, min_ncc=0.9)
    _, _, crops = build(card, out)
    assert contents(out) == contents(finished)
    crop = next(row for row in crops if row["kept"])
    open_dataset(out).decisions.record(REVIEW, {crop["crop_id"]: False})
    _, _, crops = build(card, out, align="flow")
    assert [row["crop_id"] for row in crops if row["reason"] == "reviewed"] == [crop["crop_id"]]


def test_what_is_not_ours_to_write_is_left_alone(card, finished, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.tex").write_text("mine")
    with pytest.raises(UsageError, match="not a dataset"):
        build(card, tmp_path / "thesis")
    assert [path.name for path in (tmp_path / "thesis").iterdir()] == ["draft.tex"]

    out = shutil.copytree(finished, tmp_path / "ds")
    with writing(out), pytest.raises(DatasetError, match=r"being written by process \d+"):
        build(card, out)
    write_rig_shoot(tmp_path / "other", captures=1, scale=0.12, seed=99)
    with pytest.raises(UsageError, match="another shoot"):
        build(tmp_path / "other", out)
    shutil.copytree(card / "phone", tmp_path / "other" / "phone", dirs_exist_ok=True)
    with pytest.raises(UsageError, match="none of its photos"):
        build(tmp_path / "other", out)
    (out / "dataset.json").write_text(json.dumps(open_dataset(out).info | {"format_version": 2}))
    with pytest.raises(DatasetError, match="Upgrade"):
        build(card, out)
    assert contents(out) == contents(finished)


def test_a_script_with_no_main_guard_that_has_used_rawpy(card, tmp_path):
    (tmp_path / "script.py").write_text(
        "import rawpy, ispw_tools\n"
        "rawpy.imread('card/phone/IMG_0001.dng').postprocess()\n"
        "print(ispw_tools.build_crops('card/phone', 'card/dslr', size=96, stride=96).captures)\n"
    )
    ended = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert ended.stdout == "{'paired': 4}\n"


def test_scenes_stay_in_one_split_and_a_bridge_is_held_out(tmp_path):
    drawn = [dead_leaves((900, 600), np.random.default_rng(n)) for n in range(3)]
    drawn.append(np.hstack([drawn[0][:, 450:], drawn[1][:, :450]]))
    views = [write_jpeg(tmp_path / f"{n}.jpg", scene) for n, scene in enumerate(drawn)]
    write_rig_shoot(tmp_path, views[:3] * 3 + views[3:] + views[:1], captures=11, scale=0.12, evs=[0])
    late = [path.rename(path.with_suffix(".later")) for path in (tmp_path / "phone").glob("IMG_001?.dng")]
    _, captures, _ = build(tmp_path, tmp_path / "ds")
    places = [(row["scene"], row["split"]) for row in captures[:9]]
    assert places == places[:3] * 3
    assert Counter(split for _, split in places) == {"train": 3, "val": 3, "test": 3}

    for path in late:
        path.rename(path.with_suffix(".dng"))
    summary, captures, crops = build(tmp_path, tmp_path / "ds")
    assert [(row["scene"], row["split"]) for row in captures[:9] + captures[10:]] == [*places, places[0]]
    assert {row["reason"] for row in crops if row["capture_id"] == captures[9]["capture_id"]} == {"held_out"}
    assert "IMG_0010.dng is rejected. It shows scenes of two splits" in str(summary)


def test_a_capture_that_was_away_is_checked_when_it_returns(tmp_path):
    views = [
        write_jpeg(tmp_path / f"{n}.jpg", dead_leaves((900, 600), np.random.default_rng(n))) for n in range(3)
    ]
    raws = [one.raw for one in write_rig_shoot(tmp_path, views, captures=4, scale=0.12, evs=[0]).captures]
    raws[3].rename(tmp_path / "new")
    _, captures, _ = build(tmp_path, tmp_path / "ds")
    store_places(
        open_dataset(tmp_path / "ds").decisions,
        {
            row["capture_id"]: Place(row["scene"], split)
            for row, split in zip(captures, ("val", "val", "test"), strict=False)
        },
    )
    raws[0].rename(tmp_path / "away")
    (tmp_path / "new").rename(raws[3])
    build(tmp_path, tmp_path / "ds")
    (tmp_path / "away").rename(raws[0])
    assert [row["split"] for row in build(tmp_path, tmp_path / "ds")[1]] == [
        "held_out",
        "val",
        "test",
        "train",
    ]


def test_cutting_one_exposure_leaves_the_raw_that_the_others_share(card, tmp_path):
    _, captures, crops = build(card, tmp_path / "ds", ev="all")
    dataset, row = open_dataset(tmp_path / "ds"), next(row for row in crops if row["kept"])
    path = dataset.file(row["raw_path"])
    Image.fromarray(read_picture(path)).save(path)  # as another encoder wrote it
    before = file_checksum(path)
    Cutter(dataset, captures[0]).write([row])
    assert row["raw_sha256"] == file_checksum(path) == before
