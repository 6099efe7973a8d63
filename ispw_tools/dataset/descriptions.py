"""The JSON file that marks a folder as a dataset or a run of ours, and gives its format's version."""

import json
from collections.abc import Set
from pathlib import Path
from typing import Any

from ispw_tools.errors import DatasetError, UsageError


def checked_description(
    file: Path, folder: str | Path, format: str, version: int, entries: Set[str]
) -> dict[str, Any]:
    """Its content, if it is of this `format`, no newer than `version`, and has these `entries`.

    Messages call its folder `folder`, as the user did.
    """
    try:
        found = json.loads(file.read_bytes())
    except ValueError as error:
        raise DatasetError(f"{file} is damaged ({error}). Restore it from a copy.") from None
    if not isinstance(found, dict) or found.get("format") != format:
        raise UsageError(f"{folder} was not made by ispw-tools, so it is left alone. Name another folder.")
    if found.get("format_version", 0) > version:
        raise DatasetError(
            f"{folder} has format version {found['format_version']}, newer than the {version} that this "
            "ispw-tools reads. Upgrade ispw-tools."
        )
    if lacking := sorted({"format_version", *entries} - found.keys()):
        raise DatasetError(f"{file} is damaged (it lacks {', '.join(lacking)}). Restore it from a copy.")
    return found
