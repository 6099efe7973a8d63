"""The guards, and what the routes do with good and bad requests."""

import gc
import shutil
import socket
import sys

import cv2
import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools import build_crops
from ispw_tools.cli import main
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.isp.orientation import upright
from ispw_tools.isp.sliders import Sliders, finish
from ispw_tools.night.development import Development
from ispw_tools.night.frames import Frame
from ispw_tools.night.marks import Mark, save_mark
from ispw_tools.simulate.scenes import dead_leaves
from ispw_tools.web import darkroom
from ispw_tools.web.applier import Applier
from ispw_tools.web.crop_index import CropIndex, CropQuery
from ispw_tools.web.crop_pictures import difference
from ispw_tools.web.guard import MOST_REQUEST_BYTES, Access


def marking(frame, value, author="A"):
    return {"author": author, "values": {f"{frame.id}/A": value}, "based_on": {}}


def test_foreign_hosts_and_origins_are_refused(night, frames, serve):
    client = serve(night)
    port, change = client.base_url.port, marking(frames[0], {"skip": "x"})
    foreign = [{"Host": host} for host in ("example.test", f"localhost.example.test:{port}", "192.0.2.1")]
    foreign += [{"Origin": origin} for origin in ("http://example.test", "null", "http://127.0.0.1:1")]
    foreign += [{"Sec-Fetch-Site": site, "Sec-Fetch-Mode": "no-cors"} for site in ("cross-site", "same-site")]

    for headers in foreign:
        assert client.get("/", headers=headers).status_code == 403
        assert client.post("/api/decisions/mark", json=change, headers=headers).status_code == 403
    assert client.post("/api/decisions/mark", json=change, headers={"X-Dataset": "other"}).status_code == 503

    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert [client.get(path, headers=link).status_code for path in ("/", "/api/frames")] == [200, 403]

    assert not night.decisions.values("mark")
    own = client.get("/", headers={"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"})
    assert own.status_code == 200
    assert "default-src 'self'" in own.headers["Content-Security-Policy"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
def test_loopback_needs_no_token(host):
    assert Access.for_host(host).token is None


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "lab.example.test"])
def test_any_other_host_gets_a_token_of_its_own(host):
    assert len(Access.for_host(host).token) >= 32
    assert Access.for_host(host).token != Access.for_host(host).token


@given(st.text("ab1.:@[]-", min_size=1, max_size=6), st.sampled_from(["localhost", "127.0.0.1", "[::1]"]))
def test_no_longer_name_passes_for_loopback(more, name):
    assert Access().knows(f"{name}:8765")
    assert not Access().knows(f"{more}{name}:8765")
    assert not Access().knows(f"{name}{more}:8765")


def test_with_a_token_only_its_link_gets_in(night, frames, serve, visit):
    access = Access.for_host("0.0.0.0")
    client = serve(night, access)  # on loopback all the same

    for path in ("/", "/?token=wrong", "/?token=é", "/api/frames", f"/api/frames/{frames[0].id}/thumbnail"):
        assert client.get(path).status_code == 401
    page = visit(f"{client.base_url}/?token={access.token}", "A")

    assert access.token not in page.url
    client.get(f"/?token={access.token}")
    assert client.get("/", headers={"Host": "192.0.2.1:8765"}).status_code == 200
    assert client.get("/", headers={"Host": "example.test"}).status_code == 403


def test_no_other_file_is_served(night, crops, serve, tmp_path):
    client = serve(night)
    for path in (
        "decisions.sqlite",
        "__init__.py",
        "..%2Fpyproject.toml",
        "docs",
        "api/frames/..%2F/thumbnail",
    ):
        assert client.get(f"/{path}").status_code in (400, 404)

    row = next(row for row in crops.rows("crops") if row["kept"])
    shutil.copy(crops.file(row["target_path"]), tmp_path / "outside.png")
    crops.write_rows("crops", [row | {"target_path": "../outside.png"}])
    answer = serve(crops).get("/api/crops/picture", params={"crop": row["crop_id"], "part": "target"})
    assert "points outside" in answer.text


def test_bad_and_large_requests_get_a_reason_and_store_nothing(night, frames, serve):
    client, frame = serve(night), frames[0]
    sliders = {"author": "A", "based_on": {}, "values": {frame.id: {"exposure": 9}}}
    for path, body in [
        ("decisions/mark", marking(frame, {"boxes": [[1790, 0, 20, 20]]})),
        ("decisions/mark", marking(frame, {"boxes": [[0, 0, 20.5, 20]]})),
        ("decisions/mark", marking(frame, {"boxes": [[0, 0, 20, 20]] * 51})),
        ("decisions/mark", marking(frame, {"skip": "x" * 201})),
        ("decisions/mark", marking(frame, {"skip": "x"}, author="B")),
        ("decisions/sliders", sliders),
        ("decisions/settlement", sliders | {"values": {frame.id: "nobody"}}),
        (f"frames/{frame.id}/picture", {"light": [0, 1, 1]}),
        (f"frames/{frame.id}/picture", {"window": [-1, 0, 5, 5]}),
        ("frames/unknown/picture", {}),
    ]:
        answer = client.post(f"/api/{path}", json=body)
        assert (answer.status_code, answer.text.endswith(".")) == (400, True), body
    as_json = {"Content-Type": "application/json"}
    for content in (b"{", b'{"brighten_ev": NaN}', b'{"sliders": {"exposure": NaN}}'):
        assert (
            client.post(f"/api/frames/{frame.id}/picture", content=content, headers=as_json).status_code
            == 400
        )
    for content in (b" " * (MOST_REQUEST_BYTES + 1), iter([b"{}"])):
        assert client.post("/api/decisions/mark", content=content).status_code == 413
    assert not any(night.decisions.latest(kind) for kind in ("mark", "sliders", "settlement"))


def test_anothers_boxes_are_sent_only_for_a_dispute(night_shoot, night, frames, serve):
    client, frame = serve(night), frames[0]
    save_mark(frame, "A", Mark((night_shoot.shots[0].card,)))

    def team(everyone):
        return list(client.get(f"/api/frames/{frame.id}?annotator=B&everyone={everyone}").json()["team"])

    assert team(True) == []
    save_mark(frame, "B", Mark(skip="Mixed light."))
    assert (team(False), team(True)) == (["B"], ["A", "B"])


def test_only_a_few_frames_keep_their_pixels(night, frames, serve, monkeypatch):
    monkeypatch.setattr(darkroom, "FRAMES_EACH", 2)
    client = serve(night)

    for frame in frames:
        client.get(f"/api/frames/{frame.id}/suggestions").raise_for_status()

    own = [each for each in gc.get_objects() if type(each) is Frame and each.dataset.root == night.root]
    assert {frame.id for frame in own if "planes_dn" in vars(frame)} == {frame.id for frame in frames[2:]}


def test_a_held_window_is_shown_in_each_new_light(night, frames):
    frame, window = frames[1], (101, 203, 300, 200)
    easel = darkroom.Darkroom(night).easel(frame.id)

    for light in ((1.2, 1, 0.3), (0.6, 1, 0.7)):
        development = Development(frame, light)
        assert np.array_equal(
            easel.plain(light, window, 300, 1), development.plain(frame.camera_rgb(window), 1)
        )
        target = finish(development.toned(window), Sliders(1))
        for exact in (True, False):
            assert np.array_equal(easel.finished(light, window, 300, Sliders(1), exact), target)


def test_wrong_calls_exit_with_2(night, crops, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in [
            (["annotate", crops.root], "needs a night one"),
            (["review", night.root], "needs a crops one"),
            (["annotate", night.root, "--port", taken.getsockname()[1]], "Choose another --port"),
        ]:
            with pytest.raises(SystemExit) as stop:
                main([*map(str, arguments), "--no-open"])
            assert stop.value.code == 2
            assert words in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="there, terminate() kills")
def test_a_last_review_is_applied_on_stopping_and_survives_rebuilding(crops, command):
    server, address = command("review", crops)
    crop = next(row["crop_id"] for row in crops.rows("crops") if row["kept"])
    change = {"values": {crop: False}, "based_on": {}}
    httpx.post(f"{address}api/decisions/review", json=change, trust_env=False, timeout=60).raise_for_status()

    server.terminate()

    def reviewed():
        return [row["crop_id"] for row in crops.rows("crops") if row["reason"] == "reviewed"]

    assert (server.wait(), reviewed()) == (0, [crop])
    sources = crops.info["sources"]
    build_crops(
        sources["raw"],
        sources["dslr"],
        crops.root,
        align="flow",
        size=128,
        stride=128,
        jobs=1,
        progress=False,
    )
    assert reviewed() == [crop]


def test_crops_are_filtered_and_sorted_as_the_reviews_stand(crops):
    row = next(row for row in crops.rows("crops") if row["kept"]) | {"changed_share": 0}
    measures = [(0.9, 0.1), (0.55, 0.1), (0.9, 1.5), (0.45, 0.1), (0.1, 0.1), (None, None)]
    crops.update(settings={"limits": {"min_ncc": 0.5, "max_misalignment": 2}})
    crops.write_rows(
        "crops",
        (
            row | {"crop_id": f"c{n}", "ncc": ncc, "misalignment_px": px, "split": ("train", "val")[n % 2]}
            for n, (ncc, px) in enumerate(measures)
        ),
    )
    index = CropIndex(crops)

    def order(**query):
        return index.order(CropQuery(**query)).tolist()

    assert order()[:3] == [1, 2, 0]
    assert order(state="rejected") == [3, 4]
    assert order(state="all", sort="ncc", descending=True) == [0, 2, 1, 3, 4, 5]
    assert order(state="all", sort="ncc", split="val", ranges={"ncc": (None, 0.6)}) == [3, 1]
    assert order(capture="another") == []
    crops.decisions.record("review", {row["capture_id"]: False, "c4": True})
    assert order() == [4]
    assert order(state="all", reason="reviewed", sort="capture") == [0, 1, 2, 3, 5]


def test_the_crops_are_loaded_again_after_anothers_write_but_not_after_a_review(crops):
    applier, first = Applier(crops), next(row for row in crops.rows("crops") if row["kept"])
    index = applier.index()
    crops.decisions.record("review", {first["crop_id"]: False})
    with applier:
        pass
    assert sum(row["kept"] for row in crops.rows("crops")) == index.summary()["kept"]
    assert applier.index() is index
    for rows in ([first], []):
        crops.write_rows("crops", rows)
        assert applier.index().order(CropQuery(state="all")).tolist() == [0] * len(rows)


def test_a_crop_without_files_looks_as_it_would_be_written(crops, serve):
    captures = {row["capture_id"]: row for row in crops.rows("captures")}
    row = next(
        row for row in crops.rows("crops") if row["kept"] and captures[row["capture_id"]]["orientation"] == 6
    )
    crops.write_rows("crops", [row | dict.fromkeys(("raw_path", "target_path", "mask_path"))])
    client = serve(crops)

    def picture(part, **more):
        answer = client.get("/api/crops/picture", params={"crop": row["crop_id"], "part": part, **more})
        return cv2.imdecode(np.frombuffer(answer.content, np.uint8), cv2.IMREAD_COLOR_RGB)

    assert np.array_equal(picture("target"), upright(read_picture(crops.file(row["target_path"])), 6))
    assert (
        picture("target", exposure=0).mean() < picture("target").mean() < picture("target", exposure=2).mean()
    )
    frame, (shown,) = picture("frame"), client.post("/api/crops/rows", json=[0]).json()["rows"]
    x, y, width, height = np.rint(np.multiply(shown["place"], frame.shape[1::-1] * 2)).astype(int)
    there, raw = (
        cv2.resize(p, (8, 8), interpolation=cv2.INTER_AREA)
        for p in (frame[y:, x:][:height, :width], picture("raw"))
    )
    assert np.corrcoef(there.ravel(), raw.ravel())[0, 1] > 0.9


def test_the_difference_shows_a_shift_and_not_a_tone_curve():
    scene = dead_leaves((160, 160), np.random.default_rng(0))
    toned = (255 * (scene / 255) ** 0.8).astype(np.uint8)

    assert difference(np.roll(toned, 2, axis=1), scene).mean() > 5 * difference(toned, scene).mean()
