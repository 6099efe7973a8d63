"""The review page, driven in Chromium."""

import re

import numpy as np
from playwright.sync_api import expect

from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.folder import open_dataset, writing
from ispw_tools.dataset.pictures import write_png


def by_id(dataset):
    return {row["crop_id"]: row for row in dataset.rows("crops")}


def tile(page, position):
    return page.locator(f".tile[data-position='{position}'][data-crop]")


def ids(page, count):
    return [tile(page, position).get_attribute("data-crop") for position in range(count)]


def applied(page, reviewed):
    expect(page.locator("#counts")).to_contain_text(f"· {reviewed} reviewed")
    expect(page.locator("#status")).to_have_text("Saved")
    expect(page.locator("#manifest")).to_have_text("Dataset up to date")


def test_keys_decide_on_a_crop_a_selection_and_a_capture_and_reach_the_manifest(crops, serve, visit):
    page, before = visit(serve(crops).base_url), by_id(crops)
    first, *selected = ids(page, 4)

    for key in ("k", "Shift+ArrowRight", "Shift+ArrowRight", "r"):
        page.keyboard.press(key)
    applied(page, 4)
    assert {key: row["reason"] for key, row in by_id(crops).items() if row != before[key]} == dict.fromkeys(
        selected, "reviewed"
    )

    for key in ("Control+z", "Home", "Shift+R"):
        page.keyboard.press(key)
    siblings = [key for key, row in before.items() if row["capture_id"] == before[first]["capture_id"]]
    applied(page, len(siblings))
    assert [key for key in siblings if by_id(crops)[key]["kept"]] == [first]

    for key in ("Control+z", "Control+z"):
        page.keyboard.press(key)
    applied(page, 0)
    assert by_id(crops) == before


def test_a_rejected_crop_is_seen_in_every_way_and_restored(crops, serve, visit):
    page = visit(serve(crops).base_url)
    page.select_option("#state", "rejected")
    expect(tile(page, 0)).to_have_class(re.compile("rejected"))
    expect(tile(page, 0)).to_have_attribute("data-shows", "target")
    (crop,) = ids(page, 1)
    assert by_id(crops)[crop]["raw_path"] is None
    expect(page.locator("#pair")).to_have_attribute("data-crop", crop)
    expect(page.locator("#place")).to_be_visible()

    seen = set()
    for key, caption in zip(
        "2354m",
        ("RAW | Target", "Difference of edges", "RAW", "Target", "Target · pink is not trusted"),
        strict=True,
    ):
        page.keyboard.press(key)
        expect(page.locator("#pair-caption")).to_have_text(caption)
        seen.add(page.evaluate("pair.toDataURL()"))
    page.keyboard.press("e")
    page.wait_for_function("(seen) => !seen.includes(pair.toDataURL())", arg=list(seen))
    assert len(seen) == 5

    page.keyboard.press("k")
    applied(page, 1)
    assert by_id(crops)[crop]["kept"]
    assert crops.file(by_id(crops)[crop]["target_path"]).is_file()


def test_reviews_wait_for_another_writer_and_outlive_a_killed_server(crops, command, visit):
    server, address = command("review", crops)
    page = visit(address)
    (crop,) = ids(page, 1)
    with writing(crops.root):
        page.keyboard.press("r")
        expect(page.locator("#apply-problem")).to_contain_text("is being written by")
        server.kill()
        server.wait()
    assert by_id(crops)[crop]["kept"]

    applied(visit(command("review", crops)[1]), 1)

    assert by_id(crops)[crop]["reason"] == "reviewed"


def test_a_review_made_elsewhere_is_not_overwritten_silently(crops, serve, visit):
    page = visit(serve(crops).base_url)
    first, second = ids(page, 2)
    crops.decisions.record("review", {first: True})

    for key in ("Shift+ArrowRight", "r"):
        page.keyboard.press(key)
    page.get_by_text("Use the other").click()

    applied(page, 2)
    assert crops.decisions.values("review") == {first: True, second: False}


def test_reviews_are_kept_on_coming_back_to_a_page_whose_server_is_away(crops, serve, visit):
    page = visit(serve(crops).base_url)
    (crop,) = ids(page, 1)
    page.context.set_offline(True)
    page.evaluate("dispatchEvent(new Event('focus'))")

    page.keyboard.press("r")
    expect(page.locator("#banner")).to_contain_text("1 change is kept")
    page.context.set_offline(False)

    applied(page, 1)
    assert crops.decisions.values("review") == {crop: False}


def test_a_key_decides_on_the_tile_on_show_after_the_manifest_was_rewritten(crops, serve, visit):
    page = visit(serve(crops).base_url)
    shown = ids(page, 2)
    rows = crops.rows("crops")
    crops.write_rows("crops", rows[1:] + rows[:1])
    with page.expect_response("**/crops/rows*"):
        page.evaluate("dispatchEvent(new Event('focus'))")

    for key in ("Shift+ArrowRight", "r"):
        page.keyboard.press(key)

    applied(page, 2)
    assert crops.decisions.values("review") == dict.fromkeys(shown, False)


def test_a_hundred_thousand_crops_make_few_tiles(crops, serve, visit):
    row = next(row for row in crops.rows("crops") if row["kept"])
    nccs = np.linspace(1, 0.51, 100_000).tolist()
    crops.write_rows("crops", (row | {"crop_id": f"c{n}", "ncc": ncc} for n, ncc in enumerate(nccs)))
    page = visit(serve(crops).base_url)
    page.select_option("#sort", "-ncc")
    expect(tile(page, 0)).to_have_attribute("data-crop", "c0")

    page.keyboard.press("End")

    expect(tile(page, 99_999)).to_have_attribute("data-shows", "target")
    expect(tile(page, 99_999)).to_be_in_viewport(ratio=0.95)
    assert tile(page, 99_999).get_attribute("data-crop") == "c99999"
    assert page.locator(".tile").count() < 80
    page.click("#measures")
    page.fill("#ncc-from", "2")
    page.keyboard.press("Enter")
    expect(page.locator("#nothing")).to_be_visible()


def test_an_imported_dataset_is_reviewed_without_positions_or_measures(tmp_path, serve, visit):
    rng = np.random.default_rng(0)
    for name in ("1", "2 & #"):
        write_png(tmp_path / f"zrr/train/huawei_raw/{name}.png", rng.integers(64, 900, (32, 48), np.uint16))
        write_png(tmp_path / f"zrr/train/canon/{name}.png", rng.integers(0, 255, (32, 48, 3), np.uint8))
    write_png(tmp_path / "zrr/train/huawei_raw/3.png", np.zeros((32, 48), np.uint16))
    import_dataset("zrr", tmp_path / "zrr", tmp_path / "ds")
    dataset = open_dataset(tmp_path / "ds")
    page = visit(serve(dataset).base_url)

    page.select_option("#state", "all")
    expect(tile(page, 2)).to_contain_text("No target")
    expect(page.locator(".tile[data-shows=target]")).to_have_count(2)
    page.keyboard.press("5")
    expect(page.locator("#pair-caption")).to_have_text("RAW")
    for key in ("4", "Shift+R", "k", "r", "k"):
        page.keyboard.press(key)

    expect(page.locator("#pair-problem")).to_contain_text("no target")
    applied(page, 2)
    assert [row["reason"] for row in dataset.rows("crops")] == [None, "reviewed", "no_target"]
