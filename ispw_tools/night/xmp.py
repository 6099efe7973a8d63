"""What Lightroom and Camera Raw record of an edit, in an export's XMP."""

import math
import mmap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from ispw_tools.errors import SourceError
from ispw_tools.isp.sliders import LIMITS

_CRS = "{http://ns.adobe.com/camera-raw-settings/1.0/}"
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"


@dataclass(frozen=True)
class Edit:
    """A slider that the XMP does not give is None. `source_name` is the file that was edited."""

    sliders: dict[str, float | None]
    cropped: bool
    source_name: str | None


def read_edit(path: Path) -> Edit:
    """From the XMP inside a picture or, if that has no settings, in the .xmp file beside it."""
    settings = _settings(path) or _settings(path.with_suffix(".xmp"))
    # Names without the year belong to an older process, whose sliders mean other things.
    sliders = {name: _number(settings.get(f"{name.title()}2012", "")) for name in LIMITS}
    return Edit(sliders, settings.get("HasCrop", "").lower() == "true", settings.get("RawFileName"))


def _settings(path: Path) -> dict[str, str]:
    if not path.is_file() or not path.stat().st_size:
        return {}
    # A packet is plain text in JPEG, TIFF and PNG alike. Starting at its RDF leaves no room for entities.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(b"<rdf:RDF")
        end = content.find(b"</rdf:RDF>", max(start, 0))
        if start < 0 or end < 0:
            return {}
        packet = content[start:end] + b"</rdf:RDF>"
    try:
        root = ElementTree.fromstring(packet)
    except ElementTree.ParseError as error:
        raise SourceError(path, f"has damaged XMP ({error}). Export it again.") from None
    found: dict[str, str] = {}
    for description in root.findall(f"{_RDF}Description"):  # deeper ones describe presets and masks
        found |= description.attrib | {child.tag: (child.text or "").strip() for child in description}
    return {name.removeprefix(_CRS): value for name, value in found.items() if name.startswith(_CRS)}


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    return None
