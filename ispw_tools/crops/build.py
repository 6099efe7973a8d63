"""`build_crops`: from two folders of camera files to a dataset of aligned crops."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from ispw_tools.camera.records import MosaicDefaults
from ispw_tools.crops.request import Request
from ispw_tools.crops.settings import Alignment, CropSettings, Limits, decided_limits, parse_exposure
from ispw_tools.dataset.decisions import REVIEW
from ispw_tools.dataset.files import fingerprint
from ispw_tools.dataset.folder import DatasetFolder, Row, building
from ispw_tools.dataset.summary import CropSummary, summarise
from ispw_tools.jobs import Workers


def build_crops(
    raw_dir: str | Path,
    dslr_dir: str | Path,
    out: str | Path = "ispw-dataset",
    *,
    align: Alignment = "homography",
    ev: float | str | None = None,
    size: int = 320,
    stride: int = 160,
    phone_srgb: bool = False,
    whole: bool = False,
    pairs: str | Path | None = None,
    bracket_size: int | None = None,
    min_ncc: float | None = None,
    max_misalignment: float | None = None,
    max_changed: float | None = None,
    cfa: str | None = None,
    black: float | None = None,
    white: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> CropSummary:
    """Pair, align, cut, filter and split a shoot into the dataset `out`, or bring that up to date.

    The arguments are the options of `ispw-tools build-crops`. A limit left at None is what `filter` has
    set for the dataset, or else the default. A file that cannot be read raises nothing: it keeps a row,
    and is listed in the summary's `problems`. A wrong call raises `UsageError`.
    """
    settings = CropSettings(align, size, stride, phone_srgb, whole)
    request = _request(
        raw_dir, dslr_dir, settings, ev, bracket_size, pairs, MosaicDefaults(cfa, black, white)
    )
    chosen = {"min_ncc": min_ncc, "max_misalignment": max_misalignment, "max_changed": max_changed}
    Limits().changed(**chosen)  # refuse a wrong value before anything is written
    sources = {"raw": request.raw_dir, "dslr": request.dslr_dir}
    with Workers(jobs, scheduler, progress) as workers, building(out, "crops", sources) as dataset:
        limits = decided_limits(dataset.decisions).changed(**chosen)
        asked = fingerprint(request.fingerprint(), limits, dataset.decisions.values(REVIEW))
        if dataset.info.get("built") == fingerprint(asked, _state(dataset)):
            return summarise(dataset)

        # Imported late, so that the workers start meanwhile and a finished run never pays for them.
        workers.warm_up("ispw_tools.crops.worker")
        from ispw_tools.crops.assembly import assemble
        from ispw_tools.crops.plan import plan_captures
        from ispw_tools.report.crops import write_crop_report
        from ispw_tools.survey.shots import Survey

        survey = Survey(dataset.cache, workers)
        assemble(dataset, survey, request, plan_captures(survey, request), limits)
        summary = summarise(dataset)
        write_crop_report(dataset, summary)
        if not summary.problems:  # these may be put right outside the files, so they are tried again
            dataset.update(built=fingerprint(asked, _state(dataset)))
        return summary


def plan_crops(
    raw_dir: str | Path,
    dslr_dir: str | Path,
    *,
    ev: float | str | None = None,
    pairs: str | Path | None = None,
    bracket_size: int | None = None,
    cfa: str | None = None,
    black: float | None = None,
    white: float | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> list[Row]:
    """The brackets and pairs that `build_crops` would use, as rows of `captures`. It leaves no file."""
    from ispw_tools.crops.plan import plan_captures
    from ispw_tools.survey.shots import Survey

    request = _request(
        raw_dir, dslr_dir, CropSettings(), ev, bracket_size, pairs, MosaicDefaults(cfa, black, white)
    )
    with TemporaryDirectory() as cache, Workers(jobs, progress=progress) as workers:
        return [capture.row() for capture in plan_captures(Survey(Path(cache), workers), request)]


def _request(
    raw_dir: str | Path,
    dslr_dir: str | Path,
    settings: CropSettings,
    ev: float | str | None,
    bracket_size: int | None,
    pairs: str | Path | None,
    mosaics: MosaicDefaults,
) -> Request:
    folders = Path(raw_dir).absolute(), Path(dslr_dir).absolute()
    return Request(
        *folders, settings, parse_exposure(ev), bracket_size, Path(pairs) if pairs else None, mosaics
    )


def _state(dataset: DatasetFolder) -> list[object]:
    """Changes when a split is decided, or when a file that a build wrote is added, removed or changed."""
    folders = [*dataset.root.glob("crops/*/"), *dataset.root.glob("crops/*/*/"), dataset.root / "previews"]
    state: list[object] = [dataset.decisions.values("split"), (dataset.root / "report.html").exists()]
    for folder in sorted(filter(Path.is_dir, [*folders, dataset.root / "manifests"])):
        with os.scandir(folder) as entries:
            files = sorted((entry.name, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in entries)
        state.append(fingerprint(files))
    return state
