"""Everything that is measured of one shot. None stands for what its pictures cannot show."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import ColourProfile, srgb_decode
from ispw_tools.isp.lamps import off_white_deg
from ispw_tools.isp.sliders import automatic_sliders, finish
from ispw_tools.isp.tone import key_stops
from ispw_tools.metrics import angular_error
from ispw_tools.validate import photometry, sensor
from ispw_tools.validate.brackets import Step, measure_steps
from ispw_tools.validate.matching import Match, match_pair
from ispw_tools.validate.reading import Blocks, Pair, read_pair
from ispw_tools.validate.selection import Shot

_CLEAR_FIT = 1.3


@dataclass
class Evidence:
    unreadable: dict[str, str] = field(default_factory=dict)
    """By sample id, why."""
    matches: dict[str, Match] = field(default_factory=dict)
    """By sample id."""
    pixels: int = 0
    """Of its largest sample."""
    green_mismatch: float | None = None
    peak_dn: int | None = None
    plateau_dn: int | None = None
    black: float | None = None
    """How far true black lies above the stated level, as a share of the range."""
    highlights_ev: float | None = None
    """The RAW's bright parts, in stops from white."""
    warmth_agreement: float | None = None
    contrast: float | None = None
    middle_grey_ev: float | None = None
    key_ev: float | None = None
    """The target's lit part, in stops from middle grey."""
    steps: list[Step] = field(default_factory=list)
    """From other frames of its bracket."""
    finish_ev: float | None = None
    """The stops by which a frame's target is brighter than the automatic sliders would make it."""
    target_light_deg: float | None = None
    """From the stated light to what the target shows as grey."""
    scene_light_deg: float | None = None
    """From a frame's label to the nearest estimate that its scene gives."""
    off_white_deg: float | None = None
    mirrored_off_white_deg: float | None = None
    """From a frame's label to the nearest white light, and the same with red and blue exchanged."""


def examine(shot: Shot, dataset: DatasetFolder) -> Evidence:
    """Read a shot's samples and its bracket, and measure them."""
    evidence = Evidence(steps=measure_steps(shot, dataset))
    parts, counts = [], np.zeros((4, 2**16), np.int64)
    for sample in shot.samples:
        try:
            pair = read_pair(sample)
        except SourceError as error:
            evidence.unreadable[sample.id] = str(error)
            continue
        if match := match_pair(pair):
            evidence.matches[sample.id] = match
        evidence.pixels = max(evidence.pixels, pair.trusted.size * sample.cell_px**2)
        parts.append(_blocks(pair, match))
        for plane, histogram in zip(pair.planes_dn, counts, strict=True):
            found = np.bincount(plane.ravel())
            histogram[: len(found)] += found
    if parts:
        _measure(evidence, shot, Blocks.joined(parts), counts)
    return evidence


def _measure(evidence: Evidence, shot: Shot, blocks: Blocks, counts: NDArray) -> None:
    """Fill in what all the samples show together. `counts` is a histogram of each plane's values."""
    strangers = sum(not match.agrees for match in evidence.matches.values())
    paired = photometry.paired(blocks) if 2 * strangers <= len(evidence.matches) else None
    if shot.samples[0].cell_px == 2:
        evidence.green_mismatch = sensor.green_mismatch(blocks)
    evidence.peak_dn = sensor.peak_dn(counts.sum(axis=0))
    evidence.plateau_dn = sensor.plateau_dn(counts.sum(axis=0), max(shot.camera["black_dn"]))
    evidence.black = _black(blocks, paired, shot.is_frame)
    black = evidence.black or 0.0
    evidence.highlights_ev = float(np.log2(np.quantile(blocks.rgb(black)[:, 1], 0.99).clip(1e-6)))
    light = shot.camera.get("illuminant" if shot.is_frame else "neutral")
    if shot.samples[0].target:
        evidence.key_ev = _key_ev(blocks.target[:, 1])
        if shot.toned_preview and (automatic := _automatic_key_ev(shot.toned_preview)) is not None:
            evidence.finish_ev = evidence.key_ev - automatic
    if paired:
        evidence.warmth_agreement = photometry.warmth_agreement(paired, black)
        evidence.contrast = photometry.contrast(paired, black)
        evidence.middle_grey_ev = photometry.middle_grey_ev(paired, black)
        if light and (grey := photometry.grey_in_raw(paired, black)) is not None:
            evidence.target_light_deg = float(angular_error(grey, light))
    if light and shot.is_frame:
        if (estimates := sensor.scene_lights(blocks, black, counts, shot.camera["black_dn"])) is not None:
            evidence.scene_light_deg = float(angular_error(estimates, light).min())
        if shot.colour_profile:
            profile = ColourProfile.from_dict(json.loads(shot.colour_profile))
            angles = off_white_deg(profile, np.array([light, light[::-1]]))
            evidence.off_white_deg, evidence.mirrored_off_white_deg = angles.tolist()


def _blocks(pair: Pair, match: Match | None) -> Blocks:
    aligned = match and match.agrees
    noisy = match is not None and match.coarseness > 1
    blocks = pair.blocks(np.array(match.shift_xy_px if match and aligned else (0, 0)), noisy)
    if match and not aligned:
        blocks.paired[:] = False
    return blocks


def _black(blocks: Blocks, paired: Blocks | None, is_frame: bool) -> float | None:
    """The black level's error: 0 if the pictures bear the level out, and None if they cannot say."""
    floor = sensor.floor(blocks)
    fit = paired and photometry.fit_black(paired, floor)
    # Rendering cuts off the noise below black, which tints a frame's shadows as too high a level would.
    if fit and fit.gain > _CLEAR_FIT and not (is_frame and fit.black < 0):
        return fit.black
    if floor < 0:
        return floor
    # A frame's target may be rendered from its own RAW, and then agrees with any black level.
    veil, unrefuted = sensor.veil(blocks), is_frame or (fit and fit.black > 0.6 * floor)
    if unrefuted and veil is not None and veil > 0.6 * floor:
        return min(veil, floor)
    return 0.0 if floor < 0.005 or (fit and not is_frame and abs(fit.black) < 0.005) else None


def _key_ev(green_linear: NDArray) -> float:
    return key_stops(np.log2(np.maximum(green_linear, 1e-4) / photometry.MIDDLE_GREY))


def _automatic_key_ev(toned_preview: Path) -> float | None:
    """The key that the automatic sliders give a frame."""
    try:
        toned = read_picture(toned_preview).astype(np.uint16) * 257
    except SourceError:
        return None  # previews can be deleted
    green = srgb_decode(finish(toned, automatic_sliders(toned)))[..., 1]
    return _key_ev(shrink(green, 100))
