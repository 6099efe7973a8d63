"""Which frames of its bracket a RAW is aligned to."""

from dataclasses import replace

from ispw_tools.crops.brackets import Bracket
from ispw_tools.crops.captures import Capture, Target
from ispw_tools.crops.pairing import Partner
from ispw_tools.crops.settings import Exposure
from ispw_tools.survey.shots import Shot, Survey

_EV_TOLERANCE = 0.35


def choose_targets(
    survey: Survey,
    exposure: Exposure,
    capture: Capture,
    bracket: Bracket,
    partner: Partner,
    wanted: Shot | None,
) -> None:
    """Give the capture its targets, or the reason why it has none. `wanted` is a frame the user named."""
    capture.bracket, capture.paired_by = bracket, partner.paired_by
    ranks = [bracket.frames.index(wanted)] if wanted else _chosen_ranks(survey, bracket, exposure)
    sound = [rank for rank in ranks if not bracket.frames[rank].problem]
    if partner.match is None:
        capture.refuse("rejected", "no_overlap", "The two show no common view. Check this row of --pairs.")
    elif ranks and not sound:
        refuse_damaged(capture, bracket.frames[ranks[0]])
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


def refuse_damaged(capture: Capture, target: Shot) -> None:
    detail = f"Its target, {target.name}, is damaged. Copy that from the card again, or choose another frame."
    capture.refuse("rejected", "damaged_target", detail)


def _chosen_ranks(survey: Survey, bracket: Bracket, ev: Exposure) -> list[int]:
    frames = bracket.frames
    if ev == "all":
        return sorted(range(len(frames)), key=lambda rank: frames[rank] != bracket.face)
    if ev == "best":
        sound = [rank for rank, frame in enumerate(frames) if not frame.problem]
        return [max(sound, key=lambda rank: survey.look(frames[rank]).well_exposed())]
    misses = [(abs(known - (ev or 0)), rank) for rank, known in enumerate(bracket.evs) if known is not None]
    return [rank for miss, rank in sorted(misses)[:1] if miss <= _EV_TOLERANCE]


def match_other_exposures(survey: Survey, captures: list[Capture]) -> None:
    """The camera may have moved within a bracket. A frame too dark to match starts from its face's place."""
    others = [
        (capture.targets, number, (capture.raw, target.photo))
        for capture in captures
        for number, target in enumerate(capture.targets)
        if capture.raw and capture.bracket and target.photo != capture.bracket.face
    ]
    for (targets, number, _), match in zip(others, survey.match([pair for *_, pair in others]), strict=True):
        targets[number] = replace(targets[number], match=match or targets[number].match)
