"""The one progress bar, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

IN_TENTHS = "{l_bar}{bar}| {n:.1f}/{total} [{elapsed}<{remaining}]"
"""The `bar_format` of a bar that moves by shares of an item."""
_LOG_PAUSE_S = 10


def progress_bar(label: str, shown: bool, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar over `items`, or one to `update` by hand; `options` go to tqdm.

    A log file keeps every state of a bar, so it gets one in ten seconds, and none from quicker work.
    """
    pace = {} if sys.stderr.isatty() else {"mininterval": _LOG_PAUSE_S, "delay": _LOG_PAUSE_S}
    return tqdm(items, label, **{"disable": not shown, "unit": "", **pace, **options})


def waiting(label: str, shown: bool = True) -> tqdm:
    """A line that names work which cannot be counted. It goes when it is closed."""
    return progress_bar(label, shown, bar_format="{desc}", leave=False)
