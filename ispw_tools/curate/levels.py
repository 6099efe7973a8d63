"""Whether a layout's levels and Bayer pattern fit a download's RAWs."""

from pathlib import Path

import numpy as np

from ispw_tools.camera.records import MosaicDefaults
from ispw_tools.curate.checking import Item
from ispw_tools.curate.layouts import Layout
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.errors import SourceError, UsageError

_LEVEL_SAMPLES = 16


def sampled_levels(items: list[Item], folder: Path) -> dict[Path, float]:
    """How high the values of a few RAWs reach, hot pixels aside. One that cannot be decoded is rejected."""
    usable, levels_dn = [item for item in items if not item.reason], {}
    for item in usable[:: 1 + len(usable) // _LEVEL_SAMPLES]:
        path = folder / item.paths["raw"]
        try:
            levels_dn[path] = float(np.quantile(read_picture(path)[::3, ::3], 0.99))
        except SourceError:
            item.reject("unreadable", f"{path}: is damaged. Download it again.")
    return levels_dn


def with_checked_levels(layout: Layout, usable: list[Item], levels_dn: dict[Path, float]) -> Layout:
    if layout.black_dn is None or layout.white_dn is None:
        raise UsageError(
            f"{len(usable):,} samples match, but the layout {layout.name} does not know their sensor's "
            "levels. Give --black and --white, such as --black 64 --white 1023 for 10 bits."
        )
    cfa = MosaicDefaults(layout.cfa, layout.black_dn, layout.white_dn).cfa
    if layout.kind == "crops" and cfa not in (None, "RGGB"):
        raise UsageError(f"Crops must be RGGB, not {cfa}. Cut them to start on red, or use build-crops.")
    if layout.kind == "night" and not cfa and any(item.is_mosaic for item in usable):
        raise UsageError("The RAWs are mosaics of an unknown Bayer pattern. Give it, such as --cfa GBRG.")
    for path, level in levels_dn.items():
        # A margin above white is normal; another bit depth is not.
        if level > 1.5 * layout.white_dn:
            raise UsageError(
                f"{path} reaches {level:.0f}, far above the layout's white level of {layout.white_dn:g}. "
                "Give this sensor's levels with --black and --white."
            )
    return layout.model_copy(update={"cfa": "RGGB" if layout.kind == "crops" else cfa})
