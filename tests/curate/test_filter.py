import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.crops.judging import MEASURES, REASONS, judge, review_of
from ispw_tools.crops.settings import Limits
from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.filtering import filter_crops
from ispw_tools.curate.reporting import report_dataset
from ispw_tools.curate.rulings import pending_changes
from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.folder import DatasetFolder, building, open_dataset, writing
from ispw_tools.dataset.splits import Place, store_places
from ispw_tools.errors import DatasetError, UsageError
from ispw_tools.report.balance import balance_of
from ispw_tools.report.census import Census, crop_centres


def kept(dataset):
    return {row["crop_id"]: row for row in dataset.rows("crops") if row["kept"]}


def without_sources(dataset):
    dataset.update(sources={role: str(dataset.root / "gone") for role in dataset.info["sources"]})


def review(dataset, verdicts):
    dataset.decisions.record(REVIEW, verdicts)
    with writing(dataset.root) as opened:
        return apply_decisions(opened)


@pytest.mark.parametrize("column", ["reason", "sharpness"])
@pytest.mark.parametrize("function", [filter_crops, report_dataset])
def test_a_manifest_that_lacks_a_column_is_refused(crops, function, column):
    pq.write_table(crops.table("crops").drop_columns(column), crops.manifest_path("crops"))
    with pytest.raises(DatasetError, match=f"lacks the column {column}"):
        function(crops.root)


def test_a_manifest_that_another_program_changed_is_refused_and_left_alone(crops):
    table = crops.table("crops")
    pq.write_table(table.append_column("mine", table["ncc"]), crops.manifest_path("crops"))
    with pytest.raises(DatasetError, match="other columns or types"):
        filter_crops(crops.root, min_ncc=1)
    assert "mine" in crops.table("crops").schema.names


def test_a_refused_call_stores_no_limit(crops):
    with pytest.raises(UsageError, match="--jobs"):
        filter_crops(crops.root, min_ncc=1, jobs=0)
    assert not pending_changes(open_dataset(crops.root)).rows


def test_restored_crops_are_those_of_a_fresh_build_and_a_later_build_agrees(crops, build, tmp_path):
    before = kept(crops)
    changes = filter_crops(crops.root, min_ncc=0.3, max_misalignment=0.6, jobs=1)
    after = kept(crops)
    assert changes.restored.total() == len(after.keys() - before.keys()) > 0
    assert changes.rejected.total() == len(before.keys() - after.keys())
    assert verify_dataset(crops.root).faults == []
    assert after == kept(build(tmp_path / "fresh", min_ncc=0.3, max_misalignment=0.6))
    assert after == kept(build(crops.root))


def test_a_dry_run_or_a_refusal_shows_the_changes_and_makes_none(crops, command):
    files = {path: path.read_bytes() for path in crops.root.rglob("*") if path.is_file()}
    doomed, limit = 10, sorted(row["misalignment_px"] for row in kept(crops).values())[-11]
    status, said = command("filter", crops.root, "--max-misalignment", limit, "--dry-run")
    assert status == 0
    assert f"Newly rejected: {doomed} ({doomed} misaligned)" in said
    assert "--min-ncc 0.97" in said  # the build's own limit stays
    assert not filter_crops(crops.root, max_misalignment=limit, confirm=lambda _: False).applied
    assert all(path.read_bytes() == content for path, content in files.items())


def test_a_filter_is_undone_without_sources(crops):
    before = kept(crops)
    without_sources(crops)
    assert filter_crops(crops.root, min_ncc=1).kept.total() == 0
    assert filter_crops(crops.root, min_ncc=0.97).problems == []
    assert kept(crops) == before


@pytest.mark.parametrize("lost", ["target_path", "mask_path"])
def test_a_restored_crop_whose_picture_is_lost_is_cut_again(crops, lost):
    before = kept(crops)
    key, row = next(iter(before.items()))
    assert review(crops, {row["capture_id"]: False}).rejected["reviewed"] > 1
    crops.file(row[lost]).unlink()
    assert review(crops, {key: True}).restored == {"reviewed": 1}
    assert kept(crops)[key] == row
    assert verify_dataset(crops.root).faults == []


def test_crops_whose_sources_are_gone_wait_for_them(crops, command):
    before, sources = kept(crops), crops.info["sources"]
    without_sources(crops)
    status, said = command("filter", crops.root, "--min-ncc", 0.3, "--jobs", 1)
    assert (status, "is missing or has changed" in said) == (1, True)
    assert kept(crops) == before
    open_dataset(crops.root).update(sources=sources)
    assert set(review(crops, {}).restored) == {"not_cut"}


def test_thinning_takes_the_flattest_share(crops):
    by_sharpness = sorted(kept(crops).values(), key=lambda row: row["sharpness"])
    for _ in range(2):  # asking again takes no more
        filter_crops(crops.root, thin_flat=0.25)
        assert kept(crops).keys() == {row["crop_id"] for row in by_sharpness[len(by_sharpness) // 4 :]}


def test_a_review_of_an_import_spares_what_the_import_rejected(zurich):
    rows = zurich.rows("crops")
    rows[0] |= {"kept": False, "reason": "no_target", "target_path": None}
    zurich.write_rows("crops", rows)
    review(zurich, {rows[0]["crop_id"]: True, rows[1]["crop_id"]: False})
    assert [row["reason"] for row in zurich.rows("crops")[:3]] == ["no_target", "reviewed", None]
    review(zurich, {rows[1]["crop_id"]: None})
    assert zurich.rows("crops") == rows
    with pytest.raises(UsageError, match="imported"):
        filter_crops(zurich.root, min_ncc=0.9)


@pytest.mark.parametrize("options", [("--min-ncc", 2), ("--thin-flat", 1), ("--min-sharpness", "nan")])
def test_a_wrong_limit_is_a_wrong_call(built, command, options):
    status, said = command("filter", built.root, *options)
    assert (status, options[0] in said) == (2, True)


@given(st.dictionaries(st.sampled_from(["a", "b", "a_0", "a_1", "b_0", "b_1", "c_0"]), st.booleans()))
def test_judging_by_columns_agrees_with_the_build(tmp_path_factory, reviews):
    dataset = DatasetFolder(tmp_path_factory.mktemp("rows"), {"kind": "crops", "settings": {}, "sources": {}})
    rows = [
        {"crop_id": f"{name}_{n}", "capture_id": name, "kept": True, "split": "train", "ncc": 0.4 + n / 10}
        for name in "ab"
        for n in range(2)
    ]
    dataset.write_rows("crops", rows)
    dataset.decisions.record(REVIEW, reviews)
    measures = {name: [row.get(name, np.nan) for row in rows] for name in MEASURES}
    codes = judge(
        measures, Limits(), [review_of(reviews, r["crop_id"], r["capture_id"]) for r in rows], False
    )
    assert pending_changes(dataset).rejected == Counter(REASONS[code] for code in codes if code)


def test_balance_weighs_captures_by_their_samples():
    captures = [
        {"capture_id": name, "scene": scene, "raw_iso": iso, "brightness": 0.2}
        for name, scene, iso in (("a", "s", 100), ("b", "t", 1600), ("c", "t", 3200), ("d", "u", 800))
    ]
    balance = balance_of(
        {("test", "d"): 5, ("train", "a"): 80, ("train", "b"): 15, ("train", "c"): 5}, captures
    )
    assert balance.table[1] == [
        "train",
        "100",
        "3",
        "2",
        "80%",
        "100 (100 to 1600)",
        "20.0% (20.0% to 20.0%)",
    ]
    assert balance.warnings == ["ISO in test lies 3.0 stops above that in train."]


@pytest.mark.parametrize("kind", ["crops", "night", "zurich", "cubes"])
def test_every_kind_has_a_report(kind, request):
    dataset = request.getfixturevalue(kind)
    (dataset.root / "report.html").unlink(missing_ok=True)
    written = report_dataset(dataset.root)
    samples = kept(dataset).values() if dataset.kind == "crops" else dataset.rows("labels")
    counts = {name: split.samples for name, split in written.balance.splits.items()}
    assert counts == Counter(row["split"] for row in samples)
    page = written.page.read_text("utf-8")
    assert ">None" not in page.replace(">None was", "")
    assert ("data:image/jpeg" in page) == (kind != "cubes")


def test_filtering_and_its_report_import_nothing_slow(crops):
    script = "import sys, ispw_tools; ispw_tools.filter_crops(sys.argv[1], min_ncc=0.99); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, crops.root], text=True).split()
    assert not {"pandas", "matplotlib", "torch", "rawpy"} & set(modules)


def test_a_manifest_of_many_pieces_is_filtered_and_counted_as_a_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("ispw_tools.dataset.manifest._GROUP_ROWS", 7)
    rng = np.random.default_rng(0)
    rows = [
        {"crop_id": f"c{n // 20}_{n}", "capture_id": f"c{n // 20}", "kept": True, "split": "train"}
        | {"x": n, "y": 0, "size": 2, "ncc": 0.91, "sharpness": 1, "misalignment_px": error}
        for n, error in enumerate((rng.permutation(200) / 200 + 0.001).tolist())
    ]
    with building(tmp_path / "ds", "crops", {}) as dataset:
        dataset.write_rows("crops", rows)
        store_places(dataset.decisions, {"c9": Place("c9", "test")})
        dataset.decisions.record(REVIEW, {"c3": False})
        dataset.update(settings={"limits": {"max_misalignment": 0.5}})
        changes = apply_decisions(dataset)
    good = [n for n, row in enumerate(rows) if row["misalignment_px"] < 0.5 and n // 20 != 3]
    assert [row["x"] for row in kept(dataset).values()] == good
    assert changes.kept == Counter("test" if n >= 180 else "train" for n in good)
    assert changes.rejected == {"reviewed": 20, "misaligned": 180 - len(good)}
    census = Census(dataset.manifest("crops"), progress=False)
    assert census.totals == {f"c{n}": 20 for n in range(10)}
    assert census.histograms["ncc"][:, 45].tolist() == [200 - len(good), len(good)]
    worst_first = sorted(good, key=lambda n: -rows[n]["misalignment_px"])
    one_a_capture = {n // 20: n for n in reversed(worst_first)}.values()
    assert census.examples["The worst"] == [n for n in worst_first if n in one_a_capture][:6]
    assert [row["x"] for row in dataset.manifest("crops").rows_at([150, 6, 7]).values()] == [6, 7, 150]
    dots = crop_centres(dataset.manifest("crops"), {"c2"})["c2"][True]
    assert dots == "".join(f"M{n + 1} 1h0" for n in good if n // 20 == 2)
