"""What a benchmark found: each entry's scores, their paired differences, and the published ones."""

import json
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import pyarrow as pa

from ispw_tools.benchmark.intervals import Estimate
from ispw_tools.benchmark.protocols import Protocol
from ispw_tools.errors import UsageError
from ispw_tools.metrics import AngularStatistics


@dataclass(frozen=True)
class Cost:
    """For one sample. What is not known, as of a folder of predictions, is None."""

    parameters: int | None = None
    flops: int | None = None
    time_ms: float | None = None
    device: str | None = None


@dataclass(frozen=True)
class Scored:
    name: str
    scores: dict[str, Estimate]
    angular: AngularStatistics | None
    cost: Cost


@dataclass(frozen=True)
class Difference:
    """The first entry's scores less the second's, sample by sample."""

    first: str
    second: str
    scores: dict[str, Estimate]


@dataclass(frozen=True)
class Published:
    """One table of a paper, which is comparable only within itself."""

    title: str
    source: str
    scores: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Results:
    dataset: str
    split: str
    unit: str
    """What a sample is: crops, whole frames or frames."""
    samples: int
    captures: int | None
    """None where the dataset does not record them."""
    protocol: Protocol
    entries: list[Scored]
    differences: list[Difference]
    published: list[Published]
    notes: list[str]
    faults: list[str]
    """Why an entry that was asked for has no scores."""
    per_sample: pa.Table = field(repr=False)
    folder: Path
    """Where the files were written."""

    @property
    def title(self) -> str:
        count = self.captures or self.samples
        captures = f" of {count:,} capture{'s' * (count > 1)}" if count < self.samples else ""
        unit = self.unit.removesuffix("s") if self.samples == 1 else self.unit
        return f"{self.dataset}, {self.split} split: {self.samples:,} {unit}{captures}"

    @property
    def statement(self) -> str:
        """The protocol, which goes wherever the scores go."""
        return " ".join([f"Protocol {self.protocol.name}.", *self.notes])

    def to_dict(self) -> dict[str, Any]:
        """The form that results.json holds. Without faults, the first entry's means are at its top."""
        first = {} if self.faults else self.entries[0].scores
        return {
            **{metric: score.mean for metric, score in first.items()},
            "dataset": self.dataset,
            "split": self.split,
            "unit": self.unit,
            "samples": self.samples,
            "captures": self.captures,
            "protocol": self.protocol.name,
            "statement": self.statement,
            "entries": [
                {
                    "name": entry.name,
                    **_flat(entry.scores),
                    "angular": entry.angular and entry.angular._asdict(),
                    **asdict(entry.cost),
                }
                for entry in self.entries
            ],
            "differences": [
                {"first": pair.first, "second": pair.second, **_flat(pair.scores)}
                for pair in self.differences
            ],
            "published": [asdict(table) for table in self.published],
            "faults": self.faults,
        }


def _flat(scores: dict[str, Estimate]) -> dict[str, Any]:
    intervals = {name: None if s.low is None else [s.low, s.high] for name, s in scores.items()}
    return {name: score.mean for name, score in scores.items()} | {"intervals": intervals}


def published_scores(dataset: str, required: bool = True) -> list[Published]:
    """The papers' tables for a released dataset."""
    known = json.loads(files("ispw_tools.manifests").joinpath("published-scores.json").read_bytes())
    if required and dataset not in known:
        raise UsageError(f"No published scores are known for {dataset}. Choose one of {', '.join(known)}.")
    return [Published(**table) for table in known.get(dataset, [])]
