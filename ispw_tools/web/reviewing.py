"""What the review page asks of the server."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response
from pydantic import Field, StrictBool

from ispw_tools.align.features import shrink
from ispw_tools.crops.judging import MEASURES
from ispw_tools.dataset.decisions import REVIEW, StaleDecision
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import upright_box, upright_size
from ispw_tools.web.applier import Applier
from ispw_tools.web.crop_index import CropQuery
from ispw_tools.web.crop_pictures import CropPictures, Part
from ispw_tools.web.shared import Change, conflict, picture_response, standing

MOST_AT_ONCE = 2000
_SHOWN_COLUMNS = (
    *("number", "crop_id", "capture_id", "capture_name", "x", "y", "size", "ev", "split", "target_source"),
    *("unreviewed_reason", "locked", *MEASURES),
)


class ReviewChange(Change):
    """By crop or capture id: true keeps, false rejects, and null withdraws a review."""

    values: dict[str, StrictBool | None] = Field(min_length=1, max_length=MOST_AT_ONCE)


def review_routes(dataset: DatasetFolder, applier: Applier) -> APIRouter:
    """The routes of one crops dataset. `applier` is told of each review."""
    index, pictures, routes = applier.index, CropPictures(), APIRouter()

    @routes.get("/crops/choices")
    def choices() -> Row:
        return index().choices() | {"most_at_once": MOST_AT_ONCE}

    @routes.get("/crops/summary")
    def summary() -> Row:
        # In this order, or a review that lands meanwhile is counted and said to be applied.
        return index().summary() | {"applying": applier.pending, "problem": applier.problem}

    @routes.post("/crops/order")
    def order(query: CropQuery) -> Response:
        """Crop numbers as little-endian 32-bit words. The page keeps them, so no crop moves once reviewed."""
        return Response(index().order(query).astype("<u4").tobytes(), media_type="application/octet-stream")

    @routes.post("/crops/rows")
    def rows(numbers: Annotated[list[int], Body(max_length=MOST_AT_ONCE)]) -> Row:
        crops = index()
        found = crops.rows(numbers)
        keys = {row[name] for row in found for name in ("crop_id", "capture_id")}
        reviews = dataset.decisions.latest_of(REVIEW, keys)
        return {
            "rows": [_shown(row, crops.captures.get(row["capture_id"], {})) for row in found],
            "reviews": {key: standing(review) for key, review in reviews.items()},
        }

    @routes.get("/crops/picture")
    def picture(
        crop: str,
        part: Part,
        number: int = 0,
        exposure: Annotated[int | None, Query(ge=0)] = None,
        longest_px: Annotated[int | None, Query(ge=1)] = None,
    ) -> Response:
        """`exposure` counts the photos of the capture's bracket, from the darkest."""
        crops = index()
        row = crops.row(crop, number)
        capture = crops.captures.get(row["capture_id"])
        if exposure is not None:
            sources = (capture or {}).get("bracket_sources") or []
            if exposure >= len(sources):
                raise UsageError("This crop has no such exposure.")
            row = row | crops.exposure_of(row, sources[exposure])
        made = pictures.picture(crops.dataset, capture, row, part)
        return picture_response(shrink(made, longest_px) if longest_px else made, exact=not longest_px)

    @routes.post(f"/decisions/{REVIEW}")
    def save(change: ReviewChange) -> Any:
        if unknown := index().unknown(list(change.values)):
            raise UsageError(f"{unknown[0][:200]!a} is no longer in the dataset. Reload the page.")
        based_on = {key: change.based_on.get(key, 0) for key in change.values}
        try:
            revisions = dataset.decisions.record(REVIEW, change.values, change.author, based_on)
        except StaleDecision:
            reviews = dataset.decisions.latest_of(REVIEW, change.values)
            return conflict({key: standing(reviews.get(key)) for key in change.values})
        applier.notify()
        return {"revisions": revisions}

    return routes


def _shown(row: Row, capture: Row) -> Row:
    """What the page shows of a crop. `place` is its box in the upright frame, as shares of that."""
    shown = {name: row[name] for name in _SHOWN_COLUMNS} | {
        "stored": bool(row["raw_path"] or row["x"] is None),
        "masked": bool(row["mask_path"] or row["flow_path"]),
        "bracket": list(
            zip(capture.get("bracket_sources") or [], capture.get("bracket_evs") or [], strict=True)
        ),
        "place": None,
    }
    if row["x"] is not None and capture.get("preview_path"):
        size, orientation = (capture["width"], capture["height"]), capture["orientation"] or 1
        box = upright_box((row["x"], row["y"], row["size"], row["size"]), size, orientation)
        shown["place"] = [
            part / whole for part, whole in zip(box, upright_size(size, orientation) * 2, strict=True)
        ]
    return shown
