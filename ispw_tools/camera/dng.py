"""The DNG tags that LibRaw ignores or simplifies: colour, lens shading and noise (DNG 1.7)."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from ispw_tools.camera.guards import COPY_AGAIN, Unusable
from ispw_tools.camera.values import bayer_pattern, is_invertible, neutral_from
from ispw_tools.isp.colour import Calibration, ColourProfile, flat
from ispw_tools.isp.mosaic import sites_yx
from ispw_tools.isp.shading import GainMap, Shading

# EXIF LightSource codes. Fluorescent lamps take the middle of their class's range.
_TEMPERATURES_K = {
    **{1: 5500, 2: 4150, 3: 2850, 4: 5500, 9: 5500, 10: 6500, 11: 7500, 12: 6400, 13: 5050, 14: 4150},
    **{15: 3525, 16: 2925, 17: 2850, 18: 5500, 19: 6500, 20: 5500, 21: 6500, 22: 7500, 23: 5000, 24: 3200},
}
_GAIN_MAP_OPCODE = 9
_GAIN_MAP_HEADER = struct.Struct(">10I4dI")
_RATIONAL_TYPES = (tifffile.DATATYPE.RATIONAL, tifffile.DATATYPE.SRATIONAL)


class DngTags:
    """The tags of a DNG's first directory and of the one with its RAW data. Keep the file open meanwhile."""

    def __init__(self, first: tifffile.TiffPage, main: tifffile.TiffPage) -> None:
        self._main = main
        self._tags: Mapping[str, Any] = {tag.name: tag for page in (first, main) for tag in page.tags}

    def numbers(self, name: str, count: int | None = None) -> NDArray[np.float64] | None:
        """A tag's values; None if it is missing, has not `count` of them or holds a 0/0."""
        tag = self._tags.get(name)
        if tag is None or isinstance(tag.value, str):
            return None
        values = np.array(list(tag.value) if isinstance(tag.value, bytes) else tag.value, float).ravel()
        if tag.dtype in _RATIONAL_TYPES:
            values = values[::2] / np.where(values[1::2], values[1::2], np.nan)
        return values if np.isfinite(values).all() and count in (None, len(values)) else None

    def number(self, name: str) -> float:
        """A tag's one value, or 0."""
        values = self.numbers(name, 1)
        return 0.0 if values is None else float(values[0])

    def is_plain(self, shape: tuple[int, int]) -> bool:
        """Whether the file holds a mosaic of this shape as bare 16-bit values, linear up to white."""
        main, planes = self._main, self.numbers("CFAPlaneColor")
        return (
            main.compression == tifffile.COMPRESSION.NONE
            and sum(main.databytecounts) >= main.nbytes
            and (main.shape, main.bitspersample, main.sampleformat) == (shape, 16, tifffile.SAMPLEFORMAT.UINT)
            and "LinearizationTable" not in self._tags
            and (planes is None or planes.tolist() == [0, 1, 2])
            and all(self.number(name) in (0, 1) for name in ("LinearResponseLimit", "CFALayout"))
        )

    def stored(self, content: bytes) -> NDArray:
        """The whole frame of a file that `is_plain`, if possible as a view of its content."""
        main = self._main
        if not main.is_final:  # LibRaw scrambles strips that lie apart, and a tile wider than the frame
            return main.asarray()
        return np.ndarray(main.shape, main.parent.byteorder + "u2", content, main.dataoffsets[0])

    def pattern(self, visible_yx: tuple[int, int] | None = None) -> str:
        """The Bayer pattern of the active area, or of a visible area that starts here. Others are refused."""
        cfa = bayer_pattern("".join("RGBCMYW"[colour] for colour in self._tags["CFAPattern"].value))
        shift_yx = self._shift_yx(visible_yx) if visible_yx else (0, 0)
        return "".join(np.roll(np.reshape(list(cfa), (2, 2)), shift_yx, axis=(0, 1)).flat)

    def colour(self) -> ColourProfile | None:
        """The colour matrices under each light whose temperature is known, or else the first alone."""
        found = [calibration for n in "123" if (calibration := self._calibration(n))]
        known = [calibration for calibration in found if calibration.temperature_k]
        if not found:
            return None
        balance = neutral_from(self.numbers("AnalogBalance", 3)) or (1.0, 1.0, 1.0)
        return ColourProfile(tuple(known or [replace(found[0], temperature_k=5000.0)]), balance)

    def neutral(self, colour: ColourProfile | None) -> tuple[float, ...] | None:
        """The light that the camera balanced for, which a DNG gives in camera RGB or as a chromaticity."""
        white_xy = self.numbers("AsShotWhiteXY", 2)
        if colour and white_xy is not None and white_xy.all():
            return neutral_from(colour.neutral_of(white_xy.tolist()))
        return neutral_from(self.numbers("AsShotNeutral", 3))

    def black_dn(self, cfa: str, visible_yx: tuple[int, int]) -> tuple[float, ...] | None:
        """Black for R, G, G and B with its fractions, which LibRaw drops though night shadows need them."""
        repeat = self.numbers("BlackLevelRepeatDim", 2)
        rows, columns = (1, 1) if repeat is None else repeat.astype(int)
        levels = self.numbers("BlackLevel", rows * columns)
        if levels is None:
            return None
        deltas = [self.numbers("BlackLevelDelta" + axis) for axis in "HV"]
        levels = levels.reshape(rows, columns) + sum(delta.mean() for delta in deltas if delta is not None)
        tiled = np.roll(np.tile(levels, (2, 2)), -self._shift_yx(visible_yx), axis=(0, 1))
        return tuple(float(tiled[y::2, x::2].mean()) for y, x in sites_yx(cfa))

    def shading(self, cfa: str, visible_yx: tuple[int, int]) -> Shading | None:
        """The gain maps, for a visible area with this pattern that starts here in the stored frame."""
        shift_y, shift_x = self._shift_yx(visible_yx)
        maps: dict[tuple[int, int], GainMap] = {}
        for body in self._gain_map_opcodes():
            top, left, _, _, _, _, pitch_y, pitch_x, rows, columns, *placing, planes = (
                _GAIN_MAP_HEADER.unpack_from(body)
            )
            grid = np.frombuffer(body, ">f4", rows * columns * planes, _GAIN_MAP_HEADER.size)
            grid = grid.reshape(rows, columns, planes)[..., 0].astype(np.float32)
            if not (grid.size and np.isfinite(placing).all() and np.isfinite(grid).all() and grid.min() > 0):
                raise Unusable(f"its lens-shading map is damaged; {COPY_AGAIN}")
            origin_yx, spacing_yx = (placing[2], placing[3]), (placing[0] or 1.0, placing[1] or 1.0)
            for y, x in sites_yx(cfa):
                if (y + shift_y - top) % pitch_y == 0 and (x + shift_x - left) % pitch_x == 0:
                    gain_map = GainMap(grid, origin_yx, spacing_yx, (y, x))
                    maps[y, x] = maps[y, x].times(gain_map) if (y, x) in maps else gain_map
        if not maps:
            return None
        unity = np.ones((1, 1), np.float32)
        return Shading(tuple(maps.get(site, GainMap(unity, (0, 0), (1, 1), site)) for site in sites_yx(cfa)))

    def _shift_yx(self, visible_yx: tuple[int, int]) -> NDArray:
        """Where the visible area starts in the active area: LibRaw drops a line to make odd margins even."""
        area = self.numbers("ActiveArea", 4)
        return np.subtract(visible_yx, 0 if area is None else area[:2].astype(int))

    def _calibration(self, n: str) -> Calibration | None:
        matrix, forward, individual = (
            self._matrix(name + n) for name in ("ColorMatrix", "ForwardMatrix", "CameraCalibration")
        )
        if matrix is None:
            return None
        signatures = [self._tags.get(f"{whose}CalibrationSignature") for whose in ("Camera", "Profile")]
        if individual is None or len({tag.value if tag else "" for tag in signatures}) > 1:
            individual = flat(np.eye(3))  # a calibration made for another profile must not be used
        light = int(self.number("CalibrationIlluminant" + n))
        temperature_k = light - 32768 if light > 32768 else _TEMPERATURES_K.get(light, 0)
        return Calibration(float(temperature_k), matrix, forward, individual)

    def _matrix(self, name: str) -> tuple[float, ...] | None:
        values = self.numbers(name, 9)
        return flat(values) if values is not None and is_invertible(values) else None

    def _gain_map_opcodes(self) -> Iterator[bytes]:
        opcodes = bytes(self._tags["OpcodeList2"].value) if "OpcodeList2" in self._tags else b""
        start = 4
        for _ in range(int.from_bytes(opcodes[:4])):
            opcode, _, _, length = struct.unpack_from(">4I", opcodes, start)
            start += 16 + length
            if opcode == _GAIN_MAP_OPCODE:
                yield opcodes[start - length : start]
