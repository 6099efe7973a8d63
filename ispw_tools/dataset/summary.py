"""A crop dataset in a few numbers and lines, from its manifests."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ispw_tools.dataset.folder import DatasetFolder

SPLITS = ("train", "val", "test")
_LISTED = 20


@dataclass(frozen=True)
class CropSummary:
    path: Path
    captures: dict[str, int]
    """By status."""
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
        lines.append(f"Captures: {_counted(self.captures)}; {self.scenes:,} scene{'s' * (self.scenes != 1)}")
        for name, counts in (("kept", self.kept), ("rejected", self.rejected)):
            lines.append(f"Crops {name}: {sum(counts.values()):,}" + f" ({_counted(counts)})" * bool(counts))
        return "\n".join([*lines, f"Report: {self.report}"])


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def summarise(dataset: DatasetFolder) -> CropSummary:
    kept: Counter[str] = Counter()
    rejected: Counter[str] = Counter()
    for batch in dataset.batches("crops", ["kept", "split", "reason"]):
        for (is_kept, split, reason), count in Counter(zip(*batch.to_pydict().values(), strict=True)).items():
            (kept if is_kept else rejected)[(split or "unsplit") if is_kept else reason] += count
    columns = ["status", "detail", "raw_source", "target_source", "scene", "scale", "reference"]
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
    notes += [
        f"{row['raw_source'] or row['target_source']} is {row['status']}. {row['detail']}"
        for row in captures
        if row["status"] in ("unpaired", "rejected")
    ]
    return CropSummary(
        dataset.root,
        dict(Counter(row["status"] for row in captures).most_common()),
        {split: kept[split] for split in dict.fromkeys([*SPLITS, *kept]) if kept[split]},
        dict(rejected.most_common()),
        len({row["scene"] for row in captures if row["status"] == "paired"} - {None}),
        notes,
        [row["detail"] for row in captures if row["status"] == "unreadable"],
    )
