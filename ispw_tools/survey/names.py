"""Find the file that a person means by a name in a table."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import Generic, TypeVar

from ispw_tools.errors import UsageError

Thing = TypeVar("Thing")


class Names(Generic[Thing]):
    """Things by their path in a folder. Any end of a path finds its thing, if no other path ends so."""

    def __init__(self, things: Mapping[str, Thing], folder: str) -> None:
        """`folder` is for messages."""
        self._things, self._folder = things, folder
        self._endings: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in things:
            *folders, file = _parts(name)
            for start in range(len(folders) + 1):
                for last in {file, file.rpartition(".")[0] or file}:
                    self._endings[*folders[start:], last].append(name)

    def find(self, written: str, where: str = "") -> Thing:
        """Letter case, the kind of slash, the suffix and folders above ours do not matter.

        Raises `UsageError`, whose message starts with `where`, unless the name fits exactly one thing.
        """
        if written in self._things:
            return self._things[written]
        parts, where = _parts(written), where and f"{where}: "
        for start in range(len(parts)):
            names = self._endings.get(parts[start:], [])
            if start:  # what is left must be a whole path, or 101CANON/A would find 100CANON/A
                names = [name for name in names if len(_parts(name)) == len(parts) - start]
            if rivals := [name for name in names if self._things[name] != self._things[names[0]]]:
                raise UsageError(
                    f"{where}{written} could be {names[0]} or {rivals[0]}. Write its whole path."
                )
            if names:
                return self._things[names[0]]
        raise UsageError(
            f"{where}{written or 'An empty name'} is not in {self._folder}. Correct or remove the row."
        )


def folded(name: str) -> str:
    """The same for any letter case or slash, and for an é as macOS stores it and as people type it."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def _parts(name: str) -> tuple[str, ...]:
    return tuple(folded(name).split("/"))
