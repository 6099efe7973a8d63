"""Every flow once, on a small simulated shoot."""

import sys
from dataclasses import dataclass
from pathlib import Path

from ispw_tools.camera.folders import find_photos
from ispw_tools.camera.photo import read_photo
from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.summary import CropSummary
from ispw_tools.errors import UsageError
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from ispw_tools.simulate.scoring import score_crops
from ispw_tools.validate.results import Verdict
from ispw_tools.validate.verdict import validate_dataset

_CAPTURES = 6
_ABOUT = "Made by `ispw-tools demo`. Every shot and mark here is simulated.\n"


@dataclass(frozen=True)
class Demo:
    crops: CropSummary
    error_px: float
    """The kept crops' mean distance from the simulation's true geometry."""
    night: Path
    verdict: Verdict


def run_demo(
    out: str | Path = "ispw-demo",
    photos: str | Path | None = None,
    *,
    jobs: int | None = None,
    progress: bool = True,
) -> Demo:
    """Simulate a rig and a night shoot from the folder `photos`, or scikit-image's, and build both.

    With `progress`, each step and its result are told on standard error.
    """

    def say(message: str) -> None:
        if progress:
            print(message, file=sys.stderr)

    out, scenes = Path(out).absolute(), _scenes(Path(photos)) if photos else sample_photos()
    _claim(out, scenes)

    say("1/4 Simulating a phone beside a DSLR, and a night shoot")
    shoot = write_rig_shoot(out / "rig", scenes, captures=_CAPTURES, scale=0.35)
    night_shoot = write_night_shoot(out / "night-shoot", scenes, captures=4, size=(960, 640))

    say("2/4 build-crops")
    crops = build_crops(shoot.raw_dir, shoot.dslr_dir, out / "crops", jobs=jobs, progress=progress)
    error_px = score_crops(shoot, crops.path, every=2).mean_px
    say(f"{crops}\nAgainst the simulation's truth, kept crops are {error_px:.2f} px off on average.")

    say("3/4 night ingest, import-marks and render")
    night = out / "night"
    ingest_night(night_shoot.raw_dir, night, jobs=jobs, progress=progress)
    import_marks(night, night_shoot.marks, annotator="simulation", jobs=jobs, progress=progress)
    render_night(night, jobs=jobs, progress=progress)
    say(f"Report: {night / 'report.html'}")

    say("4/4 validate, with a short training")
    verdict = validate_dataset(crops.path, training="short", jobs=jobs, progress=progress)
    say(f"{verdict.headline}\nReport: {verdict.report}")
    return Demo(crops, error_px, night, verdict)


def _scenes(folder: Path) -> list[Path]:
    scenes = find_photos(folder)[:_CAPTURES]
    if not scenes:
        raise UsageError(f"{folder} holds no photographs. Name a folder of JPEG, PNG or TIFF files.")
    for scene in scenes:
        read_photo(scene, min_side_px=1)  # a damaged one is named before anything is written
    return scenes


def _claim(out: Path, scenes: list[Path]) -> None:
    """The demo overwrites its files, so the folder must be new or hold the same demo."""
    marker = out / "ABOUT.txt"
    about = f"{_ABOUT}Scenes: {', '.join(path.name for path in scenes)}\n".encode(errors="replace")
    if out.is_file() or (any(out.glob("[!.]*")) and not (marker.is_file() and marker.read_bytes() == about)):
        raise UsageError(
            f"{out} holds other files, or a demo of other photographs. Choose a new folder with -o."
        )
    out.mkdir(parents=True, exist_ok=True)
    marker.write_bytes(about)
