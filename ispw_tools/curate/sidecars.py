"""What a download's tables say of its samples: illuminants and captures."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, PositiveFloat, ValidationError

from ispw_tools.benchmark.illuminants import Illuminant, read_illuminants
from ispw_tools.curate.checking import Item
from ispw_tools.curate.matching import Key, Pattern
from ispw_tools.errors import UsageError


def assign_illuminants(items: list[Item], folder: Path, text: str) -> tuple[str, int]:
    """Give each item its light from the tables that match a pattern. Returns that, and how many match.

    A table in a `{split}` or `{capture}` folder speaks of that folder's frames alone.
    """
    pattern = Pattern(text, pictures=False)
    tables = pattern.find(folder)
    lights: dict[Key, dict[str, Illuminant]] = defaultdict(dict)
    for key, paths in tables.items():
        for path in sorted(paths):
            for name, light in read_illuminants(folder / path).items():
                if lights[key].setdefault(name, light) != light:
                    raise UsageError(
                        f"{folder / path} gives {name} another illuminant than an earlier table. Narrow "
                        f"the pattern {text}, or put {{capture}} in it."
                    )
    for item in items:
        table = lights[
            Key(*(getattr(item.key, field) if field in pattern.fields else "" for field in Key._fields))
        ]
        item.illuminant = table.get(item.key.label) or table.get(Path(item.paths.get("raw", "")).stem)
        if not item.illuminant:
            item.reject("no_illuminant", f"{item.key.label} has no single illuminant in {text}.")
    return text, sum(map(len, tables.values()))


class _Described(BaseModel):
    """One line of an index, as `export --format zrr` writes it. Its other keys are passed over."""

    number: int
    capture_id: str | None = None
    scene: str | None = None
    neutral: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)] | None = None
    srgb_from_camera: Annotated[list[float], Field(min_length=9, max_length=9)] | None = None
    orientation: Annotated[int, Field(ge=1, le=8)] | None = None
    brightness: FiniteFloat | None = None


def assign_captures(items: list[Item], folder: Path, text: str) -> None:
    """Give the items what the indexes that match a pattern, if any, say of their captures."""
    indexes = Pattern(text, pictures=False).find(folder)
    by_name = {(item.key.split, item.key.label): item for item in items} if indexes else {}
    for key, (path, *_) in indexes.items():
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
