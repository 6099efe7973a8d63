"""What annotators decide about a frame, and the illuminant that follows from it.

Nothing here takes the dataset's lock, so people can annotate while a render runs. Each `save_` returns the
decision's revision. Given `based_on`, the revision last seen or 0 for none, it raises `StaleDecision`
rather than overwrite a later one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ispw_tools.dataset.decisions import Decision
from ispw_tools.dataset.files import fingerprint
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box, stored_box, upright_box
from ispw_tools.isp.sliders import Sliders
from ispw_tools.isp.white_patch import (
    PROBLEMS,
    Colour,
    Patch,
    combine_illuminants,
    combine_patches,
    widest_angle_deg,
)
from ispw_tools.night.frames import Frame
from ispw_tools.night.receipts import Receipt

DISPUTED_DEG = 2.0
MOST_BOXES = 50
MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Mark:
    """One annotator's boxes on one frame, or their reason to `skip` it. With neither it is withdrawn."""

    boxes: tuple[Box, ...] = ()
    skip: str | None = None
    revision: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Assessment:
    """What a frame's marks amount to.

    `state` is "marked", which alone has an `illuminant`, or "unmarked", "skipped" or "unusable" (every
    patch is flagged), with the `reason` in words. `patches` has one for each box, by annotator.
    `by_annotator` holds each one's own illuminant, and `annotators` those that count. A frame is `disputed`
    while they differ by over `DISPUTED_DEG`, or one skips it and another marks it, until it is settled.
    """

    state: str
    reason: str | None
    illuminant: Colour | None
    marks: dict[str, Mark]
    patches: dict[str, list[Patch]]
    by_annotator: dict[str, Colour]
    annotators: list[str]
    spread_deg: float | None
    disagreement_deg: float | None
    disputed: bool
    settled_for: str | None

    def flags(self) -> list[str]:
        """A sentence for each patch that cannot be used."""
        return [
            f"The box at {box[0]}, {box[1]} ({annotator}) is not used. {PROBLEMS[patch.problem]}"
            for annotator, mark in self.marks.items()
            for box, patch in zip(mark.boxes, self.patches[annotator], strict=True)
            if patch.problem
        ]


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


def latest(frame: Frame, kind: str) -> Decision:
    """The last "settlement", "sliders", "automatic_illuminant" or "edit", or one of None at revision 0."""
    return frame.dataset.decisions.latest(kind, frame.id).get(frame.id, Decision(0, frame.id, None, None, ""))


def _save(frame: Frame, kind: str, key: str, value: Any, author: str, based_on: int | None) -> int:
    seen = None if based_on is None else {key: based_on}
    return frame.dataset.decisions.record(kind, {key: value}, author, seen)[key]


def assess(frame: Frame) -> Assessment:
    """Measure and combine a frame's saved marks. A box is measured once, so pixels are seldom read."""
    marks = {name: mark for name, mark in load_marks(frame).items() if mark != Mark()}
    patches = {name: [_measured(frame, box) for box in mark.boxes] for name, mark in marks.items()}
    return combine_marks(marks, patches, latest(frame, "settlement").value)


def combine_marks(
    marks: Mapping[str, Mark], patches: Mapping[str, list[Patch]], settled_for: str | None = None
) -> Assessment:
    """Each annotator has one voice, however many boxes they drew. Flagged patches have none."""
    settled_for = settled_for if settled_for in marks else None
    usable = {name: good for name in marks if (good := [p for p in patches[name] if not p.problem])}
    lights = {name: combine_patches(good) for name, good in usable.items()}
    heard = [settled_for] if settled_for else list(marks)
    annotators = [name for name in heard if name in lights]
    skips = [skip for name in heard if (skip := marks[name].skip)]
    disagreement_deg = widest_angle_deg(list(lights.values())) if len(lights) > 1 else None
    spreads = [widest_angle_deg([patch.illuminant for patch in usable[name]]) for name in annotators]
    if annotators:
        state, reason = "marked", None
    elif skips:
        state, reason = "skipped", _sentences(skips)
    elif heard:
        state, reason = (
            "unusable",
            _sentences(PROBLEMS[p.problem or ""] for name in heard for p in patches[name]),
        )
    else:
        state, reason = "unmarked", "Nobody has marked it."
    return Assessment(
        state,
        reason,
        combine_illuminants([lights[name] for name in annotators]) if annotators else None,
        dict(marks),
        dict(patches),
        lights,
        annotators,
        max(spreads, default=None),
        disagreement_deg,
        not settled_for and bool(annotators) and (bool(skips) or (disagreement_deg or 0) > DISPUTED_DEG),
        settled_for,
    )


def _sentences(texts: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(texts))


def _measured(frame: Frame, box: Box) -> Patch:
    key = fingerprint(frame.row["frame_key"], box)
    receipt = Receipt(frame.dataset.cache / "patches" / f"{key}.json", key, frame.dataset.root)
    fields = receipt.result() or receipt.sign(asdict(frame.measure(box)))
    return Patch(**fields | {"illuminant": fields["illuminant"] and tuple(fields["illuminant"])})
