"""What a download says of its samples beside their pictures: splits, illuminants and captures."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from ispw_tools.benchmark.illuminants import read_illuminants
from ispw_tools.benchmark.predictions import sample_name
from ispw_tools.curate.checking import Item
from ispw_tools.curate.matching import Pattern
from ispw_tools.errors import UsageError


def assign_splits(items: list[Item], lists: Mapping[str, Path]) -> list[str]:
    """Give each item its folder's split or its list's. Without a train list, the rest is for training."""
    if any(item.key.split for item in items):
        if lists:
            raise UsageError("The folders ({split}) already give the splits. Drop the split lists.")
        for item in items:
            item.split = item.key.split
        return []
    listed, known = _read_split_lists(lists), set[str]()
    splits_of_capture: dict[str, set[str]] = defaultdict(set)
    for item in items:
        names = {item.key.label, item.key.capture, *map(sample_name, item.paths.values())}
        known |= names
        named = {listed[name] for name in names & listed.keys()}
        item.split = min(named, default=None if "train" in lists else "train")
        if not item.split:
            item.reject("unlisted", f"{item.key.label} is in no split list.")
            continue
        capture = item.key.capture or item.key.name
        splits_of_capture[capture] |= {item.split, *named}
        if len(splits := splits_of_capture[capture]) > 1:
            raise UsageError(
                f"The lists put {capture} in {' and '.join(sorted(splits))}, which would leak. List each "
                "capture in one split."
            )
    for split, path in lists.items():
        # Were its names spelt another way, its samples would now be among those for training.
        if items and "train" not in lists and not any(item.split == split for item in items):
            raise UsageError(f"{path} names none of the samples. List names such as {items[0].key.label}.")
    if absent := sorted(listed.keys() - known):
        return [f"Listed names that have no files: {len(absent):,}, such as {absent[0]}."]
    return [] if lists else ["No splits are given, so all is in train. --test-list sets some apart."]


def assign_illuminants(items: list[Item], folder: Path, text: str) -> tuple[str, int]:
    """Give each item its light from the tables that match a pattern. Returns that, and how many match."""
    tables = Pattern(text, pictures=False).find(folder)
    lights: dict[str, dict] = defaultdict(dict)
    for key, paths in tables.items():
        for path in paths:
            lights[key.split] |= read_illuminants(folder / path)
    for item in items:
        table = lights.get(item.key.split) or lights[""]
        item.illuminant = table.get(item.key.label) or table.get(Path(item.paths.get("raw", "")).stem)
        if not item.illuminant:
            item.reject("no_illuminant", f"{item.key.label} has no single illuminant in {text}.")
    return text, sum(map(len, tables.values()))


def _read_split_lists(lists: Mapping[str, Path]) -> dict[str, str]:
    """The split of each name in these files, which hold one name or file name a line."""
    splits: dict[str, str] = {}
    for split, path in lists.items():
        try:
            lines = Path(path).read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(f"{path} cannot be read ({error}). Give a UTF-8 text file.") from None
        for name in filter(None, map(sample_name, lines)):
            if splits.setdefault(name, split) != split:
                raise UsageError(f"{path}: {name} is also in the {splits[name]} list. Keep it in one.")
    return splits


class _Described(BaseModel):
    """One line of an index, as `export --format zrr` writes it. Its other keys are passed over."""

    number: int
    capture_id: str | None = None
    scene: str | None = None
    neutral: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)] | None = None
    srgb_from_camera: Annotated[list[float], Field(min_length=9, max_length=9)] | None = None
    orientation: Annotated[int, Field(ge=1, le=8)] | None = None


def assign_captures(items: list[Item], folder: Path, text: str) -> None:
    """Give the items what the indexes that match a pattern, if any, say of their captures."""
    by_name = {(item.key.split, item.key.label): item for item in items}
    for key, (path, *_) in Pattern(text, pictures=False).find(folder).items():
        for number, line in enumerate((folder / path).read_bytes().splitlines(), 1):
            try:
                described = _Described.model_validate_json(line)
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise UsageError(
                    f"{folder / path}, line {number}, is damaged ({cause}). Restore the file, or remove it."
                ) from None
            if item := by_name.get((key.split, str(described.number))):
                item.capture = described.model_dump(exclude={"number"}, exclude_none=True)
