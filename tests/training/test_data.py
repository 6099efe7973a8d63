import gc
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from ispw_tools.align.pairs import warp
from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import write_png
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.mosaic import normalise, pack, sites_yx
from ispw_tools.isp.shading import GainMap, Shading
from ispw_tools.training import samples
from ispw_tools.training.batches import Batches
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.flow import raw_flow
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.inputs import shrunk
from ispw_tools.training.recipes import design_of
from tests.training.made import (
    BLACK_DN,
    NEUTRAL,
    WHITE_DN,
    crop_dataset,
    mosaic_of,
    night_dataset,
    scene,
)


def planes_of(target):
    """What the made camera records of a (..., 3, H, W) target, as R, G, G, B."""
    sites = zip(sites_yx("RGGB"), (0, 1, 1, 2), strict=True)
    return torch.stack([NEUTRAL[c] * target[..., c, y::2, x::2] ** 2.2 for (y, x), c in sites], -3)


def test_a_sample_holds_the_scaled_planes_the_target_the_mask_and_its_place(crops):
    assert [len(CropDataset(crops, split)) for split in ("train", "val", None)] == [4, 1, 6]
    sample = CropDataset(crops, "test")[0]
    torch.testing.assert_close(sample["raw"], planes_of(sample["target"]), atol=0.005, rtol=0)
    assert sample["raw"].shape == (4, 36, 36)
    assert sample["mask"].sum() == sample["mask"][:, 10:].sum() == 62 * 72
    assert sample["coords"][:, 0, 0].tolist() == pytest.approx([41 / 200 - 1, 21 / 150 - 1])
    assert (sample["metadata"]["crop_id"], sample["metadata"]["x"]) == ("c5", 40)
    assert len(CropDataset(crops, None, captures={"c0", "c5"})) == 2


def test_lens_shading_is_applied_on_request_at_the_crops_place(tmp_path):
    ramp = np.array([[1, 3], [1, 3]], np.float32)
    shading = Shading(tuple(GainMap(ramp, (0, 0), (1, 1), site) for site in sites_yx("RGGB")))
    crop_dataset(tmp_path, ["train"], shading=json.dumps(shading.to_dict()))
    gains = CropDataset(tmp_path, shading=True)[0]["raw"] / CropDataset(tmp_path)[0]["raw"]
    np.testing.assert_allclose(gains[0, 5], 1 + 2 * (np.arange(40, 112, 2) + 0.5) / 400, rtol=1e-5)


def test_spawned_workers_serve_the_same_samples_and_share_their_decoding(crops, monkeypatch):
    plain = next(iter(DataLoader(CropDataset(crops, None, cache=False), 6)))
    dataset = CropDataset(crops, None)
    (spawned,) = DataLoader(dataset, 6, num_workers=1, multiprocessing_context="spawn")
    monkeypatch.setattr(samples, "read_picture", None)
    for batch in (spawned, *DataLoader(dataset, 6), *DataLoader(dataset, 6)):
        assert all(torch.equal(batch[name], plain[name]) for name in ("raw", "target", "mask", "coords"))


def test_a_batch_read_on_threads_is_in_the_order_asked_for(crops, two_threads):
    (batch,) = DataLoader(CropDataset(crops, None), batch_sampler=[[4, 0, 5, 0, 2]])
    assert batch["metadata"]["crop_id"] == ["c4", "c0", "c5", "c0", "c2"]
    assert torch.equal(batch["target"][2], CropDataset(crops, "test", cache=False)[0]["target"])


@pytest.mark.parametrize("kept_bytes", [0, 10, 64, 1000])
def test_a_cache_that_was_cut_short_is_written_again(crops, tmp_path, kept_bytes):
    dataset = CropDataset(crops, cache=str(tmp_path))
    first = dataset[0]
    whole = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for file, content in whole.items():
        file.write_bytes(content[:kept_bytes])
    assert all(torch.equal(dataset[0][name], first[name]) for name in ("raw", "target"))
    assert [file.read_bytes() == content for file, content in whole.items()] == [True, True]


def test_the_cache_follows_a_changed_file_and_ends_with_its_dataset(tmp_path):
    dataset = CropDataset(crop_dataset(tmp_path, ["train"]))
    assert dataset[0]["target"].max() == dataset[0]["target"].max() > 0.5
    write_png(tmp_path / "target/c0.png", np.zeros((72, 72, 3), np.uint8))
    assert dataset[0]["target"].max() == 0
    folder = dataset.cache.folder
    del dataset
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (np.zeros((8, 9, 3), np.uint8), "9×8"),
        (np.zeros((72, 72), np.uint8), "1 chan"),
    ],
)
def test_a_missing_or_misshapen_picture_is_named(tmp_path, content, cause):
    target = crop_dataset(tmp_path, ["train"]) / "target/c0.png"
    target.unlink() if content is None else write_png(target, content)
    with pytest.raises(SourceError, match=f"c0.png.*{cause}"):
        CropDataset(tmp_path)[0]


def test_an_empty_split_and_the_wrong_kind_are_explained(crops, night):
    with pytest.raises(UsageError, match=r"val split .* is empty.* 4 in train, 1 in test"):
        NightDataset(night, "val")
    with pytest.raises(UsageError, match="is a crops dataset"):
        NightDataset(crops)


def test_imported_crops_have_the_layouts_levels_and_their_own_coordinates(tmp_path):
    write_png(tmp_path / "zrr/train/huawei_raw/0.png", np.full((64, 64), 63 + 957 // 3, np.uint16))
    write_png(tmp_path / "zrr/train/canon/0.png", np.zeros((64, 64, 3), np.uint8))
    import_dataset("zrr", tmp_path / "zrr", tmp_path / "ds")
    (batch,) = DataLoader(CropDataset(tmp_path / "ds"))
    assert batch["raw"].unique().tolist() == pytest.approx([1 / 3])
    assert batch["coords"].aminmax() == (-31 / 32, 31 / 32)


def test_imported_illuminants_come_without_black_and_without_the_cube(tmp_path):
    write_png(tmp_path / "cube/train/PNG/00_0001.png", np.full((432, 648, 3), 2048 + 1433, np.uint16))
    (tmp_path / "cube/train/gt.csv").write_text("image,r,g,b\n00_0001,0.2,0.5,0.3\n")
    import_dataset("simplecubepp", tmp_path / "cube", tmp_path / "ds")
    sample = NightDataset(tmp_path / "ds")[0]
    assert sample["illuminant"].tolist() == pytest.approx([0.4, 1, 0.6])
    assert sample["raw"][:, 182:, 473:].max() == 0
    assert sample["raw"][:, :182].unique().tolist() == pytest.approx([0.1], abs=1e-3)
    assert "target" not in sample


@pytest.mark.parametrize(("orientation", "cfa"), [(1, "RGGB"), (6, "GBRG"), (3, "BGGR"), (7, "GRBG")])
def test_a_night_frame_is_upright_on_its_target_and_windows_equal_it(tmp_path, orientation, cfa):
    frames = NightDataset(night_dataset(tmp_path, ["train"], True, orientation, cfa, size=(51, 39)))
    sample = frames[0]
    expected = 0.3 * sample["target"] ** 2.2 * sample["illuminant"][:, None, None]
    assert (sample["raw"] - expected).abs().median() < 5e-4

    for name, small in frames.reduced(0, 13).items():
        if small.ndim == 3:
            np.testing.assert_allclose(small, shrunk(sample[name].numpy(), (13, 13)), atol=0.51 / 255)

    @given(st.integers(0, 22), st.integers(0, 22))
    def check(x, y):
        window = frames.window(0, (x, y, 17, 16))
        for name in ("raw", "target"):
            np.testing.assert_array_equal(window[name], sample[name][:, y : y + 16, x : x + 17])

    check()


def test_a_stale_target_is_not_served(tmp_path):
    dataset = open_dataset(night_dataset(tmp_path, ["train"] * 2))
    first, second = dataset.rows("labels")
    dataset.write_rows("labels", [first | {"target_stale": True}, second])
    assert [sample["metadata"]["capture_id"] for sample in NightDataset(tmp_path, side=16)] == ["n1"]
    assert len(NightDataset(tmp_path, targets=False)) == 2


def test_flips_keep_every_sensor_value_on_its_targets_pixel(crops):
    design = design_of("ispw", settings={"batch": 64, "align": "none"})
    batch = Batches(CropDataset(crops), design, "isp", seed=0)[0]
    torch.testing.assert_close(batch["raw"], planes_of(batch["target"]), atol=0.005, rtol=0)
    coords = batch["coords"]
    directions = torch.cat([coords[..., 0, 1] - coords[..., 0, 0], coords[..., 1, 0] - coords[..., 0, 0]], 1)
    assert len(directions.sign().unique(dim=0)) == 8


def test_processes_share_out_the_batch_that_one_would_draw(crops):
    def drawn(*share):
        return Batches(CropDataset(crops), design_of("ispw"), "isp", 3, *share)[5]["raw"]

    assert torch.equal(drawn()[1::2], drawn(1, 2))


def test_the_flow_finds_a_shift_and_its_mask_drops_a_planted_occlusion():
    kept = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        srgb = scene(rng, 240, 240)
        target = warp(srgb, np.full((240, 240, 2), (-4, 2), np.float32))
        target[70:170, 70:170] = scene(rng, 100, 100)
        raw = normalise(pack(mosaic_of(srgb**2.2 * NEUTRAL), "RGGB"), BLACK_DN, WHITE_DN)
        found = raw_flow(raw, target.transpose(2, 0, 1))
        assert np.median(found["flow"][:, 5:25], (1, 2)) == pytest.approx((2, -1), abs=0.15)
        assert found["consistent"][0, 5:25, 5:-5].mean() > 0.95
        kept.append(found["consistent"][0, 40:80, 38:78].mean())
    assert np.mean(kept) < 0.03


@pytest.mark.parametrize(("noise", "contrast"), [(0.03, 1), (0, 0.5), (0, 4)])
def test_the_mask_keeps_a_noisy_raw_and_a_flat_or_clipped_target(noise, contrast):
    rng = np.random.default_rng(0)
    srgb = scene(rng, 160, 160)
    raw = normalise(pack(mosaic_of(srgb**2.2 * NEUTRAL), "RGGB"), BLACK_DN, WHITE_DN)
    raw += rng.normal(0, noise, raw.shape).astype(np.float32)
    target = (contrast * (srgb - 0.5) + 0.5).clip(0, 1)
    assert raw_flow(raw, target.transpose(2, 0, 1))["consistent"].mean() > 0.95
