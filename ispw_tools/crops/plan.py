"""From two folders to a list of captures: what is paired with what, and why the rest is not."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from ispw_tools.align.features import Match
from ispw_tools.camera.folders import find_raws
from ispw_tools.crops.brackets import Bracket, in_burst, stops_of
from ispw_tools.crops.pairing import Partner, pair_shots
from ispw_tools.crops.photos import group_photos
from ispw_tools.crops.request import Request
from ispw_tools.crops.settings import Exposure
from ispw_tools.dataset.folder import Row
from ispw_tools.dataset.spreadsheets import read_spreadsheet
from ispw_tools.errors import UsageError
from ispw_tools.survey.names import Names
from ispw_tools.survey.shots import Shot, Survey

_EV_TOLERANCE = 0.35
_DAMAGED = "Its target, {}, is damaged. Copy that from the card again, or choose another frame."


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


def plan_captures(survey: Survey, request: Request) -> list[Capture]:
    """Every source file is in one of the captures. Those with a RAW come first, by its name."""
    table = read_spreadsheet(request.pairs, ("raw", "target")) if request.pairs else []
    all_raws = survey.raws(request.raw_dir, request.raw_files, request.mosaics)
    shots = survey.photos(request.dslr_dir, request.photo_files)
    every_frame = request.ev not in (None, 0) or bool(table)
    photos = group_photos(survey, request.dslr_dir, shots, request.bracket_size, every_frame)
    stated = _stated_pairs(request, table, all_raws, photos.shots)
    unusable = {raw: photo for raw, photo in stated.items() if photo.problem}
    raws = [raw for raw in all_raws if not raw.problem and raw not in unusable]
    if not table:
        _refuse_bracketed_raws(request, raws, photos.brackets)
    chosen = [Bracket((photo,), (None,)) for photo in photos.renditions if photo in stated.values()]
    brackets = photos.brackets + chosen
    places = {frame: number for number, bracket in enumerate(brackets) for frame in bracket.frames}
    numbers = {number: places[stated[raw]] for number, raw in enumerate(raws) if raw in stated}
    pairing = pair_shots(survey, raws, brackets, numbers)

    doubts: dict[Shot, list[str]] = defaultdict(list)
    for raw, bracket in ((raws[first], brackets[second]) for first, second in pairing.doubts):
        doubts[raw].append(bracket.face.name)
        doubts[bracket.face].append(raw.name)
    partners = {raws[number]: partner for number, partner in pairing.partners.items()}
    captures = []
    for raw in all_raws:
        captures.append(capture := Capture(raw.id, raw))
        if raw.problem:
            capture.refuse("unreadable", "unreadable", f"{raw.name}: {raw.problem}")
        elif raw in unusable:
            capture.refuse("rejected", "damaged_target", _DAMAGED.format(unusable[raw].name))
        elif partner := partners.get(raw):
            wanted = stated.get(raw) if request.ev is None else None
            _choose_targets(survey, request.ev, capture, brackets[partner.bracket], partner, wanted)
        else:
            _leave_unpaired(capture, "photo", doubts[raw])
    _match_other_exposures(survey, captures)

    taken = {partner.bracket for partner in partners.values()}
    for bracket in (bracket for number, bracket in enumerate(brackets) if number not in taken):
        captures.append(capture := Capture(f"{bracket.face.id}-dslr", bracket=bracket))
        _leave_unpaired(capture, "RAW", doubts[bracket.face])
    for photo in photos.shots:
        capture = Capture(f"{photo.id}-dslr", bracket=Bracket((photo,), (None,)))
        if photo.problem:
            capture.refuse("unreadable", "unreadable", f"{photo.name}: {photo.problem}")
        elif photo in photos.renditions and photo not in places:
            detail = (
                f"It is another rendition of {photos.renditions[photo].name}. To use it, name it in --pairs."
            )
            capture.refuse("unpaired", "rendition", detail)
        captures += [capture] if capture.reason else []
    return captures


def _refuse_bracketed_raws(request: Request, raws: list[Shot], brackets: list[Bracket]) -> None:
    """When both cameras save RAW, the one that brackets is the DSLR."""
    bursts = [
        (first, second)
        for first, second in pairwise(sorted(raws, key=lambda raw: raw.tags.taken_s or 0))
        if in_burst(first, second) and abs((stops_of(first.tags) or 0) - (stops_of(second.tags) or 0)) > 0.6
    ]
    singles = all(len(bracket.frames) == 1 for bracket in brackets)
    if singles and len(bursts) >= max(len(raws) / 2, len(brackets), 1) and find_raws(request.dslr_dir):
        raise UsageError(
            f"The folders seem to be the wrong way round: {request.raw_dir} holds the brackets. Give the "
            "phone's folder first, then the DSLR's. If they are right, state the pairs with --pairs."
        )


def _stated_pairs(
    request: Request, table: list[tuple[int, dict[str, str]]], raws: list[Shot], photos: list[Shot]
) -> dict[Shot, Shot]:
    def names(shots: list[Shot], folder: Path) -> Names[Shot]:
        files = {name: shot for shot in shots if table for name in (shot.name, *shot.copies)}
        return Names(files, f"the files that are used from {folder}")

    stated: dict[Shot, Shot] = {}
    raw_names, photo_names = names(raws, request.raw_dir), names(photos, request.dslr_dir)
    for number, cells in table:
        where = f"{request.pairs}, row {number}"
        if not all(cells.values()):
            raise UsageError(f"{where} has an empty cell. Name both files, or remove the row.")
        raw, photo = raw_names.find(cells["raw"], where), photo_names.find(cells["target"], where)
        if stated.setdefault(raw, photo) != photo:
            raise UsageError(
                f"{where}: {raw.name} is already paired with {stated[raw].name}. Remove one row."
            )
    return stated


def _leave_unpaired(capture: Capture, other: str, doubts: list[str]) -> None:
    if doubts:
        detail = f"It shows the view of {', '.join(doubts[:3])}, but the times do not single out a partner."
        capture.refuse("unpaired", "ambiguous", f"{detail} State the pair with --pairs.")
    else:
        capture.refuse(
            "unpaired", "no_partner", f"No {other} shows this view, unless one that is already paired."
        )


def _choose_targets(
    survey: Survey,
    exposure: Exposure,
    capture: Capture,
    bracket: Bracket,
    partner: Partner,
    wanted: Shot | None,
) -> None:
    capture.bracket, capture.paired_by = bracket, partner.paired_by
    ranks = [bracket.frames.index(wanted)] if wanted else _chosen_ranks(survey, bracket, exposure)
    sound = [rank for rank in ranks if not bracket.frames[rank].problem]
    if partner.match is None:
        capture.refuse("rejected", "no_overlap", "The two show no common view. Check this row of --pairs.")
    elif ranks and not sound:
        capture.refuse("rejected", "damaged_target", _DAMAGED.format(bracket.frames[ranks[0]].name))
    elif not sound:
        held = [
            f"{ev:g}"
            for ev, frame in zip(bracket.evs, bracket.frames, strict=True)
            if ev is not None and not frame.problem
        ]
        detail = f"The bracket has EV {', '.join(held) or 'unknown'}. Choose a frame with --ev or --pairs."
        capture.refuse("rejected", "no_such_exposure", detail)
    else:
        for rank in sound:
            ev = bracket.evs[rank]
            known = ev is not None and bracket.evs.index(ev) == rank
            label = f"ev{ev:g}".replace(".", "p") if known else f"frame{rank}"
            capture.targets.append(Target(bracket.frames[rank], ev, label, partner.match))


def _chosen_ranks(survey: Survey, bracket: Bracket, ev: Exposure) -> list[int]:
    frames = bracket.frames
    if ev == "all":
        return sorted(range(len(frames)), key=lambda rank: frames[rank] != bracket.face)
    if ev == "best":
        sound = [rank for rank, frame in enumerate(frames) if not frame.problem]
        return [max(sound, key=lambda rank: survey.look(frames[rank]).well_exposed())]
    misses = [(abs(known - (ev or 0)), rank) for rank, known in enumerate(bracket.evs) if known is not None]
    return [rank for miss, rank in sorted(misses)[:1] if miss <= _EV_TOLERANCE]


def _match_other_exposures(survey: Survey, captures: list[Capture]) -> None:
    """The camera may have moved within a bracket. A frame too dark to match starts from its face's place."""
    others = [
        (capture.targets, number, (capture.raw, target.photo))
        for capture in captures
        for number, target in enumerate(capture.targets)
        if capture.raw and capture.bracket and target.photo != capture.bracket.face
    ]
    for (targets, number, _), match in zip(others, survey.match([pair for *_, pair in others]), strict=True):
        targets[number] = replace(targets[number], match=match or targets[number].match)
