"""report.html of a night dataset: every stage of each frame, and the illuminants."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from ispw_tools.dataset.folder import DatasetFolder, Row
from ispw_tools.errors import SourceError
from ispw_tools.night.frames import Frame, load_frames
from ispw_tools.night.lights import assess
from ispw_tools.progress import progress_bar
from ispw_tools.report.balance import balance_of
from ispw_tools.report.page import data_uri, write_page
from ispw_tools.report.plots import illuminant_chart

_STAGES = {"balanced.jpg": "Labelled white balance", "toned.jpg": "Tone-mapped", "target.jpg": "Target"}
_MOST_EMBEDDED = 150  # frames, at about 200 kB each


def write_report(dataset: DatasetFolder, progress: bool = False) -> Path:
    """Write the page from the manifests and the stored thumbnails, which a large set's page only links to."""
    frames = list(load_frames(dataset).values())
    labels = {row["capture_id"]: row for row in dataset.rows("labels")} if dataset.has("labels") else {}
    lights = {
        "Gray world": [frame.row["gray_world"] for frame in frames],
        "Marked": [row["illuminant"] for row in labels.values() if row["illuminant_by"] == "marks"],
        "Automatic": [row["illuminant"] for row in labels.values() if row["illuminant_by"] != "marks"],
    }
    # Before the first render, the frames that wait for labels are what there is to balance.
    captures = [frame.row for frame in frames]
    samples = {(row["split"], row["capture_id"]): 1 for row in labels.values() or captures}
    return write_page(
        dataset.root / "report.html",
        "night.html",
        name=dataset.root.name,
        frame_count=len(frames),
        splits=Counter(row["split"] for row in labels.values()),
        unlabelled=[frame.name for frame in frames if frame.id not in labels],
        unreadable=[row for row in dataset.rows("captures") if row["detail"]],
        chart=illuminant_chart(lights),
        balance=balance_of(samples, captures),
        entries=(
            _entry(frame, labels.get(frame.id), len(frames) <= _MOST_EMBEDDED)
            for frame in progress_bar("Report", progress, frames, delay=1)
        ),
    )


def _entry(frame: Frame, label: Row | None, embedded: bool) -> dict[str, object]:
    def picture(part: str) -> str | None:
        path = frame.preview_path(part)
        if not path.is_file():
            return None
        return data_uri(path.read_bytes()) if embedded else path.relative_to(frame.dataset.root).as_posix()

    assessment = None
    with suppress(SourceError):  # the command that writes the page has named the file
        assessment = assess(frame)
    return {
        "frame": frame,
        "label": label,
        "assessment": assessment,
        "detail": picture("detail.jpg"),
        "thumbnail": picture("thumbnail.jpg"),
        "stages": {title: label and picture(part) for part, title in _STAGES.items()},
    }
