import io
import json
import re
import shutil
from unittest.mock import Mock

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image, ImageCms

from ispw_tools.align.features import shrink
from ispw_tools.camera.photo import read_photo
from ispw_tools.cli import main
from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.folder import open_dataset, writing
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import DatasetError, UsageError
from ispw_tools.isp.colour import srgb_decode, srgb_encode
from ispw_tools.isp.sliders import Sliders, finish
from ispw_tools.metrics import angular_error
from ispw_tools.night import frames as frames_module
from ispw_tools.night.development import Development
from ispw_tools.night.frames import load_frames
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks import Mark, save_mark, save_sliders
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.files import write_dng
from ispw_tools.simulate.night import write_night_shoot

GREYS = [(680, 910), (792, 908), (903, 906), (1014, 904)]  # on the chart, the lightest first


def frames_of(root):
    return list(load_frames(open_dataset(root)).values())


def labels_of(root):
    return open_dataset(root).rows("labels")


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["night", *map(str, arguments)])
    return stop.value.code


def write_onnx(path, operator, constant):
    """A network of one operator, with a constant as its second input."""
    make, tensor = onnx.helper, onnx.TensorProto.FLOAT
    ends = [[make.make_tensor_value_info(name, tensor, [1, f"{name}c", "h", "w"])] for name in "xy"]
    weights = [onnx.numpy_helper.from_array(np.asarray(constant, np.float32), "k")]
    graph = make.make_graph([make.make_node(operator, ["x", "k"], ["y"])], "test", *ends, weights)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 18)]), path)
    return path


def test_the_commands_label_a_shoot_despite_a_damaged_file(shoot, tmp_path, capsys):
    raw, root = shutil.copytree(shoot.raw_dir, tmp_path / "raw"), tmp_path / "night"
    (raw / "cut.dng").write_bytes(shoot.shots[0].path.read_bytes()[:9000])
    assert run("ingest", raw, "-o", root, "--denoiser", "none", "--jobs", 1) == 1
    assert "cut.dng" in capsys.readouterr().err
    assert run("import-marks", root, shoot.marks, "--jobs", 1) == 0
    assert run("render", root, "--jobs", 1) == 0
    assert run("import-marks", root, tmp_path / "absent.csv") == 2
    assert [label["raw_source"] for label in labels_of(root)] == [shot.path.name for shot in shoot.shots]
    assert sorted(label["split"] for label in labels_of(root)) == ["test", "train", "train", "train"]
    page = (root / "report.html").read_text("utf-8")
    assert page.count("<img") == 4 * 5 and "cut.dng" in page and "Balance of the splits" in page


def test_pictures_are_upright_with_a_neutral_card_and_white_lamps(root, shoot):
    import_marks(root, shoot.marks)
    render_night(root)
    for label, shot, frame in zip(labels_of(root), shoot.shots, frames_of(root), strict=True):
        toned, target = (read_picture(root / label[column]) for column in ("toned_path", "target_path"))
        assert (toned.dtype, target.dtype, target.shape[1::-1]) == (np.uint16, np.uint8, frame.size)
        x, y, width, height = shot.card
        assert np.ptp(target[y : y + height, x : x + width].mean(axis=(0, 1))) < 1
        lamps = (frame.camera_rgb((0, 0, *frame.size)) >= np.array(label["illuminant"]).clip(max=0.999)).all(
            axis=2
        )
        assert lamps.sum() > 20 and (target[lamps] >= 253).all()
        rims = cv2.dilate(lamps.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        assert np.ptp(target[rims], axis=1).mean() < 2
    with Image.open(root / label["toned_path"]) as image:
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(image.info["icc_profile"]))


def test_only_what_changed_is_made_again(root, shoot):
    import_marks(root, shoot.marks)
    assert len(render_night(root).made) == 4
    assert render_night(root).made == [] and ingest_night(shoot.raw_dir, root).made == 0
    first, second, third, _ = frames_of(root)
    before = labels_of(root)
    x, y, width, height = shoot.shots[0].card
    save_mark(first, "imported", Mark(((x, y, width, height - 8),)))
    save_sliders(second, Sliders(exposure=1), "ada")
    save_mark(third, "imported", Mark())
    done = render_night(root)
    assert (done.made, list(done.unlabelled)) == ([first.name, second.name], [third.name])
    after = labels_of(root)
    assert (after[1]["target_by"], after[1]["exposure"]) == ("sliders", 1)
    assert after[1]["toned_sha256"] == before[1]["toned_sha256"] and after[2] == before[3]
    assert not (root / before[2]["target_path"]).exists()


def test_deleted_or_damaged_pictures_come_back_identical(root, shoot):
    import_marks(root, shoot.marks)
    render_night(root)
    labels, pictures = labels_of(root), {path: path.read_bytes() for path in root.glob("*/*.png")}
    for folder in ("denoised", "toned", "previews", "cache"):
        shutil.rmtree(root / folder)
    (root / labels[0]["target_path"]).write_bytes(b"cut")
    assert not render_night(root).problems
    assert labels_of(root) == labels
    assert {path: path.read_bytes() for path in root.glob("*/*.png")} == pictures


def test_a_copied_dataset_is_read_through_once_and_keeps_its_manifests(root, shoot, monkeypatch):
    import_marks(root, shoot.marks)
    render_night(root)
    copy = shutil.copytree(root, root.parent / "copy", copy_function=shutil.copyfile)
    written_ns = (copy / "manifests/frames.parquet").stat().st_mtime_ns
    assert render_night(copy).made == []
    monkeypatch.setattr("ispw_tools.night.receipts.file_checksum", Mock(side_effect=AssertionError))
    assert render_night(copy).made == []
    assert (copy / "manifests/frames.parquet").stat().st_mtime_ns == written_ns


def test_a_large_sets_report_links_to_its_pictures(root, monkeypatch):
    monkeypatch.setattr("ispw_tools.night.report._MOST_EMBEDDED", 3)
    sources = re.findall(r'<img alt="" src="(.*?)"', render_night(root).report.read_text("utf-8"))
    assert len(sources) == 4 * 2 and all((root / source).is_file() for source in sources)


def test_unmarked_frames_are_listed_in_one_line(root, shoot, capsys):
    assert run("render", root) == 0
    names = ", ".join(shot.path.name for shot in shoot.shots)
    assert f"No label: {names}: No white patch is marked." in capsys.readouterr().err
    assert run("render", root, "--no-auto-illuminant", "--illuminant-model", "run") == 2
    assert "Give one" in capsys.readouterr().err


def test_a_lit_wall_under_a_black_sky_is_not_burnt_in_the_preview(tmp_path, in_process):
    mosaic_dn = np.random.default_rng(0).normal(64.3, 0.5, (96, 128))
    mosaic_dn[64:] += 60
    write_dng(tmp_path / "raw/wall.dng", mosaic_dn.round(), black_dn=64, white_dn=1023)
    ingest_night(tmp_path / "raw", tmp_path / "night", denoiser="none")
    preview = read_picture(frames_of(tmp_path / "night")[0].preview_path("preview.jpg"))
    assert 200 < np.median(preview[70:]) < 230


def test_rendering_needs_neither_the_sources_nor_the_cache(root, shoot):
    import_marks(root, shoot.marks)
    open_dataset(root).update(sources={"raw": str(root.parent / "unplugged")})
    shutil.rmtree(root / "cache")
    assert render_night(root).labelled == 4


def test_marks_follow_a_renamed_source_and_a_corrected_orientation(root, shoot, tmp_path):
    import_marks(root, shoot.marks)
    raw = shutil.copytree(shoot.raw_dir, tmp_path / "moved")
    facts = json.loads((raw / "NIGHT_0002.json").read_text())
    (raw / "NIGHT_0002.png").rename(raw / "a&b.png")
    (raw / "a&b.json").write_text(json.dumps(facts | {"orientation": [1]}))
    assert ingest_night(raw, root).made == 1
    render_night(root)
    (label,) = (label for label in labels_of(root) if label["raw_source"] == "a&b.png")
    assert label["orientation"] == 1 and angular_error(label["illuminant"], shoot.shots[1].illuminant) < 0.5
    assert "a&amp;b.png" in (root / "report.html").read_text("utf-8")


def test_another_shoot_or_an_empty_folder_is_refused(root, tmp_path):
    other = write_night_shoot(tmp_path / "other", captures=1, size=(96, 64), seed=5)
    with pytest.raises(UsageError, match="none of its frames"):
        ingest_night(other.raw_dir, root)
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="no RAW files"):
        ingest_night(tmp_path / "empty", root)
    assert len(frames_of(root)) == 4


def test_an_automatic_illuminant_is_opt_in_and_yields_to_people(root, shoot):
    assert render_night(root).labelled == 0
    first, second, *_ = frames_of(root)
    save_mark(first, "ada", Mark((shoot.shots[0].card,)))
    save_mark(second, "ada", Mark(skip="mixed light"))
    render_night(root, illuminant_model=lambda camera_rgb: (1, 2, 1))
    render_night(root)
    assert [label["illuminant_by"] for label in labels_of(root)] == ["marks", "automatic", "automatic"]
    assert labels_of(root)[1]["illuminant"] == [0.5, 1, 0.5]
    assert render_night(root, auto_illuminant=False).labelled == 1


def test_a_black_frame_gets_no_gray_world_label(tmp_path, in_process):
    write_dng(
        tmp_path / "raw/cap.dng", np.random.default_rng(0).normal(64.1, 4, (96, 128)).round(), black_dn=64
    )
    ingest_night(tmp_path / "raw", tmp_path / "night", denoiser="none")
    assert "too dark" in render_night(tmp_path / "night", auto_illuminant=True).unlabelled["cap.dng"]


def test_a_stopped_render_leaves_no_label_with_pictures_of_another_light(root, shoot, monkeypatch):
    import_marks(root, shoot.marks)
    render_night(root)
    before, (x, y, width, height) = labels_of(root), shoot.shots[0].card
    save_mark(frames_of(root)[0], "imported", Mark(((x, y, width, height - 8),)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ispw_tools.night.pictures.finish", Mock(side_effect=KeyboardInterrupt))
        render_night(root)
    assert labels_of(root) == before[1:] and not verify_dataset(root).faults
    assert render_night(root).labelled == 4


def test_a_render_beside_a_writer_is_refused_while_marks_are_not(root, shoot):
    with writing(root):
        import_marks(root, shoot.marks)
        with pytest.raises(DatasetError, match="being written"):
            render_night(root)
    assert render_night(root).labelled == 4


def test_the_small_preview_matches_the_full_size_target(tmp_path, in_process, monkeypatch):
    monkeypatch.setattr(frames_module, "SMALL_PX", 300)
    shoot = write_night_shoot(tmp_path / "shoot", captures=1, size=(901, 603), orientations=[6])
    ingest_night(shoot.raw_dir, tmp_path / "night")
    import_marks(tmp_path / "night", shoot.marks)
    (frame,), sliders = frames_of(tmp_path / "night"), Sliders(0.5, -30, 40, 20)
    save_sliders(frame, sliders, "ada")
    render_night(tmp_path / "night")
    (label,) = labels_of(tmp_path / "night")
    light, target = label["illuminant"], read_picture(tmp_path / "night" / label["target_path"])
    development = Development(frame, light)
    assert target.shape == (901, 603, 3)
    assert np.median(np.abs(finish(development.toned_small, sliders) - shrink(target, 300).astype(int))) <= 2
    zoomed = finish(development.toned((351, 377, 100, 50)), sliders)
    assert np.abs(zoomed - target[377:427, 351:451].astype(int)).max() <= 1


def test_an_exported_tone_model_is_followed_and_kept(root, shoot, tmp_path):
    import_marks(root, shoot.marks)
    render_night(root, tone_model=write_onnx(tmp_path / "root.onnx", "Pow", [0.3]))
    (tmp_path / "root.onnx").unlink()
    label, frame = labels_of(root)[0], frames_of(root)[0]
    x, y, width, height = shoot.shots[0].card
    wanted = (
        np.median(Development(frame, label["illuminant"]).balanced(frame.camera_rgb((x, y, width, height))))
        ** 0.3
    )
    toned = read_picture(root / label["toned_path"])
    assert np.median(toned[y : y + height, x : x + width]) / 65535 == pytest.approx(wanted, abs=0.01)
    shutil.rmtree(root / "toned")
    render_night(root)
    assert labels_of(root)[0] == label


def test_a_python_tone_model_is_never_silently_replaced(root, shoot):
    import_marks(root, shoot.marks)
    render_night(root, tone_model=srgb_encode)
    assert render_night(root).made == []
    shutil.rmtree(root / "toned")
    with pytest.raises(UsageError, match="srgb_encode"):
        render_night(root)
    assert render_night(root, tone_model="builtin").labelled == 4


def test_an_exported_denoiser_is_used(root, shoot, tmp_path):
    halving = write_onnx(tmp_path / "half.onnx", "Conv", np.eye(4, 8)[..., None, None] / 2)
    ingest_night(shoot.raw_dir, root, denoiser=halving)
    mosaic = read_picture(root / frames_of(root)[0].row["denoised_path"])
    assert np.median(mosaic) - 2048 == pytest.approx(
        (np.median(shoot.shots[0].clean_dn) - 2048) / 2, rel=0.03
    )


@pytest.mark.parametrize(("name", "cause"), [("m.pt2", "can run code"), ("m.onnx", "cannot be run")])
def test_a_file_that_is_no_onnx_network_is_refused(root, tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"PK not a network")
    with pytest.raises(UsageError, match=cause):
        render_night(root, tone_model=tmp_path / name)
    assert "tone_model" not in open_dataset(root).info["settings"]


def test_the_greys_of_a_real_chart_render_neutral(real_data, tmp_path, in_process):
    (tmp_path / "raw").mkdir()
    shutil.copy(real_data / "raw/canon_550d_colorchart.dng", tmp_path / "raw")
    ingest_night(tmp_path / "raw", tmp_path / "night")
    save_mark(frames_of(tmp_path / "night")[0], "test", Mark(((GREYS[1][0], GREYS[1][1], 40, 40),)))
    render_night(tmp_path / "night")
    target = read_picture(tmp_path / "night" / labels_of(tmp_path / "night")[0]["target_path"])
    for x, y in GREYS:
        assert (
            np.ptp(target[y : y + 40, x : x + 40].mean(axis=(0, 1))) < 8
        )  # the chart is lit by a lamp and a window


def test_a_real_cr2_has_the_colours_of_its_cameras_jpeg(real_data, tmp_path, in_process):
    ingest_night(
        shutil.copytree(
            real_data / "real-pairs/raw", tmp_path / "raw", ignore=shutil.ignore_patterns("*.dng")
        ),
        tmp_path / "night",
        denoiser="none",
    )
    (frame,) = frames_of(tmp_path / "night")
    light = frame.row["neutral"]
    ours = srgb_decode(Development(frame, light).toned_small)
    theirs = srgb_decode(read_photo(real_data / "real-pairs/dslr/shot_c.jpg"))
    assert np.median(angular_error(shrink(ours, 30), shrink(theirs, 30))) < 4
