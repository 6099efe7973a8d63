"""Tables and lists that people hand us, as spreadsheets and editors save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ispw_tools.errors import UsageError

MAX_BYTES = 50_000_000
_MAX_TITLE_ROWS = 5


def read_spreadsheet(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its stripped cells, by lower-case column name.

    The file is UTF-8 CSV, with commas, semicolons or tabs. Title rows, blank rows and other columns are
    passed over; a missing optional column reads as empty.
    """
    text = _text(path)
    for delimiter in ",;\t":
        lines = _lines(path, text, delimiter)
        tops = ([cell.lower() for cell in cells] for _, cells in islice(lines, _MAX_TITLE_ROWS + 1))
        if header := next((cells for cells in tops if set(required) <= set(cells)), None):
            break
    else:
        raise UsageError(f"{path} needs a first row that names the columns {', '.join(required)}. Add it.")
    wanted = [*required, *optional]
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise UsageError(f"{path} has two columns called {twice[0]}. Remove one.")
    rows = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, row {number}, has more cells than the first row. Put quotes round a cell that "
                f"holds {delimiter!r}."
            )
        named = dict(zip(header, cells, strict=False))
        rows.append((number, {name: named.get(name, "") for name in wanted}))
    return rows


def read_list(path: Path) -> list[tuple[int, str]]:
    """The line number and the name on each line of a UTF-8 file that is not blank, without quotes."""
    lines = enumerate(_text(path).splitlines(), 1)
    return [(number, name) for number, line in lines if (name := line.strip().strip('"'))]


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(
                f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Check that it is the table."
            )
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}). Check its name.") from None
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as UTF-8, or "CSV UTF-8".') from None


def _lines(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(
            f"{path}, row {reader.line_num}, is not CSV ({error}). Save it as CSV again."
        ) from None
