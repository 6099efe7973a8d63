"""Tables of illuminants: a released dataset's true ones, or a program's estimates."""

import csv
import math
from pathlib import Path

from ispw_tools.benchmark.predictions import sample_name
from ispw_tools.errors import SourceError

Illuminant = tuple[float, float, float]
_HEADERS = (("image", "r", "g", "b"), ("image", "mean_r", "mean_g", "mean_b"))


def read_illuminants(path: Path) -> dict[str, Illuminant]:
    """The light in camera RGB, with green 1, by the image's name without its folder or suffix.

    The columns are `image,r,g,b`, or Cube++'s `image,mean_r,mean_g,mean_b`. A row whose three values
    are empty gives no light.
    """
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        rows, columns, start = _table(path, lines)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise SourceError(path, f"cannot be read ({error}). Save it as CSV in UTF-8.") from None
    lights: dict[str, Illuminant] = {}
    for line, row in enumerate(rows[start:], start + 1):
        name, *cells = (row[column].strip() if column < len(row) else "" for column in columns)
        if not any(cells):
            continue
        try:
            red, green, blue = (float(cell.replace(",", ".")) for cell in cells)
            if not (name and green > 0 and all(0 <= value < math.inf for value in (red, green, blue))):
                raise ValueError
            if any(cell.strip() for cell in row[len(rows[start - 1]) :]):  # as decimal commas leave them
                raise ValueError
        except ValueError:
            problem = (
                f"line {line} ({', '.join(row)}) is not an image and three positive numbers. Correct it."
            )
            raise SourceError(path, problem) from None
        light = (red / green, 1.0, blue / green)
        if lights.setdefault(sample_name(name), light) != light:
            raise SourceError(path, f"line {line} gives {name} a second illuminant. Remove one.")
    return lights


def _table(path: Path, lines: list[str]) -> tuple[list[list[str]], list[int], int]:
    """The rows, the places of the four columns, and the first row under the header."""
    for delimiter in ",;\t":
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        for index, row in enumerate(rows):
            names = [cell.strip().lower() for cell in row]
            for header in _HEADERS:
                if all(names.count(name) == 1 for name in header):
                    return rows, [names.index(name) for name in header], index + 1
    raise SourceError(path, "has no header with the columns image, r, g and b, once each. Add it.")
