import shutil

import pytest

from ispw_tools.curate.splitting import split_dataset
from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.splits import HELD_OUT, Place, store_places, stored_places
from ispw_tools.errors import UsageError
from ispw_tools.night.render import render_night

EVEN = {"train": 1, "val": 1, "test": 1}


def splits(dataset):
    """In the order of the shoot."""
    return [row["split"] for row in dataset.rows("captures")]


def names(dataset):
    return [row["raw_source"] for row in dataset.rows("captures")]


def listing(folder, name, lines):
    (folder / name).write_text("\n".join(lines), "utf-8")
    return folder / name


def test_ratios_keep_scenes_whole_and_a_later_build_agrees(crops, build):
    result = split_dataset(crops.root, ratios={"train": 40, "test": 60}, jobs=1)
    assert result.counts == {"train": 2, "test": 3}
    assert splits(crops)[0] == splits(crops)[4]
    assert verify_dataset(crops.root).faults == []
    decided = {name: crops.rows(name) for name in ("captures", "crops", "wholes")}
    build(crops.root, min_ncc=0.97)
    assert {name: crops.rows(name) for name in decided} == decided


def test_lists_that_would_leak_are_named_and_refused(crops, command, tmp_path):
    before, (first, *_, last) = splits(crops), names(crops)
    lists = ["--test-list", listing(tmp_path, "a", [first]), "--val-list", listing(tmp_path, "b", [last])]
    status, said = command("split", crops.root, *lists, "--jobs", 1)
    assert (status, splits(crops)) == (1, before)
    assert f"{first} in test" in said
    assert f"{last} in val" in said
    assert command("split", crops.root, *lists, "--allow-leaks")[0] == 0
    assert splits(crops) == ["test", "train", "train", "train", "val"]
    assert {fault.kind for fault in verify_dataset(crops.root).faults} == {"leak"}


def test_a_list_takes_its_scenes_along_and_ratios_deal_the_rest(crops, tmp_path):
    sloppy = listing(tmp_path, "test.txt", [f'\ufeff"C:\\card\\{names(crops)[4].upper()}" \r', ""])
    result = split_dataset(crops.root, test_list=sloppy, ratios={"train": 2, "val": 1}, jobs=1)
    assert result.counts == {"train": 2, "val": 1, "test": 2}
    assert splits(crops)[::4] == ["test", "test"]
    deals = set()
    for seed in range(6):
        split_dataset(crops.root, ratios=EVEN, keep=["test"], seed=seed)
        assert [split == "test" for split in splits(crops)] == [True, False, False, False, True]
        deals.add(tuple(splits(crops)))
    assert len(deals) > 1


def test_a_capture_that_was_held_out_rejoins_its_scene(crops, build):
    ids = [row["capture_id"] for row in crops.rows("captures")]
    whole = sum(row["kept"] for row in crops.rows("crops"))
    away = {"away": stored_places(crops.decisions)[ids[0]]}
    store_places(crops.decisions, {ids[0]: Place("one", "train"), ids[4]: Place("other", HELD_OUT)})
    store_places(crops.decisions, {"away": away["away"]._replace(scene="one", split="val")})
    assert build(crops.root, min_ncc=0.97).rows("captures")[4]["status"] == "rejected"
    split_dataset(crops.root, ratios=EVEN, jobs=1)
    assert {row["status"] for row in crops.rows("captures")} == {"paired"}
    assert sum(row["kept"] for row in crops.rows("crops")) == whole
    places = stored_places(crops.decisions)
    assert places[ids[0]] == places[ids[4]] == places["away"]
    assert verify_dataset(crops.root).faults == []


def test_without_a_cache_the_stored_scenes_serve(crops):
    shutil.rmtree(crops.cache)
    assert "cache lacks 5" in split_dataset(crops.root, ratios=EVEN).notes[0]
    assert splits(crops)[0] == splits(crops)[4]


def test_a_later_render_agrees(night):
    assert split_dataset(night.root, ratios=EVEN, jobs=1).counts == EVEN
    labels = night.rows("labels")
    assert [row["split"] for row in labels] == splits(night)
    assert render_night(night.root, jobs=1).made == []
    assert night.rows("labels") == labels


def test_an_import_without_captures_takes_lists_alone(zurich, tmp_path):
    with pytest.raises(UsageError, match="several splits"):
        split_dataset(zurich.root, ratios=EVEN)
    with pytest.raises(UsageError, match="row 1: 0 could be"):
        split_dataset(zurich.root, val_list=listing(tmp_path, "val", ["0"]))
    split_dataset(zurich.root, val_list=listing(tmp_path, "val", ["train/huawei_raw/0.png", "3"]))
    found = {row["crop_id"]: row["split"] for row in zurich.rows("crops")}
    assert [found[f"train-{number}"] for number in range(4)] == ["val", "train", "train", "val"]
    assert verify_dataset(zurich.root).faults == []


@pytest.mark.parametrize("ratios", ["80", "a,b,c", "0,0,0", "-1,1,1", "1,nan,1", "inf,1,1", ""])
def test_wrong_ratios_are_a_wrong_call(built, command, ratios):
    assert command("split", built.root, "--ratios", ratios)[0] == 2
