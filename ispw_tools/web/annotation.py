"""What the annotation page asks of the server. Nobody is sent another's boxes, except to settle a dispute."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from ispw_tools.align.features import shrink
from ispw_tools.dataset.decisions import StaleDecision
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.orientation import Box
from ispw_tools.isp.sliders import LIMITS, Sliders
from ispw_tools.isp.white_patch import PROBLEMS, Patch
from ispw_tools.metrics import angular_error
from ispw_tools.night import marks
from ispw_tools.night.frames import SMALL_PX, Frame
from ispw_tools.night.marks import Assessment, Mark
from ispw_tools.web.darkroom import QUICK_WINDOW_PIXELS, Darkroom
from ispw_tools.web.shared import Change, Fresh, Text, conflict, picture_response, standing
from ispw_tools.web.suggestions import unlike_lamps_deg

Json = dict[str, Any]
MOST_WINDOW_PIXELS = 10_000_000
_THUMBNAIL_PX = 200
_LARGE_WINDOW = threading.Lock()  # each takes hundreds of MB to make, and a team may ask for many at once


class MarkValue(BaseModel):
    boxes: list[Box] = Field([], max_length=marks.MOST_BOXES)
    skip: Text | None = None


class MarkChange(Change):
    """A mark's key is FRAME/ANNOTATOR. That of the other changes is the frame's id."""

    author: Text
    values: dict[str, MarkValue | None] = Field(min_length=1, max_length=1)


class SlidersChange(Change):
    author: Text
    values: dict[str, Sliders | None] = Field(min_length=1, max_length=1)


class SettlementChange(Change):
    author: Text
    values: dict[str, Text | None] = Field(min_length=1, max_length=1)


class Look(BaseModel):
    """Which picture of a frame: the finished one if `sliders` are given, and otherwise the plain one."""

    light: tuple[Annotated[float, Field(gt=1e-6, lt=1e6)], ...] | None = Field(
        None, min_length=3, max_length=3
    )
    sliders: Sliders | None = None
    brighten_ev: float = Field(0, ge=-10, le=10)
    clipped: bool = False
    window: Box | None = None
    longest_px: int = Field(SMALL_PX, ge=1, le=100_000)
    lossless: bool = False


def annotation_routes(dataset: DatasetFolder) -> APIRouter:
    """The routes of one night dataset, which take no lock on it."""
    darkroom, routes = Fresh(dataset, ("frames", "captures"), Darkroom), APIRouter()
    progress = Progress(dataset)

    @routes.get("/frames")
    def listing(annotator: str = "") -> Json:
        """Reads no pixels, so that the page starts at once."""
        marked = dataset.decisions.values("mark")
        return {
            "annotators": sorted({key.partition("/")[2] for key in marked}),
            "slider_limits": LIMITS,
            "most_boxes": marks.MOST_BOXES,
            "picture_limits": {
                "small_px": SMALL_PX,
                "quick_window_pixels": QUICK_WINDOW_PIXELS,
                "window_pixels": MOST_WINDOW_PIXELS,
            },
            "disputed_deg": marks.DISPUTED_DEG,
            "frames": [
                {"id": key, "name": frame.name, "size": frame.size, "done": f"{key}/{annotator}" in marked}
                for key, frame in darkroom().frames.items()
            ],
        }

    @routes.get("/progress")
    def states(annotator: Text) -> dict[str, Json]:
        """An open page asks every few seconds, which also tells how many people are at work."""
        darkroom().admit(annotator)
        return progress.of(darkroom(), annotator)

    @routes.get("/frames/{frame_id}")
    def details(frame_id: str, annotator: Text, everyone: bool = False) -> Json:
        frame = darkroom().easel(frame_id).frame
        assessment = marks.assess(frame)
        mine = _standing_mark(frame, annotator)
        team = {
            name: _mark_value(mark) | _measurement(frame, assessment.patches[name])
            for name, mark in assessment.marks.items()
            if name == annotator or (everyone and (assessment.disputed or assessment.settled_for))
        }
        return {
            "mark": mine,
            "settlement": standing(marks.latest(frame, "settlement")),
            "team": team,
            "disagreement_deg": assessment.disagreement_deg,
        }

    @routes.get("/frames/{frame_id}/finishing")
    def finishing(frame_id: str) -> Json:
        """The light and the sliders that `night render` would use now."""
        from ispw_tools.night.render import choose_light, standing_edit  # would delay the first picture

        easel = darkroom().easel(frame_id)
        assessment, light = choose_light(easel.frame)
        shown = tuple(light or easel.frame.row["gray_world"])
        return {
            "light": shown,
            "labelled": light is not None,
            "state": assessment.state,
            "automatic": asdict(easel.automatic_sliders(shown)),
            "sliders": standing(marks.latest(easel.frame, "sliders")),
            "edited": bool(standing_edit(easel.frame)),
        }

    @routes.get("/frames/{frame_id}/suggestions")
    def suggestions(frame_id: str) -> list[Box]:
        """Asking also brings the mosaic into memory, ready for the first box."""
        return darkroom().easel(frame_id).suggestions()

    @routes.post("/frames/{frame_id}/measure")
    def measure(frame_id: str, mark: MarkValue) -> Json:
        frame = darkroom().easel(frame_id).decoded()
        return _measurement(frame, [frame.measure(box) for box in mark.boxes])

    @routes.post("/frames/{frame_id}/picture")
    def picture(frame_id: str, look: Look) -> Response:
        easel = darkroom().easel(frame_id)
        window = look.window and easel.frame.check_box(look.window)
        pixels = window[2] * window[3] if window else 0
        if pixels > MOST_WINDOW_PIXELS:
            raise UsageError(f"A window may have at most {MOST_WINDOW_PIXELS:,} pixels.")
        light = look.light or tuple(easel.frame.row["gray_world"])
        with _LARGE_WINDOW if pixels > QUICK_WINDOW_PIXELS else nullcontext():
            if look.sliders:
                made = easel.finished(light, window, look.longest_px, look.sliders, look.lossless)
            else:
                made = easel.plain(light, window, look.longest_px, look.brighten_ev)
            if look.clipped:
                easel.paint_clipped(made, window)
            return picture_response(made, exact=look.lossless)

    @routes.get("/frames/{frame_id}/thumbnail")
    def thumbnail(frame_id: str) -> Response:
        path = darkroom().frame(frame_id).preview_path("thumbnail.jpg")
        return picture_response(shrink(read_picture(path), _THUMBNAIL_PX))

    @routes.post("/decisions/mark")
    def save_mark(change: MarkChange) -> Any:
        ((key, value),) = change.values.items()
        frame_id, _, annotator = key.partition("/")
        if annotator != change.author:
            raise UsageError("A mark can be changed only by the annotator who made it.")
        frame = darkroom().frame(frame_id)
        mark = Mark(tuple(value.boxes), value.skip) if value else Mark()
        return _stored(
            key,
            lambda: marks.save_mark(frame, annotator, mark, change.based_on.get(key, 0)),
            lambda: _standing_mark(frame, annotator),
        )

    @routes.post("/decisions/sliders")
    def save_sliders(change: SlidersChange) -> Any:
        ((key, sliders),) = change.values.items()
        frame = darkroom().frame(key)
        return _stored(
            key,
            lambda: marks.save_sliders(frame, sliders, change.author, change.based_on.get(key, 0)),
            lambda: standing(marks.latest(frame, "sliders")),
        )

    @routes.post("/decisions/settlement")
    def save_settlement(change: SettlementChange) -> Any:
        ((key, chosen),) = change.values.items()
        frame = darkroom().frame(key)
        return _stored(
            key,
            lambda: marks.save_settlement(frame, chosen, change.author, change.based_on.get(key, 0)),
            lambda: standing(marks.latest(frame, "settlement")),
        )

    return routes


class Progress:
    """Each frame's state. A frame is assessed again only when a decision about it has changed."""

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
                self._assessed[frame.id] = version, marks.assess(frame) if revision else _UNMARKED
            except SourceError:  # opening the frame tells why; the others must still be listed
                return _UNMARKED
        return self._assessed[frame.id][1]


_UNMARKED = marks.combine_marks({}, {})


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


def _mark_value(mark: Mark) -> Json:
    return {"boxes": mark.boxes, "skip": mark.skip}


def _standing_mark(frame: Frame, annotator: str) -> Json:
    mark = marks.load_marks(frame).get(annotator, Mark())
    value = None if mark == Mark() else _mark_value(mark)
    return {"value": value, "revision": mark.revision, "author": annotator}


def _measurement(frame: Frame, patches: list[Patch]) -> Json:
    """What one annotator's boxes amount to, combined as `night render` does."""
    alone = marks.combine_marks({"": Mark()}, {"": patches})
    light = alone.illuminant
    return {
        "light": light,
        "from_gray_world_deg": light and float(angular_error(light, frame.row["gray_world"])),
        "spread_deg": alone.spread_deg,
        "patches": [
            asdict(patch)
            | {
                "reason": PROBLEMS.get(patch.problem or ""),
                "unlike_lamps_deg": patch.illuminant
                and float(unlike_lamps_deg(frame, np.array(patch.illuminant))),
            }
            for patch in patches
        ],
    }


def _stored(key: str, save: Callable[[], int], theirs: Callable[[], Json]) -> Response | Json:
    try:
        return {"revisions": {key: save()}}
    except StaleDecision:
        return conflict({key: theirs()})
