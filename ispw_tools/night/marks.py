"""What annotators decide about a frame, as decisions.sqlite holds it.

Nothing here takes the dataset's lock, so people can annotate while a render runs. Each `save_` returns the
decision's revision. Given `based_on`, the revision last seen or 0 for none, it raises `StaleDecision`
rather than overwrite a later one.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

from ispw_tools.dataset.decisions import Decision
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box, stored_box, upright_box
from ispw_tools.isp.sliders import Sliders
from ispw_tools.night.frames import Frame

MOST_BOXES = 50
MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Mark:
    """One annotator's boxes on one frame, or their reason to `skip` it. With neither it is withdrawn."""

    boxes: tuple[Box, ...] = ()
    skip: str | None = None
    revision: int = field(default=0, compare=False)


def load_marks(frame: Frame) -> dict[str, Mark]:
    """By annotator, withdrawn marks included, since their revisions still matter."""
    marks = {}
    for key, decision in sorted(frame.dataset.decisions.latest("mark", f"{frame.id}/").items()):
        value = decision.value or {"stored_boxes": [], "skip": None}
        boxes = (
            upright_box(box, frame.stored_size, frame.row["orientation"]) for box in value["stored_boxes"]
        )
        marks[key.partition("/")[2]] = Mark(tuple(boxes), value["skip"], decision.revision)
    return marks


def save_mark(frame: Frame, annotator: str, mark: Mark, based_on: int | None = None) -> int:
    """Replace an annotator's mark on a frame."""
    return _save(frame, "mark", *mark_decision(frame, annotator, mark), annotator, based_on)


def mark_decision(frame: Frame, annotator: str, mark: Mark) -> tuple[str, Any]:
    """The key and the value that store a mark, once it is checked.

    Boxes are stored on the sensor, so that they stay on their patch if a wrong orientation is put right.
    """
    if not annotator.strip() or max(len(annotator), len(mark.skip or "")) > MOST_CHARACTERS:
        raise UsageError(
            f"An annotator needs a name, and names and reasons end at {MOST_CHARACTERS} letters."
        )
    if mark.boxes and mark.skip:
        raise UsageError(f"{annotator} both marks and skips {frame.name}. Keep the boxes or the reason.")
    if len(mark.boxes) > MOST_BOXES:
        raise UsageError(f"{annotator} has over {MOST_BOXES} boxes on {frame.name}. Keep the best few.")
    boxes = [
        stored_box(frame.check_box(box), frame.stored_size, frame.row["orientation"]) for box in mark.boxes
    ]
    value = {"stored_boxes": boxes, "skip": mark.skip or None}
    return f"{frame.id}/{annotator}", value if boxes or mark.skip else None


def save_settlement(frame: Frame, chosen: str | None, author: str, based_on: int | None = None) -> int:
    """Let one annotator's mark or skip alone count. None reopens the frame."""
    if chosen is not None and load_marks(frame).get(chosen, Mark()) == Mark():
        raise UsageError(f"{chosen} has no mark on {frame.name}. Choose one who has.")
    return _save(frame, "settlement", frame.id, chosen, author, based_on)


def save_sliders(frame: Frame, sliders: Sliders | None, author: str, based_on: int | None = None) -> int:
    """Set a frame's sliders. None returns them to the automatic setting."""
    return _save(frame, "sliders", frame.id, sliders and asdict(sliders), author, based_on)


def load_sliders(frame: Frame) -> tuple[Sliders | None, int]:
    """The sliders that a person set, or None, and their revision."""
    decision = latest(frame, "sliders")
    return decision.value and Sliders(**decision.value), decision.revision


def standing_edit(frame: Frame) -> dict[str, Any] | None:
    """The photo editor's picture that is the frame's target, unless a person has set sliders since."""
    sliders, edit = latest(frame, "sliders"), latest(frame, "edit")
    return edit.value if sliders.value is None or edit.revision > sliders.revision else None


def latest(frame: Frame, kind: str) -> Decision:
    """The last "settlement", "sliders", "automatic_illuminant" or "edit", or one of None at revision 0."""
    return frame.dataset.decisions.latest(kind, frame.id).get(frame.id, Decision(0, frame.id, None, None, ""))


def _save(frame: Frame, kind: str, key: str, value: Any, author: str, based_on: int | None) -> int:
    seen = None if based_on is None else {key: based_on}
    return frame.dataset.decisions.record(kind, {key: value}, author, seen)[key]
