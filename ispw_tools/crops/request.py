"""One call of `build_crops`, checked, with the files that it covers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ispw_tools.camera.folders import find_photos, find_raws, is_camera_raw, phone_jpeg
from ispw_tools.camera.records import MosaicDefaults
from ispw_tools.crops.settings import CropSettings, Exposure
from ispw_tools.dataset.files import fingerprint
from ispw_tools.errors import UsageError
from ispw_tools.survey.stamps import stamp


@dataclass(frozen=True)
class Request:
    raw_dir: Path
    dslr_dir: Path
    settings: CropSettings
    ev: Exposure
    bracket_size: int | None
    pairs: Path | None
    mosaics: MosaicDefaults

    def __post_init__(self) -> None:
        if self.bracket_size is not None and not 1 <= self.bracket_size <= 15:
            raise UsageError(f"--bracket-size is {self.bracket_size}. Give a number from 1 to 15.")
        for folder in (self.raw_dir, self.dslr_dir):
            if not folder.is_dir():
                raise UsageError(f"{folder} is not a folder. Give the RAW folder, then the DSLR folder.")
        if self.raw_dir.samefile(self.dslr_dir):
            raise UsageError(
                f"{self.raw_dir} is given twice. Put each camera's files in a folder of their own."
            )
        if self._swapped():
            raise UsageError(
                f"The folders seem to be the wrong way round: {self.dslr_dir} holds the RAW files, and "
                f"{self.raw_dir} the photos. Give the RAW folder first, then the DSLR folder."
            )
        if not self.raw_files:
            raise UsageError(
                f"{self.raw_dir} holds no RAW files. Give the folder with the DNG or other RAW files."
            )
        if not self.photo_files:
            raise UsageError(f"{self.dslr_dir} holds no photos. Give the folder with the DSLR's pictures.")

    @cached_property
    def raw_files(self) -> list[Path]:
        return _outside(find_raws(self.raw_dir), self.raw_dir, self.dslr_dir)

    @cached_property
    def photo_files(self) -> list[Path]:
        return _outside(find_photos(self.dslr_dir), self.dslr_dir, self.raw_dir)

    def stored_settings(self) -> dict[str, object]:
        choices = {"ev": self.ev or 0, "bracket_size": self.bracket_size, "mosaics": vars(self.mosaics)}
        return vars(self.settings) | choices

    def fingerprint(self) -> str:
        """Changes with the settings and with any source file."""
        beside = [phone_jpeg(path) for path in self.raw_files if self.settings.phone_srgb]
        return fingerprint(
            self.stored_settings(),
            self.ev,
            [stamp(path, self.mosaics) for path in self.raw_files],
            [stamp(path, None) for path in [*self.photo_files, *beside, self.pairs] if path],
        )

    def _swapped(self) -> bool:
        if not self.raw_files:
            return bool(find_raws(self.dslr_dir) and find_photos(self.raw_dir))
        # Both cameras may save RAW. Then the phone is the one with DNG files, and the DSLR has the brackets.
        if self.pairs or any(path.suffix.lower() == ".dng" for path in self.raw_files):
            return False
        dngs = sum(path.suffix.lower() == ".dng" for path in find_raws(self.dslr_dir))
        return 0 < 2 * dngs <= sum(map(is_camera_raw, self.raw_files))


def _outside(files: list[Path], ours: Path, other: Path) -> list[Path]:
    """Leave out the other camera's folder, if it lies inside this one."""
    if not other.resolve().is_relative_to(ours.resolve()):
        return files
    inner = ours / other.resolve().relative_to(ours.resolve())
    return [path for path in files if not path.is_relative_to(inner)]
