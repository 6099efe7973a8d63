"""Build, curate and check training data for learned camera ISPs.

Each name is imported when it is first used, so that no one pays for torch or OpenCV without need.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "CropDataset": "training.crops",
    "IspwError": "errors",
    "NightDataset": "training.frames",
    "annotate": "web.server",
    "benchmark_dataset": "benchmark.compare",
    "build_crops": "crops.build",
    "export_dataset": "curate.exporting",
    "export_marks": "night.marks_file",
    "filter_crops": "curate.filtering",
    "from_lightroom": "night.editor",
    "import_dataset": "curate.importing",
    "import_marks": "night.marks_file",
    "ingest_night": "night.ingest",
    "inspect_files": "camera.inspect",
    "load_run": "training.runs",
    "open_dataset": "dataset.folder",
    "plan_crops": "crops.build",
    "relink": "curate.linking",
    "render_night": "night.render",
    "render_raws": "rendering",
    "report_dataset": "curate.reporting",
    "review": "web.server",
    "run_demo": "demo",
    "split_dataset": "curate.splitting",
    "to_lightroom": "night.editor",
    "train": "training.loop",
    "validate_dataset": "validate.verdict",
    "verify_dataset": "curate.verifying",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
