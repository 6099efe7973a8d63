"""Train the RAW denoiser.

python -m ispw_tools.training.denoiser PHOTO... -o denoiser.safetensors
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load, save_file
from torch import Tensor
from torch.nn import functional as F

from ispw_tools.dataset.files import atomic_path
from ispw_tools.models.denoiser import Denoiser, save_denoiser
from ispw_tools.progress import progress_bar
from ispw_tools.training.denoiser_data import draw_batch, render_scene
from ispw_tools.training.machine import choose_machine

BATCH = 12
MATRIX_RATE = 8e-3
OTHER_RATE = 2e-3
WARM_UP_STEPS = 100
DECAY_SHARE = 0.7
CHECKPOINT_STEPS = 250


def loss_of(denoised: Tensor, clean: Tensor, shot: Tensor, read: Tensor) -> Tensor:
    """The error as it would look, gamma-encoded, plus the error of local means in linear light.

    The first alone would darken shadows a little and lift pure black; the second is what a cast costs.
    Both are in units of each patch's own noise, so that clean and noisy cameras count alike.
    """
    toe = 0.15 * read.sqrt()
    level = clean.mean(dim=(1, 2, 3), keepdim=True)
    sigma = (shot * level + read).sqrt()

    def encode(linear: Tensor) -> Tensor:
        return 2 * (linear.relu() + toe).sqrt() + linear.clamp(max=0) * toe.rsqrt()

    def rms(error: Tensor) -> Tensor:
        return (error.square().mean(dim=(1, 2, 3)) + 1e-4).sqrt().mean()

    seen = (encode(denoised) - encode(clean)) * (level + toe).sqrt() / sigma
    cast = F.avg_pool2d(denoised - clean, 16) / (shot * F.avg_pool2d(clean, 16) + read).sqrt()
    return rms(seen) + 0.3 * rms(cast)


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised by Newton-Schulz steps (Jordan et al., 2024). torch's own takes no kernels."""

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate = self.param_groups[0]["lr"]
        for kernel in self.param_groups[0]["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 0.05)
            update = kernel.grad.lerp(momentum, 0.95).flatten(1)
            update = update / (update.norm() + 1e-12)
            for _ in range(5):
                gram = update @ update.T
                polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.addmm(update, polynomial, update, beta=3.4445)
            kernel.mul_(1 - 0.04 * rate).sub_(update.reshape(kernel.shape), alpha=rate)


def save_checkpoint(
    path: Path, step: int, network: Denoiser, optimisers: Sequence[torch.optim.Optimizer]
) -> None:
    tensors = {"step": torch.tensor(step)} | {f"network/{k}": v for k, v in network.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    with atomic_path(path) as partial:
        save_file({name: value.contiguous() for name, value in tensors.items()}, partial)


def load_checkpoint(path: Path, network: Denoiser, optimisers: Sequence[torch.optim.Optimizer]) -> int:
    """Restore the network and its optimisers; return the number of steps already made."""
    tensors = load(path.read_bytes())  # not mapped, so that Windows lets the next checkpoint replace it
    network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
    for number, optimiser in enumerate(optimisers):
        saved = optimiser.state_dict()
        for key, value in tensors.items():
            if key.startswith(f"{number}/"):
                _, index, name = key.split("/")
                saved["state"].setdefault(int(index), {})[name] = value
        optimiser.load_state_dict(saved)
    return int(tensors["step"])


def train(photo_paths: Sequence[Path], out: Path, steps: int, scene_count: int, seed: int = 0) -> Path:
    """Train from nothing and write the weights to `out`.

    A stopped run resumes from the checkpoint beside `out`, which a finished one removes. Each scene and
    each step has its own seed, so a resumed run sees the same data as an unbroken one.
    """
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in photo_paths]
    indices = progress_bar("Drawing scenes", True, range(scene_count))
    pool = [render_scene(photos, np.random.default_rng([seed, 0, index])) for index in indices]
    device = choose_machine().device
    torch.manual_seed(seed)
    network = Denoiser().to(device)
    is_matrix = {p: p.ndim == 4 and min(p.shape[:2]) > 12 for p in network.parameters()}
    optimisers = (
        Muon([p for p in is_matrix if is_matrix[p]], MATRIX_RATE),
        torch.optim.Adam([p for p in is_matrix if not is_matrix[p]], OTHER_RATE, betas=(0.9, 0.99)),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    checkpoint = out.with_suffix(".checkpoint")
    done = load_checkpoint(checkpoint, network, optimisers) if checkpoint.exists() else 0

    bar, losses = progress_bar("Training", True, range(done + 1, steps + 1), initial=done, total=steps), []
    for step in bar:
        share = min(1, step / WARM_UP_STEPS, (steps + 1 - step) / (DECAY_SHARE * steps))
        batch = draw_batch(pool, BATCH, np.random.default_rng([seed, 1, step]))
        clean, noisy, shot, read, floor = (part.to(device) for part in batch)
        denoised = network(noisy, shot, read, floor)
        loss = loss_of(denoised, clean, shot, read)
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        for optimiser, rate in zip(optimisers, (MATRIX_RATE, OTHER_RATE), strict=True):
            optimiser.param_groups[0]["lr"] = rate * share
            optimiser.step()
        losses.append(loss.item())
        if step % CHECKPOINT_STEPS == 0:
            save_checkpoint(checkpoint, step, network, optimisers)
            bar.set_postfix(loss=np.mean(losses))
            losses.clear()
    save_denoiser(network, out)
    checkpoint.unlink(missing_ok=True)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the RAW denoiser. Run it again to resume.")
    parser.add_argument("photos", type=Path, nargs="+", help="clean, sharp photographs")
    parser.add_argument("-o", "--out", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument("--steps", type=int, default=10000)
    parser.add_argument("--scenes", type=int, default=4000, help="how many to render first; 0.4 MB each")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    train(options.photos, options.out, options.steps, options.scenes, options.seed)


if __name__ == "__main__":
    main()
