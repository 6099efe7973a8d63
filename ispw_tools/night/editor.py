"""The round trip through Lightroom, or any editor: 16-bit pictures out, finished targets back."""

import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.warp import eight_bit
from ispw_tools.camera.folders import find_photos, is_camera_raw
from ispw_tools.camera.photo import read_photo, read_photo_header
from ispw_tools.dataset.files import atomic_path, checksum, fingerprint, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row, open_dataset
from ispw_tools.dataset.pictures import read_picture
from ispw_tools.dataset.png import encode_png
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.orientation import upright
from ispw_tools.jobs import Crashed
from ispw_tools.night.frames import Frame, FrameNames, load_frames
from ispw_tools.night.ingest import frame_workers
from ispw_tools.night.render import Rendered, render_night, srgb_chunks
from ispw_tools.night.xmp import read_edit

_TICKET = re.compile(r"_([0-9a-f]{10})(?![0-9a-f])")
_LEAST_LIKENESS = 0.4


@dataclass(frozen=True)
class Sent:
    """`written` and `kept`, which were there already, are files in the editor's folder."""

    written: list[Path]
    kept: list[Path]
    rendered: Rendered


@dataclass(frozen=True)
class Received:
    """`imported` names frames. `refused` gives the cause and the remedy, by the export's name."""

    imported: list[str]
    refused: dict[str, str]
    rendered: Rendered


def to_lightroom(
    path: str | Path, folder: str | Path, *, jobs: int | None = None, progress: bool = True
) -> Sent:
    """Bring the labels up to date, and copy each 16-bit picture to `folder` as STEM_TICKET.png.

    The ticket tells `from_lightroom` the frame and the illuminant that was edited. A file that is there
    already is left alone, since editors save their settings in it.
    """
    dataset, folder = open_dataset(path, "night"), Path(folder)
    for own in (dataset.root, *map(Path, dataset.info["sources"].values())):
        if folder.resolve().is_relative_to(own.resolve()):
            raise UsageError(
                f"{folder} lies in {own}, where its pictures do not belong. Choose another folder."
            )
    rendered = render_night(path, jobs=jobs, progress=progress)
    labels = {fingerprint(row["capture_id"], row["toned_sha256"])[:10]: row for row in dataset.rows("labels")}
    known = dataset.decisions.values("ticket")
    facts = ("capture_id", "illuminant", "orientation")
    dataset.decisions.record(
        "ticket",
        {
            ticket: {fact: row[fact] for fact in facts}
            for ticket, row in labels.items()
            if ticket not in known
        },
    )
    sent = Sent([], [], rendered)
    for ticket, label in labels.items():
        copy = folder / f"{PurePosixPath(label['raw_source']).stem}_{ticket}.png"
        if copy.exists():
            sent.kept.append(copy)
        else:
            with atomic_path(copy) as partial_copy:
                shutil.copyfile(dataset.file(label["toned_path"]), partial_copy)
            sent.written.append(copy)
    return sent


def from_lightroom(
    path: str | Path,
    folder: str | Path,
    *,
    author: str | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Received:
    """Take the exports in `folder` as targets, in 8-bit sRGB, then bring the labels up to date.

    Targets are kept under edits/ and recorded as decisions; none is ever deleted. An export is refused if
    it is cropped, resized, turned or not edited, or if the folder has another new one of its frame.
    """
    dataset, folder = open_dataset(path, "night"), Path(folder)
    exports = [export for export in find_photos(folder) if not is_camera_raw(export)]
    if not exports:
        raise UsageError(f"{folder} holds no JPEG, TIFF or PNG. Name the folder that the editor exported to.")
    frames = load_frames(dataset)
    tickets, refused = _Tickets(dataset, frames), {}
    work = []
    for export in exports:
        try:
            ticket = tickets.of(export)
            work.append((export, frames[ticket["capture_id"]], ticket))
        except SourceError as error:
            refused[export] = error.problem
    taken: dict[str, dict[Path, Row]] = {}
    with frame_workers(len(work), jobs, None, progress) as workers:
        for (export, frame, _), edit in workers.map(partial(_take, folder), work, "Reading exports"):
            if isinstance(edit, Crashed | SourceError):
                ours = isinstance(edit, SourceError) and edit.path.is_relative_to(dataset.root)
                refused[export] = f"cannot be checked: {edit}, then import it again" if ours else edit.problem
            else:
                taken.setdefault(frame.id, {})[export] = edit
    edits = {}
    for key, versions in taken.items():
        # A frame that was edited again often has its new export beside the one that was imported before.
        imported = {done.value["sha256"]: done.revision for done in dataset.decisions.history("edit", key)}
        new = {export: edit for export, edit in sorted(versions.items()) if edit["sha256"] not in imported}
        if len(new) > 1:
            refused |= dict.fromkeys(new, f"is one of several new exports of {frames[key].name}. Keep one.")
        elif new:
            (edits[key],) = new.values()
        else:
            last = max(sorted(versions), key=lambda export: imported[versions[export]["sha256"]])
            edits[key] = versions[last]
    # Importing a folder again must not outrank sliders that were set in the meantime.
    standing = {key: edit | {"source": None} for key, edit in dataset.decisions.values("edit").items()}
    changed = {key: edit for key, edit in edits.items() if edit | {"source": None} != standing.get(key)}
    dataset.decisions.record("edit", changed, author)
    return Received(
        sorted(frames[key].name for key in edits),
        {export.relative_to(folder).as_posix(): refused[export] for export in sorted(refused)},
        render_night(path, jobs=jobs, progress=progress),
    )


class _Tickets:
    """Tells which frame, under which illuminant, an export was made from."""

    def __init__(self, dataset: DatasetFolder, frames: dict[str, Frame]) -> None:
        self._tickets = {
            key: ticket
            for key, ticket in dataset.decisions.values("ticket").items()
            if ticket["capture_id"] in frames
        }
        self._names = FrameNames(list(frames.values()))

    def of(self, export: Path) -> Row:
        for ticket in _TICKET.findall(f"{export.stem} {read_edit(export).source_name}".lower()):
            if ticket in self._tickets:
                return self._tickets[ticket]
        try:
            key = self._names.find(export.stem).id
        except UsageError:
            key = None
        sent = {
            fingerprint(ticket): ticket for ticket in self._tickets.values() if ticket["capture_id"] == key
        }
        if len(sent) != 1:
            raise SourceError(
                export,
                "cannot be traced to one picture from to-lightroom. Export it under that picture's name.",
            )
        return sent.popitem()[1]


def _take(folder: Path, item: tuple[Path, Frame, Row]) -> Row | SourceError:
    export, frame, ticket = item
    try:
        edit = read_edit(export)
        if edit.cropped:
            raise SourceError(
                export, "is cropped, so it no longer fits its RAW. Reset the crop and export it again."
            )
        target = _checked_pixels(export, frame)
    except SourceError as error:
        return error
    content = encode_png(target, srgb_chunks())
    relative = f"edits/{frame.id}-{checksum(content)[:10]}.png"
    return ticket | {
        "path": relative,
        "sha256": write_atomic(frame.dataset.file(relative), content),
        "source": export.relative_to(folder).as_posix(),
        "sliders": edit.sliders,
    }


def _checked_pixels(export: Path, frame: Frame) -> NDArray[np.uint8]:
    picture = upright(read_photo(export), read_photo_header(export).tags.orientation)
    if (size := (picture.shape[1], picture.shape[0])) != frame.size:
        raise SourceError(
            export,
            f"is {size[0]}×{size[1]}, but {frame.name} is {frame.size[0]}×{frame.size[1]}: it was resized, "
            "cropped or turned. Export it whole, at full size.",
        )
    toned = frame.dataset.file(f"toned/{frame.id}.png")
    if picture.dtype == np.uint16 and toned.is_file() and np.array_equal(picture, read_picture(toned)):
        raise SourceError(export, "is the picture that went out, unedited. Name the folder of the exports.")
    target = eight_bit(picture)
    thumbnail = read_picture(frame.preview_path("thumbnail.jpg"))
    shrunk = cv2.resize(target, thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA)
    ours, theirs = _detail(thumbnail), _detail(shrunk)
    if np.vdot(ours, theirs) < _LEAST_LIKENESS * np.linalg.norm(ours) * np.linalg.norm(theirs):
        raise SourceError(
            export,
            f"does not line up with {frame.name}. Undo any crop, flip, transform or lens correction, and "
            "export it again.",
        )
    return target


def _detail(picture: NDArray) -> NDArray:
    """Edges, with their strength evened out so that a tone curve hardly changes them."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.tanh((cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3)) / 2)
