"""Users' own denoisers and tone models: Python functions, or networks exported as ONNX.

ONNX is data alone, whereas `torch.export.load` unpickles, and so runs, what a file holds. A cbunet run
needs torch, so `training.serving` is imported only for one.
"""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.dataset.files import checksum, write_atomic
from ispw_tools.dataset.folder import DatasetFolder
from ispw_tools.errors import UsageError
from ispw_tools.isp.noise import Noise
from ispw_tools.night.denoise import SIDE_MULTIPLE, shipped_denoiser

Floats = NDArray[np.float32]
Role = Literal["denoiser", "tone_model"]

_BUILT_IN: dict[Role, dict[str, Callable[..., Floats] | None]] = {  # the first is the default
    "denoiser": {"shipped": shipped_denoiser, "none": None},
    "tone_model": {"builtin": None},
}
_BACK_TO_DEFAULT = {"denoiser": "ingest --denoiser shipped", "tone_model": "render --tone-model builtin"}
_RUNNING = threading.Lock()  # a network holds its input, so the page's threads cannot share it


@dataclass(frozen=True)
class Model:
    """A function, and a name that changes whenever its results would. Work done under a name is reused.

    A denoiser is a `denoise.DenoiseTile`. A tone model takes (H, W, 3) linear sRGB from 0 to 1 and returns
    sRGB-encoded values from 0 to 1 of the same shape.
    """

    name: str
    function: Callable[..., Floats] | None


#: A built-in's name, an .onnx file, a cbunet run (for tone), a `Model`, or a bare function (never reused).
Choice = str | Path | Model | Callable[..., Floats]


def choose_model(dataset: DatasetFolder, role: Role, choice: Choice | None) -> Model:
    """Make `choice` the dataset's model, or with None keep the one it has. Needs the dataset's lock.

    A file or run is tried and then copied into the dataset, so that its pictures can always be made again.
    """
    if choice is None:
        return stored_model(dataset, role)
    if isinstance(choice, Model):
        model = choice
    elif callable(choice):
        model = Model(f"{getattr(choice, '__name__', type(choice).__name__)}-{secrets.token_hex(4)}", choice)
    elif isinstance(choice, str) and choice in _BUILT_IN[role]:
        model = Model(choice, _BUILT_IN[role][choice])
    else:
        model = _adopt(dataset, role, Path(choice))
    dataset.update(settings=dataset.info["settings"] | {role: model.name})
    return model


def stored_model(dataset: DatasetFolder, role: Role) -> Model:
    """The model last chosen. One that was a Python function raises `UsageError` when called."""
    name = dataset.info["settings"].get(role, next(iter(_BUILT_IN[role])))
    if name in _BUILT_IN[role]:
        return Model(name, _BUILT_IN[role][name])
    path = dataset.file(f"models/{name}")
    if path.is_dir():
        return Model(name, partial(_run_tone_model, path))
    return Model(name, partial(_ADAPTERS[role], path) if path.is_file() else partial(_missing, role, name))


def run_estimator(run: str | Path) -> Callable[[Floats], Floats]:
    """A cbunet run as a `lights.Estimator`."""
    from ispw_tools.training.serving import illuminant_estimator

    return illuminant_estimator(run)


def _missing(role: Role, name: str, *_: object) -> Floats:
    raise UsageError(
        f"This dataset's {role.replace('_', ' ')} is {name}, which it does not hold. Pass it again, or "
        f"choose another, as in `night {_BACK_TO_DEFAULT[role]}`."
    )


def _adopt(dataset: DatasetFolder, role: Role, path: Path) -> Model:
    if role == "tone_model" and path.is_dir():
        from ispw_tools.training.serving import copy_tone_model

        copy = copy_tone_model(path, dataset.file("models"))
        return Model(copy.name, partial(_run_tone_model, copy))
    if path.suffix.lower() != ".onnx" or not path.is_file():
        raise UsageError(
            f"{path} is not an .onnx file, nor {' or '.join(_BUILT_IN[role])}. PyTorch's own files are not "
            "loaded, since they can run code: export the network with torch.onnx.export."
        )
    for shape in ((64, 96), (96, 32)):
        if role == "denoiser":
            _onnx_denoiser(path, np.zeros((4, *shape), np.float32), Noise(np.ones(4), np.ones(4)))
        else:
            _onnx_tone_model(path, np.zeros((*shape, 3), np.float32))
    content = path.read_bytes()
    name = f"{checksum(content)[:16]}.onnx"
    write_atomic(dataset.file(f"models/{name}"), content)
    return Model(name, partial(_ADAPTERS[role], dataset.file(f"models/{name}")))


def _run_tone_model(run: Path, srgb_linear: Floats) -> Floats:
    from ispw_tools.training.serving import tone_with

    return tone_with(run, srgb_linear)


def _onnx_denoiser(path: Path, planes: Floats, noise: Noise) -> Floats:
    return _run(path, np.concatenate([planes, noise.variance(planes)], dtype=np.float32), channels_out=4)


def _onnx_tone_model(path: Path, srgb_linear: Floats) -> Floats:
    height, width, _ = srgb_linear.shape
    padded = np.pad(
        srgb_linear, ((0, -height % SIDE_MULTIPLE), (0, -width % SIDE_MULTIPLE), (0, 0)), "reflect"
    )
    return _run(path, padded.transpose(2, 0, 1), channels_out=3).transpose(1, 2, 0)[:height, :width]


_ADAPTERS: dict[Role, Callable[..., Floats]] = {"denoiser": _onnx_denoiser, "tone_model": _onnx_tone_model}


def _run(path: Path, planes: Floats, channels_out: int) -> Floats:
    try:
        network = _network(path, path.stat().st_mtime_ns)
        with _RUNNING:
            network.setInput(np.ascontiguousarray(planes[None]))
            result = network.forward().copy()
    except cv2.error as error:
        cause = str(error.err).strip()
    else:
        if result.shape == (1, channels_out, *planes.shape[1:]):
            return np.asarray(result[0], np.float32)
        cause = f"it answered {(1, *planes.shape)} with {result.shape}"
    raise UsageError(
        f"{path} cannot be run ({cause}). It must map 1×{len(planes)}×H×W to 1×{channels_out}×H×W. Export it "
        "with a dynamic height and width, and with external_data=False."
    )


@lru_cache(maxsize=2)
def _network(path: Path, _modified_ns: int) -> Any:
    return cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
