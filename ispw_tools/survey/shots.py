"""Read each source file for its hash, its tags and its look, and again only if it changes."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from ispw_tools.align.features import SIDE_PX, Match
from ispw_tools.align.geometry import Size, size_of
from ispw_tools.camera.folders import is_camera_raw, sidecar
from ispw_tools.camera.photo import read_photo, read_photo_header
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Tags
from ispw_tools.dataset.files import file_checksum, fingerprint, is_written, write_json
from ispw_tools.errors import SourceError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.survey.looks import Look, match_looks, small_render
from ispw_tools.survey.stamps import stamp

_JPEG_END = b"\xff\xd9"


@dataclass(frozen=True, slots=True)
class Shot:
    """One source file, and its exact copies."""

    name: str
    """Its path in the source folder, with `/`."""
    id: str
    """From its content, so it survives renaming."""
    version: str = ""
    """As `id`, but it also changes with a bare mosaic's JSON or options. It keys work done on the file."""
    sha256: str | None = None
    size: Size = (0, 0)
    """As stored."""
    tags: Tags = field(default_factory=Tags)
    problem: str | None = None
    """Why it cannot be used, and the remedy."""
    copies: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    """Reads source folders on `workers`, and remembers what it read in the folder `cache`."""

    cache: Path
    workers: Workers

    def raws(self, folder: Path, paths: Iterable[Path], defaults: MosaicDefaults) -> list[Shot]:
        """The shots among `paths`, by name. Each usable one has its look."""
        return self._read(folder, paths, defaults, "Reading RAW files")

    def photos(self, folder: Path, paths: Iterable[Path]) -> list[Shot]:
        """As `raws`, but most of a bracket is never needed, so looks are left to `look_at`."""
        return self._read(folder, paths, None, "Reading photos")

    def look(self, shot: Shot) -> Look:
        return _look(self.cache, shot)

    def look_at(self, folder: Path, photos: Iterable[Shot]) -> dict[str, str]:
        """Give these photos their looks. Returns the problem of each that cannot be decoded, by name."""
        missing = dict.fromkeys(shot for shot in photos if not is_written(self.look(shot).path))
        results = self.workers.map(partial(_look_at, self.cache, folder), missing, "Finding features")
        return {
            shot.name: result.problem if isinstance(result, Crashed) else result
            for shot, result in results
            if result
        }

    def match(self, pairs: Sequence[tuple[Shot, Shot]], label: str | None = None) -> list[Match | None]:
        """For each pair of shots with looks, how they overlap if they show one view."""
        looks = [(self.look(first), self.look(second)) for first, second in pairs]
        found = dict(self.workers.map(match_looks, dict.fromkeys(looks), label))
        return [match if isinstance(match := found[pair], Match) else None for pair in looks]

    def _read(
        self, folder: Path, paths: Iterable[Path], defaults: MosaicDefaults | None, label: str
    ) -> list[Shot]:
        shots, unread = [], []
        for path in paths:
            name = path.relative_to(folder).as_posix()
            note = self.cache / "shots" / f"{stamp(path, defaults)}.json"
            shot = _noted(note, name)
            if shot and (defaults is None or is_written(self.look(shot).path)):
                shots.append(shot)
            else:
                unread.append((name, note))
        reading = partial(_read_and_note, self.cache, folder, defaults)
        for (name, _), result in self.workers.map(reading, unread, label):
            shots.append(_unusable(name, result.problem) if isinstance(result, Crashed) else result)
        return _merge_copies(shots)


def _look(cache: Path, shot: Shot) -> Look:
    return Look(cache / "features" / f"{shot.version}.npz")


def _noted(note: Path, name: str) -> Shot | None:
    if not is_written(note):
        return None
    fields = json.loads(note.read_bytes())
    return Shot(
        **fields | {"name": name, "size": tuple(fields["size"]), "tags": Tags(**fields["tags"]), "copies": ()}
    )


def _read_and_note(
    cache: Path, folder: Path, defaults: MosaicDefaults | None, item: tuple[str, Path]
) -> Shot:
    """A problem is not noted, since its remedy may lie outside the file."""
    name, note = item
    path = folder / name
    if name != _printable(name):
        return _unusable(name, "its name is not valid Unicode; rename it")
    try:
        sha256 = file_checksum(path)
    except OSError as error:
        return _unusable(name, f"it cannot be read ({error.strerror}); check the card and the permissions")
    shot = Shot(name, sha256[:16], sha256[:16], sha256)
    try:
        if defaults is None:
            header = read_photo_header(path)
            shot = replace(shot, size=header.size, tags=header.tags)
            if not _ends_as_jpeg(path):  # only decoding tells whether the file is whole
                _save_photo_look(cache, path, shot)
        else:
            shot = _read_raw(cache, path, shot, defaults)
    except SourceError as error:
        # A photo whose header is sound still holds its place in its bracket.
        return replace(_unusable(name, error.problem), sha256=sha256, size=shot.size, tags=shot.tags)
    write_json(note, asdict(shot))
    return shot


def _read_raw(cache: Path, path: Path, shot: Shot, defaults: MosaicDefaults) -> Shot:
    raw = read_raw(path, defaults)
    beside = None if is_camera_raw(path) else sidecar(path)
    version = fingerprint(
        shot.id, beside and file_checksum(beside), None if is_camera_raw(path) else defaults
    )
    shot = replace(shot, version=version, size=size_of(raw.mosaic_dn), tags=raw.tags)
    _look(cache, shot).save(small_render(raw), shot.size, raw.tags.orientation)
    return shot


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_JPEG_END), os.SEEK_END)
        return file.read() == _JPEG_END


def _look_at(cache: Path, folder: Path, shot: Shot) -> str | None:
    try:
        _save_photo_look(cache, folder / shot.name, shot)
    except SourceError as error:
        return error.problem
    return None


def _save_photo_look(cache: Path, path: Path, shot: Shot) -> None:
    _look(cache, shot).save(read_photo(path, SIDE_PX), shot.size, shot.tags.orientation)


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _unusable(name: str, problem: str) -> Shot:
    """Its id comes from its name, so that two empty files are both reported."""
    return Shot(_printable(name), fingerprint(name, problem), problem=problem)


def _merge_copies(shots: list[Shot]) -> list[Shot]:
    """The shortest name stands for a content, since copies are called "IMG_1 (2)" or "backup/IMG_1"."""
    merged: dict[str, Shot] = {}
    for shot in sorted(shots, key=lambda shot: (len(shot.name), shot.name)):
        first = merged.setdefault(shot.id, shot)
        if first is not shot:
            merged[shot.id] = replace(first, copies=(*first.copies, shot.name))
    return sorted(merged.values(), key=lambda shot: shot.name)
