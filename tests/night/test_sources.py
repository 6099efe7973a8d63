"""What happens to labels when the RAW folder changes after they were made."""

import shutil

import numpy as np
import pytest

from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import write_png
from ispw_tools.errors import UsageError
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.night import write_night_shoot


def labels_of(root):
    return open_dataset(root).rows("labels")


@pytest.fixture
def raw(root, shoot, tmp_path):
    """The RAW folder of a labelled `root`, for this test to change."""
    folder = shutil.copytree(shoot.raw_dir, tmp_path / "raw")
    ingest_night(folder, root)
    import_marks(root, shoot.marks)
    render_night(root)
    return folder


def test_a_removed_source_is_named_and_its_label_returns_with_it(root, raw, tmp_path):
    before, away = labels_of(root), (raw / "NIGHT_0001.dng").rename(tmp_path / "away")
    assert "is gone" in ingest_night(raw, root).warnings["NIGHT_0001.dng"]
    assert render_night(root).labelled == 3
    away.rename(raw / "NIGHT_0001.dng")
    assert ingest_night(raw, root).made == 0
    render_night(root)
    assert labels_of(root) == before


@pytest.mark.parametrize(("name", "cache"), [("NIGHT_0001.dng", "kept"), ("NIGHT_0002.json", "deleted")])
def test_a_source_that_is_damaged_later_is_named_and_keeps_its_label(root, raw, tmp_path, name, cache):
    before, whole = labels_of(root), (raw / name).read_bytes()
    (raw / name).write_bytes(whole[:100])
    write_night_shoot(tmp_path / "new", captures=1, size=(96, 64), seed=5).shots[0].path.rename(raw / "z.dng")
    if cache == "deleted":
        shutil.rmtree(root / "cache")
    for _ in range(2):
        done = ingest_night(raw, root)
        assert done.frames == 5 and [problem[:10] for problem in done.problems] == [name[:10]]
    assert not render_night(root).problems and labels_of(root) == before and not verify_dataset(root).faults
    (raw / name).write_bytes(whole)
    assert not ingest_night(raw, root).problems and labels_of(root) == before


def test_marks_and_splits_follow_a_file_whose_metadata_was_rewritten(root, raw):
    before, path = labels_of(root), raw / "NIGHT_0001.dng"
    for name in ("A.dng", "B.dng"):
        path = path.rename(raw / name)
        path.write_bytes(path.read_bytes() + b"<x:xmpmeta/>")
        assert [ingest_night(raw, root).warnings for _ in range(2)] == [{}, {}]
        label = labels_of(root)[0]
        assert label["raw_sha256"] != before[0]["raw_sha256"]
        assert label == before[0] | {"raw_source": name, "raw_sha256": label["raw_sha256"]}
    assert render_night(root).made == [] and labels_of(root)[0] == label


def test_a_part_of_the_shoot_or_another_card_in_its_place_is_refused(root, raw, tmp_path):
    before = labels_of(root)
    (tmp_path / "best").mkdir()
    shutil.copy(raw / "NIGHT_0001.dng", tmp_path / "best")
    with pytest.raises(UsageError, match="lacks 3 of its frames"):
        ingest_night(tmp_path / "best", root)
    shutil.rmtree(raw)
    write_night_shoot(tmp_path, captures=2, size=(96, 64), seed=5)
    with pytest.raises(UsageError, match="none of its frames"):
        ingest_night(raw, root)
    assert labels_of(root) == before


def test_the_options_for_bare_mosaics_are_kept(tmp_path, in_process):
    write_png(tmp_path / "raw/a.png", np.random.default_rng(0).integers(60, 300, (64, 96), np.uint16))
    folders = tmp_path / "raw", tmp_path / "night"
    assert "--cfa" in ingest_night(*folders, denoiser="none").problems["a.png"]
    ingest_night(*folders, cfa="RGGB", black=64, white=1023)
    again = ingest_night(*folders)
    assert (again.frames, again.made, again.problems) == (1, 0, {})
    assert ingest_night(*folders, black=60).made == 1
