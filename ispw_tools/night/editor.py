"""The round trip through Lightroom, or any editor: 16-bit pictures out, finished targets back."""

import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from ispw_tools.camera.folders import find_photos, is_camera_raw
from ispw_tools.dataset.files import atomic_path, checksum, fingerprint, write_atomic
from ispw_tools.dataset.folder import DatasetFolder, Row, open_dataset
from ispw_tools.dataset.png import encode_png
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.night.exports import read_export
from ispw_tools.night.frames import Frame, frame_names, load_frames
from ispw_tools.night.pictures import srgb_chunks
from ispw_tools.night.render import Rendered, render_night
from ispw_tools.night.workers import attempt, frame_workers
from ispw_tools.night.xmp import read_edit
from ispw_tools.progress import progress_bar

_TICKET = re.compile(r"_([0-9a-f]{10})(?![0-9a-f])")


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
    dataset: str | Path, folder: str | Path, *, jobs: int | None = None, progress: bool = True
) -> Sent:
    """Bring the labels up to date, and copy each 16-bit picture to `folder` as STEM_TICKET.png.

    The ticket tells `from_lightroom` the frame and the illuminant that was edited. A file that is there
    already is left alone, since editors save their settings in it.
    """
    night, folder = open_dataset(dataset, "night"), Path(folder)
    for own in (night.root, *map(Path, night.info["sources"].values())):
        if folder.resolve().is_relative_to(own.resolve()):
            raise UsageError(
                f"{folder} lies in {own}, where its pictures do not belong. Choose another folder."
            )
    rendered = render_night(dataset, jobs=jobs, progress=progress)
    labels = {fingerprint(row["capture_id"], row["toned_sha256"])[:10]: row for row in night.rows("labels")}
    known = night.decisions.values("ticket")
    facts = ("capture_id", "illuminant", "orientation")
    night.decisions.record(
        "ticket",
        {
            ticket: {fact: row[fact] for fact in facts}
            for ticket, row in labels.items()
            if ticket not in known
        },
    )
    sent = Sent([], [], rendered)
    for ticket, label in progress_bar("Copying", progress, labels.items(), delay=1):
        copy = folder / f"{PurePosixPath(label['raw_source']).stem}_{ticket}.png"
        if copy.exists():
            sent.kept.append(copy)
        else:
            with atomic_path(copy) as partial_copy:
                shutil.copyfile(night.file(label["toned_path"]), partial_copy)
            sent.written.append(copy)
    return sent


def from_lightroom(
    dataset: str | Path,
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
    night, folder = open_dataset(dataset, "night"), Path(folder)
    exports = [export for export in find_photos(folder) if not is_camera_raw(export)]
    if not exports:
        raise UsageError(f"{folder} holds no JPEG, TIFF or PNG. Name the folder that the editor exported to.")
    frames = load_frames(night)
    tickets, refused = _Tickets(night, frames), {}
    work = []
    for export in exports:
        try:
            ticket = tickets.of(export)
            work.append((export, frames[ticket["capture_id"]], ticket))
        except SourceError as error:
            refused[export] = error.problem
    with frame_workers(len(work), jobs, None, progress) as workers:
        read, failed = attempt(workers, partial(_take, folder), work, "Reading exports")
    for (export, *_), failure in failed:
        ours = isinstance(failure, SourceError) and failure.path.is_relative_to(night.root)
        refused[export] = f"cannot be checked: {failure}, then import it again" if ours else failure.problem
    taken: dict[str, dict[Path, Row]] = {}
    for (export, frame, _), edit in read:
        taken.setdefault(frame.id, {})[export] = edit
    edits = {}
    for key, versions in taken.items():
        # A frame that was edited again often has its new export beside the one that was imported before.
        imported = {done.value["sha256"]: done.revision for done in night.decisions.history("edit", key)}
        new = {export: edit for export, edit in sorted(versions.items()) if edit["sha256"] not in imported}
        if len(new) > 1:
            refused |= dict.fromkeys(new, f"is one of several new exports of {frames[key].name}. Keep one.")
        elif new:
            (edits[key],) = new.values()
        else:
            last = max(sorted(versions), key=lambda export: imported[versions[export]["sha256"]])
            edits[key] = versions[last]
    # Importing a folder again must not outrank sliders that were set in the meantime.
    standing = {key: edit | {"source": None} for key, edit in night.decisions.values("edit").items()}
    changed = {key: edit for key, edit in edits.items() if edit | {"source": None} != standing.get(key)}
    night.decisions.record("edit", changed, author)
    return Received(
        sorted(frames[key].name for key in edits),
        {export.relative_to(folder).as_posix(): refused[export] for export in sorted(refused)},
        render_night(dataset, jobs=jobs, progress=progress),
    )


class _Tickets:
    """Tells which frame, under which illuminant, an export was made from."""

    def __init__(self, dataset: DatasetFolder, frames: dict[str, Frame]) -> None:
        self._tickets = {
            key: ticket
            for key, ticket in dataset.decisions.values("ticket").items()
            if ticket["capture_id"] in frames
        }
        self._names = frame_names(frames.values())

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


def _take(folder: Path, item: tuple[Path, Frame, Row]) -> Row:
    export, frame, ticket = item
    edit = read_edit(export)
    if edit.cropped:
        raise SourceError(
            export, "is cropped, so it no longer fits its RAW. Reset the crop and export it again."
        )
    content = encode_png(read_export(export, frame), srgb_chunks())
    relative = f"edits/{frame.id}-{checksum(content)[:10]}.png"
    return ticket | {
        "path": relative,
        "sha256": write_atomic(frame.dataset.file(relative), content),
        "source": export.relative_to(folder).as_posix(),
        "sliders": edit.sliders,
    }
