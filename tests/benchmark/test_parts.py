import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ispw_tools.benchmark.baseline import classical_render, exposure_gain
from ispw_tools.benchmark.compare import benchmark_dataset
from ispw_tools.benchmark.entries import named
from ispw_tools.benchmark.illuminants import read_illuminants
from ispw_tools.benchmark.intervals import estimate
from ispw_tools.benchmark.predictions import find_predictions, prediction_names, read_rgb
from ispw_tools.benchmark.protocols import align_with_raw
from ispw_tools.benchmark.samples import Sample
from ispw_tools.benchmark.tables import as_latex, as_markdown, as_text
from ispw_tools.errors import SourceError, UsageError
from tests.benchmark.conftest import scene


def test_intervals_hold_the_truth_when_crops_of_a_capture_are_alike():
    rng = np.random.default_rng(0)
    captures = np.repeat(np.arange(20), rng.integers(5, 30, 20))
    trials = [rng.normal(25, 2, 20)[captures] + rng.normal(0, 0.5, len(captures)) for _ in range(300)]

    found = [estimate(scores, captures) for scores in trials]

    assert 0.92 <= np.mean([one.low < 25 < one.high for one in found]) <= 0.98


@given(st.lists(st.floats(0, 60), min_size=2, max_size=12), st.integers(2, 5))
def test_more_copies_of_a_crop_do_not_narrow_the_interval(scores, copies):
    captures = np.arange(len(scores))
    once, repeated = estimate(scores, captures), estimate(np.repeat(scores, copies), captures.repeat(copies))
    assert (repeated.low, repeated.mean, repeated.high) == pytest.approx((once.low, once.mean, once.high))


def test_classical_render_of_a_flat_colour():
    planes = np.float32([0.05, 0.2, 0.2, 0.3])[:, None, None] * np.ones((4, 4, 6), np.float32)
    swap_red_and_blue = np.eye(3)[::-1]
    levels = {"black_dn": [0] * 4, "white_dn": 1023}
    camera = levels | {"neutral": (0.5, 1, 0.75), "srgb_from_camera": swap_red_and_blue, "brightness": 0.09}

    picture = classical_render(Sample("a", "crops", {}, camera, None, None, None), planes)

    assert picture.shape == (8, 12, 3)
    assert picture == pytest.approx(np.broadcast_to([0.9063, 0.6652, 0.4845], (8, 12, 3)), abs=1e-3)
    unknown = Sample("a", "crops", {}, levels, None, None, None)
    assert classical_render(unknown, planes) == pytest.approx(0.4845, abs=1e-3)


def test_exposure_lifts_a_dark_scene_without_burning_it():
    assert [exposure_gain(level) for level in (0.4, 0.12, 0.06, 0.02)] == pytest.approx([1, 1.5, 2, 3])
    assert exposure_gain(0.005, night=True) == pytest.approx(8)


def test_the_stored_mask_limits_the_aligned_pixels():
    target, trusted = scene(0), np.ones((176, 176), bool)
    trusted[:, :60] = False
    valid = align_with_raw(target[None, ::2, ::2, 1] ** 2.0, target, trusted)[1]
    assert not valid[:, :58].any()
    assert valid[4:-4, 62:-4].all()


def test_recurring_stems_take_their_folders(tmp_path):
    assert prediction_names(["a/1.jpg", "b/2.x.jpg"]) == ["1", "2.x"]
    names = prediction_names(["all/a/srgb/0.jpg", "all/b/srgb/0.jpg"])
    assert names == ["a/0", "b/0"]
    (tmp_path / "b").mkdir()
    (tmp_path / "b/0.webp").touch()
    found, faults = find_predictions(tmp_path, names)
    assert found == {"b/0": tmp_path / "b/0.webp"}
    assert len(faults) == 1


@pytest.mark.parametrize("value", [200, np.nan])
def test_floats_on_another_scale_are_refused(tmp_path, value):
    cv2.imwrite(str(tmp_path / "a.tif"), np.full((4, 4, 3), value, np.float32))
    with pytest.raises(SourceError, match="floats from 0 to 1"):
        read_rgb(tmp_path / "a.tif")


def test_entries_are_named_by_what_tells_them_apart(tmp_path):
    (tmp_path / "lr=3").mkdir()
    paths = [tmp_path / "a/out", tmp_path / "b/out", tmp_path / "lr=3", "Ours=somewhere"]
    assert [name for name, _ in named(paths)] == ["a/out", "b/out", "lr=3", "Ours"]


def test_illuminants_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "gt.csv").write_text("B;G;R;Image\r\n0,1;0,5;0,4;PNG\\01.2.PNG\r\n;;;none\r\n", "utf-8-sig")
    assert read_illuminants(tmp_path / "gt.csv") == {"01.2": (0.8, 1, 0.2)}


@pytest.mark.parametrize("rows", ["a,1,0,1", "a,1,nan,1", "a,1,1,", "a,-1,1,1", "a,1,1,1\na,2,1,1", ""])
def test_bad_illuminants_are_refused(tmp_path, rows):
    (tmp_path / "gt.csv").write_text(f"image,r,g,b\n{rows}")
    with pytest.raises(UsageError, match=r"gt\.csv"):
        read_illuminants(tmp_path / "gt.csv")


@pytest.mark.usefixtures("in_process")
def test_tables_and_page(shoot, tmp_path):
    name = r"<b>a_b|50% & \x"
    results = benchmark_dataset(
        shoot / "ds", predictions={name: shoot / "noisy"}, baseline=True, published="nr2r", out=tmp_path
    )
    score = results.entries[1].scores["psnr_aligned"]
    text, markdown, latex = as_text(results), as_markdown(results), as_latex(results)
    page = (tmp_path / "index.html").read_text("utf-8")

    for form in (text, markdown, latex, page):
        measured, published = form.split("Published: NR2R")
        assert f"[{score.low:.2f}, {score.high:.2f}]" in measured
        assert "Protocol ispw" in measured
        assert "HERN" not in measured and "19.57" in published and "baseline" not in published
    assert r"| \<b\>a\_b\|50% \& \\x |" in markdown
    assert f"**{score.mean:.2f}**" in markdown
    assert r"\textless{}b\textgreater{}a\_b\textbar{}50\% \& \textbackslash{}x &" in latex
    assert latex.isascii()
    assert max(map(len, as_text(results, 80).splitlines())) <= 80
    assert as_text(results, 80).count("[") == as_text(results, 200).count("[") == 18
    assert name not in page and "&lt;b&gt;a_b" in page
    scores = results.per_sample.to_pandas().query("entry == @name")
    assert (
        re.search(r'class="case">\s*<figcaption><b>(\w+)', page)[1]
        == scores.name[scores.psnr_aligned.idxmin()]
    )
