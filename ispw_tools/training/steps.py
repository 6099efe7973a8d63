"""One phase's optimisation steps, on one process or many."""

from contextlib import ExitStack

import psutil
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ispw_tools.errors import IspwError, UsageError
from ispw_tools.models.base import Batch, IspModel
from ispw_tools.training.flow import flow_between
from ispw_tools.training.machine import Machine

MEMORY_REMEDY = "Use --size tiny, or a smaller --set batch=N or --set window=N."


class _Objective(nn.Module):
    """A phase's losses as a module's output, which is what `DistributedDataParallel` follows."""

    def __init__(self, model: IspModel, phase: str) -> None:
        super().__init__()
        self.model, self.phase = model, phase

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.losses(batch, self.phase, flow_between)


class Stepper:
    """Trains the parts of a model, already on its machine, that learn in one phase. Close it after."""

    def __init__(
        self, model: IspModel, phase: str, machine: Machine, beta2: float, processes: int = 1
    ) -> None:
        self.machine = machine
        parts = model.learners(phase)
        learning = {weight for part in parts for weight in part.parameters() if weight.requires_grad}
        if not learning:
            raise UsageError("The model has no weights that can learn. Name a network that has.")
        self._undo = ExitStack()
        for weight in model.parameters():
            if weight.requires_grad and weight not in learning:
                weight.requires_grad_(False)
                self._undo.callback(weight.requires_grad_, True)
        self.weights = {name: weight for name, weight in model.named_parameters() if weight in learning}
        self.optimiser = torch.optim.Adam(self.weights.values(), betas=(0.9, beta2), fused=True)
        self.scaler = torch.GradScaler(machine.device.type, enabled=machine.half == torch.float16)
        if machine.compile:
            # The networks alone: between them lie the colour fit and OpenCV's flow.
            for part in parts:
                part.compile(dynamic=False)
        self._local = self._objective = _Objective(model, phase)
        if processes > 1:
            self._objective = DistributedDataParallel(  # type: ignore[assignment]
                self._local, broadcast_buffers=False, static_graph=True
            )
        self._each = self._undo.enter_context(machine.side_by_side())

    def step(self, batch: Batch, rate: float) -> dict[str, Tensor]:
        """Learn from a batch. The losses stay on the device, so that the GPU need not be waited for."""
        self.optimiser.param_groups[0]["lr"] = rate
        size = len(batch["raw"])
        lanes = min(self.machine.lanes, size)
        parts = [{name: value[lane::lanes] for name, value in batch.items()} for lane in range(lanes)]
        try:
            found = list(self._each(self._add_gradients, parts, [len(part["raw"]) / size for part in parts]))
        except torch._dynamo.exc.ShortenTraceback as error:  # the base of the compilers' own errors
            cause = str(error).partition("\n")[0]
            raise IspwError(
                f"torch.compile failed ({cause}). Add --no-compile to train without it."
            ) from None
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return {name: torch.stack([terms[name] for terms in found]).sum() for name in found[0]}

    def _add_gradients(self, part: Batch, share: float) -> dict[str, Tensor]:
        """Add those of this share of a batch to the weights, and give its share of each loss."""
        with self.machine.autocast():
            terms = self._objective(self.machine.moved(part))
        losses = share * torch.stack([term.float() for term in terms.values()])
        self.scaler.scale(losses.sum()).backward()
        return dict(zip(terms, losses.detach(), strict=True))

    def close(self) -> None:
        """Thaw the parts that this phase froze, and end its threads."""
        self._undo.close()

    def state(self) -> dict[str, Tensor]:
        """Adam's moments and counts, by weight."""
        return {
            f"{name}.{key}": value
            for name, weight in self.weights.items()
            for key, value in self.optimiser.state.get(weight, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        """The inverse of `state`."""
        for name, value in state.items():
            owner, key = name.rsplit(".", 1)
            weight = self.weights[owner]
            # The fused optimiser needs its moments laid out in memory as their weight is.
            home = (
                value.to(weight.device, copy=True) if key == "step" else torch.empty_like(weight).copy_(value)
            )
            self.optimiser.state[weight][key] = home

    def check_memory(self, batch: Batch) -> None:
        """Refuse a batch that main memory cannot hold: the system would kill the process without a word."""
        if self.machine.device.type != "cpu":
            return
        storages = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        first = {name: value[:1] for name, value in batch.items()}
        self._local.eval()  # so that a user's batch normalisation learns nothing from this trial
        with torch.compiler.set_stance("force_eager"), torch.autograd.graph.saved_tensors_hooks(note, _same):
            self._local(self.machine.moved(first))
        self._local.train()
        for weight in self._local.parameters():
            storages.pop(weight.data_ptr(), None)
        activations = sum(storages.values()) * len(batch["raw"])
        needed = activations + 3 * sum(weight.nbytes for weight in self.weights.values())
        if needed > (free := psutil.virtual_memory().available):
            raise IspwError(
                f"A step needs {needed / 1e9:.1f} GB of memory; {free / 1e9:.1f} GB is free. {MEMORY_REMEDY}"
            )


def _same(tensor: Tensor) -> Tensor:
    return tensor
