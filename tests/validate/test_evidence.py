"""A check needs evidence, and takes what the sources can add."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from ispw_tools.validate.brackets import stops_between
from ispw_tools.validate.evidence import Evidence, examine
from ispw_tools.validate.findings import find_faults
from ispw_tools.validate.selection import select
from ispw_tools.validate.verdict import validate_dataset
from tests.validate import planting as plant


def blamed(examined):
    return {finding.check: finding.captures for finding in find_faults(examined) if finding.faults}


@pytest.mark.parametrize("trouble", ["passer-by", "noise", "stripes", "unequal greens", "dim passer-by"])
def test_a_bare_crop_is_never_blamed(crops, trouble):
    rng = np.random.default_rng(0)
    shot = select(crops, 100).shots[0]
    sample = replace(shot.samples[0], camera={"black_dn": [64] * 4, "white_dn": 1023})
    textured = read_picture(sample.raw)
    for _ in range(20):
        sky = np.tile([[0.6, 1], [1.02 if trouble == "unequal greens" else 1, 0.6]], (96, 96))
        mosaic = 64 + sky * rng.uniform(80, 160) + rng.normal(0, 1, sky.shape)
        if trouble == "stripes":
            mosaic += rng.normal(0, 10, 192)
        if "passer-by" in trouble:
            disc = cv2.circle(np.zeros(sky.shape), rng.integers(192, size=2).tolist(), 64, 1, -1)
            mosaic = np.where(disc, textured, mosaic)
        target = rng.normal(120, 1, (192, 192, 3))
        if trouble in ("noise", "dim passer-by"):  # the target's texture is lost in the RAW's noise
            mosaic = 64 + (mosaic - 64) / 8 + rng.normal(0, 12, sky.shape)
            target += 200 * cv2.GaussianBlur(rng.normal(0, 1, sky.shape), (0, 0), 6)[..., None]
        write_png(sample.raw, np.rint(mosaic).clip(0).astype(np.uint16))
        write_png(sample.target, np.rint(target).astype(np.uint8))
        alone = replace(shot, samples=[sample])
        assert blamed([(alone, examine(alone, crops))]) == {}


def test_flat_targets_of_a_detailed_capture_are_not_its_own(crops):
    captures = plant.capture_ids(crops)[2:3]
    plant.change_pictures(crops, captures, "target_path", lambda target: np.full_like(target, 120))
    assert validate_dataset(crops.root, training="none").faults == {"shuffled_pairs": captures}


def test_a_bracket_proves_a_target_one_stop_out(tmp_path):
    rig = write_rig_shoot(tmp_path / "rig", sample_photos(), 4, 0.2)
    brighter, darker, spoilt_neighbour, _ = (capture.photos for capture in rig.captures)
    plant.replace_pixels(brighter[0], brighter[1])
    plant.repaint(darker[0], plant.exposed(-1))
    plant.replace_pixels(spoilt_neighbour[1], spoilt_neighbour[0])
    build_crops(rig.raw_dir, rig.dslr_dir, tmp_path / "ds", size=192, stride=192, jobs=1, progress=False)
    ids = plant.capture_ids(open_dataset(tmp_path / "ds"))

    def named_by_brackets(unreferenced):
        verdict = validate_dataset(tmp_path / "ds", training="none")
        assert verdict.unreferenced == unreferenced
        assert (f"In {unreferenced} capture" in str(verdict)) == bool(unreferenced)
        (finding,) = (f for f in verdict.findings if "stray" in f.check)
        return [case.shot.capture for case in finding.faults if "its bracket" in case.words]

    assert named_by_brackets(0) == ids[:2]
    plant.repaint(rig.captures[3].photos[0], plant.exposed(1))  # no longer what the crops were cut from
    assert named_by_brackets(1) == ids[:2]
    shutil.rmtree(rig.dslr_dir)
    assert named_by_brackets(4) == []


def test_frames_of_different_views_are_not_compared():
    rng = np.random.default_rng(0)
    first, second = (cv2.resize(rng.uniform(0.05, 0.25, (8, 8)).astype("f4"), (200, 200)) for _ in range(2))
    assert stops_between(first, 2 * np.roll(first, 2, axis=1)) == pytest.approx(1)
    assert stops_between(first, 2 * second) is None


def test_true_exposure_tags_tell_a_stray_target_from_an_odd_raw(crops):
    template = select(crops, 100).shots[0]

    def capture(name, raw_ev=0.0, target_ev=0.0):
        camera = template.camera | {"raw_exposure_s": 0.01 * 2**raw_ev}
        shot = replace(template, capture=name, samples=[replace(template.samples[0], camera=camera)] * 4)
        return shot, Evidence(middle_grey_ev=-3.3 + raw_ev - target_ev, key_ev=target_ev)

    usual = [capture(str(number)) for number in range(8)]
    odd = [capture("odd raw", raw_ev=1.5), capture("stray", target_ev=0.8)]
    assert blamed(usual + odd) == {"stray_exposure": ["stray"]}
