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
                for last in {file, file.rpartition(".")[0]}:
                    self._endings[*folders[start:], last].append(name)

    def find(self, written: str, where: str) -> Thing:
        """Letter case, the kind of slash, the suffix and folders above ours do not matter."""
        if written in self._things:
            return self._things[written]
        parts = _parts(written)
        for start in range(len(parts)):
            names = self._endings.get(parts[start:], [])
            if start:  # what is left must be a whole path, or 101CANON/A would find 100CANON/A
                names = [name for name in names if len(_parts(name)) == len(parts) - start]
            if len(names) > 1:
                raise UsageError(
                    f"{where}: {written} could be {names[0]} or {names[1]}. Write its whole path."
                )
            if names:
                return self._things[names[0]]
        raise UsageError(f"{where}: there is no {written} in {self._folder}. Correct or remove the row.")


def _parts(name: str) -> tuple[str, ...]:
    # macOS stores é as two code points, and people type it as one.
    return tuple(unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/"))
