"""From two folders to a list of captures: what is paired with what, and why the rest is not."""

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import pairwise
from pathlib import Path

from ispw_tools.camera.folders import find_raws
from ispw_tools.crops.brackets import Bracket, in_burst, stops_of
from ispw_tools.crops.captures import Capture
from ispw_tools.crops.pairing import pair_shots
from ispw_tools.crops.photos import Photos, group_photos
from ispw_tools.crops.request import Request
from ispw_tools.crops.targets import choose_targets, match_other_exposures, refuse_damaged
from ispw_tools.dataset.spreadsheets import read_spreadsheet
from ispw_tools.errors import UsageError
from ispw_tools.survey.names import Names
from ispw_tools.survey.shots import Shot, Survey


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
            refuse_damaged(capture, unusable[raw])
        elif partner := partners.get(raw):
            wanted = stated.get(raw) if request.ev is None else None
            choose_targets(survey, request.ev, capture, brackets[partner.bracket], partner, wanted)
        else:
            _leave_unpaired(capture, "photo", doubts[raw])
    match_other_exposures(survey, captures)

    taken = {partner.bracket for partner in partners.values()}
    for bracket in (bracket for number, bracket in enumerate(brackets) if number not in taken):
        captures.append(capture := Capture(f"{bracket.face.id}-dslr", bracket=bracket))
        _leave_unpaired(capture, "RAW", doubts[bracket.face])
    return captures + list(_unused_photos(photos, places))


def _unused_photos(photos: Photos, bracketed: Container[Shot]) -> Iterator[Capture]:
    for photo in photos.shots:
        capture = Capture(f"{photo.id}-dslr", bracket=Bracket((photo,), (None,)))
        if photo.problem:
            capture.refuse("unreadable", "unreadable", f"{photo.name}: {photo.problem}")
            yield capture
        elif photo in photos.renditions and photo not in bracketed:
            original = photos.renditions[photo].name
            detail = f"It is another rendition of {original}. To use it, name it in --pairs."
            capture.refuse("unpaired", "rendition", detail)
            yield capture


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
