"""A capture as it is planned, and its row."""

from dataclasses import dataclass, field

from ispw_tools.align.features import Match
from ispw_tools.crops.brackets import Bracket
from ispw_tools.dataset.folder import Row
from ispw_tools.survey.shots import Shot


@dataclass(frozen=True)
class Target:
    photo: Shot
    ev: float | None
    label: str
    """Names the exposure in ids."""
    match: Match
    """From the RAW."""


@dataclass
class Capture:
    """A RAW, a bracket, or both."""

    id: str
    raw: Shot | None = None
    bracket: Bracket | None = None
    status: str = "paired"
    reason: str | None = None
    detail: str | None = None
    paired_by: str | None = None
    targets: list[Target] = field(default_factory=list)
    """The one that the capture's row names comes first."""

    def refuse(self, status: str, reason: str, detail: str) -> None:
        self.status, self.reason, self.detail = status, reason, detail

    def row(self) -> Row:
        """The columns of `captures` that are known before any cutting."""
        row: Row = {"capture_id": self.id}
        row |= {name: getattr(self, name) for name in ("status", "reason", "detail", "paired_by")}
        if self.raw:
            row |= _shot_columns("raw", self.raw) | {"raw_copies": list(self.raw.copies)}
            if not self.raw.problem:
                row |= {"width": self.raw.size[0], "height": self.raw.size[1]}
                row |= {"orientation": self.raw.tags.orientation}
        if self.bracket:
            photo = self.targets[0].photo if self.targets else self.bracket.face
            row |= _shot_columns("target", photo) | {
                "ev": self.bracket.evs[self.bracket.frames.index(photo)],
                "target_orientation": photo.tags.orientation,
                "target_width": photo.size[0] or None,
                "target_height": photo.size[1] or None,
                "bracket_sources": [frame.name for frame in self.bracket.frames],
                "bracket_evs": list(self.bracket.evs),
                "bracket_sha256": [frame.sha256 for frame in self.bracket.frames],
            }
        if self.targets:
            match = self.targets[0].match
            row |= {"inliers": match.inliers, "homography": match.second_from_first.ravel().tolist()}
        if self.raw and self.bracket and self.raw.tags.taken_s and self.bracket.taken_s:
            row["clock_offset_s"] = self.bracket.taken_s - self.raw.tags.taken_s
        return row


def _shot_columns(role: str, shot: Shot) -> Row:
    tags = {name: getattr(shot.tags, name) for name in ("camera", "exposure_s", "f_number", "iso")}
    return {
        f"{role}_{name}": value
        for name, value in (tags | {"source": shot.name, "sha256": shot.sha256}).items()
    }
