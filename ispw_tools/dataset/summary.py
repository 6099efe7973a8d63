"""A crop dataset in a few numbers and lines, from its manifests."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ispw_tools.dataset.columns import coded, flags
from ispw_tools.dataset.folder import DatasetFolder

SPLITS = ("train", "val", "test")
_LISTED = 20
Value = TypeVar("Value")


@dataclass(frozen=True)
class CropSummary:
    path: Path
    captures: dict[str, int]
    """By status. Empty for an import that does not tell its crops' captures."""
    kept: dict[str, int]
    """Crops, by split."""
    rejected: dict[str, int]
    """Crops, by reason."""
    scenes: int
    notes: list[str]
    """Shots that gave no crops, and whatever else the user should know."""
    problems: list[str]
    """Each file that could not be read, with the cause and the remedy."""

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def __str__(self) -> str:
        more = len(self.notes) - _LISTED
        lines = [*self.notes[:_LISTED], *([f"... and {more:,} more, in the report."] if more > 0 else [])]
        lines += [f"Cannot use {problem}" for problem in self.problems]
        if self.captures:
            scenes = f"{self.scenes:,} scene{'s' * (self.scenes != 1)}"
            lines.append(f"Captures: {_listed(self.captures)}; {scenes}")
        lines += [f"Crops kept: {counted(self.kept)}", f"Crops rejected: {counted(self.rejected)}"]
        return "\n".join([*lines, f"Report: {self.report}"])


def counted(counts: Mapping[str, int]) -> str:
    """As in "5 (3 train, 2 test)"."""
    return f"{sum(counts.values()):,} ({_listed(counts)})" if counts else "0"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def by_split(values: Mapping[str, Value]) -> dict[str, Value]:
    """In the order train, val, test, others."""
    return {split: values[split] for split in (*SPLITS, *sorted(values)) if split in values}


def summarise(dataset: DatasetFolder) -> CropSummary:
    kept: Counter[str] = Counter()
    rejected: Counter[str] = Counter()
    for chunk in dataset.manifest("crops").chunks(["kept", "split", "reason"]):
        is_kept = flags(chunk["kept"])
        kept.update(coded(chunk["split"]).tally(is_kept))
        rejected.update(coded(chunk["reason"]).tally(~is_kept))
    columns = ["capture_id", "status", "detail", "raw_source", "target_source", "scene", "scale", "reference"]
    captures = dataset.rows("captures", columns)
    notes = []
    if small := [row["scale"] for row in captures if (row["scale"] or 1) < 0.95]:
        notes.append(
            f"In {len(small)} of the captures the photo has fewer pixels than the RAW over the shared view: "
            f"targets are enlarged up to {1 / min(small):.1f} times, and are softer for it."
        )
    without = sum(row["reference"] == "raw" for row in captures)
    if dataset.info["settings"].get("phone_srgb") and without:
        notes.append(f"{without} of the captures have no usable phone JPEG, and were aligned to the RAW.")
    if dataset.imported and not captures:
        notes.append("The download does not tell which photo a crop is from, so its scenes are unknown.")
    notes += [
        f"{row['raw_source'] or row['target_source'] or row['capture_id']} is {row['status']}. "
        f"{row['detail']}"
        for row in captures
        if row["status"] in ("unpaired", "rejected")
    ]
    return CropSummary(
        dataset.root,
        dict(Counter(row["status"] for row in captures).most_common()),
        by_split(kept),
        dict(rejected.most_common()),
        len({row["scene"] for row in captures if row["status"] == "paired"} - {None}),
        notes,
        [row["detail"] for row in captures if row["status"] == "unreadable"],
    )
