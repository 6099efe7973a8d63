"""From two folders to a list of captures: what is paired with what, and why the rest is not."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ispw_tools.align.features import Match
from ispw_tools.crops.brackets import Bracket, Join, find_brackets
from ispw_tools.crops.pairing import Partner, pair_shots
from ispw_tools.crops.request import Request
from ispw_tools.crops.settings import Exposure
from ispw_tools.dataset.folder import Row
from ispw_tools.dataset.spreadsheets import read_spreadsheet
from ispw_tools.errors import UsageError
from ispw_tools.survey.names import Names
from ispw_tools.survey.shots import Shot, Survey

_EV_TOLERANCE = 0.35
_ENOUGH_POINTS = 100
_REFRAMED = 0.05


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
    photos = survey.photos(request.dslr_dir, request.photo_files)
    photos, brackets = _sound_brackets(survey, request, photos)
    raws = [raw for raw in all_raws if not raw.problem]
    stated = _stated_pairs(request, table, all_raws, photos)
    places = {frame: number for number, bracket in enumerate(brackets) for frame in bracket.frames}
    pairing = pair_shots(
        survey,
        raws,
        brackets,
        {number: places[stated[raw]] for number, raw in enumerate(raws) if stated.get(raw) in places},
    )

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
    for photo in photos:
        if photo.problem:
            detail = f"{photo.name}: {photo.problem}"
            alone = Bracket((photo,), (None,))
            captures.append(Capture(f"{photo.id}-dslr", None, alone, "unreadable", "unreadable", detail))
    return captures


def _sound_brackets(survey: Survey, request: Request, photos: list[Shot]) -> tuple[list[Shot], list[Bracket]]:
    """Brackets whose faces have their looks, and the photos with any damage that decoding brought out."""
    problems: dict[str, str] = {}

    def sound(shots: Sequence[Shot]) -> set[Shot]:
        unknown = [shot for shot in shots if not shot.problem and shot.name not in problems]
        problems.update(survey.look_at(request.dslr_dir, unknown))
        return {shot for shot in unknown if shot.name not in problems}

    def differ(joins: list[Join]) -> list[bool]:
        # A frame that is nearly black or white matches nothing, so it proves nothing.
        frames = sound([shot for join in joins for shot in join])
        telling = {shot for shot in frames if len(survey.look(shot).descriptors()) >= _ENOUGH_POINTS}
        checked = [join for join in joins if telling.issuperset(join)]
        matches = zip(checked, survey.match(checked), strict=True)
        parted = {join for join, match in matches if match is None or match.off_centre > _REFRAMED}
        return [join in parted for join in joins]

    def brightness(shots: list[Shot]) -> list[float]:
        frames = sound(shots)
        return [survey.look(shot).brightness() if shot in frames else 0 for shot in shots]

    while True:
        problems.clear()
        brackets = find_brackets(photos, request.bracket_size, differ, brightness)
        every_frame = request.ev not in (None, 0) or request.pairs
        sound(
            [frame for bracket in brackets for frame in (bracket.frames if every_frame else [bracket.face])]
        )
        if not problems:
            return photos, brackets
        photos = [replace(photo, problem=problems.get(photo.name, photo.problem)) for photo in photos]


def _stated_pairs(
    request: Request, table: list[tuple[int, dict[str, str]]], raws: list[Shot], photos: list[Shot]
) -> dict[Shot, Shot]:
    def names(shots: list[Shot], folder: Path) -> Names[Shot]:
        return Names({name: shot for shot in shots for name in (shot.name, *shot.copies)}, str(folder))

    stated: dict[Shot, Shot] = {}
    if table:
        raw_names, photo_names = names(raws, request.raw_dir), names(photos, request.dslr_dir)
    for number, cells in table:
        where = f"{request.pairs}, row {number}"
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
        capture.refuse("unpaired", "no_partner", f"No free {other} shows this view.")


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
