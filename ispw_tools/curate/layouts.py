"""Where a downloaded dataset keeps its files, and what its authors published about it."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from ispw_tools.curate.matching import Pattern
from ispw_tools.dataset.folder import Kind
from ispw_tools.errors import UsageError

_Level = Annotated[float, Field(ge=0, le=65535)]


class Layout(BaseModel):
    """The content of a `layout-<name>.json`. docs/importing.md explains each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    title: str
    kind: Kind = "crops"
    raw: str | None = None
    target: str | None = None
    mask: str | None = None
    illuminants: str | None = None
    index: str | None = None
    cfa: str | None = None
    black_dn: _Level | None = None
    white_dn: _Level | None = None
    may_exceed_white: bool = False
    hidden_from_xy: tuple[int, int] | None = None
    published_samples: dict[str, int] = {}
    published_captures: dict[str, int] = {}
    published_size: tuple[PositiveInt, PositiveInt] | None = None
    note: str | None = None
    otherwise: str | None = None

    def patterns(self) -> dict[str, Pattern]:
        """The pictures' file patterns by role, if they are enough and can be matched with one another."""
        night = self.kind == "night"
        if not self.raw or not (self.target or (night and self.illuminants)):
            raise UsageError(
                f"The layout {self.name} does not say where its files lie. Give patterns, such as "
                f"--raw 'raw/{{name}}.png' --target 'srgb/{{name}}.*'{' or --illuminants gt.csv' * night}."
            )
        if self.mask if night else self.illuminants:
            raise UsageError(
                f"A {self.kind} dataset has no {'masks' if night else 'illuminants'}. Drop them."
            )
        texts = {"raw": self.raw, "target": self.target, "mask": self.mask}
        patterns = {role: Pattern(text) for role, text in texts.items() if text}
        for pattern in patterns.values():
            if pattern.fields != patterns["raw"].fields:
                raise UsageError(
                    f"{patterns['raw'].text} and {pattern.text} cannot be matched by name. Use the same "
                    "{fields} in both."
                )
        return patterns


def bundled_layouts() -> list[str]:
    names = (entry.name for entry in files("ispw_tools.manifests").iterdir())
    return sorted(Path(name).stem.removeprefix("layout-") for name in names if name.startswith("layout-"))


def load_layout(layout: str | Path) -> Layout:
    """A bundled layout by its name, or the user's by the path of its JSON file."""
    name = Path(layout).stem.removeprefix("layout-")
    if layout in bundled_layouts():
        content = files("ispw_tools.manifests").joinpath(f"layout-{layout}.json").read_bytes()
    elif Path(layout).is_file():
        content = Path(layout).read_bytes()
    else:
        raise UsageError(
            f"There is no layout {layout}. Name one of {', '.join(bundled_layouts())}, or a JSON file."
        )
    try:
        fields = json.loads(content)
        if not isinstance(fields, dict):
            raise ValueError("it holds no JSON object")
        return Layout.model_validate({"name": name, "title": name} | fields)
    except ValidationError as error:
        cause = "; ".join(f"{fault['loc'][0]}: {fault['msg'].lower()}" for fault in error.errors())
    except ValueError as error:
        cause = str(error)
    raise UsageError(f"{layout} is not a layout ({cause}). Correct it; docs/importing.md lists the keys.")
