"""The annotation page's pictures, made by the code of `night render` from a few frames kept in memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.features import shrink
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box, upright
from ispw_tools.isp.sliders import Sliders, finish
from ispw_tools.night.development import Development, Light
from ispw_tools.night.frames import Frame, load_frames
from ispw_tools.night.plugins import Model, stored_model
from ispw_tools.web.suggestions import suggest_boxes

Result = TypeVar("Result")

FRAMES_EACH = 4
"""Held for an annotator: the frame on show, its neighbours and one more. 18 megapixels take about 90 MB."""
MOST_FRAMES = 24
QUICK_WINDOW_PIXELS = 1_500_000
"""A window up to this size is held, so that a box or a slider repeats only its last steps."""
_PRESENT_S = 60
_CLIPPED_RGB = (255, 0, 96)
_DECODING = threading.Lock()  # one mosaic at a time bounds the memory, and leaves a core for the sliders


class Easel:
    """One frame, and the costly steps on the way to its pictures."""

    def __init__(self, frame: Frame, model: Model) -> None:
        self.frame, self._model = replace(frame), model
        self._decoded = False
        self._steps: dict[str, tuple[object, Any]] = {}

    def decoded(self) -> Frame:
        """The frame, with its mosaic in memory."""
        if not self._decoded:
            with _DECODING:
                self._decoded = self.frame.planes_dn is not None
        return self.frame

    def suggestions(self) -> list[Box]:
        return self._last("suggestions", None, lambda: suggest_boxes(self.decoded()))

    def development(self, light: Light | None) -> Development:
        """The frame under a light, which keeps its tone curves until another is asked for."""
        light = tuple(light or self.frame.row["gray_world"])
        return self._last("development", light, lambda: Development(self.frame, light, self._model.function))

    def plain(
        self, light: Light | None, window: Box | None, longest_px: int, brighten_ev: float
    ) -> NDArray[np.uint8]:
        """The frame or a window of it, balanced and no more, and shrunk if it exceeds `longest_px`."""

        def camera_rgb() -> NDArray[np.float32]:
            return shrink(self.decoded().camera_rgb(window) if window else self.frame.small, longest_px)

        pixels = self._last_view(window, ("plain", longest_px), camera_rgb)
        return Development(self.frame, light).plain(pixels, brighten_ev)

    def finished(
        self, light: Light | None, window: Box | None, longest_px: int, sliders: Sliders, exact: bool
    ) -> NDArray[np.uint8]:
        """As the target will be. A window that is not shrunk holds its very pixels.

        Unless `exact`, it is shrunk before the sliders act. That is quicker, but shifts noisy shadows.
        """
        development = self.development(light)

        def toned() -> NDArray[np.uint16]:
            return development.toned(window) if window and self.decoded() else development.toned_small

        if exact and longest_px < max(window[2:] if window else self.frame.small.shape):
            return shrink(finish(toned(), sliders), longest_px)
        shrunk = self._last_view(window, (development.light, longest_px), lambda: shrink(toned(), longest_px))
        return finish(shrunk, sliders)

    def paint_clipped(self, picture: NDArray[np.uint8], window: Box | None) -> None:
        """Colour the parts of a picture of the frame, or of a window, in which the sensor saturated."""

        def clipped() -> NDArray[np.uint8]:
            burnt = self.decoded().planes_dn.max(axis=0) >= self.frame.row["clip_dn"]
            return upright(burnt.view(np.uint8) * np.uint8(255), self.frame.row["orientation"])

        x, y, width, height = window or (0, 0, *self.frame.size)
        cells = self._last("clipped", None, clipped)[
            y // 2 : (y + height + 1) // 2, x // 2 : (x + width + 1) // 2
        ]
        shown = cv2.resize(cells, picture.shape[1::-1], interpolation=cv2.INTER_AREA)
        picture[shown > 0] = _CLIPPED_RGB

    def _last_view(self, window: Box | None, inputs: object, work: Callable[[], Result]) -> Result:
        """As `_last`, for one view of the whole frame and one of a window that is not large."""
        if window and window[2] * window[3] > QUICK_WINDOW_PIXELS:
            return work()
        return self._last("window" if window else "whole", (window, inputs), work)

    def _last(self, step: str, inputs: object, work: Callable[[], Result]) -> Result:
        """A step's result, which is reused until its inputs change."""
        last = self._steps.get(step)
        if last is None or last[0] != inputs:
            last = self._steps[step] = inputs, work()
        return last[1]


class Darkroom:
    """A dataset's frames, of which the last used keep their pixels: `FRAMES_EACH` for each person at work."""

    def __init__(self, dataset: DatasetFolder) -> None:
        self.frames = load_frames(dataset)
        if not self.frames:
            raise UsageError(f"{dataset.root} has no readable frames. See its report.html, and ingest some.")
        self._model = stored_model(dataset, "tone_model")
        self._easels: OrderedDict[str, Easel] = OrderedDict()
        self._seen_s: dict[str, float] = {}
        self._lock = threading.Lock()

    def admit(self, annotator: str) -> None:
        """Make room for one more person's frames, until they have been away for a while."""
        now_s = time.monotonic()
        with self._lock:
            self._seen_s = {name: at_s for name, at_s in self._seen_s.items() if now_s - at_s < _PRESENT_S}
            self._seen_s[annotator] = now_s

    def frame(self, frame_id: str) -> Frame:
        """For a passing use: with the pixels that are held anyway, and keeping none that it reads."""
        if frame_id not in self.frames:
            raise UsageError("This frame is no longer in the dataset. Reload the page.")
        easel = self._easels.get(frame_id)
        return easel.frame if easel else replace(self.frames[frame_id])

    def easel(self, frame_id: str) -> Easel:
        with self._lock:
            easel = self._easels.get(frame_id) or Easel(self.frame(frame_id), self._model)
            self._easels[frame_id] = easel
            self._easels.move_to_end(frame_id)
            while len(self._easels) > min(FRAMES_EACH * max(len(self._seen_s), 1), MOST_FRAMES):
                self._easels.popitem(last=False)
            return easel
