"""The DSLR's folder as brackets, with the pictures consulted where the tags leave doubt."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from ispw_tools.crops.brackets import Bracket, Join, find_brackets, stops_of
from ispw_tools.survey.shots import Shot, Survey

_ENOUGH_POINTS = 100
_REFRAMED = 0.05
_MID_TONES = (0.08, 0.85)


@dataclass(frozen=True)
class Photos:
    shots: list[Shot]
    """All of them, with any damage that decoding brought out."""
    brackets: list[Bracket]
    """Each face has its look."""
    renditions: dict[Shot, Shot]
    """Exports and edits that keep their original's tags, with that original. They are in no bracket."""


def group_photos(
    survey: Survey, folder: Path, shots: list[Shot], bracket_size: int | None, every_frame: bool
) -> Photos:
    """With `every_frame`, all frames get their looks."""
    while True:
        pictures = _Pictures(survey, folder)
        renditions = pictures.renditions(shots)
        originals = [shot for shot in shots if shot not in renditions]
        brackets = find_brackets(originals, bracket_size, pictures.differ, pictures.brightness)
        pictures.sound(frame for one in brackets for frame in (one.frames if every_frame else [one.face]))
        if not pictures.problems:
            return Photos(shots, brackets, renditions)
        shots = [replace(shot, problem=pictures.problems.get(shot.name, shot.problem)) for shot in shots]


@dataclass
class _Pictures:
    survey: Survey
    folder: Path
    problems: dict[str, str] = field(default_factory=dict)

    def sound(self, shots: Iterable[Shot]) -> set[Shot]:
        """Those that can be decoded, now with their looks."""
        unknown = [shot for shot in shots if not shot.problem and shot.name not in self.problems]
        self.problems |= self.survey.look_at(self.folder, unknown)
        return {shot for shot in unknown if shot.name not in self.problems}

    def brightness(self, shots: list[Shot]) -> list[float]:
        sound = self.sound(shots)
        return [self.survey.look(shot).brightness() if shot in sound else 0 for shot in shots]

    def renditions(self, shots: Sequence[Shot]) -> dict[Shot, Shot]:
        """Of files with one moment, exposure and view, the camera's is the JPEG with the shortest name."""
        firsts: dict[tuple[object, ...], Shot] = {}
        twins = []
        for shot in sorted(
            shots, key=lambda one: (".jp" not in one.name[-5:].lower(), len(one.name), one.name)
        ):
            if shot.tags.taken_s and shot.tags.exposure_s and not shot.problem:
                first = firsts.setdefault(astuple(replace(shot.tags, orientation=1)), shot)
                twins += [(shot, first)] if first is not shot else []
        sound = self.sound(shot for twin in twins for shot in twin)
        twins = [twin for twin in twins if sound.issuperset(twin)]
        return dict(twin for twin, match in zip(twins, self.survey.match(twins), strict=True) if match)

    def differ(self, joins: list[Join]) -> list[bool]:
        """Which neighbours cannot be frames of one bracket."""
        sound = self.sound(shot for join in joins for shot in join)
        telling = {shot for shot in sound if len(self.survey.look(shot).descriptors()) >= _ENOUGH_POINTS}
        checked = [join for join in joins if telling.issuperset(join)]
        matches = zip(checked, self.survey.match(checked), strict=True)
        parted = {join for join, match in matches if match is None or match.off_centre > _REFRAMED}
        return [
            join in parted or (sound.issuperset(join) and self._unrelated(join, telling)) for join in joins
        ]

    def _unrelated(self, join: Join, telling: set[Shot]) -> bool:
        levels = [self.survey.look(shot).brightness() for shot in join]
        if not all(_MID_TONES[0] < level < _MID_TONES[1] for level in levels):
            return False  # a frame that is nearly black or white proves nothing
        if (
            not telling.isdisjoint(join)
            and min(len(self.survey.look(shot).descriptors()) for shot in join) < 10
        ):
            return True
        # When the light changes, the meter changes the exposure so that the picture stays as bright.
        first, second = (stops_of(shot.tags) for shot in join)
        if first is None or second is None or first == second or join[0].tags.bias_ev != join[1].tags.bias_ev:
            return False
        return 0 < abs(2.2 * math.log2(levels[1] / levels[0]) / (second - first)) < 0.2
