"""Which frame a person means by a name in a table, or by the name of a file."""

from collections.abc import Iterable
from pathlib import Path

from ispw_tools.errors import UsageError
from ispw_tools.night.frames import Frame


class FrameNames:
    """Finds a frame by its id, or by its source's path, name or stem, in any case."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._exact: dict[str, Frame] = {}
        self._loose: dict[str, dict[str, Frame]] = {}
        for frame in frames:
            self._exact |= {frame.id: frame, frame.name: frame}
            for source in map(Path, [frame.name, *(frame.row["raw_copies"] or [])]):
                for name in (source.as_posix(), source.with_suffix("").as_posix(), source.name, source.stem):
                    self._loose.setdefault(name.casefold(), {})[frame.id] = frame

    def find(self, name: str) -> Frame:
        """Raises `UsageError` unless exactly one frame has the name."""
        if name in self._exact:
            return self._exact[name]
        found = list(self._loose.get(name.replace("\\", "/").casefold(), {}).values())
        if len(found) == 1:
            return found[0]
        if found:
            raise UsageError(f"{name} could be {found[0].name} or {found[1].name}. Give the path.")
        raise UsageError(
            f"{name or 'An empty name'} is not a frame of this dataset. Check the name, or ingest the file."
        )
