import shutil
import threading

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ispw_tools.camera.records import Raw, Tags
from ispw_tools.cli import main
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import linear_srgb
from ispw_tools.isp.orientation import upright
from ispw_tools.metrics import psnr
from ispw_tools.models.losses import AlignedLoss
from ispw_tools.models.rivals import UserModel
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.render import render_night
from ispw_tools.rendering import packed_sample, render_frame, render_raws
from ispw_tools.simulate.files import write_dng
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.training.checkpoints import History
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.inputs import coordinates, shrunk
from ispw_tools.training.loop import train
from ispw_tools.training.machine import Machine
from ispw_tools.training.recipes import design_of
from ispw_tools.training.runs import Run, load_run
from ispw_tools.training.serving import tone_with
from ispw_tools.training.tiles import render_bands
from tests.training.made import BLACK_DN, NEUTRAL, WHITE_DN, Small, mosaic_of, scene

CPU = Machine(torch.device("cpu"), lanes=2)


@pytest.fixture(scope="module")
def run(crops, tmp_path_factory):
    settings = {"batch": 2, "window": 32, "align": "none"}
    return train(crops, tmp_path_factory.mktemp("run"), settings=settings, steps=100, progress=False)


@pytest.fixture(scope="module")
def night_run(night, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("run"), {"batch": 2, "window": 16, "overview": 16}
    return train(night, out, "cbunet", settings=settings, steps=30, progress=False)


def frame(srgb, cfa="RGGB", orientation=1):
    mosaic = mosaic_of(srgb**2.2 * NEUTRAL, cfa)
    return Raw(mosaic, cfa, tuple(BLACK_DN), WHITE_DN, WHITE_DN, tags=Tags(orientation=orientation))


class Pooling(Small):
    """A user's network whose whole output shifts with its input's mean."""

    def __init__(self):
        super().__init__()
        self.insert(1, Gate())


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.AdaptiveAvgPool2d(1)

    def forward(self, features):
        return features - self.mean(features)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ispw", {}), ("ispw", {"mapping": "blur"}), ("liteispnet", {}), ("cbunet", {}), ("user", {})],
)
def test_tiles_give_the_picture_that_one_piece_does(name, settings):
    torch.manual_seed(0)
    model = (
        UserModel(AlignedLoss(), Pooling()) if name == "user" else design_of(name, settings=settings).build()
    )
    for weight in model.parameters():
        if not weight.any():  # the layers that start at zero would hide all that lies before them
            nn.init.normal_(weight, std=0.05)
    # Dark on the left and bright on the right, so that each tile has statistics of its own.
    rgb = scene(np.random.default_rng(0), 139, 203) * np.linspace(0.05, 1, 203, dtype=np.float32)[:, None]
    planes = rgb.transpose(2, 0, 1)[[0, 1, 2] if name == "cbunet" else [0, 1, 1, 2]]
    inputs = {"raw": planes, "coords": coordinates((0, 0, 203, 139), (203, 139), 1)}
    inputs |= {"overview": shrunk(planes, (48, 48)), "srgb_from_camera": np.eye(3, dtype=np.float32)}
    inputs = {key: torch.from_numpy(value)[None] for key, value in inputs.items()}

    whole, tiled = (np.concatenate(list(render_bands(model, inputs, CPU, 64, tile))) for tile in (256, 96))
    assert whole.shape == (139 * model.zoom, 203 * model.zoom, 3)
    assert whole.std() > 0.01
    assert np.abs(tiled - whole).max() < 1 / 255


def test_no_piece_is_larger_than_a_tile_however_large_the_frame():
    model, sides = UserModel(AlignedLoss(), Pooling()), []
    model.net.register_forward_pre_hook(lambda _, inputs: sides.extend(inputs[0].shape[2:]))
    bands = list(render_bands(model, {"raw": torch.rand(1, 4, 1000, 1100)}, CPU, 256))
    assert (max(sides), [len(band) for band in bands]) == (448, [768, 768, 464])


def test_a_flop_counter_sees_every_tile():
    with FlopCounterMode(display=False) as counter:
        list(render_bands(UserModel(AlignedLoss(), Small()), {"raw": torch.rand(1, 4, 16, 192)}, CPU, 64, 64))
    assert counter.get_total_flops() == 2 * (4 * 16 * 9 + 16 * 12) * 16 * (2 * 128)


def test_a_frame_s_flops_are_counted_from_a_few_tiles_and_its_progress_comes_in_bands(night_run):
    sample, tiles, shares = {"raw": torch.rand(3, 630, 440), "srgb_from_camera": torch.eye(3)}, [], []
    with FlopCounterMode(display=False) as counter:
        night_run.predict(sample, shares.append)
    with night_run.model.brightness.register_forward_hook(lambda *_: tiles.append(1)):
        assert night_run.flops(sample) == counter.get_total_flops()
    assert len(tiles) == 1 + 4 and len(shares) == 4 and 0.99 < sum(shares) < 1


def test_a_user_s_network_is_never_run_by_two_threads(tmp_path):
    model, threads = UserModel(AlignedLoss(), Small()), set()
    model.net.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    run = Run(tmp_path, design_of("mine:Net", "paper"), model, History(trained=["isp"]), CPU)
    run.predict({"raw": torch.rand(4, 16, 900)})
    assert threads == {threading.current_thread()}


def test_renders_that_overlap_leave_the_thread_counts_as_they_were(two_threads):
    before, model = (2, cv2.getNumThreads()), UserModel(AlignedLoss(), Small())
    both = [render_bands(model, {"raw": torch.rand(1, 4, 192, 16)}, CPU, 64, 64) for _ in range(2)]
    list(zip(*both, strict=True))
    assert (torch.get_num_threads(), cv2.getNumThreads()) == before


@pytest.mark.parametrize(("cfa", "orientation"), [("RGGB", 1), ("GRBG", 6), ("GBRG", 3), ("BGGR", 8)])
def test_a_frame_of_any_pattern_comes_out_whole_upright_and_in_place(run, cfa, orientation):
    srgb = scene(np.random.default_rng(1), 75, 101)
    picture = render_frame(run, frame(srgb, cfa, orientation)) / np.float32(255)
    truth = upright(srgb, orientation)
    assert picture.shape == truth.shape
    shifted = [np.roll(truth, step, axis) for step in (-1, 1) for axis in (0, 1)]
    assert psnr(picture, truth) > max(27, *(psnr(picture, other) + 1 for other in shifted))


def test_a_frame_has_the_colours_of_its_crop(run):
    raw = frame(scene(np.random.default_rng(2), 160, 160))
    assert psnr(render_frame(run, raw) / np.float32(255), run.predict(packed_sample(raw))) > 40


def test_the_command_renders_the_rest_after_a_bad_file_and_replaces_nothing(run, tmp_path, capsys):
    (tmp_path / "raws").mkdir()
    write_dng(tmp_path / "raws/good.dng", np.full((64, 96), 300, np.uint16), tags=Tags(orientation=6))
    (tmp_path / "raws/bad.dng").write_bytes(b"II*\0 and no more")
    arguments = ["render", str(run.path), str(tmp_path / "raws"), "-o", str(tmp_path / "out")]
    for extra, status, message in (([], 1, "bad.dng"), ([], 2, "exists"), (["--overwrite"], 1, "1 of 2")):
        with pytest.raises(SystemExit) as exit:
            main(arguments + extra)
        assert (exit.value.code, message in capsys.readouterr().err) == (status, True)
    assert read_picture(tmp_path / "out/good.png").shape == (96, 64, 3)
    for picture in ("out/good.png", "new.png"):
        with pytest.raises(UsageError, match="is a file"):
            render_raws(run, [tmp_path / "raws"], tmp_path / picture)
    with pytest.raises(UsageError, match="both become"):
        render_raws(run, ["a/1.dng", "b/1.CR2"], tmp_path)
    with pytest.raises(UsageError, match="one of the RAW files"):
        render_raws(run, str(tmp_path / "mosaic.png"), tmp_path, overwrite=True)


def test_a_run_that_levels_by_the_shot_renders_two_lights_alike(run):
    run = load_run(run.path)
    run.design = design_of("ispw")
    srgb, pictures = scene(np.random.default_rng(3), 64, 64), []
    for light in ((0.35, 1, 0.8), (0.7, 1, 0.45)):
        mosaic = mosaic_of(srgb**2.2 * light)
        pictures.append(render_frame(run, Raw(mosaic, "RGGB", tuple(BLACK_DN), WHITE_DN, WHITE_DN, light)))
    assert psnr(*pictures) > 45


def test_a_cbunet_run_serves_the_night_flow_and_renders_its_files(night_run, run, tmp_path):
    shoot = write_night_shoot(tmp_path / "shoot", captures=2, size=(96, 64))
    ingest_night(shoot.raw_dir, tmp_path / "ds", denoiser="none", jobs=1)
    render_night(tmp_path / "ds", tone_model=night_run.path, illuminant_model=night_run.path, jobs=1)
    shutil.rmtree(tmp_path / "ds" / "toned")
    assert len(render_night(tmp_path / "ds", jobs=1).made) == 2  # by the dataset's own copy of the run
    (copy,) = (tmp_path / "ds" / "models").iterdir()
    frames = NightDataset(tmp_path / "ds", None)
    pictures = render_raws(night_run, [shoot.raw_dir], tmp_path / "out", denoise=False).pictures
    assert len(frames) == len(pictures) == 2
    for row, sample, picture in zip(frames.rows, frames, pictures, strict=True):
        assert (row["toned_by"], row["illuminant_by"]) == (copy.name, "automatic")
        assert row["illuminant"] == pytest.approx(night_run.illuminant(sample["raw"]), rel=0.02)
        predicted = night_run.predict(sample)
        balanced = linear_srgb(sample["raw"].permute(1, 2, 0), row["illuminant"], row["srgb_from_camera"])
        assert psnr(tone_with(copy, balanced.clip(0)), predicted) > 40
        assert psnr(read_picture(picture), predicted) > 45
    for option in ("tone_model", "illuminant_model"):
        with pytest.raises(UsageError, match="two-stage cbunet"):
            render_night(tmp_path / "ds", **{option: run.path})
