"""The pictures of the review page. A crop that has no files is cut from its sources, and not written."""

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.warp import eight_bit
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.dataset.samples import COLOUR_COLUMNS, render_like
from ispw_tools.errors import UsageError
from ispw_tools.isp.orientation import upright

if TYPE_CHECKING:
    from ispw_tools.crops.cutting import Cutter

Part = Literal["target", "raw", "difference", "mask", "rough", "frame"]
_HELD_CUTS = 200


class CropPictures:
    """Everything is upright and 8-bit. One capture's sources and the last few cuts stay in memory."""

    def __init__(self) -> None:
        self._cutter: tuple[object, Cutter] | None = None
        self._cuts: OrderedDict[object, dict[str, NDArray]] = OrderedDict()
        self._lock = threading.Lock()

    def picture(self, dataset: DatasetFolder, capture: Row | None, row: Row, part: Part) -> NDArray[np.uint8]:
        """`frame` is the capture's preview, and `rough` the crop's part of it, which needs no sources."""
        capture = capture or dict.fromkeys(COLOUR_COLUMNS) | dataset.info.get("imported", {})
        if part in ("frame", "rough"):
            picture = _preview(dataset, capture, row if part == "rough" else None)
        elif part in ("target", "mask"):
            picture = self._stored(dataset, capture, row, part)
        else:
            target = self._stored(dataset, capture, row, "target")
            picture = render_like(self._stored(dataset, capture, row, "raw"), capture, target)
            if part == "difference":
                picture = difference(picture, target)
        return upright(picture, capture.get("orientation") or 1)

    def _stored(self, dataset: DatasetFolder, capture: Row, row: Row, name: str) -> NDArray:
        if dataset.imported and row["locked"] and row["reason"] != "held_out":
            raise UsageError(
                f"The import could not use this crop's files ({row['reason'].replace('_', ' ')})."
            )
        if not row["raw_path"]:
            picture = self._cut(dataset, capture, row).get(name)
        else:
            picture = read_picture(dataset.file(row[f"{name}_path"])) if row[f"{name}_path"] else None
        if picture is None:
            raise UsageError(f"This crop has no {name}.")
        return picture if name == "raw" else eight_bit(picture)

    def _cut(self, dataset: DatasetFolder, capture: Row, row: Row) -> dict[str, NDArray]:
        from ispw_tools.crops.cutting import Cutter  # the camera readers would delay the first picture

        key = capture["folder"], row["crop_id"]
        with self._lock:
            if key not in self._cuts:
                owner = capture["folder"], dataset.info["sources"]
                if self._cutter is None or self._cutter[0] != owner:
                    self._cutter = owner, Cutter(dataset, capture)
                # Copies, since a view would keep its whole frame in memory.
                self._cuts[key] = {name: cut.copy() for name, cut in self._cutter[1].pictures(row).items()}
                if len(self._cuts) > _HELD_CUTS:
                    self._cuts.popitem(last=False)
            return self._cuts[key]


def difference(render: NDArray[np.uint8], target: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Black where two sRGB pictures have the same edges. Their colour, tone and noise count for little."""
    details = []
    for picture in (render, target):
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
        details.append(cv2.GaussianBlur(grey, (0, 0), 1.2) - cv2.GaussianBlur(grey, (0, 0), 6))
    first, second = (np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 24) + 1) for detail in details)
    # Contrast is matched only as far as a tone curve could explain, so that a missing object still shows.
    return cv2.convertScaleAbs(details[0] * np.clip(second / first, 0.5, 2) - details[1], alpha=10)


def _preview(dataset: DatasetFolder, capture: Row, row: Row | None) -> NDArray[np.uint8]:
    if not capture.get("preview_path"):
        raise UsageError("This crop's frame is not known.")
    preview = read_picture(dataset.file(capture["preview_path"]))
    if row is None:
        return preview
    x, y, side = (int(row[name] * preview.shape[1] / capture["width"]) for name in ("x", "y", "size"))
    return preview[y : y + side + 1, x : x + side + 1]
