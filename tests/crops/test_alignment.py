import cv2
import numpy as np
import pytest
from scipy.stats import spearmanr
from skimage.data import stereo_motorcycle

from ispw_tools import build_crops, open_dataset
from ispw_tools.align.geometry import pixel_grid, size_of
from ispw_tools.align.smoothing import smooth_flow
from ispw_tools.camera.photo import read_photo
from ispw_tools.camera.raw import read_raw
from ispw_tools.crops.aligning import align_photo, raw_reference
from ispw_tools.crops.cutting import Cutter
from ispw_tools.crops.settings import CropSettings
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.isp.colour import srgb_decode
from ispw_tools.simulate.files import write_dng, write_jpeg
from ispw_tools.simulate.rig import mosaic_of, write_rig_shoot
from ispw_tools.simulate.scenes import dead_leaves
from ispw_tools.simulate.scoring import score_crops, visible_shift_px
from tests.crops.conftest import build


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return write_rig_shoot(tmp_path_factory.mktemp("awkward"), captures=4, scale=0.3, seed=11, awkward=True)


def write_raw(path, rgb, **options):
    mosaic = mosaic_of(srgb_decode(rgb) * [0.5, 1, 0.625], "RGGB") * 800 + 64
    write_dng(
        path,
        np.rint(mosaic + np.random.default_rng(0).normal(0, 1.5, mosaic.shape)).astype(np.uint16),
        **options,
    )


@pytest.mark.parametrize(
    ("options", "limit_px"), [({}, 0.4), ({"align": "flow"}, 0.25), ({"phone_srgb": True}, 0.45)], ids=str
)
def test_crops_match_the_true_geometry(awkward, tmp_path, options, limit_px):
    _, captures, crops = build(awkward.raw_dir.parent, tmp_path, size=160, stride=160, **options)
    scores = score_crops(awkward, tmp_path)
    assert (scores.pairing_faults, scores.raw_faults, scores.bad) == (0, 0, 0)
    assert scores.mean_px < limit_px
    assert spearmanr(scores.stated_px, scores.error_px)[0] > 0.4
    assert {row["reference"] for row in captures} == {"phone_srgb" if "phone_srgb" in options else "raw"}
    for capture in captures:  # the dim one too
        assert np.mean([row["kept"] for row in crops if row["capture_id"] == capture["capture_id"]]) > 0.7
    assert all(bool(row["mask_path"]) == ("align" in options) for row in crops if row["kept"])


@pytest.mark.parametrize("align", ["homography", "flow"])
def test_a_sample_follows_from_its_sources_and_row(shoot, tmp_path, align):
    _, captures, crops = build(shoot.raw_dir.parent, tmp_path, align=align, whole=True)
    dataset = open_dataset(tmp_path)
    for row in [next(row for row in reversed(crops) if row["kept"]), dataset.rows("wholes")[-1]]:
        pictures = Cutter(dataset, captures[-1]).pictures(row)
        assert pictures.keys() == {"raw", "target"} | ({"mask"} if row["mask_path"] else set())
        for name, picture in pictures.items():
            assert np.array_equal(picture, read_picture(dataset.file(row[f"{name}_path"])))


def test_flow_follows_the_parallax_of_a_real_stereo_pair(tmp_path):
    left, right = (
        cv2.resize(view, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for view in stereo_motorcycle()[:2]
    )
    write_raw(tmp_path / "phone" / "a.dng", left)
    write_jpeg(tmp_path / "dslr" / "a.jpg", right)
    _, _, crops = build(tmp_path, tmp_path / "ds", align="flow", size=320, stride=160)
    kept = [row for row in crops if row["kept"]]
    assert len(kept) > 0.7 * len(crops) > 15
    for row in kept:
        target, mask = (read_picture(tmp_path / "ds" / row[name]) for name in ("target_path", "mask_path"))
        assert visible_shift_px(left[row["y"] :, row["x"] :][:320, :320], target, mask > 0) < 1


def test_another_scene_is_rejected_and_masked_unless_the_papers_filter_is_asked_for(tmp_path):
    scene = dead_leaves((768, 576), np.random.default_rng(1))
    write_jpeg(tmp_path / "dslr" / "a.jpg", scene)
    scene[200:400, 200:480] = (
        dead_leaves((280, 200), np.random.default_rng(2)) // 4 + scene[200:400, 200:480].mean() * 0.75
    )
    write_raw(tmp_path / "phone" / "a.dng", scene)
    crops = {(row["x"], row["y"]): row for row in build(tmp_path, tmp_path / "ds", align="flow")[2]}
    assert crops[288, 288]["reason"] == "other_scene"
    assert crops[288, 288]["target_path"] is None
    assert read_picture(tmp_path / "ds" / crops[96, 96]["mask_path"]).mean() > 250
    assert read_picture(tmp_path / "ds" / crops[288, 384]["mask_path"])[:12].mean() < 30
    paper = build(tmp_path, tmp_path / "ds", align="flow", max_misalignment=np.inf, max_changed=1)[2]
    assert all(row["kept"] == (row["ncc"] >= 0.5) for row in paper)


def test_a_small_16_bit_photo_gives_crops_and_a_note(tmp_path):
    scene = dead_leaves((768, 576), np.random.default_rng(1), smallest_px=6)
    write_raw(tmp_path / "phone" / "a.dng", scene)
    write_png(
        tmp_path / "dslr" / "a.png",
        cv2.resize(scene * np.uint16(257), (384, 288), interpolation=cv2.INTER_AREA),
    )
    summary, (capture,), crops = build(tmp_path, tmp_path / "ds")
    assert capture["scale"] == pytest.approx(0.5, abs=0.01)
    assert "fewer pixels" in str(summary)
    row = next(row for row in crops if row["kept"])
    target = read_picture(tmp_path / "ds" / row["target_path"])
    assert cv2.PSNR(target, scene[row["y"] :, row["x"] :][:96, :96]) > 27


def test_the_real_pairs(real_data, tmp_path):
    summary = build_crops(real_data / "real-pairs" / "raw", real_data / "real-pairs" / "dslr", tmp_path)
    dataset = open_dataset(tmp_path)
    captures = dataset.rows("captures")
    assert [row["target_source"] for row in captures] == [f"shot_{letter}.jpg" for letter in "cdab"]
    assert {row["capture_id"] for row in dataset.rows("crops") if row["kept"]} == {
        row["capture_id"] for row in captures
    }
    assert summary.kept["train"] > summary.kept["val"] + summary.kept["test"]


def test_results_do_not_depend_on_where_arrays_lie_in_memory(shoot):
    capture, results, clutter = shoot.captures[0], [], []
    raw, photo = read_raw(capture.raw), read_photo(capture.photos[0])
    positions = capture.geometry.positions()[::40, ::40].reshape(-1, 2)
    homography = cv2.findHomography(pixel_grid(size_of(raw.mosaic_dn))[::40, ::40].reshape(-1, 2), positions)[
        0
    ]
    for sizes in np.random.default_rng(0).integers(100, 90_000, (6, 30)):
        clutter += [np.ones(size, np.uint8) for size in sizes]
        rows, warp = align_photo(raw_reference(raw), photo, homography, CropSettings(size=96, stride=96))
        results.append((rows, warp.flow_xy.tobytes()))
    assert results == results[:1] * 6


def test_aliasing_does_not_lock_in_a_slide_along_a_line():
    flow_xy, (xx, xy, yy, pull) = np.zeros((64, 64, 2), np.float32), np.zeros((4, 64, 64), np.float32)
    xx[:], yy[:] = 1000, 1000
    yy[22:42, 22:42] = 5  # upright lines, whose steps look a little like texture along them
    flow_xy[24:40, 24:40] = (2, 7)
    u, v = cv2.split(smooth_flow(flow_xy, [xx, xy, yy, pull, pull]).flow_xy[28:36, 28:36])
    assert u.mean() == pytest.approx(2, abs=0.1)
    assert abs(v.mean()) < 1
