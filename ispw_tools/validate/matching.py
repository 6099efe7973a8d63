"""Whether a target shows its RAW's view, and how far to one side. Colour and tone play no part."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.metrics import unit_range
from ispw_tools.training.inputs import shrunk
from ispw_tools.validate.reading import Floats, Pair

_TILE_CELLS = 160
_LEAST_CELLS = 24
_REACH = 0.15
"""The largest shift that is looked for, as a share of a tile's side."""
_LEAST_SIGNAL = 0.6
_LEAST_SHOWN = 0.5
_MATCHING = 0.4
_PATCH_CELLS = 16
_RAW_DETAIL, _TARGET_DETAIL = 0.015, 1 / 255
"""The least that counts as detail: a share of the RAW's level, and a step of the target's."""
_PATCH_ALIKE = 0.7


@dataclass(frozen=True)
class Match:
    likeness: float
    """The best normalised correlation of the two pictures' detail, over what the RAW's noise allows."""
    shift_xy_px: tuple[float, float]
    """The target shows at p + shift what the RAW shows at p."""
    coarseness: float
    """1, or how many times a noisy RAW had to be shrunk before its detail showed."""
    alike: float
    """The share of the area where both pictures show the same detail."""
    unlike: float
    """The share where each shows detail, but not the same. Flat and noisy parts are in neither share."""
    busy: float
    """The share where the RAW shows detail, whatever the target does."""

    @property
    def agrees(self) -> bool:
        """Whether the target is seen to show the RAW's view, so that the shift means something."""
        return self.likeness >= _MATCHING and 2 * self.alike > self.unlike


def match_pair(pair: Pair) -> Match | None:
    """The medians over up to nine tiles. None if the RAW shows nothing but noise, or the target is burnt."""
    if pair.target is None or min(pair.trusted.shape) < _LEAST_CELLS:
        return None
    ys, xs = (
        np.linspace(0, max(side - _TILE_CELLS, 0), 2 + min(max(side // _TILE_CELLS, 1), 3))[1:-1].astype(int)
        for side in pair.trusted.shape
    )
    found = []
    for tile in (np.s_[y : y + _TILE_CELLS, x : x + _TILE_CELLS] for y in ys for x in xs):
        planes = pair.sample.normalised(pair.planes_dn[:, tile[0], tile[1]])
        grey = cv2.transform(unit_range(pair.target[tile]), np.array([[0.25, 0.5, 0.25]]))
        shown = pair.trusted[tile] & (grey < 0.98) & (grey > 0.005)
        # Each half of the RAW has its own noise, so what the two share is the scene.
        layers = np.stack([planes[0] + planes[1], planes[2] + planes[3], grey, shown.astype(np.float32)])
        for step in (1, 2, 4):
            height, width = (side // step for side in grey.shape)
            if shown.mean() < _LEAST_SHOWN or min(height, width) < _LEAST_CELLS:
                break
            if match := _match_tile(*shrunk(layers, (width, height))):
                likeness, x, y, *shares = match
                found.append([likeness, step * x, step * y, step, *shares])
                break
    if not found:
        return None
    likeness, x, y, *rest = np.median(found, axis=0).tolist()
    return Match(likeness, (x * pair.sample.cell_px, y * pair.sample.cell_px), *rest)


def _match_tile(first: Floats, second: Floats, grey: Floats, shown: Floats) -> list[float] | None:
    """The likeness, the shift in cells, and the shares that are alike, unlike and busy."""
    bands = [_band(first) * shown, _band(second) * shown, _band(grey)]
    halves = [_evened(band) for band in bands[:2]]
    raw, noise = halves[0] + halves[1], halves[0] - halves[1]
    signal = 1 - np.vdot(noise, noise) / (np.vdot(raw, raw) + 1e-12)
    if signal < _LEAST_SIGNAL or not raw.any():
        return None
    reach = int(_REACH * min(raw.shape))
    scores = cv2.matchTemplate(_evened(bands[2]), raw[reach:-reach, reach:-reach], cv2.TM_CCOEFF_NORMED)
    _, best, _, (x, y) = cv2.minMaxLoc(scores[1:-1, 1:-1])
    # Along a straight edge every shift fits as well as the best one, so take the nearest that does.
    if scores[reach - 1 : reach + 2, reach - 1 : reach + 2].max() > best - 0.03:
        _, _, _, (x, y) = cv2.minMaxLoc(scores[reach - 1 : reach + 2, reach - 1 : reach + 2])
        x, y = x + reach - 2, y + reach - 2
    across, down = _summit(scores[y + 1, x : x + 3]), _summit(scores[y : y + 3, x + 1])
    x, y, level = x + 1 - reach, y + 1 - reach, (first + second) / 2
    shares = _shares(level, bands, x, y)
    # Where something crossed one picture the best fit may be chance, while the rest fits as it lies.
    if max(abs(x), abs(y)) > 2 and (unmoved := _shares(level, bands, 0, 0))[0] > shares[0]:
        return [scores[reach, reach] / signal**0.5, 0, 0, *unmoved]
    return [best / signal**0.5, x + across, y + down, *shares]


def _shares(level: Floats, bands: list[Floats], x: int, y: int) -> list[float]:
    """Those that are alike, unlike and busy, patch by patch, with the target moved back by (x, y)."""
    height, width = level.shape
    first, second, target = bands
    moved = cv2.warpAffine(target, np.array([[1.0, 0, -x], [0, 1, -y]]), (width, height))
    level, scene, noise, power, product = shrunk(
        np.stack([level, first * second, (first - second) ** 2 / 4, moved**2, (first + second) / 2 * moved]),
        (round(width / _PATCH_CELLS), round(height / _PATCH_CELLS)),
    )
    clear = scene > noise
    alike = clear & (product > _PATCH_ALIKE * np.sqrt(np.abs(scene * power)))
    busy = clear & (scene > (_RAW_DETAIL * level) ** 2)
    return [alike.mean(), (busy & ~alike & (power > _TARGET_DETAIL**2)).mean(), busy.mean()]


def _band(grey: NDArray) -> Floats:
    return cv2.GaussianBlur(grey, (0, 0), 1) - cv2.blur(grey, (9, 9))


def _evened(band: Floats) -> Floats:
    """At nearly even contrast, so that one bright edge cannot decide a match."""
    power = cv2.blur(band * band, (21, 21))
    return band / np.sqrt(np.maximum(power, 0) + 0.05 * power.mean() + 1e-12)


def _summit(three: NDArray) -> float:
    """Where the parabola through three scores peaks, from the middle one."""
    before, middle, after = three.tolist()
    return float(np.clip((after - before) / (2 * max(2 * middle - before - after, 1e-6)), -0.5, 0.5))
