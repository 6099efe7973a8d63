"""Finding a download's files by pattern, and naming each so that partners meet by name."""

import os
import re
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
_UNDECODED = re.compile("[\ud800-\udfff]")
"""How Python spells the bytes of a name that are not UTF-8. No manifest can hold them."""
_DIGITS = re.compile(r"\d+")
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

    def order(self) -> tuple[str, ...]:
        """Sorts 2 before 10."""
        return self.split, self.capture and _padded(self.capture), _padded(self.name), self.capture, self.name


def _padded(text: str) -> str:
    return text.zfill(20) if text.isdigit() else _DIGITS.sub(lambda digits: digits[0].zfill(20), text)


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
        found: dict[Key, list[str]] = {}
        for match in self._matches(source, len(self._levels) - 1, folders=False):
            fields = match.groupdict()
            split = _SPLITS.get(fields.get("split", "").lower(), "")
            key = Key(split, fields.get("capture", ""), fields.get("name", ""))
            found.setdefault(key, []).append(match.string)
        return found

    def _matches(self, source: Path, depth: int, folders: bool) -> Iterator[re.Match[str]]:
        parents = [f"{match.string}/" for match in self._matches(source, depth - 1, True)] if depth else [""]
        for parent in parents:
            with os.scandir(source / parent) as entries:
                paths = [
                    parent + one.name for one in entries if one.name[0] != "." and one.is_dir() == folders
                ]
            for match in filter(None, map(self._levels[depth].fullmatch, paths)):
                if _UNDECODED.search(match.string):
                    raise UsageError(f"{source}/{match.string!r} has a name that is not UTF-8. Rename it.")
                yield match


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
