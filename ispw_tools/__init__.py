"""Build, curate and check training data for learned camera ISPs.

Each name is imported when it is first used, so that no one pays for torch or OpenCV without need.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "IspwError": "errors",
    "build_crops": "crops.build",
    "inspect_files": "camera.inspect",
    "open_dataset": "dataset.folder",
    "plan_crops": "crops.build",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
