"""The annotation page, driven in Chromium as an annotator would."""

import base64
import csv
import re
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from ispw_tools.dataset.pictures import read_picture
from ispw_tools.isp.sliders import Sliders
from ispw_tools.metrics import angular_error
from ispw_tools.night.lights import assess
from ispw_tools.night.marks import Mark, load_marks, load_sliders, save_mark, save_sliders
from ispw_tools.night.marks_file import export_marks
from ispw_tools.night.render import render_night


def drag(page, start, end, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=2)
    page.mouse.up(button=button)


def saved(page):
    expect(page.locator("#status")).to_have_text("Saved")


def shows(page, frame):
    expect(page.locator("#picture")).to_have_attribute("data-frame", frame.id)


def canvas(page):
    """The picture as it is on the screen, RGBA."""
    content = base64.b64decode(page.evaluate("picture.toDataURL()").partition(",")[2])
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3]]


def painted(page):
    """The box of the canvas that the picture covers."""
    return page.evaluate("""() => {
      const { width, height } = picture;
      const [row, column] = [[0, height >> 1, width, 1], [width >> 1, 0, 1, height]].map((line) =>
        picture.getContext("2d").getImageData(...line).data.filter((_, at) => at % 4 === 3));
      const [left, top] = [row.findIndex(Boolean), column.findIndex(Boolean)];
      return [left, top, row.findLastIndex(Boolean) + 1 - left, column.findLastIndex(Boolean) + 1 - top];
    }""")


def fitted(page, frame, point):
    """Where a point of the frame is on the screen, judging by where the whole picture is painted."""
    left, top, width, height = painted(page)
    stage = page.locator("#stage").bounding_box()
    shares = np.divide(point, frame.size)
    return np.array([stage["x"] + left, stage["y"] + top]) + shares * (width, height)


def draw(page, frame, box):
    x, y, width, height = box
    drag(page, fitted(page, frame, (x, y)), fitted(page, frame, (x + width, y + height)))


def boxes(frame, annotator="A"):
    return load_marks(frame).get(annotator, Mark()).boxes


def test_a_box_drawn_zoomed_and_panned_gives_the_true_light_in_every_orientation(
    night_shoot, night, frames, serve, visit
):
    page = visit(serve(night).base_url, "A")
    page.keyboard.press("u")
    assert [shot.orientation for shot in night_shoot.shots] == [1, 6, 3, 8]
    for frame, shot in zip(frames, night_shoot.shots, strict=True):
        shows(page, frame)
        x, y, width, height = shot.card
        pivot = fitted(page, frame, (x + width / 2, y + height / 2))
        corners = np.array([fitted(page, frame, point) for point in ((x, y), (x + width, y + height))])
        # A portrait frame is centred until it fills the stage, so the card is found again by a first box.
        drag(page, *corners)
        page.mouse.move(*pivot)
        for _ in range(2):
            page.mouse.wheel(0, -240)
        expect(page.locator("#picture")).to_have_attribute("data-exact", re.compile(r"\d"))
        before = page.locator(".box.own").bounding_box()
        drag(
            page, (480, 300), (480, 300) + 0.3 * ((480, 300) - np.array([before["x"], before["y"]])), "right"
        )
        card = page.locator(".box.own").bounding_box()
        assert (card["x"], card["y"]) != (before["x"], before["y"])
        assert card["width"] == pytest.approx(4 * np.ptp(corners[:, 0]), rel=0.05)
        page.keyboard.press("Delete")

        corner, side = np.array([card["x"], card["y"]]), card["width"]
        drag(page, corner + 0.5 * side, corner + 0.9 * side)

        expect(page.locator(".patch strong")).to_have_text("Good")
        saved(page)
        assert boxes(frame)[0] == pytest.approx(
            (x + width / 2, y + height / 2, 0.4 * width, 0.4 * height), abs=6
        )
        light = assess(frame).illuminant
        assert angular_error(light, shot.illuminant) < 0.5
        expect(page.locator("#illuminant")).to_have_text("R {:.3f} G {:.3f} B {:.3f}".format(*light))
        page.keyboard.press("Enter")
    expect(page.locator("#progress-text")).to_have_text("4 of 4 done")


def test_the_picture_is_balanced_by_the_mark_and_the_view_changes_no_measurement(
    night_shoot, night, frames, serve, visit
):
    page, frame, (x, y, width, height) = (
        visit(serve(night).base_url, "A"),
        frames[0],
        night_shoot.shots[0].card,
    )
    stage = page.locator("#stage").bounding_box()

    def colour_after(act, share=0.75, reach=5):
        act()
        expect(page.locator("#picture")).to_have_attribute("data-exact", "whole")
        column, row = fitted(page, frame, (x + share * width, y + share * height)) - (stage["x"], stage["y"])
        top, left, side = round(row) - reach, round(column) - reach, 2 * reach + 1
        return canvas(page)[top : top + side, left : left + side, :3].mean((0, 1))

    page.locator("#brighten").fill("-2")
    page.locator("#brighten").blur()
    draw(page, frame, (x, y, width, height))
    saved(page)
    measured = "R {:.3f} G {:.3f} B {:.3f}".format(*assess(frame).illuminant)
    expect(page.locator("#illuminant")).to_have_text(measured)
    mark = load_marks(frame)["A"]
    guessed = colour_after(lambda: page.keyboard.press("g"))
    balanced = colour_after(lambda: page.keyboard.press("g"))
    assert np.ptp(balanced) < 5 < np.ptp(guessed)

    assert colour_after(lambda: page.keyboard.press("b")).mean() > balanced.mean() + 10
    glint = colour_after(lambda: page.keyboard.press("c"), share=0.325, reach=1)
    assert glint[0] > 200 and glint[1] < 60
    expect(page.locator("#illuminant")).to_have_text(measured)
    assert load_marks(frame)["A"].revision == mark.revision


def test_boxes_are_moved_resized_added_deleted_and_undone(night, frames, serve, visit):
    page, frame = visit(serve(night).base_url, "A"), frames[0]
    page.keyboard.press("u")

    def now():
        saved(page)
        return np.array(boxes(frame))

    def pull(start, end):
        drag(page, fitted(page, frame, start), fitted(page, frame, end))

    draw(page, frame, (300, 300, 200, 200))
    pull((400, 400), (700, 500))
    assert now() == pytest.approx(np.array([(600, 400, 200, 200)]), abs=6)
    pull((600, 400), (500, 350))
    assert now() == pytest.approx(np.array([(500, 350, 300, 250)]), abs=8)
    pull((1700, 1000), (1810, 1110))
    both = now()
    assert tuple(both[1, :2] + both[1, 2:]) == frame.size
    page.keyboard.press("Shift+ArrowLeft")
    assert now()[1, 0] < both[1, 0]
    page.keyboard.press("Delete")
    assert np.array_equal(now(), both[:1])

    page.keyboard.press("ArrowRight")
    for key in ("Control+z", "Control+z", "Control+z", "Control+Shift+z"):
        page.keyboard.press(key)
    assert np.array_equal(now(), both)
    shows(page, frame)
    page.reload()
    expect(page.locator(".patch")).to_have_count(2)


def test_the_next_frame_is_at_hand_even_after_a_long_drag(night_shoot, night, frames, serve, visit):
    page, (x, y, width, height) = visit(serve(night).base_url, "A"), night_shoot.shots[0].card
    expect(page.locator(".box.suggested").first).to_be_visible()  # the next picture is asked for before these
    page.keyboard.press("u")
    page.mouse.move(*fitted(page, frames[0], (x, y + height / 2)))
    page.mouse.down()
    for across in range(40, width, 6):
        page.evaluate("delete picture.dataset.frame")
        page.mouse.move(*fitted(page, frames[0], (x + across, y + height)))
        shows(page, frames[0])
    page.mouse.up()

    page.context.set_offline(True)
    page.keyboard.press("ArrowRight")

    shows(page, frames[1])


def test_a_bad_patch_is_explained_and_a_suggestion_counts_only_once_accepted(
    night_shoot, night, frames, serve, visit
):
    page, frame, shot = visit(serve(night).base_url, "A"), frames[0], night_shoot.shots[0]
    expect(page.locator(".box.suggested").first).to_be_visible()
    assert assess(frame).state == "unmarked"

    page.keyboard.press("1")
    saved(page)
    assert angular_error(assess(frame).illuminant, shot.illuminant) < 1

    page.keyboard.press("Delete")
    page.keyboard.press("u")
    x, y, width, height = shot.card
    draw(page, frame, (x + 0.325 * width - 8, y + 0.325 * height - 8, 16, 16))
    expect(page.locator(".patch")).to_contain_text("burnt out, so its colour is lost")
    expect(page.locator(".card").first).to_contain_text("Bad patch")


def test_the_finished_preview_has_the_very_pixels_that_render_writes(
    night_shoot, night, frames, serve, visit
):
    for frame, shot in zip(frames[:2], night_shoot.shots, strict=False):
        save_mark(frame, "A", Mark((shot.card,)))
    save_sliders(frames[0], Sliders(0.5, -20, 30, 10), "A")
    page, frame = visit(f"{serve(night).base_url}/#finish/{frames[1].id}", "A"), frames[1]
    assert load_sliders(frame)[0] is None

    page.keyboard.press("p")
    expect(page.locator("#shadows")).to_have_value("30")
    page.keyboard.press("e")
    track = page.locator("#contrast").bounding_box()
    drag(page, *((track["x"] + share * track["width"], track["y"] + 10) for share in (0.55, -0.1)))
    saved(page)
    assert load_sliders(frame)[0] == Sliders(0.6, -20, 30, -100)
    assert render_night(night.root, jobs=1).labelled == 2  # beside the running server
    target = read_picture(night.file(f"targets/{frame.id}.png"))

    expect(page.locator("#picture")).to_have_attribute("data-exact", "whole")
    left, top, width, height = painted(page)
    whole = canvas(page)[top : top + height, left : left + width, :3]
    assert whole.mean((0, 1)) == pytest.approx(target.mean((0, 1)), abs=2)
    page.keyboard.press("z")
    expect(page.locator("#picture")).to_have_attribute("data-exact", re.compile(r"\d"))
    x, y, width, height = map(int, page.get_attribute("#picture", "data-exact").split(","))
    assert np.array_equal(canvas(page)[..., :3], target[y : y + height, x : x + width])

    histogram = page.inner_html("#histogram")
    page.keyboard.press("b")
    page.wait_for_function("(last) => histogram.innerHTML !== last", arg=histogram)
    expect(page.locator("#picture")).to_have_attribute("data-exact", re.compile(r"\d"))
    toned = read_picture(night.file(f"toned/{frame.id}.png"))[y : y + height, x : x + width]
    assert np.abs(canvas(page)[..., :3] - toned / 257).max() < 1


def test_annotators_mark_blind_and_then_settle(night_shoot, night, frames, serve, visit):
    card = night_shoot.shots[0].card
    page = visit(serve(night).base_url, "B")
    elsewhere = ((column, row, 12, 12) for row in range(40, 1000, 40) for column in range(40, 1700, 40))
    coloured = next(
        box
        for box in elsewhere
        if not (patch := frames[0].measure(box)).problem
        and angular_error(patch.illuminant, night_shoot.shots[0].illuminant) > 4
    )
    save_mark(frames[0], "A", Mark((coloured,)))
    for name in "AB":
        save_mark(frames[1], name, Mark((night_shoot.shots[1].card,)))
    page.reload()
    expect(page.locator(".card").first).to_contain_text("1 other")
    shows(page, frames[0])
    expect(page.locator(".box.own, .box.team")).to_have_count(0)

    draw(page, frames[0], card)
    expect(page.locator("#disputes")).to_have_text("1")
    page.keyboard.press("x")
    expect(page.locator(".box.team")).to_have_text(["A", "B"])
    expect(page.locator(".card:visible")).to_have_count(1)
    page.keyboard.press("2")
    page.keyboard.press("Enter")

    expect(page.locator("#progress-text")).to_have_text("1 of 1 settled")
    assert assess(frames[0]).annotators == ["B"]
    assert angular_error(assess(frames[0]).illuminant, night_shoot.shots[0].illuminant) < 0.5


def test_a_change_made_while_the_server_is_dead_outlives_the_tab(night, frames, command, visit):
    server, address = command("annotate", night)
    page = visit(address, "A")
    page.keyboard.press("u")
    draw(page, frames[0], (100, 100, 100, 100))
    saved(page)
    server.kill()
    server.wait()
    assert len(boxes(frames[0])) == 1

    draw(page, frames[0], (400, 100, 100, 100))
    draw(page, frames[0], (700, 100, 100, 100))
    expect(page.locator("#banner")).to_contain_text("2 changes are kept in this browser")
    expect(page.locator("#status")).to_have_text("Not saved yet")
    again = page.context.new_page()
    page.close()
    command("annotate", night, urlsplit(address).port)
    again.goto(f"{address}#mark/{frames[0].id}")

    expect(again.locator(".patch")).to_have_count(3)
    saved(again)
    assert len(boxes(frames[0])) == 3


def test_a_lost_answer_is_no_conflict_and_the_page_carries_on(night, frames, serve, visit):
    page = visit(serve(night).base_url, "A")
    expect(page.locator(".box.suggested").first).to_be_visible()
    losing = True  # removing the route instead would race with a request that it is handling
    page.route(
        "**/decisions/mark*", lambda route: route.fetch() and route.abort() if losing else route.continue_()
    )

    page.keyboard.press("a")
    expect(page.locator("#banner")).to_be_visible()
    page.keyboard.press(".")
    losing = False

    saved(page)
    expect(page.locator("#banner")).to_be_hidden()
    assert len(night.decisions.history("mark", f"{frames[0].id}/A")) == 2


@pytest.mark.parametrize(("choice", "x"), [("Keep mine", 100), ("Use the other", 900)])
def test_two_tabs_never_overwrite_each_other_silently(night, frames, serve, visit, choice, x):
    page = visit(serve(night).base_url, "A")
    expect(
        page.locator(".box.suggested").first
    ).to_be_visible()  # nothing more is being loaded for this frame
    page.keyboard.press("u")
    save_mark(frames[0], "A", Mark(((900, 100, 100, 100),)))

    draw(page, frames[0], (100, 100, 100, 100))
    expect(page.locator("dialog[open]")).to_contain_text("changed in another tab")
    page.keyboard.press("Enter")
    assert boxes(frames[0]) == ((900, 100, 100, 100),)
    page.get_by_text(choice).click()

    saved(page)
    assert boxes(frames[0]) == (pytest.approx((x, 100, 100, 100), abs=4),)
    assert page.locator(".box.own").bounding_box()["x"] == pytest.approx(
        fitted(page, frames[0], (x, 0))[0], abs=3
    )


def regain_focus(page, path):
    """As a press in a background window does: the page asks what stands, and is told during the drag."""
    with page.expect_response(lambda response: urlsplit(response.url).path.endswith(path)) as answer:
        page.evaluate("dispatchEvent(new Event('focus'))")
    answer.value.finished()
    page.evaluate("fetch('/api/dataset').then(() => {})")


def test_a_box_is_not_lost_to_news_that_comes_during_its_drag(night, frames, serve, visit):
    page, frame = visit(serve(night).base_url, "A"), frames[0]
    page.keyboard.press("u")
    page.mouse.move(*fitted(page, frame, (100, 100)))
    page.mouse.down()
    page.mouse.move(*fitted(page, frame, (200, 200)))
    save_mark(frame, "A", Mark(((900, 100, 100, 100),)))

    regain_focus(page, frame.id)
    page.mouse.up()
    page.get_by_text("Keep mine").click()

    saved(page)
    assert boxes(frame) == (pytest.approx((100, 100, 100, 100), abs=4),)


def test_sliders_are_not_overwritten_by_a_drag_that_began_before_them(night, frames, serve, visit):
    page, frame = visit(f"{serve(night).base_url}/#finish/{frames[0].id}", "A"), frames[0]
    track = page.locator("#contrast").bounding_box()
    page.mouse.move(track["x"] + 0.1 * track["width"], track["y"] + 10)
    page.mouse.down()
    save_sliders(frame, Sliders(exposure=2), "B")

    regain_focus(page, f"{frame.id}/finishing")
    page.mouse.up()
    expect(page.locator("dialog[open]")).to_contain_text("was changed by B")
    page.get_by_text("Use the other").click()

    expect(page.locator("#exposure")).to_have_value("2")
    assert load_sliders(frame)[0] == Sliders(exposure=2)


def test_changes_that_two_tabs_both_hold_are_saved_once_without_a_question(night, frames, serve, visit):
    page = visit(serve(night).base_url, "A")
    page.route("**/decisions/mark*", lambda route: route.abort())
    for key in "a..":
        page.keyboard.press(key)
    again = page.context.new_page()
    again.goto(page.url)
    saved(again)

    page.unroute_all(behavior="wait")

    saved(page)
    assert len(night.decisions.history("mark", f"{frames[0].id}/A")) == 3


def test_the_next_frame_to_do_is_at_hand_when_it_is_no_neighbour(night, frames, serve, visit):
    for frame in frames[1:3]:
        save_mark(frame, "A", Mark(skip="Mixed light."))
    page = visit(serve(night).base_url, "A")
    expect(page.locator(".box.suggested").first).to_be_visible()

    page.context.set_offline(True)
    page.keyboard.press("Enter")

    shows(page, frames[3])


def test_names_and_reasons_stay_text(night, frames, serve, visit, tmp_path):
    name, file, reason = "<b>Zoë</b>/#?", "<img src=x>&amp;.dng", '=1+1, "<i>neon</i>"'
    night.write_rows("captures", [frames[0].row | {"raw_source": file}, *(frame.row for frame in frames[1:])])
    page = visit(serve(night).base_url, name)

    page.keyboard.press("s")
    page.fill("#skip-note", reason)
    page.keyboard.press("Enter")
    shows(page, frames[1])
    page.keyboard.press("s")
    page.keyboard.press("1")
    shows(page, frames[2])
    page.locator(".card").first.click()

    for selector, text in (("#annotator", name), ("#frame-name", file), ("#skip-reason", reason)):
        expect(page.locator(selector)).to_have_text(text)
    saved(page)
    export_marks(night.root, tmp_path / "marks.csv")
    rows = list(csv.DictReader((tmp_path / "marks.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["annotator"], row["skip"]) for row in rows] == [(name, f"'{reason}"), (name, "Mixed light.")]


def test_a_damaged_frame_says_so_and_the_others_still_open(night, frames, serve, visit):
    frames[1].preview_path("small.npy").write_bytes(b"")
    page = visit(serve(night).base_url, "A", device_scale_factor=2)

    page.keyboard.press("ArrowRight")
    expect(page.locator("#problem")).to_contain_text("Run night ingest again")
    page.keyboard.press("ArrowRight")

    shows(page, frames[2])
    expect(page.locator("#problem")).to_be_hidden()
