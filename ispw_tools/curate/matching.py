"""Finding a download's files by pattern, and naming each so that partners meet by name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ispw_tools.benchmark.predictions import PICTURE_SUFFIXES
from ispw_tools.errors import UsageError

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
# A capture is as long as it can be, so that {capture}_{name} reads IMG_0012_3 as crop 3 of IMG_0012.
_FIELDS = {"split": "|".join(_SPLITS), "capture": "[^/]+", "name": "[^/]+?"}
_TOKEN = re.compile(r"(\{[^{}]*\}|\.\*$|\*+)")


class Key(NamedTuple):
    """What the files of one sample share. A field that the patterns lack is empty."""

    split: str
    capture: str
    name: str

    @property
    def label(self) -> str:
        """The sample's name in split lists and tables."""
        return "_".join(filter(None, (self.capture, self.name)))

    def order(self) -> list[str | int]:
        """Sorts 2 before 10."""
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", "/".join(self)))]


class Pattern:
    """A path under the source folder, with `{split}`, `{capture}`, `{name}` and `*` in it.

    Case is ignored. A final `.*` is any picture suffix. For pictures, `raw/*.png` is short for
    `raw/{name}.png`, and `raw` for `raw/{name}.*`.
    """

    def __init__(self, text: str, pictures: bool = True) -> None:
        path = PureWindowsPath(text)  # knows both separators
        if path.anchor or ".." in path.parts or "**" in text:
            raise UsageError(
                f"The pattern {text} must be a path inside the source folder, with one * for each level."
            )
        self.parts = list(path.parts)
        if pictures and "{name}" not in text and "{capture}" not in text:
            last = self.parts.pop() if "*" in path.name else "*"
            self.parts.append(last.replace("*", "{name}", 1))
        if pictures and "." not in self.parts[-1]:
            self.parts[-1] += ".*"
        self.text = "/".join(self.parts)
        self.fields = set(re.findall(r"\{([^{}]*)\}", self.text))
        if unknown := self.fields - set(_FIELDS):
            raise UsageError(
                f"The pattern {text} has {{{min(unknown)}}}. Use {{split}}, {{capture}}, {{name}} or *."
            )
        self._levels = [_compiled("/".join(self.parts[: depth + 1])) for depth in range(len(self.parts))]

    def find(self, source: Path) -> dict[Key, list[str]]:
        """The matching files, as paths relative to `source`. Hidden files never match."""
        found = defaultdict(list)
        for match in self._walk(source, "", 0):
            fields = match.groupdict()
            split = _SPLITS.get(fields.get("split", "").lower(), "")
            found[Key(split, fields.get("capture", ""), fields.get("name", ""))].append(match.string)
        return found

    def _walk(self, source: Path, folder: str, depth: int) -> Iterator[re.Match[str]]:
        last = depth == len(self._levels) - 1
        with os.scandir(source / folder) as entries:
            for entry in entries:
                match = self._levels[depth].fullmatch(folder + entry.name)
                if match and not entry.name.startswith(".") and entry.is_dir() != last:
                    yield from [match] if last else self._walk(source, f"{match.string}/", depth + 1)


def _compiled(pattern: str) -> re.Pattern[str]:
    pieces, seen = [], set()
    for token in _TOKEN.split(pattern):
        if token == ".*":
            pieces.append(f"(?:{'|'.join(map(re.escape, PICTURE_SUFFIXES))})")
        elif token == "*":
            pieces.append("[^/]*?")
        elif (field := token[1:-1]) in _FIELDS and token == f"{{{field}}}":
            pieces.append(f"(?P={field})" if field in seen else f"(?P<{field}>{_FIELDS[field]})")
            seen.add(field)
        else:
            pieces.append(re.escape(token))
    return re.compile("".join(pieces), re.IGNORECASE)
