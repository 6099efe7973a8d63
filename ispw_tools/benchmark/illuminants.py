"""Tables of illuminants: a released dataset's true ones, or a program's estimates."""

import math
from pathlib import Path, PureWindowsPath

from ispw_tools.benchmark.predictions import PICTURE_SUFFIXES
from ispw_tools.dataset.spreadsheets import read_spreadsheet
from ispw_tools.errors import UsageError

Illuminant = tuple[float, float, float]
_COLUMNS = ("r", "g", "b", "mean_r", "mean_g", "mean_b")


def read_illuminants(path: Path) -> dict[str, Illuminant]:
    """The light in camera RGB, with green 1, by the image's name without its folder or suffix.

    The columns are `image,r,g,b`, or Cube++'s `image,mean_r,mean_g,mean_b`. A row whose three values
    are empty gives no light.
    """
    lights: dict[str, Illuminant] = {}
    for line, row in read_spreadsheet(path, ["image"], _COLUMNS):
        cells = [row[channel] or row[f"mean_{channel}"] for channel in "rgb"]
        if not any(cells):
            continue
        red, green, blue = values = [_number(cell) for cell in cells]
        if not (row["image"] and green > 0 and all(0 <= value < math.inf for value in values)):
            raise UsageError(
                f"{path}, row {line}, is not an image and three positive numbers: it has "
                f"{[row['image'], *cells]}. Correct it."
            )
        light = (red / green, 1.0, blue / green)
        if lights.setdefault(_stem(row["image"]), light) != light:
            raise UsageError(f"{path}, row {line}, gives {row['image']} a second illuminant. Remove one.")
    if not lights:
        raise UsageError(f"{path} gives no illuminant. It needs rows under the columns image, r, g and b.")
    return lights


def _stem(image: str) -> str:
    path = PureWindowsPath(image)  # knows both separators
    return path.stem if path.suffix.lower() in PICTURE_SUFFIXES else path.name


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
