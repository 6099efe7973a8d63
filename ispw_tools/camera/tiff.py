"""Checks on the TIFF structure, which DNG and most makers' RAW formats share."""

import tifffile

from ispw_tools.camera.guards import COPY_AGAIN, Unusable, check_length, check_size


def first_page(tiff: tifffile.TiffFile) -> tifffile.TiffPage:
    """The first directory, which a file that was cut short may lack."""
    if not tiff.pages:
        raise Unusable(f"the file is truncated before its tags; {COPY_AGAIN}")
    return tiff.pages.first


def check_page(page: tifffile.TiffPage) -> None:
    """Refuse a picture that is over the limit or not all there: decoders fill in some without complaint."""
    check_size(page.imagewidth, page.imagelength)
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    check_length(page.parent.filehandle.size, max(ends, default=0))
