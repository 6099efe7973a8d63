"""From a frame's camera RGB to sRGB pictures. Ingest, render and the annotation page all come this way."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import linear_srgb, srgb_decode, srgb_quantise
from ispw_tools.isp.orientation import Box
from ispw_tools.isp.sliders import Sliders, automatic_sliders
from ispw_tools.isp.tone import FRINGE_PX, ToneMap, defringe, imitate_tone, local_tone
from ispw_tools.night.frames import Floats, Frame

Light = Sequence[float]
ToneModel = Callable[[Floats], NDArray]

_TILE_PX = 384


class Development:
    """A frame under one light: gray world's, unless another is given.

    With a `tone_model`, the tone curves imitate that instead of being the built-in operator's.
    """

    def __init__(self, frame: Frame, light: Light | None = None, tone_model: ToneModel | None = None) -> None:
        self.frame, self._tone_model = frame, tone_model
        self.light: Light = light or frame.row["gray_world"]
        self.srgb_from_camera = frame.colour.srgb_from_camera(self.light) if frame.colour else np.eye(3)

    def balanced(self, camera_rgb: Floats, gain: float = 1.0) -> Floats:
        """Pixels of the frame in linear sRGB. Clipped lamps are `gain`."""
        clip = self.frame.clip
        return linear_srgb(camera_rgb, self.light, self.srgb_from_camera, gain * max(self.light) / clip, clip)

    def plain(self, camera_rgb: Floats, brighten_ev: float = 0) -> NDArray[np.uint8]:
        """Pixels of the frame as the paper's preview: white balance, matrix and gamma."""
        # Green is the same under every light, so that a new mark changes the colour and not the brightness.
        gain = max(1, self.frame.row["preview_gain"] * self.frame.clip / max(self.light))
        return srgb_quantise(self.balanced(camera_rgb, gain * 2**brighten_ev))

    @cached_property
    def toned_small(self) -> NDArray[np.uint16]:
        """`Frame.small` tone-mapped, as 16-bit sRGB: what `isp.sliders.finish` takes."""
        return srgb_quantise(self._tone_map.apply(self.balanced(self.frame.small)), np.uint16)

    def toned(self, box: Box | None = None) -> NDArray[np.uint16]:
        """As `toned_small`, but a box, or else the whole frame, at full size."""
        x, y, width, height = self.frame.check_box(box or (0, 0, *self.frame.size))
        picture = np.empty((height, width, 3), np.uint16)
        for top in range(0, height, _TILE_PX):
            for left in range(0, width, _TILE_PX):
                tile, corner_xy = picture[top : top + _TILE_PX, left : left + _TILE_PX], (x + left, y + top)
                linear = self._defringed((*corner_xy, tile.shape[1], tile.shape[0]))
                tile[:] = srgb_quantise(self._tone_map.apply(linear, corner_xy, self.frame.size), np.uint16)
        return picture

    @cached_property
    def automatic_sliders(self) -> Sliders:
        return automatic_sliders(self.toned_small)

    @cached_property
    def _tone_map(self) -> ToneMap:
        frame, linear = self.frame, self.balanced(self.frame.small)
        if self._tone_model is None:
            dark_sigmas = np.sqrt(frame.row["noise_read"])[[0, 1, 3]] / self.light * max(self.light)
            return local_tone(linear, float((dark_sigmas / frame.clip).mean()))
        answer = np.asarray(self._tone_model(np.clip(linear, 0, 1)))
        if answer.shape != linear.shape or not np.isfinite(answer).all():
            raise UsageError(
                f"The tone model answered a picture of shape {linear.shape} with {answer.shape}; it must "
                "return finite values of the same shape."
            )
        return imitate_tone(linear, srgb_decode(np.ascontiguousarray(answer)))

    def _defringed(self, box: Box) -> Floats:
        (x, y, width, height), (most_x, most_y) = box, self.frame.size
        left, top = max(x - FRINGE_PX, 0), max(y - FRINGE_PX, 0)
        right, bottom = min(x + width + FRINGE_PX, most_x), min(y + height + FRINGE_PX, most_y)
        linear = self.balanced(self.frame.camera_rgb((left, top, right - left, bottom - top)))
        return defringe(linear)[y - top :, x - left :][:height, :width]
