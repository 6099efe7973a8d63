"""Local tone mapping, as a coarse grid of tone curves (the bilateral grid of Chen, Paris and Durand, 2007).

The curves are fitted to a small copy of a picture and applied at any size, so a preview and the full
frame agree. Pictures are (H, W, 3) linear sRGB, in which the sensor's white is 1.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.isp.colour import XYZ_FROM_SRGB

Floats = NDArray[np.float32]

DARKEST_EV = -16
FRINGE_PX = 2
_KNOTS_PER_EV = 3
_KNOTS_EV = np.linspace(DARKEST_EV, 0, 1 - DARKEST_EV * _KNOTS_PER_EV)
_BAND_PIXELS = 1 << 16  # worked on at a time, to stay in the processor's cache

_KEY_EV = float(np.log2(0.15))  # where the lit part of a scene is brought to
_GAIN_RANGE_EV = (1.0, 8.0)
_MOST_NOISE = 0.08  # the brightest that the sensor's dark noise may be made
# The shares taken off the contrast between regions, below the key and above it. Detail within them is kept.
_COMPRESSION = (0.35, 0.15)
_MOST_LIFT_EV = 1.3
_LEAST_SLOPE = 0.35


@dataclass(frozen=True, eq=False)
class ToneMap:
    """Gains in stops, (rows, columns, knots): a curve over luminance at each node of a grid.

    The nodes reach from edge to edge of the frame, and the knots from `DARKEST_EV` to white.
    """

    gains_ev: Floats

    def apply(
        self,
        srgb_linear: Floats,
        corner_xy: tuple[int, int] = (0, 0),
        frame_size: tuple[int, int] | None = None,
    ) -> Floats:
        """Map a picture, or a window of a frame of (width, height) `frame_size`, to linear light up to 1.

        Hues are kept. A colour too bright to show gives up saturation instead.
        """
        height, width, _ = srgb_linear.shape
        rows, columns, knots = self.gains_ev.shape
        # With the knots side by side, one remap interpolates in space and reads a gain and its slope.
        gains = self.gains_ev.transpose(0, 2, 1) * np.float32(np.log(2))
        slopes = np.diff(gains, axis=1, append=gains[:, -1:])
        atlas = np.stack([gains, slopes], axis=-1).reshape(rows, knots * columns, 2)
        (left, top), (frame_width, frame_height) = corner_xy, frame_size or (width, height)
        across = _node_places(frame_width, columns)[left : left + width]
        down = _node_places(frame_height, rows)[top : top + height]

        mapped = np.empty(srgb_linear.shape, np.float32)
        step = max(1, _BAND_PIXELS // width)
        for start in range(0, height, step):
            band = np.s_[start : start + step]
            light = luminance(srgb_linear[band])
            place = (_stops(light) - DARKEST_EV) * _KNOTS_PER_EV
            knot = np.floor(place)
            map_y = np.repeat(down[band, None], width, axis=1)
            curve = cv2.remap(atlas, knot * columns + across, map_y, cv2.INTER_LINEAR)
            gain = np.exp(curve[..., 0] + curve[..., 1] * (place - knot))
            cv2.multiply(srgb_linear[band], cv2.merge([gain] * 3), dst=mapped[band])
            _fit_under_white(mapped[band], light * gain)
        return mapped


def local_tone(srgb_linear: Floats, dark_sigma: float = 2.0**DARKEST_EV) -> ToneMap:
    """The default operator: even out the pools of light, keep their detail, and leave white at white.

    A pixel's gain follows the neighbours within about a stop of it, so a lamp leaves no halo on the dark.
    `dark_sigma` is the sensor's noise in darkness: it limits the gain, and what lies under it is not lifted.
    """
    light = luminance(srgb_linear)
    scale = min(1, 384 / max(light.shape))
    size = [max(1, round(side * scale)) for side in light.shape[::-1]]
    stops = _stops(np.asarray(cv2.resize(light, size, interpolation=cv2.INTER_AREA)))
    key_ev = key_stops(stops)
    # A scene with nothing bright in it would look dull at the usual key.
    brighter_ev = np.clip(key_ev - _KEY_EV + 0.3 - np.quantile(stops, 0.99), 0, 1.3)
    gain_ev = np.clip(min(_KEY_EV - key_ev + brighter_ev, np.log2(_MOST_NOISE / dark_sigma)), *_GAIN_RANGE_EV)

    total, weight = (_blurred(sums, (1.5, 1.5, 1.1 * _KNOTS_PER_EV)) for sums in _splat(stops, stops, 24))
    doubt = 1e-3 * weight.max()  # a pixel that is like none of its neighbours is its own region
    region_ev = (total + doubt * _KNOTS_EV) / (weight + doubt)
    below_ev = key_ev - region_ev
    lift_ev = (
        _MOST_LIFT_EV * np.tanh(_COMPRESSION[0] * below_ev / _MOST_LIFT_EV) / (1 + dark_sigma / 2**region_ev)
    )
    lift_ev = np.where(below_ev > 0, lift_ev, _COMPRESSION[1] * below_ev)
    # Between two regions a curve could run downhill, which would draw a line along soft edges.
    rising = _LEAST_SLOPE * _KNOTS_EV
    exposed = 2 ** (np.maximum.accumulate(_KNOTS_EV + gain_ev + lift_ev - rising, axis=2) + rising)
    white = exposed[..., -1:]
    shown = exposed / (1 + exposed * (1 - 1 / white))
    return ToneMap((np.log2(shown) - _KNOTS_EV).astype(np.float32))


def imitate_tone(srgb_linear: Floats, mapped_linear: Floats) -> ToneMap:
    """The curves that best give one picture the brightness of another of its size, such as a network's."""
    stops = _stops(luminance(srgb_linear))
    gains_ev = _stops(luminance(mapped_linear)) - stops
    places, weight = _splat(stops, stops, 64)
    total, _ = _splat(stops, gains_ev, 64)
    # One curve for the whole picture comes first, so that smoothing the rest does not bend it.
    count = weight.sum(axis=(0, 1))
    seen = count > 0
    overall = np.interp(_KNOTS_EV, *(sums.sum(axis=(0, 1))[seen] / count[seen] for sums in (places, total)))
    rest, weight = _splat(stops, gains_ev - np.interp(stops, _KNOTS_EV, overall), 64)
    rest, weight = (_blurred(sums, (0.6, 0.6, 1.5)) for sums in (rest, weight))
    return ToneMap((overall + rest / (weight + 1e-3)).astype(np.float32))


def defringe(srgb_linear: Floats) -> Floats:
    """Take the colour, in place, from the `FRINGE_PX` around burnt white, which demosaicing turns magenta."""
    burnt = cv2.inRange(srgb_linear, np.full(3, 0.999), np.full(3, np.inf))
    if cv2.hasNonZero(burnt):
        rim = cv2.dilate(burnt, np.ones((2 * FRINGE_PX + 1,) * 2, np.uint8)) > 0
        srgb_linear[rim] = luminance(srgb_linear)[rim][:, None]
    return srgb_linear


def luminance(srgb_linear: Floats) -> Floats:
    """(H, W) luminance of a linear sRGB picture."""
    return np.asarray(cv2.transform(srgb_linear, XYZ_FROM_SRGB[1:2]))


def key_stops(stops: NDArray) -> float:
    """The level of a scene's lit part: the mean of log luminances, less the black sky and the lamps."""
    ordered = np.sort(stops, axis=None)
    return float(ordered[int(0.4 * len(ordered)) : int(0.97 * len(ordered)) + 1].mean())


def _stops(light: Floats) -> Floats:
    return np.log2(np.clip(light, 2.0**DARKEST_EV, 1))


def _node_places(pixels: int, nodes: int) -> Floats:
    return ((np.arange(pixels) + 0.5) * (nodes - 1) / pixels).astype(np.float32)


def _splat(stops: NDArray, values: NDArray, cells: int) -> tuple[NDArray, NDArray]:
    """The sum and the count of `values` at each nearest node and knot; the long side has `cells` cells."""
    rows, columns = (max(1, round(cells * side / max(stops.shape))) + 1 for side in stops.shape)
    row, column = (np.rint(_node_places(*axis)) for axis in zip(stops.shape, (rows, columns), strict=True))
    knot = np.rint((stops - DARKEST_EV) * _KNOTS_PER_EV)
    shape = (rows, columns, len(_KNOTS_EV))
    index = ((row[:, None] * columns + column) * shape[2] + knot).astype(np.intp).ravel()
    size = rows * columns * shape[2]
    total, count = np.bincount(index, values.ravel(), size), np.bincount(index, minlength=size)
    return total.reshape(shape), count.reshape(shape).astype(float)


def _blurred(grid: NDArray, sigmas: tuple[float, float, float]) -> NDArray:
    """A Gaussian blur, with nothing beyond the edges. Importing SciPy's would take longer than a preview."""
    for sigma in sigmas:
        places = np.arange(len(grid))
        kernel = np.exp(-0.5 * np.minimum(((places[:, None] - places) / sigma) ** 2, 100))
        grid = np.tensordot(grid, kernel / kernel.sum(axis=0).max(), (0, 0))  # the axis moves to the end
    return grid


def _fit_under_white(rgb: Floats, light: Floats) -> None:
    """Move each colour that has a channel over 1 towards the grey of its luminance, in place."""
    if rgb.max() <= 1:
        return
    peak = np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
    over = np.nonzero(peak > 1)
    grey = np.minimum(light[over], 1)[:, None]
    rgb[over] = grey + (rgb[over] - grey) * (1 - grey) / (peak[over][:, None] - grey)
