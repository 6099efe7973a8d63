"""Where and how networks run: the device, precision, compilation, and torchrun's group of processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch import distributed as dist

from ispw_tools.errors import IspwError, UsageError
from ispw_tools.models.base import Batch


@dataclass(frozen=True)
class Machine:
    """`half` is the type that mixed precision computes in, or None for float32."""

    device: torch.device
    half: torch.dtype | None = None
    channels_last: bool = True
    compile: bool = False
    jobs: int = 0

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def place(self, model: nn.Module) -> None:
        """Move a model here."""
        model.to(self.device)
        if self.channels_last:
            for weight in model.parameters():
                weight.data = self._laid_out(weight.data)

    def moved(self, batch: Batch) -> Batch:
        return {
            name: self._laid_out(value.to(self.device, non_blocking=True)) for name, value in batch.items()
        }

    def _laid_out(self, tensor: Tensor) -> Tensor:
        return (
            tensor.to(memory_format=torch.channels_last)
            if self.channels_last and tensor.ndim == 4
            else tensor
        )


def choose_machine(
    device: str | None = None, mixed: bool = True, compile: bool | None = None, jobs: int | None = None
) -> Machine:
    """A GPU if there is one. Only there are mixed precision, compilation and loader processes the default."""
    name = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return Machine(torch.device("cpu"), compile=bool(compile), jobs=jobs or 0)
    count = torch.cuda.device_count()
    name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if name not in [f"cuda:{index}" for index in range(count)]:
        raise UsageError(f"There is no device {name}: torch sees {count} GPUs. Name cpu, cuda or cuda:N.")
    torch.cuda.set_device(name)
    half = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return Machine(
        torch.device(name),
        half if mixed else None,
        compile=find_spec("triton") is not None if compile is None else compile,
        jobs=min(max(cores // 2, 1), 8) if jobs is None else jobs,
    )


@contextmanager
def process_group(machine: Machine) -> Iterator[tuple[int, int]]:
    """This process's rank and the number of processes: torchrun's, or 0 and 1."""
    joins = dist.is_available() and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if joins:
        dist.init_process_group("nccl" if machine.device.type == "cuda" else "gloo")
    try:
        yield (
            (dist.get_rank(), dist.get_world_size())
            if dist.is_available() and dist.is_initialized()
            else (0, 1)
        )
    finally:
        if joins:
            dist.destroy_process_group()


@contextmanager
def memory_explained(remedy: str) -> Iterator[None]:
    """Turn an allocation that fails, on any device, into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no class of its own for this on the CPU, nor for a loader's shared memory.
        signs = ("can't allocate memory", "not enough memory", "shared memory")
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not any(
            s in str(error) for s in signs
        ):
            raise
        raise IspwError(f"Memory ran out. {remedy}") from None
