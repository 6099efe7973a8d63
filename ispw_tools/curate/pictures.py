"""The pictures that a sample's row names, and what each must be like."""

from typing import NamedTuple

from numpy.typing import NDArray

from ispw_tools.dataset.files import checksum
from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.dataset.pictures import decode_picture
from ispw_tools.dataset.png import png_shape
from ispw_tools.errors import SourceError
from ispw_tools.isp.orientation import upright_size

ID_COLUMNS = {"crops": "crop_id", "wholes": "whole_id", "labels": "capture_id"}
"""The manifests whose rows are samples."""


class StoredPicture(NamedTuple):
    path: str
    sha256: str | None
    """None in an import."""
    size: tuple[int, int] | None
    channels: int

    def content(self, dataset: DatasetFolder) -> bytes:
        """The file's bytes. Raises `SourceError` if it is missing or not as it was written."""
        path = dataset.file(self.path)
        try:
            with path.open("rb", buffering=0) as file:
                content = file.readall()
        except OSError as error:
            raise self._fault(dataset, f"cannot be read ({error.strerror})") from None
        if self.sha256 and checksum(content) != self.sha256:
            raise self._fault(dataset, "has changed: its checksum is not the manifest's")
        return content

    def pixels(self, dataset: DatasetFolder) -> NDArray:
        """As `content`, but decoded, and checked for its size and channels too."""
        picture = decode_picture(self.content(dataset), dataset.file(self.path))
        self._check_shape(dataset, (picture.shape[1], picture.shape[0], 1 if picture.ndim == 2 else 3))
        return picture

    def check(self, dataset: DatasetFolder) -> str:
        """Raises `SourceError` at any fault, and returns a checksum of the file or else of its pixels."""
        if not (self.sha256 and (shape := png_shape(self.content(dataset)))):
            return checksum(self.pixels(dataset).tobytes())
        self._check_shape(dataset, shape)
        return self.sha256

    def _check_shape(self, dataset: DatasetFolder, shape: tuple[int, int, int]) -> None:
        if shape != (expected := (*(self.size or shape[:2]), self.channels)):
            raise self._fault(dataset, "is {}×{}×{} and should be {}×{}×{}".format(*shape, *expected))

    def _fault(self, dataset: DatasetFolder, cause: str) -> SourceError:
        remedy = "download it again" if dataset.imported else "delete it and build the dataset again"
        return SourceError(dataset.file(self.path), f"{cause}. Restore it from a copy, or {remedy}.")


def pictures_of(manifest: str, row: Row) -> dict[str, StoredPicture]:
    """Those that a row of crops, wholes, labels or frames has, of `raw`, `target`, `mask` and `toned`."""
    width, height = (row.get(side) or row.get("size") for side in ("width", "height"))
    size = (width, height) if width and height else None
    if manifest in ("crops", "wholes"):
        roles = [("raw", "raw", size, 1), ("target", "target", size, 3), ("mask", "mask", size, 1)]
    else:
        turned = size and upright_size(size, row.get("orientation") or 1)
        roles = [("raw", "denoised", size, 1), ("raw", "camera_rgb", size, 3)]
        roles += [("toned", "toned", turned, 3), ("target", "target", turned, 3)]
    return {
        role: StoredPicture(path, row.get(f"{column}_sha256"), sides, channels)
        for role, column, sides, channels in roles
        if (path := row.get(f"{column}_path"))
    }
