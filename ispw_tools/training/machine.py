"""Where and how networks run: the device, precision, compilation, threads, and torchrun's processes."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ispw_tools.errors import IspwError, UsageError
from ispw_tools.models.base import Batch

Map = Callable[..., Iterator[Any]]
_NARROWED = threading.Lock()


@dataclass(frozen=True)
class Machine:
    device: torch.device
    half: torch.dtype | None = None
    """The type that mixed precision computes in."""
    channels_last: bool = True
    compile: bool = False
    jobs: int = 0
    """Loader processes."""
    lanes: int = 1
    """Threads that each take whole tiles or half a batch, with `lane_threads` of torch's threads each.

    A small network's layers are too short to share well between cores. There are at most two lanes, so
    that the sum of their gradients does not depend on which ends first.
    """
    lane_threads: int = 1

    @contextmanager
    def side_by_side(self) -> Iterator[Map]:
        """A `map` over the lanes. With two it starts on all items at once, and with one as they are read."""
        if self.lanes == 1 or is_in_torch_dispatch_mode():  # a FLOP counter sees its own thread alone
            yield map
            return
        pool = ThreadPoolExecutor(
            self.lanes, initializer=torch.set_num_threads, initargs=(self.lane_threads,)
        )
        # This thread's own helpers would spin on the lanes' cores, waiting for work.
        with _narrowed(self.lane_threads):
            try:
                yield pool.map
            finally:
                pool.shutdown(cancel_futures=True)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def place(self, model: nn.Module) -> None:
        """Move a model here."""
        model.to(self.device)
        for weight in model.parameters():
            weight.data = self._laid_out(weight.data)

    def moved(self, batch: Batch) -> Batch:
        return {
            name: self._laid_out(value.to(self.device, non_blocking=True)) for name, value in batch.items()
        }

    def _laid_out(self, tensor: Tensor) -> Tensor:
        # With one channel there is nothing to gain, and oneDNN's weight gradient can take 20 times as long.
        if self.channels_last and tensor.ndim == 4 and tensor.shape[1] > 1:
            return tensor.to(memory_format=torch.channels_last)
        return tensor


@contextmanager
def _narrowed(threads: int) -> Iterator[None]:
    """Lower the thread counts. Of calls that overlap, only the first knows which to put back."""
    if not _NARROWED.acquire(blocking=False):
        yield
        return
    torch_threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    try:
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        yield
    finally:
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)
        _NARROWED.release()


def choose_machine(
    device: str | None = None, mixed: bool = True, compile: bool | None = None, jobs: int | None = None
) -> Machine:
    """A GPU if there is one. Only there are mixed precision, compilation and loader processes the default."""
    name = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        threads = torch.get_num_threads()
        lanes = 2 if threads % 2 == 0 and not compile else 1
        return Machine(
            torch.device("cpu"),
            compile=bool(compile),
            jobs=jobs or 0,
            lanes=lanes,
            lane_threads=threads // lanes,
        )
    count, neighbours = torch.cuda.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if neighbours > 1 and name.startswith("cuda:"):
        raise UsageError(
            f"torchrun's {neighbours} processes cannot share {name}. Name cuda: each takes its own."
        )
    name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    if name not in [f"cuda:{index}" for index in range(count)]:
        raise UsageError(f"There is no device {name}: torch sees {count} GPUs. Name cpu, cuda or cuda:N.")
    torch.cuda.set_device(name)
    half = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return Machine(
        torch.device(name),
        half if mixed else None,
        compile=find_spec("triton") is not None if compile is None else compile,
        jobs=min(max(usable_cores() // neighbours // 2, 1), 8) if jobs is None else jobs,
    )


def usable_cores() -> int:
    """Those that this process may run on. A cluster's job often has few of its machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def process_group(machine: Machine) -> Iterator[tuple[int, int]]:
    """This process's rank and the number of processes: torchrun's, or 0 and 1."""
    joins = dist.is_available() and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if joins and machine.device.type == "cuda":
        dist.init_process_group("nccl", device_id=machine.device)  # else a barrier guesses its GPU
    elif joins:
        dist.init_process_group("gloo")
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
        typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not typed and not any(sign in str(error) for sign in signs):
            raise
        raise IspwError(f"Memory ran out. {remedy}") from None
