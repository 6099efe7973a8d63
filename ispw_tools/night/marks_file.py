"""Marks as a CSV table: image, x, y, width and height, and optionally annotator and skip."""

import io
import re
from collections import defaultdict
from contextlib import suppress
from csv import QUOTE_NONNUMERIC, writer
from dataclasses import dataclass, replace
from pathlib import Path

from ispw_tools.dataset.files import checksum, file_checksum, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.dataset.spreadsheets import read_spreadsheet
from ispw_tools.errors import UsageError
from ispw_tools.night.frames import Frame, frame_names, load_frames
from ispw_tools.night.lights import assess
from ispw_tools.night.marks import Mark, load_marks, mark_decision
from ispw_tools.night.workers import attempt, frame_workers, in_words

DEFAULT_ANNOTATOR = "imported"
_BOX = ("x", "y", "width", "height")
_COLUMNS = ("image", *_BOX, "annotator", "skip")
_FAULTS_SHOWN = 20
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclass(frozen=True)
class ImportedMarks:
    """`replaced` counts frames where an annotator had another mark; `flags` is by source name."""

    frames: int
    boxes: int
    replaced: int
    flags: dict[str, list[str]]


def import_marks(
    dataset: str | Path,
    csv: str | Path,
    *,
    annotator: str | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> ImportedMarks:
    """Store a table's marks and measure them. If any row is wrong, raise `UsageError` and store nothing.

    An annotator's rows on a frame replace that annotator's earlier mark on it, which stays in the history.
    `annotator` is for the rows that name none.
    """
    night, table = open_dataset(dataset, "night"), Path(csv)
    names, faults = frame_names(load_frames(night).values()), []
    marks: dict[tuple[Frame, str], Mark] = defaultdict(Mark)
    for number, cells in read_spreadsheet(table, _COLUMNS[:5], _COLUMNS[5:]):
        cells = {column: _unguarded(text) for column, text in cells.items()}
        try:
            key = names.find(cells["image"]), cells["annotator"] or annotator or DEFAULT_ANNOTATOR
            mark = _extended(marks[key], cells)
            mark_decision(*key, mark)
            marks[key] = mark
        except UsageError as error:
            faults.append(f"  row {number}: {error}")
    if len(faults) > _FAULTS_SHOWN:
        faults[_FAULTS_SHOWN:] = [f"  and {len(faults) - _FAULTS_SHOWN} more"]
    if faults or not marks:
        raise UsageError(
            "\n".join([f"Nothing was imported from {table}:", *(faults or ["  it has no marks."])])
        )

    before = {key: load_marks(key[0]).get(key[1], Mark()) for key in marks}
    changed = [key for key in marks if marks[key] != before[key]]
    decisions = dict(mark_decision(*key, marks[key]) for key in changed)
    night.decisions.record("mark", decisions, annotator or DEFAULT_ANNOTATOR)
    write_atomic(_held(night, file_checksum(table)), b"")
    marked = {frame for frame, _ in marks}
    with frame_workers(len(marked), jobs, None, progress) as workers:
        measured, failed = attempt(workers, _flags, marked, "Measuring")
    flags = {frame.name: flags for frame, flags in measured if flags}
    flags |= {
        frame.name: [f"The marks are stored, but not measured. {in_words(why)}"] for frame, why in failed
    }
    return ImportedMarks(
        len(marked),
        sum(len(mark.boxes) for mark in marks.values()),
        len({key[0] for key in changed if before[key] != Mark()}),
        dict(sorted(flags.items())),
    )


def export_marks(dataset: str | Path, csv: str | Path) -> int:
    """Write a row for each box and each skip, and return their number.

    A file that is there is replaced only if this dataset imported or exported it just as it is.
    """
    night, table = open_dataset(dataset, "night"), Path(csv)
    if table.is_dir():
        raise UsageError(f"{table} is a folder. Name a file, such as {table / 'marks.csv'}.")
    rows: list[tuple[str | int, ...]] = []
    for frame in load_frames(night).values():
        for annotator, mark in load_marks(frame).items():
            name, annotator = _guarded(frame.name), _guarded(annotator)
            rows += [(name, *box, annotator, "") for box in mark.boxes]
            rows += [(name, *[""] * 4, annotator, _guarded(mark.skip))] if mark.skip else []
    text = io.StringIO()
    writer(text, quoting=QUOTE_NONNUMERIC).writerows([_COLUMNS, *rows])
    content = text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8
    with suppress(OSError):  # a read-only dataset can still be exported
        write_atomic(_held(night, checksum(content)), b"")
    if table.is_file() and table.stat().st_size and not _held(night, file_checksum(table)).exists():
        raise UsageError(
            f"{table} exists, and may hold marks that were never imported. Import it, delete it, or choose "
            "another name."
        )
    write_atomic(table, content)
    return len(rows)


def _held(dataset: DatasetFolder, sha256: str) -> Path:
    """An empty file, which says that the decisions hold all the marks of the table with this checksum."""
    return dataset.cache / "tables" / sha256


def _flags(frame: Frame) -> list[str]:
    return assess(replace(frame)).flags()


def _extended(mark: Mark, cells: dict[str, str]) -> Mark:
    """The mark with one more row."""
    mark = replace(mark, skip=cells["skip"] or mark.skip)
    if cells["skip"] and not any(cells[name] for name in _BOX):
        return mark
    x, y, width, height = (_pixels(name, cells[name]) for name in _BOX)
    return replace(mark, boxes=tuple(dict.fromkeys([*mark.boxes, (x, y, width, height)])))


def _pixels(column: str, text: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise UsageError(
            f"{column} is {text}, which could be thousands or decimals. Give plain whole pixels."
        )
    if not re.fullmatch(r"[+-]?\d{1,9}([.,]\d*)?([eE]\+?0?\d)?", text):
        raise UsageError(f"{column} is {text[:40] or 'empty'}. Give a number of pixels.")
    return round(float(text.replace(",", ".")))


def _guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unguarded(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
