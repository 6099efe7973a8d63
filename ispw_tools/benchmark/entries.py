"""What is compared: folders of predictions, runs and the baseline, each with an answer for every sample."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from ispw_tools.benchmark.illuminants import read_illuminants
from ispw_tools.benchmark.predictions import find_predictions
from ispw_tools.benchmark.results import Cost
from ispw_tools.benchmark.samples import Sample
from ispw_tools.benchmark.scoring import Answer
from ispw_tools.errors import UsageError

BASELINE = "baseline"
ILLUMINANTS_FILE = "illuminants.csv"
Paths = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
"""One path, several, or paths by the names that the tables give them. `NAME=PATH` also names one."""


@dataclass
class Entry:
    name: str
    answers: list[Answer]
    """In the samples' order."""
    cost: Cost = field(default_factory=Cost)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def named(paths: Paths) -> list[tuple[str, Path]]:
    """Each path with its name: the one given, or as much of its end as tells it from the others."""
    if isinstance(paths, Mapping):
        return [(name, Path(path)) for name, path in paths.items()]
    pairs = []
    for path in [paths] if isinstance(paths, str | Path) else paths:
        name, _, rest = str(path).partition("=")
        pairs.append((name, Path(rest)) if rest and not Path(path).exists() else ("", Path(path)))
    parts = [path.resolve().parts for _, path in pairs]
    ends = Counter(own[-depth:] for own in set(parts) for depth in range(1, len(own) + 1))
    shortest = [next(own[-n:] for n in range(1, len(own) + 1) if ends[own[-n:]] == 1) for own in parts]
    return [(name or "/".join(end), path) for (name, path), end in zip(pairs, shortest, strict=True)]


def folder_entry(name: str, path: Path, samples: Sequence[Sample]) -> Entry:
    """Pictures in a folder, and illuminants in its illuminants.csv or in the CSV file that `path` is.

    An entry may give only one of the two, but then for every sample that has a truth for it.
    """
    lit = [sample for sample in samples if sample.row.get("illuminant")]
    if not (path.is_dir() or (lit and path.is_file())):
        raise UsageError(f"{path} is not a folder. Name the folder that holds the predicted pictures.")
    table = path / ILLUMINANTS_FILE if path.is_dir() else path
    pictures, faults = find_predictions(path, [sample.name for sample in samples if sample.target])
    lights = {}
    if lit and table.is_file():
        faults = faults if pictures else []
        try:
            lights = read_illuminants(table)
            faults += [f"{table} has no row for {s.name}. Add it." for s in lit if s.name not in lights]
        except UsageError as error:
            faults.append(str(error))
    elif not any(sample.target for sample in samples):
        faults = [f"{table} is missing, and this dataset has illuminants alone. Add it, with image,r,g,b."]
    return Entry(name, [Answer(pictures.get(s.name), lights.get(s.name)) for s in samples], faults=faults)


def saved_pictures(out: Path, name: str) -> Path:
    """The folder, in a benchmark's own, for the pictures of the run of this name."""
    return out / "predictions" / re.sub(r"^\.|\.$", "%2E", quote(name, safe=" "))


def baseline_entry(samples: Sequence[Sample]) -> Entry:
    return Entry(BASELINE, [Answer(baseline=True)] * len(samples))
