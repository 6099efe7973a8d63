"""The models that `train` knows, their recipes at each size, and the settings that change them."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import Any, Literal

from torch import nn

from ispw_tools.dataset.folder import Kind
from ispw_tools.errors import UsageError
from ispw_tools.models.base import IspModel
from ispw_tools.models.cbunet import Cbunet, CbunetSettings
from ispw_tools.models.ispw import Ispw, IspwSettings
from ispw_tools.models.losses import AlignedLoss
from ispw_tools.models.rivals import LiteIsp, LiteIspSettings, UserModel
from ispw_tools.training.settings import checked


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. The defaults are the ISPW paper's; docs/training.md explains each."""

    phases: dict[str, int]
    unit: Literal["epochs", "steps"] = "epochs"
    batch: int = 16
    joint_batch: int = 8
    window: int = 160
    overview: int = 384
    rate: float = 2e-4
    joint_rate: float = 2e-5
    beta2: float = 0.99
    halvings: tuple[float, ...] = (0.5, 0.75, 0.9, 0.95)
    warmup: int = 0
    flips: Literal["mosaic", "planes", "none"] = "mosaic"
    shading: bool = False
    as_shot: bool = False

    def rate_at(self, phase: str, step: int, steps: int) -> float:
        """The learning rate of a phase's step, counted from 0."""
        halved = sum(step >= share * steps for share in self.halvings)
        rate = self.joint_rate if phase == "joint" else self.rate
        return rate * min((step + 1) / (self.warmup + 1), 1) / 2**halved

    def batch_of(self, phase: str) -> int:
        return self.joint_batch if phase == "joint" else self.batch


@dataclass(frozen=True)
class Design:
    """A model's name with all of its settings. It needs a dataset of `kind`."""

    model: str
    size: str
    network: Any
    recipe: Recipe

    @property
    def kind(self) -> Kind:
        return "night" if self.model == "cbunet" else "crops"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, by the name that `design_of` takes."""
        flat = asdict(self.network) | asdict(self.recipe)
        phases = {f"phases.{phase}": length for phase, length in flat.pop("phases").items()}
        return phases | flat | {"halvings": list(self.recipe.halvings)}

    def build(self) -> IspModel:
        """A new, untrained model."""
        if self.model in _MODELS:
            return _MODELS[self.model](self.network)
        return UserModel(self.network, _user_network(self.model))


_MODELS: dict[str, Callable[[Any], IspModel]] = {"ispw": Ispw, "liteispnet": LiteIsp, "cbunet": Cbunet}

_TINY = Recipe(
    {"isp": 2200},
    "steps",
    batch=8,
    window=64,
    overview=256,
    rate=3e-3,
    joint_rate=1e-4,
    warmup=20,
    as_shot=True,
)
_USERS = {"paper": (AlignedLoss(), Recipe({"isp": 100})), "tiny": (AlignedLoss(align="raw"), _TINY)}
_SIZES: dict[str, dict[str, tuple[Any, Recipe]]] = {
    "ispw": {
        "paper": (IspwSettings(), Recipe({"colour": 100, "isp": 100, "joint": 0})),
        "tiny": (
            IspwSettings(
                align="raw",
                shortcuts=True,
                isp_width=16,
                isp_blocks=1,
                noise_width=8,
                noise_blocks=1,
                colour_width=8,
                colour_levels=2,
                tokens=8,
                heads=1,
                depth=1,
            ),
            replace(_TINY, phases={"colour": 1200, "isp": 1000, "joint": 0}),
        ),
    },
    "liteispnet": {
        "paper": (LiteIspSettings(), Recipe({"isp": 100})),
        "tiny": (LiteIspSettings(align="raw", width=12, blocks=1), _TINY),
    },
    "cbunet": {
        "paper": (
            CbunetSettings(),
            Recipe(
                {"illuminant": 300, "brightness": 300, "joint": 10},
                joint_batch=16,
                window=256,
                overview=256,
                rate=5e-5,
                joint_rate=5e-5,
                beta2=0.999,
                halvings=(),
            ),
        ),
        "tiny": (
            CbunetSettings(shortcuts=True, width=8, levels=2, summary_size=32),
            replace(
                _TINY,
                phases={"illuminant": 1000, "brightness": 800, "joint": 100},
                window=48,
                overview=48,
                rate=2e-3,
                as_shot=False,
            ),
        ),
    },
}


def design_of(model: str, size: str = "tiny", settings: Mapping[str, object] | None = None) -> Design:
    """A model at one of its sizes, with some settings changed. Values may be text, as `--set` gives them."""
    if model not in _SIZES and ":" not in model:
        raise UsageError(f"There is no model {model}. Name {', '.join(_SIZES)} or package.module:Class.")
    if size not in _USERS:
        raise UsageError(f"There is no size {size}. Name tiny or paper.")
    network, recipe = _SIZES.get(model, _USERS)[size]
    values = Design(model, size, network, recipe).settings
    for name, value in (settings or {}).items():
        if name not in values:
            known = get_close_matches(name, values) or list(values)
            raise UsageError(f"{model} has no setting {name}. Try {', '.join(known)}.")
        values[name] = value
    phases = {phase: checked(f"phases.{phase}", values[f"phases.{phase}"], int) for phase in recipe.phases}
    network, recipe = _changed(network, values), replace(_changed(recipe, values), phases=phases)
    if isinstance(network, IspwSettings) and network.colour_width % network.heads:
        raise UsageError(f"Cannot use the setting heads={network.heads}: it must divide colour_width.")
    return Design(model, size, network, recipe)


def _changed(record: Any, values: dict[str, Any]) -> Any:
    kinds = {field.name: field.type for field in fields(record) if field.name in values}
    return replace(record, **{name: checked(name, values[name], kind) for name, kind in kinds.items()})


def _user_network(name: str) -> nn.Module:
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"Cannot load the model {name}: {error}. Install its package, or put its folder on PYTHONPATH."
        ) from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UsageError(f"{name} is not a subclass of torch.nn.Module. Name one that is.")
    try:
        return found()
    except TypeError as error:
        raise UsageError(
            f"{name} must be made without arguments ({error}). Subclass it to give them."
        ) from None
