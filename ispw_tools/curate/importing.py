"""`import_dataset`: a download in our format, with its official splits. Its pictures stay where they are."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.checking import ABSENCES, Item, checked_items
from ispw_tools.curate.layouts import Layout, load_layout
from ispw_tools.curate.levels import sampled_levels, with_checked_levels
from ispw_tools.curate.linking import source_folder, write_import
from ispw_tools.curate.matching import Pattern
from ispw_tools.curate.official_splits import assign_splits
from ispw_tools.curate.reporting import write_report
from ispw_tools.curate.sidecars import assign_captures, assign_illuminants
from ispw_tools.dataset.folder import LINKED, Row, building
from ispw_tools.dataset.splits import lists_by_split
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Workers

_EXPORT: Row = {
    "name": "export",
    "title": "An export of ispw-tools",
    "published_samples": {},
    "published_size": None,
}
"""What has an index only borrows its layout. The facts and scores published for that are not its own."""


@dataclass(frozen=True)
class Imported:
    """What an import found."""

    layout: Layout
    matched: dict[str, tuple[str, int]]
    """By role: the pattern, and how many files it matched."""
    items: list[Item]
    notes: list[str]
    """How the download differs from what was published, and what else its user should know."""

    @property
    def counts(self) -> Counter[str | None]:
        """Usable samples, by split."""
        return Counter(item.split for item in self.items if not item.reason)

    @property
    def faults(self) -> list[str]:
        """Files that are there and cannot be used."""
        return [str(item.detail) for item in self.items if item.reason and item.reason not in ABSENCES]


def import_dataset(
    layout: str | Path,
    source: str | Path,
    out: str | Path | None = None,
    *,
    raw: str | None = None,
    target: str | None = None,
    mask: str | None = None,
    illuminants: str | None = None,
    train_list: str | Path | None = None,
    val_list: str | Path | None = None,
    test_list: str | Path | None = None,
    cfa: str | None = None,
    black: float | None = None,
    white: float | None = None,
    dry_run: bool = False,
    jobs: int | None = None,
    progress: bool = True,
) -> Imported:
    """Make a dataset at `out` of the files in `source`. A `dry_run` only finds what matches.

    `layout` is a bundled name or a JSON file, and the other arguments replace its entries. Importing
    into the same dataset again takes in new files and keeps its decisions.
    """
    if not (out or dry_run):
        raise UsageError("Name the dataset to make with -o, or give --dry-run to see what matches.")
    folder = source_folder(source)
    given = {"raw": raw, "target": target, "mask": mask, "illuminants": illuminants}
    sensor = {"cfa": cfa, "black_dn": black, "white_dn": white}
    changes = {key: value for key, value in (given | sensor).items() if value is not None}
    chosen = load_layout(layout).model_copy(update=changes)
    if chosen.otherwise and chosen.raw and not Pattern(chosen.raw).find(folder):
        chosen = load_layout(chosen.otherwise).model_copy(update=changes)
    patterns = chosen.patterns()
    found = {role: pattern.find(folder) for role, pattern in patterns.items()}
    if not (mask or found.get("mask")):  # a layout's masks are taken only where the download has some
        found.pop("mask", None)
    matched = {role: (patterns[role].text, sum(map(len, found[role].values()))) for role in found}
    with Workers(jobs, progress=progress) as workers:
        items = checked_items(folder, chosen.kind, found, workers)
    notes = assign_splits(items, lists_by_split(train_list, val_list, test_list))
    if chosen.illuminants:
        matched["illuminants"] = assign_illuminants(items, folder, chosen.illuminants)
    if chosen.index:
        assign_captures(items, folder, chosen.index)
    if any(item.capture for item in items):
        chosen = chosen.model_copy(update=_EXPORT)
    levels_dn = sampled_levels(items, folder) if white is None and not chosen.may_exceed_white else {}
    usable = [item for item in items if not item.reason]
    if not usable:
        raise UsageError(_nothing_usable(folder, matched, items))
    chosen = with_checked_levels(chosen, usable, levels_dn)
    if out and not dry_run:
        with building(out, chosen.kind, {LINKED: folder}) as dataset:
            write_import(dataset, chosen, folder, items)
            if dataset.decisions.path.exists():
                apply_decisions(dataset)
                notes.append(
                    f"These counts are the download's. Reviews and splits decided in {out} outrank them: "
                    "`ispw-tools report` shows the result."
                )
            write_report(dataset, progress)
    return Imported(chosen, matched, items, [*notes, *_differences(chosen, items)])


def _nothing_usable(folder: Path, matched: Mapping[str, tuple[str, int]], items: list[Item]) -> str:
    counts = ", ".join(f"{pattern} matched {count:,}" for pattern, count in matched.values())
    if items:
        return f"Nothing in {folder} can be imported ({counts}). {items[0].detail}"
    inside = ", ".join(sorted(entry.name for entry in folder.iterdir())[:8]) or "nothing"
    return f"Nothing in {folder} matches ({counts}). It holds {inside}. Check the folder and the layout."


def _differences(layout: Layout, items: list[Item]) -> Iterator[str]:
    usable = [item for item in items if item.reason in (None, "no_illuminant")]  # published counts hold both
    # Without {capture} in its patterns, a download of whole frames has one capture a sample.
    captures = {
        (item.split, item.key.capture or item.key.name) for item in usable if layout.published_captures
    }
    for unit, published, splits in (
        ("samples", layout.published_samples, [item.split for item in usable]),
        ("captures", layout.published_captures, [split for split, _ in captures]),
    ):
        for split, expected in published.items():
            count = len(splits) if split == "all" else splits.count(split)
            if count != expected:
                gap = f"{abs(count - expected):,} {'fewer' if count < expected else 'more'}"
                yield f"{split}: {count:,} {unit}, {gap} than the published {expected:,}."
    sizes = Counter(item.size for item in usable if item.size)
    if layout.published_size and set(sizes) != {layout.published_size}:
        size, count = next(entry for entry in sizes.most_common() if entry[0] != layout.published_size)
        yield "Size: {:,} are {}×{}, not the published {}×{}.".format(count, *size, *layout.published_size)
    if layout.note:
        yield layout.note
