"""What the annotation page asks of the server. Nobody is sent another's boxes, except to settle a dispute."""

import threading
from contextlib import nullcontext
from dataclasses import asdict
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from ispw_tools.align.features import shrink
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import Box
from ispw_tools.isp.sliders import LIMITS, Sliders
from ispw_tools.isp.white_patch import PROBLEMS, Patch
from ispw_tools.metrics import angular_error
from ispw_tools.night import marks
from ispw_tools.night.frames import SMALL_PX, Frame
from ispw_tools.night.lights import DISPUTED_DEG, assess, choose_light, combine_marks
from ispw_tools.web.darkroom import QUICK_WINDOW_PIXELS, Darkroom
from ispw_tools.web.frame_changes import MarkValue, add_change_routes, mark_value, standing_mark
from ispw_tools.web.frame_states import FrameStates
from ispw_tools.web.shared import Fresh, Json, Text, picture_response, standing
from ispw_tools.web.suggestions import unlike_lamps_deg

MOST_WINDOW_PIXELS = 10_000_000
_THUMBNAIL_PX = 200
_LARGE_WINDOW = threading.Lock()  # each takes hundreds of MB to make, and a team may ask for many at once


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
    frame_states = FrameStates(dataset)
    add_change_routes(routes, darkroom)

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
            "disputed_deg": DISPUTED_DEG,
            "frames": [
                {"id": key, "name": frame.name, "size": frame.size, "done": f"{key}/{annotator}" in marked}
                for key, frame in darkroom().frames.items()
            ],
        }

    @routes.get("/progress")
    def states(annotator: Text) -> dict[str, Json]:
        """An open page asks every few seconds, which also tells how many people are at work."""
        darkroom().admit(annotator)
        return frame_states.of(darkroom(), annotator)

    @routes.get("/frames/{frame_id}")
    def details(frame_id: str, annotator: Text, everyone: bool = False) -> Json:
        frame = darkroom().easel(frame_id).frame
        assessment = assess(frame)
        team = {
            name: mark_value(mark) | _measurement(frame, assessment.patches[name])
            for name, mark in assessment.marks.items()
            if name == annotator or (everyone and (assessment.disputed or assessment.settled_for))
        }
        return {
            "mark": standing_mark(frame, annotator),
            "settlement": standing(marks.latest(frame, "settlement")),
            "team": team,
            "disagreement_deg": assessment.disagreement_deg,
        }

    @routes.get("/frames/{frame_id}/finishing")
    def finishing(frame_id: str) -> Json:
        """The light and the sliders that `night render` would use now."""
        easel = darkroom().easel(frame_id)
        assessment, light = choose_light(easel.frame)
        development = easel.development(light)
        return {
            "light": development.light,
            "labelled": light is not None,
            "state": assessment.state,
            "automatic": asdict(development.automatic_sliders),
            "sliders": standing(marks.latest(easel.frame, "sliders")),
            "edited": bool(marks.standing_edit(easel.frame)),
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
        with _LARGE_WINDOW if pixels > QUICK_WINDOW_PIXELS else nullcontext():
            if look.sliders:
                made = easel.finished(look.light, window, look.longest_px, look.sliders, look.lossless)
            else:
                made = easel.plain(look.light, window, look.longest_px, look.brighten_ev)
            if look.clipped:
                easel.paint_clipped(made, window)
            return picture_response(made, exact=look.lossless)

    @routes.get("/frames/{frame_id}/thumbnail")
    def thumbnail(frame_id: str) -> Response:
        path = darkroom().frame(frame_id).preview_path("thumbnail.jpg")
        return picture_response(shrink(read_picture(path), _THUMBNAIL_PX))

    return routes


def _measurement(frame: Frame, patches: list[Patch]) -> Json:
    """What one annotator's boxes amount to, combined as `night render` does."""
    alone = combine_marks({"": marks.Mark()}, {"": patches})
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
