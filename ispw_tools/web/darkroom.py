"""The annotation page's pictures, made by the code of `night render` from a few frames kept in memory."""

import threading
import time
from collections import OrderedDict
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box, upright
from ispw_tools.isp.sliders import Sliders, automatic_sliders, finish
from ispw_tools.isp.tone import ToneMap
from ispw_tools.night.frames import Frame, Light, load_frames
from ispw_tools.night.plugins import Model, stored_model
from ispw_tools.web.suggestions import suggest_boxes

FRAMES_EACH = 4
"""Held for an annotator: the frame on show, its neighbours and one more. 18 megapixels take about 70 MB."""
MOST_FRAMES = 24
_PRESENT_S = 60
_CLIPPED_RGB = (255, 0, 96)
_DECODING = threading.Lock()  # one mosaic at a time bounds the memory, and leaves a core for the sliders
_TONE_MODEL = threading.Lock()  # an ONNX network holds its input, so threads cannot share it


class Easel:
    """One frame, and the costly steps on the way to its pictures."""

    def __init__(self, frame: Frame, model: Model) -> None:
        self.frame, self._model = replace(frame), model
        self._lock = threading.Lock()
        self._decoded = False
        self._toned: tuple[Light, ToneMap, NDArray[np.uint16]] | None = None
        self._clipped: NDArray[np.uint8] | None = None
        self._suggestions: list[Box] | None = None

    def decoded(self) -> Frame:
        """The frame, with its mosaic in memory."""
        if not self._decoded:
            with _DECODING:
                self._decoded = self.frame.planes_dn is not None
        return self.frame

    def suggestions(self) -> list[Box]:
        if self._suggestions is None:
            self._suggestions = suggest_boxes(self.decoded())
        return self._suggestions

    def plain(self, light: Light | None, window: Box | None, brighten_ev: float) -> NDArray[np.uint8]:
        """The small picture, or a window at full size, under a light or in gray world."""
        return (self.decoded() if window else self.frame).plain(light, window, brighten_ev)

    def finished(self, light: Light, window: Box | None, sliders: Sliders) -> NDArray[np.uint8]:
        """As the target will be. A window holds its very pixels."""
        tone_map, small = self._tone(light)
        return finish(self.decoded().toned(light, tone_map, window) if window else small, sliders)

    def automatic_sliders(self, light: Light) -> Sliders:
        return automatic_sliders(self._tone(light)[1])

    def paint_clipped(self, picture: NDArray[np.uint8], window: Box | None) -> None:
        """Colour the parts of a picture of the frame, or of a window, in which the sensor saturated."""
        if self._clipped is None:
            burnt = self.decoded().planes_dn.max(axis=0) >= self.frame.row["clip_dn"]
            self._clipped = upright(burnt.view(np.uint8) * np.uint8(255), self.frame.row["orientation"])
        x, y, width, height = window or (0, 0, *self.frame.size)
        cells = self._clipped[y // 2 : (y + height + 1) // 2, x // 2 : (x + width + 1) // 2]
        shown = cv2.resize(cells, picture.shape[1::-1], interpolation=cv2.INTER_AREA)
        picture[shown > 0] = _CLIPPED_RGB

    def _tone(self, light: Light) -> tuple[ToneMap, NDArray[np.uint16]]:
        with self._lock:
            if self._toned is None or self._toned[0] != light:
                with _TONE_MODEL:
                    tone_map = self.frame.tone_map(light, self._model.function)
                self._toned = light, tone_map, self.frame.toned(light, tone_map)
            return self._toned[1:]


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
