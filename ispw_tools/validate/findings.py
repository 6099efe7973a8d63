"""From each shot's evidence to what is wrong with the dataset, naming causes and not their effects."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ispw_tools.validate import checks
from ispw_tools.validate.evidence import Evidence
from ispw_tools.validate.exposure import stray_exposure
from ispw_tools.validate.peers import SOUND, Answer, Fault, Peers, is_glimpse
from ispw_tools.validate.selection import Shot

Examined = tuple[Shot, Evidence]
_Judged = tuple[Shot, Evidence, Answer]


@dataclass(frozen=True)
class _Check:
    judge: Callable[[Shot, Evidence, Peers], Answer]
    title: str
    remedy: str
    after: tuple[str, ...] = ()
    """Shots with one of these faults are left out, since it would set off this check too."""
    of_camera: bool = False
    """The fault comes of a setting, so shots that cannot show it are named along with their camera's."""
    of_scene: bool = True
    """It needs a variety of colours and tones, so now and then it errs on one small crop."""


_CHECKS = (
    _Check(
        checks.unreadable,
        "Unreadable files",
        "Restore the files, or build the dataset again.",
        of_scene=False,
    ),
    _Check(
        checks.bayer_phase,
        "Wrong Bayer phase",
        "Correct the pattern in the RAW's tags or --cfa, or the offset at which the mosaic was cut.",
        of_camera=True,
        of_scene=False,
    ),
    _Check(
        checks.black_level,
        "Wrong black level",
        "Correct the level in the RAW's tags or --black, and build again.",
        ("bayer_phase",),
        of_camera=True,
    ),
    _Check(
        checks.shuffled_pairs,
        "Shuffled pairs",
        "These targets show another view than their RAWs. Pair the files again, or reject them.",
        ("black_level",),
        of_scene=False,
    ),
    _Check(
        checks.shifted_targets,
        "Shifted targets",
        "A model would learn blur or a shift. Align them again, or reject them.",
        ("bayer_phase", "black_level", "shuffled_pairs"),
        of_scene=False,
    ),
    _Check(
        checks.white_level,
        "Wrong white level",
        "Correct the level in the RAW's tags or --white, and build again.",
        of_camera=True,
        of_scene=False,
    ),
    _Check(
        checks.swapped_red_blue,
        "Swapped red and blue",
        "Either the pattern is one pixel out both ways (RGGB for BGGR), or the target was saved as BGR.",
        ("bayer_phase", "shuffled_pairs"),
        of_camera=True,
    ),
    _Check(
        checks.linear_target,
        "Linear target",
        "The target seems to lack the sRGB curve. Export it again as sRGB.",
        ("bayer_phase", "black_level", "shuffled_pairs"),
        of_camera=True,
    ),
    _Check(
        stray_exposure,
        "Stray exposure",
        "No model can tell this from the RAW. Use the right frame of the bracket or edit, or reject it.",
        ("bayer_phase", "shuffled_pairs", "black_level", "white_level", "linear_target"),
    ),
    _Check(
        checks.illuminant,
        "Wrong illuminant",
        "Mark a truly neutral patch, or correct the white balance of the RAW's tags or of the target.",
        ("bayer_phase", "shuffled_pairs", "black_level", "white_level", "swapped_red_blue", "linear_target"),
    ),
)
_MANY_SHOTS, _RARE, _RARE_IN_GLIMPSES = 100, 0.03, 0.15


@dataclass(frozen=True)
class Case:
    """One shot's part in a finding. `samples` are the ids of its crops at fault, if not all are."""

    shot: Shot
    seen: Evidence
    words: str = ""
    samples: Sequence[str] = ()


@dataclass(frozen=True)
class Finding:
    """What one check found. `doubts` are too slight and too rare to count as faults, but worth a look."""

    check: str
    title: str
    remedy: str
    judged: int
    """The captures whose pictures could tell."""
    faults: list[Case]
    doubts: list[Case]

    @property
    def captures(self) -> list[str]:
        """The ids of those at fault."""
        return list(dict.fromkeys(case.shot.capture for case in self.faults))


def find_faults(examined: Sequence[Examined]) -> list[Finding]:
    """One finding for each check, in order, whether or not it found anything."""
    cameras: dict[tuple, list[Examined]] = defaultdict(list)
    for shot, seen in examined:
        cameras[shot.camera.get("raw_camera"), shot.camera.get("target_camera")].append((shot, seen))
    findings: dict[str, Finding] = {}
    for check in _CHECKS:
        unfit = {(case.shot.capture, case.shot.ev) for name in check.after for case in findings[name].faults}
        answers = []
        for shots in cameras.values():
            answers += _answers(check, [one for one in shots if (one[0].capture, one[0].ev) not in unfit])
        findings[check.judge.__name__] = _finding(check, answers)
    return list(findings.values())


def _answers(check: _Check, shots: list[Examined]) -> list[_Judged]:
    peers = Peers(shots)
    answers = [(shot, seen, check.judge(shot, seen, peers)) for shot, seen in shots]
    if not check.of_camera:
        return answers
    shown: dict[tuple, set[str]] = defaultdict(set)
    for shot, _, answer in answers:
        if answer:
            shown[_levels(shot), answer == SOUND].add(shot.capture)
    for place, (shot, seen, answer) in enumerate(answers):
        faulty, sound = (len(shown[_levels(shot), is_sound]) for is_sound in (False, True))
        if not answer and faulty >= max(2, 3 * sound, len(answers) / 10):
            words = f"It is unclear here, but shows in {faulty} captures of the same camera and levels."
            answers[place] = (shot, seen, Fault(words))
    return answers


def _levels(shot: Shot) -> tuple:
    return *shot.camera["black_dn"], shot.camera["white_dn"]


def _finding(check: _Check, answers: list[_Judged]) -> Finding:
    found = [(shot, seen, answer) for shot, seen, answer in answers if isinstance(answer, Fault)]
    # Among hundreds of sound scenes, a few always lie just past any limit that is tight enough to be useful.
    lenient = len(answers) >= _MANY_SHOTS and len(found) < _RARE * len(answers)
    forgiving = check.of_scene and len(found) < _RARE_IN_GLIMPSES * len(answers)
    faults: list[Case] = []
    doubts: list[Case] = []
    for shot, seen, fault in sorted(found, key=lambda one: (one[0].name, one[0].ev)):
        slight = (lenient and fault.narrow) or (forgiving and is_glimpse(shot, seen))
        (doubts if slight else faults).append(Case(shot, seen, fault.words, fault.samples))
    judged = len({shot.capture for shot, _, answer in answers if answer})
    return Finding(check.judge.__name__, check.title, check.remedy, judged, faults, doubts)
