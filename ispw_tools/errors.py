"""The errors that users can put right. Anything else is a bug and keeps its traceback."""

from pathlib import Path


class IspwError(Exception):
    """A fault whose message names the file or value, the cause and the remedy."""


class UsageError(IspwError):
    """A wrong call: an option, a folder or a table that cannot be used as given."""


class DatasetError(IspwError):
    """A dataset cannot be opened or written."""


class SourceError(IspwError):
    """One camera file cannot be used. `problem` gives the cause and the remedy, without the path."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"
