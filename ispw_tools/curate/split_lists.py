"""The captures that a user's lists name."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.spreadsheets import read_list
from ispw_tools.dataset.summary import SPLITS
from ispw_tools.errors import UsageError
from ispw_tools.survey.names import Names

_LEADING_SPLIT = re.compile(rf"^({'|'.join(SPLITS)})-")


def listed_splits(
    dataset: DatasetFolder, rows: dict[str, Row], lists: Mapping[str, Path], notes: list[str]
) -> dict[str, str]:
    """The split of each of `rows` that is listed, by id."""
    if not lists:
        return {}
    every = {row["capture_id"]: row for row in dataset.rows("captures", ["capture_id", "raw_source"])} | rows
    names = Names({name: key for key, row in every.items() for name in names_of(key, row)}, str(dataset.root))
    listed: dict[str, str] = {}
    for split, path in lists.items():
        for number, line in read_list(path):
            key = names.find(line, f"{path}, row {number}")
            if key not in rows:
                notes.append(f"{path}, row {number}: {line} gives no samples, and is passed over.")
            elif listed.setdefault(key, split) != split:
                raise UsageError(f"{path}, row {number}: {line} is also in the {listed[key]} list. Keep one.")
        if split not in listed.values():
            raise UsageError(f"{path} names no usable capture. Write one RAW file's name a line.")
    return listed


def names_of(key: str, row: Row) -> list[str]:
    """What a person may call a capture, the likeliest first. An import's ids may start with a split."""
    plain = row["raw_source"] or unquote(_LEADING_SPLIT.sub(r"\1/", key))
    return [plain, *(row.get("raw_copies") or []), key]
