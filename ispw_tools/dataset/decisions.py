"""What people decided, and the splits: the one part of a dataset that cannot be computed again.

Decisions are only ever appended. The latest one of a kind and key counts; the others are its history.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ispw_tools.errors import DatasetError

REVIEW = "review"
"""The kind of decision that keeps (true) or rejects (false) a crop or a whole capture, keyed by its id."""

_TABLE = """
CREATE TABLE IF NOT EXISTS decisions (
    revision INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    author TEXT,
    made_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
);
CREATE INDEX IF NOT EXISTS by_subject ON decisions (kind, key, revision);
"""
_Record = tuple[int, str, Any, str | None, str]
"""The fields of a `Decision`."""


class StaleDecision(DatasetError):
    """Someone else decided the same thing in the meantime."""


@dataclass(frozen=True)
class Decision:
    revision: int
    """Grows with every decision in the dataset."""
    key: str
    value: Any
    """Anything that JSON holds. None withdraws the decision before it."""
    author: str | None
    made_at: str


@dataclass(frozen=True)
class Decisions:
    """Each call is one transaction on its own connection, so threads and processes may share the file."""

    path: Path

    def record(
        self,
        kind: str,
        values: Mapping[str, Any],
        author: str | None = None,
        based_on: Mapping[str, int] | None = None,
    ) -> dict[str, int]:
        """Store all the values, by key, or none. They are on disk on return, with these revisions.

        `based_on` gives the revision that the caller last saw for a key, or 0 for none. If there is a
        later one, this raises `StaleDecision`.
        """
        with self._connected() as database:
            database.execute("BEGIN IMMEDIATE")
            for key, seen in (based_on or {}).items():
                query = "SELECT coalesce(max(revision), 0) FROM decisions WHERE kind = ? AND key = ?"
                if database.execute(query, (kind, key)).fetchone()[0] != seen:
                    raise StaleDecision(f"The {kind} of {key} was changed elsewhere. Load it again.")
            insert = "INSERT INTO decisions (kind, key, value, author) VALUES (?, ?, ?, ?)"
            return {
                key: database.execute(insert, (kind, key, json.dumps(value), author)).lastrowid or 0
                for key, value in values.items()
            }

    def latest(self, kind: str, prefix: str = "") -> dict[str, Decision]:
        """The last decision on each key that starts with `prefix`, withdrawals included."""
        return {row[1]: Decision(*row) for row in self._latest(kind, prefix)}

    def latest_of(self, kind: str, keys: Iterable[str]) -> dict[str, Decision]:
        """As `latest`, for these keys alone."""
        condition = "key IN (SELECT value FROM json_each(?)) GROUP BY key"
        rows = self._select("max(revision)", condition, kind, json.dumps(list(keys)))
        return {row[1]: Decision(*row) for row in rows}

    def values(self, kind: str, prefix: str = "") -> dict[str, Any]:
        """What stands now, by key."""
        return {key: value for _, key, value, _, _ in self._latest(kind, prefix) if value is not None}

    def history(self, kind: str, key: str) -> list[Decision]:
        """The oldest first."""
        return [Decision(*row) for row in self._select("revision", "key = ? ORDER BY revision", kind, key)]

    def _latest(self, kind: str, prefix: str) -> list[_Record]:
        # Beside max(), SQLite takes the other columns from the row that holds the maximum.
        return self._select(
            "max(revision)", "key >= ? AND key < ? GROUP BY key", kind, prefix, prefix + "\U0010ffff"
        )

    def _select(self, revision: str, condition: str, *parameters: str) -> list[_Record]:
        if not self.path.exists():
            return []
        query = (
            f"SELECT {revision}, key, value, author, made_at FROM decisions WHERE kind = ? AND {condition}"
        )
        with self._connected() as database:
            rows = database.execute(query, parameters).fetchall()
        values = json.loads(f"[{','.join(row[2] for row in rows)}]")  # at once, which is far quicker
        return [(*row[:2], value, *row[3:]) for row, value in zip(rows, values, strict=True)]

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        # The default rollback journal, unlike WAL, works on network drives and leaves one file to copy.
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.executescript(_TABLE)
                yield database
        except sqlite3.DatabaseError as error:
            raise DatasetError(
                f"{self.path} cannot be used ({error}). Free some disk space if it is full, or restore the "
                "file from a copy. Do not delete it: it holds work that cannot be computed again."
            ) from None
