"""What `validate` found, as records, as words and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ispw_tools.validate.findings import Case, Finding

if TYPE_CHECKING:
    from ispw_tools.training.evaluation import Example

_LISTED = 8
_LEAST_TAUGHT, _MOST_ANGLE_DEG = 4, 5.0
PSNR, ANGLE = "PSNR", "illuminant error"
_UNITS = {PSNR: "dB", ANGLE: "degrees"}
_NO_REFERENCE = {
    "crops": "there were no two other photos of the bracket that could be compared with it",
    "night": "there was no preview of the frame before its sliders",
}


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
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """For `PSNR` and `ANGLE`: the network's, and that of a guess which reads no RAW."""
    examples: list["Example"] = field(default_factory=list)
    note: str = ""

    @property
    def misses_lights(self) -> bool:
        """Whether its illuminants were scored, and are neither close nor better than the guess."""
        network, guess = self.scores[ANGLE].values() if ANGLE in self.scores else (0, 0)
        return not network < max(guess, _MOST_ANGLE_DEG)

    @property
    def reservation(self) -> str:
        """A sentence on why what it learned does not speak for the dataset, or "" if it does."""
        if not self.learned:
            return ""
        if self.held_out and self.trained_on >= _LEAST_TAUGHT:
            return "A network learned the pictures, but not the illuminants." * self.misses_lights
        fitted = _counted(self.trained_on, "sample")
        if self.misses_lights:
            return f"A network that was given {fitted} fitted the pictures, but missed the illuminants."
        return f"A network fitted {fitted}, which does not show that it learns for other captures."

    def __str__(self) -> str:
        learned = "learned the pictures alone" if self.misses_lights else "learned"
        outcome = {True: learned, False: "did not learn", None: "gave no answer"}[self.learned]
        words = [f"A tiny {self.model} network, given {self.steps:,} steps, {outcome}."]
        if self.scores:
            whose = "from captures that it never saw" if self.held_out else "of those"
            words.append(f"It was trained on {_counted(self.trained_on, 'sample')}")
            words.append(f"and scored on {self.scored_on} {whose}.")
        for score, values in self.scores.items():
            listed = ", ".join(f"{value:.1f} for {name}" for name, value in values.items())
            words.append(f"The {score} in {_UNITS[score]} is {listed}.")
        return " ".join([*words, self.note]).strip()


@dataclass(frozen=True)
class Count:
    read: int
    total: int


@dataclass(frozen=True)
class Verdict:
    """`findings` has one entry for each check."""

    dataset: Path
    kind: str
    captures: Count
    samples: Count
    unreferenced: int
    """How many of the captures that were read had no bracket or preview to judge their exposure by."""
    stale: int
    """How many night frames were left out for their stale targets."""
    findings: list[Finding]
    learning: Learning | None
    report: Path

    @property
    def faults(self) -> dict[str, list[str]]:
        """By the name of each check that failed, the ids of the captures at fault."""
        return {finding.check: finding.captures for finding in self.findings if finding.faults}

    @property
    def sound(self) -> bool:
        """Nothing that was tried failed. `skipped` says what was not tried."""
        return not self.faults and not (self.learning and self.learning.learned is False)

    @property
    def headline(self) -> str:
        learned = self.learning.learned if self.learning else None
        reservation = self.learning.reservation if self.learning else ""
        faulty = len({capture for captures in self.faults.values() for capture in captures})
        read = _counted(self.captures.read, self._unit)
        if faulty == self.captures.read:
            return f"Do not train on this dataset yet: every {self._unit} that was read has a fault."
        if faulty:
            rest = {
                True: f" {reservation or 'The rest can be learned from.'}",
                False: " Nothing was learned from the rest.",
                None: "",
            }
            verb = "has" if faulty == 1 else "have"
            return f"Do not train on this dataset yet: {faulty:,} of {read} {verb} a fault.{rest[learned]}"
        partly = self.captures.read < self.captures.total
        if learned and not partly and not reservation:
            return "This dataset is sound, and can be learned from."
        ending = {
            True: f". {reservation}" if reservation else ", and a network learns from them.",
            False: ", but a network could not learn from this dataset.",
            None: ". Whether a network learns from the data is untested.",
        }
        return f"The direct checks found no fault{f' in the {read} that were read' * partly}{ending[learned]}"

    @property
    def coverage(self) -> str:
        captures = f"{self.captures.read:,} of {_counted(self.captures.total, self._unit)}"
        crops = f", and {self.samples.read:,} of {_counted(self.samples.total, 'crop')}"
        return " ".join([f"Read {captures}{crops * (self.kind == 'crops')}.", *self.skipped()])

    def skipped(self) -> Iterator[str]:
        """What was not checked, in sentences."""
        if unread := self.captures.total - self.captures.read:
            yield f"Add --thorough to read the other {_counted(unread, self._unit)}."
        if self.samples.read < self.samples.total:
            yield "`ispw-tools verify` checks that every file is there and whole."
        if self.stale:
            yield f"Frames left out, since their edited target is stale: {self.stale:,}."
        if self.unreferenced:
            count = _counted(self.unreferenced, self._unit)
            yield f"In {count}, a target one stop out could pass: {_NO_REFERENCE[self.kind]}."
        if silent := [finding.title.lower() for finding in self.findings if not finding.judged]:
            yield f"These pictures cannot show: {', '.join(silent)}."

    @property
    def _unit(self) -> str:
        return "frame" if self.kind == "night" else "capture"

    def __str__(self) -> str:
        lines = [self.headline]
        for finding in self.findings:
            for label, cases in (("FAULT", finding.faults), ("Worth a look", finding.doubts)):
                if cases:
                    lines += ["", f"{label}: {finding.title}. {finding.remedy}"]
                    lines += [f"  {case.shot.name}: {case.words}" for case in cases[:_LISTED]]
                    lines += [f"  And {len(cases) - _LISTED:,} more, on the page."] * (len(cases) > _LISTED)
        lines += ["", self.coverage, *[str(self.learning)] * (self.learning is not None)]
        return "\n".join([*lines, f"Pictures: {self.report}"])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints; docs/validating.md describes it."""
        return {
            "sound": self.sound,
            "verdict": self.headline,
            "faults": [_listed(finding, finding.faults) for finding in self.findings if finding.faults],
            "doubts": [_listed(finding, finding.doubts) for finding in self.findings if finding.doubts],
            "judged": {finding.check: finding.judged for finding in self.findings},
            "captures": asdict(self.captures),
            "samples": asdict(self.samples),
            "skipped": list(self.skipped()),
            "training": self.learning and {k: v for k, v in vars(self.learning).items() if k != "examples"},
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
