"""What the annotation page stores: marks, sliders and settlements."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from ispw_tools.dataset.decisions import StaleDecision
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box
from ispw_tools.isp.sliders import Sliders
from ispw_tools.night import marks
from ispw_tools.night.frames import Frame
from ispw_tools.night.marks import Mark
from ispw_tools.web.darkroom import Darkroom
from ispw_tools.web.shared import Change, Json, Text, conflict, standing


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


def add_change_routes(routes: APIRouter, darkroom: Callable[[], Darkroom]) -> None:
    """Each answers with the new revision, or with what someone else stored first."""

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
            lambda: standing_mark(frame, annotator),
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


def mark_value(mark: Mark) -> Json:
    return {"boxes": mark.boxes, "skip": mark.skip}


def standing_mark(frame: Frame, annotator: str) -> Json:
    mark = marks.load_marks(frame).get(annotator, Mark())
    value = None if mark == Mark() else mark_value(mark)
    return {"value": value, "revision": mark.revision, "author": annotator}


def _stored(key: str, save: Callable[[], int], theirs: Callable[[], Json]) -> Response | Json:
    try:
        return {"revisions": {key: save()}}
    except StaleDecision:
        return conflict({key: theirs()})
