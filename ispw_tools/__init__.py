"""Build, curate and check training data for learned camera ISPs.

Each name is imported when it is first used, so that no one pays for torch or OpenCV without need.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "CropDataset": "training.crops:CropDataset",
    "IspwError": "errors:IspwError",
    "NightDataset": "training.frames:NightDataset",
    "annotate": "web.server:annotate",
    "benchmark_dataset": "benchmark.compare:benchmark_dataset",
    "build_crops": "crops.build:build_crops",
    "export_dataset": "curate.exporting:export_dataset",
    "export_marks": "night.marks_file:export_marks",
    "filter_crops": "curate.filtering:filter_crops",
    "from_lightroom": "night.editor:from_lightroom",
    "import_dataset": "curate.importing:import_dataset",
    "import_marks": "night.marks_file:import_marks",
    "ingest_night": "night.ingest:ingest_night",
    "inspect_files": "camera.inspect:inspect_files",
    "load_run": "training.runs:load_run",
    "open_dataset": "dataset.folder:open_dataset",
    "plan_crops": "crops.build:plan_crops",
    "relink": "curate.linking:relink",
    "render_night": "night.render:render_night",
    "render_raws": "rendering:render_raws",
    "report_dataset": "curate.reporting:report_dataset",
    "review": "web.server:review",
    "run_demo": "demo:run_demo",
    "split_dataset": "curate.splitting:split_dataset",
    "to_lightroom": "night.editor:to_lightroom",
    "train": "training.loop:train",
    "validate_dataset": "validate.verdict:validate_dataset",
    "verify_dataset": "curate.verifying:verify_dataset",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _HOMES[name].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
