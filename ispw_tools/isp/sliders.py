"""The four sliders that finish a tone-mapped picture. They have Lightroom's names and ranges, not its maths.

All four bend one rising curve that holds black and white in place, so no setting clips a highlight or turns
a lamp grey. The curve acts on a pixel's largest channel and the others follow, so colours do not change.
"""

from dataclasses import asdict, dataclass
from numbers import Real

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import look_up, srgb_decode, srgb_quantise
from ispw_tools.isp.tone import key_stops, luminance

LIMITS = {"exposure": 5.0, "highlights": 100.0, "shadows": 100.0, "contrast": 100.0}

# Levels are log2(light / (1 - light)): stops in the shadows, and endless towards white.
_PIVOT = -3.0
_NIGHT_KEY_EV = float(np.log2(0.075))
_DULLEST_EV = -1.7  # the brightest parts are not darkened below this
_BAND_PIXELS = 1 << 16


@dataclass(frozen=True)
class Sliders:
    """`exposure` is in stops, from -5 to 5; the others run from -100 to 100. All at 0 change nothing."""

    exposure: float = 0.0
    highlights: float = 0.0
    shadows: float = 0.0
    contrast: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            limit = LIMITS[name]
            if not (isinstance(value, Real) and abs(value) <= limit):  # type: ignore[operator]
                raise UsageError(
                    f"The {name} slider is {value!r}; give a number from {-limit:g} to {limit:g}."
                )
            object.__setattr__(self, name, float(value))

    def curve(self, linear: NDArray) -> NDArray[np.float64]:
        """What becomes of linear light from 0 to 1."""
        light = np.clip(np.asarray(linear, float), 1e-9, 1 - 1e-9)
        level = np.log2(light / (1 - light)) + self.exposure
        level += self.shadows / 100 * (1 - np.tanh((level + 4.5) / 2))
        level += self.highlights / 100 * (1 + np.tanh(level / 2))
        level = _PIVOT + (level - _PIVOT) * 1.6 ** (self.contrast / 100)
        return 1 / (1 + 2**-level)


def finish(toned: NDArray[np.uint16], sliders: Sliders) -> NDArray[np.uint8]:
    """An (H, W, 3) 16-bit sRGB picture as the 8-bit target. Each pixel depends on itself alone."""
    levels = np.maximum(srgb_decode(np.arange(65536, dtype=np.uint16)), 1e-9)
    gains = (sliders.curve(levels) / levels).astype(np.float32)
    target = np.empty(toned.shape, np.uint8)
    step = max(1, _BAND_PIXELS // toned.shape[1])
    for top in range(0, len(toned), step):
        band = toned[top : top + step]
        red, green, blue = cv2.split(band)
        gain = look_up(cv2.max(cv2.max(red, green), blue), gains)
        target[top : top + step] = srgb_quantise(cv2.multiply(srgb_decode(band), cv2.merge([gain] * 3)))
    return target


def automatic_sliders(toned: NDArray[np.uint16]) -> Sliders:
    """A start that still looks like night: the lit parts well under middle grey, and the darks left dark."""
    step = max(1, max(toned.shape) // 400)
    stops = np.log2(np.maximum(luminance(srgb_decode(np.ascontiguousarray(toned[::step, ::step]))), 1e-4))
    ends_ev = np.quantile(stops, [0.1, 0.99])
    exposure = np.clip(max(_NIGHT_KEY_EV - key_stops(stops), _DULLEST_EV - ends_ev[1]), -1, 0)
    dark_ev, bright_ev = ends_ev + exposure
    return Sliders(
        exposure=round(float(exposure), 2),
        highlights=round(np.clip(30 * (-0.7 - bright_ev), -20, 50)),
        shadows=round(np.clip(10 * (-7.5 - dark_ev), -20, 0)),
        contrast=round(np.clip(8 * (7.5 - (bright_ev - dark_ev)), 10, 25)),
    )
