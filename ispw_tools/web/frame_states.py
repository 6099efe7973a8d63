"""How far each frame has come, for the annotation page's strip and progress bar."""

import threading
from collections import defaultdict

from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import SourceError
from ispw_tools.night.frames import Frame
from ispw_tools.night.lights import Assessment, assess, combine_marks
from ispw_tools.web.darkroom import Darkroom
from ispw_tools.web.shared import Json

_UNMARKED = combine_marks({}, {})


class FrameStates:
    """A frame is assessed again only when a decision about it has changed."""

    def __init__(self, dataset: DatasetFolder) -> None:
        self._decisions, self._lock = dataset.decisions, threading.Lock()
        self._assessed: dict[str, tuple[object, Assessment]] = {}

    def of(self, darkroom: Darkroom, annotator: str) -> dict[str, Json]:
        """By frame, as one annotator sees it."""
        revisions: dict[str, int] = defaultdict(int)
        for kind in ("mark", "settlement"):
            for key, decision in self._decisions.latest(kind).items():
                revisions[key.partition("/")[0]] += decision.revision
        finished = self._decisions.values("sliders").keys() | self._decisions.values("edit").keys()
        with self._lock:
            return {
                key: _state(self._assessment(darkroom.frame(key), revisions[key]), annotator)
                | {"finished": key in finished}
                for key in darkroom.frames
            }

    def _assessment(self, frame: Frame, revision: int) -> Assessment:
        version = frame.row["frame_key"], revision
        if frame.id not in self._assessed or self._assessed[frame.id][0] != version:
            try:
                self._assessed[frame.id] = version, assess(frame) if revision else _UNMARKED
            except SourceError:  # opening the frame tells why; the others must still be listed
                return _UNMARKED
        return self._assessed[frame.id][1]


def _state(assessment: Assessment, annotator: str) -> Json:
    mine = assessment.marks.get(annotator)
    if mine is None:
        state = "unmarked"
    else:
        state = "skipped" if mine.skip else "marked" if annotator in assessment.by_annotator else "unusable"
    return {
        "state": state,
        "labelled": assessment.illuminant is not None,
        "others": len(assessment.marks.keys() - {annotator}),
        "disputed": assessment.disputed,
        "settled": assessment.settled_for is not None,
        "disagreement_deg": assessment.disagreement_deg,
    }
