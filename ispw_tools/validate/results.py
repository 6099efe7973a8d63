"""What `validate` found, as records, as words and as JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ispw_tools.validate.findings import Case, Finding

if TYPE_CHECKING:
    from ispw_tools.training.evaluation import Example

_LISTED = 8


@dataclass(frozen=True)
class Score:
    name: str
    unit: str
    values: dict[str, float]
    """The network's, then those of what it is compared with."""

    def __str__(self) -> str:
        return f"{self.name} in {self.unit}: " + ", ".join(
            f"{value:.1f} for {name}" for name, value in self.values.items()
        )


@dataclass(frozen=True)
class Learning:
    """The tiny training. `learned` is None where it could not tell, and `note` then says why."""

    model: str
    steps: int
    learned: bool | None
    trained_on: int = 0
    scored_on: int = 0
    held_out: bool = False
    """Whether the scored samples are of captures that the network never saw."""
    scores: list[Score] = field(default_factory=list)
    losses: list[dict[str, Any]] = field(default_factory=list)
    examples: list["Example"] = field(default_factory=list)
    note: str = ""

    def __str__(self) -> str:
        outcome = {True: "learned", False: "did not learn", None: "gave no answer"}[self.learned]
        words = f"A tiny {self.model} network, given {self.steps:,} steps, {outcome}."
        if self.scores:
            whose = "from captures that it never saw" if self.held_out else "of those"
            words += f" It was trained on {_counted(self.trained_on, 'sample')}"
            words += f" and scored on {self.scored_on} {whose}."
        return " ".join(
            [words, *(f"{score[0].upper()}{score[1:]}." for score in map(str, self.scores)), self.note]
        ).strip()


@dataclass(frozen=True)
class Verdict:
    """`findings` has one entry for each check. The counts are (read, in the dataset)."""

    dataset: Path
    kind: str
    captures: tuple[int, int]
    samples: tuple[int, int]
    findings: list[Finding]
    learning: Learning | None
    report: Path

    @property
    def faults(self) -> dict[str, list[str]]:
        """By the name of each check that failed, the ids of the captures at fault."""
        return {finding.check: finding.captures for finding in self.findings if finding.faults}

    @property
    def sound(self) -> bool:
        return not self.faults and not (self.learning and self.learning.learned is False)

    @property
    def headline(self) -> str:
        learned = self.learning and self.learning.learned
        faulty = len({capture for captures in self.faults.values() for capture in captures})
        if faulty == self.captures[0]:
            return "Do not train on this dataset yet: every capture that was read has a fault."
        if faulty:
            rest = {True: " The rest can be learned from.", False: " Nothing was learned from the rest."}
            count = (
                f"{faulty:,} of {_counted(self.captures[0], 'capture')} {'has' if faulty == 1 else 'have'}"
            )
            return f"Do not train on this dataset yet: {count} a fault.{rest.get(learned, '')}"  # type: ignore[arg-type]
        if learned is None:
            return "The direct checks found no fault. Whether a network learns from the data is untested."
        if learned:
            return "This dataset is sound, and can be learned from."
        return "The direct checks found no fault, but a network could not learn from this dataset."

    @property
    def coverage(self) -> str:
        (captures, all_captures), (samples, all_samples) = self.captures, self.samples
        frames = f"{captures:,} of {_counted(all_captures, 'frame' if self.kind == 'night' else 'capture')}"
        return (
            f"Read {frames}"
            + f", and {samples:,} of {_counted(all_samples, 'crop')}" * (self.kind == "crops")
            + "."
        )

    def __str__(self) -> str:
        lines = [self.headline]
        for finding in self.findings:
            for label, cases in (("FAULT", finding.faults), ("Worth a look", finding.doubts)):
                if cases:
                    lines += ["", f"{label}: {finding.title}. {finding.remedy}"]
                    lines += [f"  {case.shot.name}: {case.words}" for case in cases[:_LISTED]]
                    lines += [f"  And {len(cases) - _LISTED:,} more, on the page."] * (len(cases) > _LISTED)
        lines += ["", self.coverage]
        if silent := [finding.title.lower() for finding in self.findings if not finding.judged]:
            lines.append(f"These pictures cannot show: {', '.join(silent)}.")
        lines += [str(self.learning)] * (self.learning is not None)
        return "\n".join([*lines, f"Pictures: {self.report}"])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints; docs/validating.md describes it."""
        plain = ("model", "steps", "learned", "trained_on", "scored_on", "held_out", "note")
        return {
            "sound": self.sound,
            "verdict": self.headline,
            "faults": [_listed(finding, finding.faults) for finding in self.findings if finding.faults],
            "doubts": [_listed(finding, finding.doubts) for finding in self.findings if finding.doubts],
            "judged": {finding.check: finding.judged for finding in self.findings},
            "captures": dict(zip(("read", "total"), self.captures, strict=True)),
            "samples": dict(zip(("read", "total"), self.samples, strict=True)),
            "training": self.learning
            and {name: getattr(self.learning, name) for name in plain}
            | {"scores": {score.name: score.values for score in self.learning.scores}},
            "report": str(self.report),
        }


def _listed(finding: Finding, cases: list[Case]) -> dict[str, Any]:
    captures = [
        {
            "capture_id": case.shot.capture,
            "source": case.shot.name,
            "ev": case.shot.ev,
            "detail": case.words,
            "samples": list(case.samples),
        }
        for case in cases
    ]
    return {"check": finding.check, "title": finding.title, "remedy": finding.remedy, "captures": captures}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
