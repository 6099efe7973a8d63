"""What every reader shares: telling what a file is, the size limit, and naming the cause of a failure."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ispw_tools.errors import IspwError, SourceError

MAX_PIXELS = 250_000_000
OVER_THE_LIMIT = f"over the limit of {MAX_PIXELS // 10**6} megapixels; shrink it"
COPY_AGAIN = "copy it from the card again"
_SIGNATURES = {
    b"\xff\xd8\xff": "JPEG",
    b"\x89PNG": "PNG",
    b"\x93NUMPY": "NPY",
    b"II*\0\x10\0\0\0CR": "CR2",
    b"II*\0": "TIFF",
    b"MM\0*": "TIFF",
    b"II+\0": "TIFF",
    b"MM\0+": "TIFF",
    b"GIF8": "GIF",
    b"RIFF": "WebP or AVI",
    b"%PDF": "PDF",
    b"PK\3\4": "ZIP",
    b"\0\5\x16\7": "macOS resource",
    b"version https://git-lfs": "Git LFS pointer",
}
_BRANDS = {b"crx ": "CR3", b"heic": "HEIC", b"heix": "HEIC", b"mif1": "HEIC", b"avif": "AVIF"}

# tifffile logs each oddity that it meets; the readers say themselves what is wrong with a file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Unusable(IspwError):
    """The cause and remedy of a `SourceError`, raised inside `reading`, which knows the path."""


@contextmanager
def reading(path: Path) -> Iterator[str | None]:
    """Yield the file's format going by its first bytes, if known; turn refusals into `SourceError`."""
    try:
        with path.open("rb") as file:
            head = file.read(32)
        if not head:
            raise Unusable(f"the file is empty; {COPY_AGAIN}")
        if head[4:8] == b"ftyp":
            yield _BRANDS.get(head[8:12], "video")
        else:
            yield next((name for start, name in _SIGNATURES.items() if head.startswith(start)), None)
    except Unusable as error:
        raise SourceError(path, str(error)) from error
    except OSError as error:
        raise SourceError(
            path, f"cannot be read ({error.strerror}); check the path and its rights"
        ) from error


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Blame the file for whatever a library raises while parsing it: damaged input can raise anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (IspwError, MemoryError):
        raise
    except Exception as error:
        raise Unusable(f"the {what} is truncated or damaged ({error}); {COPY_AGAIN}") from error


def check_size(width: int, height: int) -> None:
    """Refuse a picture over the limit; call it before decoding."""
    if width * height > MAX_PIXELS:
        raise Unusable(f"{width}×{height} pixels is {OVER_THE_LIMIT}")


def check_length(has_bytes: int, needs_bytes: int) -> None:
    """Refuse a file that ends before its header says it does."""
    if has_bytes < needs_bytes:
        raise Unusable(f"the file is truncated: it has {has_bytes:,} of {needs_bytes:,} bytes; {COPY_AGAIN}")


def mislabelled(kind: str | None, expected: str) -> Unusable:
    """The refusal of a file that is not what its name says."""
    if kind:
        return Unusable(
            f"its content is {kind}, not {expected}; give the original file, or move this one away"
        )
    return Unusable(f"it is not {expected}, or its start is damaged; {COPY_AGAIN}")
