"""What is read from camera files. Only these fields leave a file: no GPS, serial numbers or owners."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import ColourProfile
from ispw_tools.isp.mosaic import PATTERNS, red_xy
from ispw_tools.isp.shading import Shading


@dataclass(frozen=True)
class Tags:
    """A shot's EXIF. A missing or meaningless value is None.

    `taken_s` is the camera's local clock in seconds since 1970, with sub-seconds and no time zone.
    `orientation` is the EXIF code, 1 to 8.
    """

    camera: str | None = None
    taken_s: float | None = None
    exposure_s: float | None = None
    f_number: float | None = None
    iso: float | None = None
    bias_ev: float | None = None
    orientation: int = 1


@dataclass(frozen=True)
class MosaicDefaults:
    """The user's pattern and levels for PNG, TIFF and NPY mosaics whose JSON does not give them."""

    cfa: str | None = None
    black_dn: float | None = None
    white_dn: float | None = None

    def __post_init__(self) -> None:
        if self.cfa is not None:
            object.__setattr__(self, "cfa", self.cfa.upper())
            if self.cfa not in PATTERNS:
                raise UsageError(f"--cfa {self.cfa} is no Bayer pattern; give one of {', '.join(PATTERNS)}.")
        if not 0 <= (self.black_dn or 0) < (65535 if self.white_dn is None else self.white_dn) <= 65535:
            raise UsageError("--black and --white must lie between 0 and 65535, with black below white.")


NO_DEFAULTS = MosaicDefaults()


@dataclass(frozen=True, eq=False)
class Raw:
    """A Bayer frame and what is needed to develop it.

    `mosaic_dn` is the (H, W) visible area in the sensor's orientation; H and W may be odd.
    `cfa` names its top left 2×2 cell row by row. `black_dn` and `noise_profile` are in R, G, G, B order,
    the first G being on red's row. Values are scaled by `white_dn` and count as clipped from `clip_dn`.
    `neutral` is the light's colour in camera RGB with green 1. A noise pair is (shot, read):
    variance = shot · x + read, with x scaled 0 to 1 from black to white. `baseline_ev` is a gain for
    previews only.
    """

    mosaic_dn: NDArray[np.uint16]
    cfa: str
    black_dn: tuple[float, ...]
    white_dn: float
    clip_dn: float
    neutral: tuple[float, ...] | None = None
    colour: ColourProfile | None = None
    shading: Shading | None = None
    noise_profile: tuple[tuple[float, float], ...] | None = None
    baseline_ev: float = 0.0
    tags: Tags = field(default_factory=Tags)

    @property
    def red_xy(self) -> tuple[int, int]:
        """The column and row of the first red pixel."""
        return red_xy(self.cfa)


@dataclass(frozen=True)
class PhotoHeader:
    """A photo's (width, height) as stored, before `tags.orientation` is applied, and its tags."""

    size: tuple[int, int]
    tags: Tags
