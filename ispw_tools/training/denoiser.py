"""Train the RAW denoiser on simulated exposures of photographs and synthetic scenes.

python -m ispw_tools.training.denoiser PHOTO... -o denoiser.safetensors
"""

import argparse
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from ispw_tools.models.denoiser import Denoiser, save_denoiser
from ispw_tools.simulate import scenes
from ispw_tools.simulate.noise import SensorNoise, add_noise

SCENE_PX = 256
PATCH_PX = 128  # of mosaic, so half that when packed
BATCH = 12
MATRIX_RATE = 8e-3
OTHER_RATE = 2e-3
WARM_UP_STEPS = 100
DECAY_SHARE = 0.7
CHECKPOINT_STEPS = 250


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def photo_window(photo: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.float32]:
    """A random square of a photograph, turned and scaled: from sharper than any lens to soft."""
    zoom = log_uniform(0.5, 2, rng)
    side = min(round(1.45 * SCENE_PX / zoom), *photo.shape[:2])
    top, left = (rng.integers(extent - side + 1) for extent in photo.shape[:2])
    wide = round(1.45 * SCENE_PX)  # covers the scene at any angle
    window = photo[top : top + side, left : left + side].astype(np.float32)
    scaled = cv2.resize(
        window, (wide, wide), interpolation=cv2.INTER_AREA if side > wide else cv2.INTER_CUBIC
    )
    degrees = rng.normal(0, rng.choice([3, 30]))
    turn = np.asarray(cv2.getRotationMatrix2D((wide / 2, wide / 2), degrees, 1), float)
    turn[:, 2] -= (wide - SCENE_PX) / 2
    return np.asarray(cv2.warpAffine(scaled, turn, (SCENE_PX, SCENE_PX), flags=cv2.INTER_CUBIC), np.float32)


def render_scene(photos: Sequence[NDArray[np.uint8]], rng: np.random.Generator) -> NDArray[np.float16]:
    """One clean scene in linear RGB, as a lens would blur it."""
    size = (SCENE_PX, SCENE_PX)
    encoded = photo_window(photos[int(rng.integers(len(photos)))], rng)
    kind = rng.random()
    if kind < 0.35:
        if kind < 0.17:
            drawn = scenes.dead_leaves(size, rng, smallest_px=log_uniform(1.5, 10, rng))
        else:
            drawn = (scenes.edges if kind < 0.3 else scenes.text)(size, rng)
        # Drawn shapes borrow a photograph's texture, and some are faint.
        texture = rng.uniform(0, 0.5) * (rng.random() < 0.7)
        encoded = (1 - texture) * drawn.astype(np.float32) + texture * encoded
        haze = rng.uniform(0, 0.8) ** 2
        encoded = (1 - haze) * encoded + haze * encoded.mean(axis=(0, 1))
    linear = np.clip(encoded / 255, 0, 1).astype(np.float32) ** np.float32(rng.uniform(1.8, 2.8))
    if rng.random() < 0.1:
        linear += 8 * scenes.lamps(size, rng)
    return cv2.GaussianBlur(linear, (0, 0), log_uniform(0.4, 1.1, rng)).astype(np.float16)


def clean_mosaic(scene: NDArray[np.float16], rng: np.random.Generator) -> NDArray[np.float32]:
    """An RGGB patch of a scene, as a random camera sees it under a random, uneven light."""
    top, left = rng.integers(SCENE_PX - PATCH_PX + 1, size=2)
    patch = torch.from_numpy(scene[top : top + PATCH_PX, left : left + PATCH_PX]).float().numpy()
    crosstalk = np.array([[0, 0.3, 0.06], [0.12, 0, 0.16], [0.04, 0.3, 0]]) * rng.uniform(0.3, 1.5, (3, 3))
    camera_from_scene = crosstalk + np.diag(1 - crosstalk.sum(axis=1))
    if rng.random() < 0.5:
        camera_from_scene = camera_from_scene[:, rng.permutation(3)]
    light = np.array([log_uniform(0.3, 1.3, rng), 1, log_uniform(0.15, 1, rng)])
    camera = cv2.transform(patch, light[:, None] * camera_from_scene)
    camera = np.rot90(camera[:: rng.choice([-1, 1])], int(rng.integers(4)))
    mosaic = camera[..., 1].astype(np.float32, order="C")
    mosaic[::2, ::2], mosaic[1::2, 1::2] = camera[::2, ::2, 0], camera[1::2, 1::2, 2]
    pools = rng.normal(0, 0.15, (2, 2)).astype(np.float32)
    return mosaic * np.exp(cv2.resize(pools, (PATCH_PX, PATCH_PX), interpolation=cv2.INTER_CUBIC))


def sample(scene: NDArray[np.float16], rng: np.random.Generator) -> tuple[NDArray[np.float32], ...]:
    """The clean and the noisy mosaic, and the (shot, read, floor) that the network is told."""
    shot = log_uniform(2e-5, 1e-2, rng)
    dark_sigma = min(shot * log_uniform(0.8, 20, rng), 0.03)
    # Exposure is drawn against the noise, which is all that the network can tell of it.
    mid_grey = dark_sigma * log_uniform(0.4, 40, rng) if rng.random() < 0.9 else log_uniform(0.02, 1, rng)
    clean = clean_mosaic(scene, rng) * np.float32(mid_grey / 0.18)
    if rng.random() < 0.03:
        clean *= np.float32(rng.choice([0, 0.02]))

    local_sigma = (shot * float(clean.mean()) + dark_sigma**2) ** 0.5
    noise = SensorNoise(
        shot=shot,
        read=dark_sigma**2,
        row_sigma=dark_sigma * rng.uniform(0, 0.4) * (rng.random() < 0.3),
        heavy_tail_share=rng.uniform(0, 0.03) * (rng.random() < 0.3),
        hot_share=log_uniform(1e-4, 2e-3, rng) * (rng.random() < 0.25),
        hot_excess=(3 * local_sigma, 20 * local_sigma),
    )
    noisy = add_noise(clean, noise, rng)
    if rng.random() < 0.2:
        step = dark_sigma * rng.uniform(0.3, 1.5)
        noisy = np.rint(noisy / step) * step
        dark_sigma = (dark_sigma**2 + step**2 / 12) ** 0.5
    floor = -dark_sigma * max(0, rng.uniform(-1.5, 2)) if rng.random() < 0.15 else -1
    # Profiles and estimates are never exact.
    told = np.array([shot, dark_sigma**2]) * np.exp(rng.normal(0, 0.08, 2) + rng.normal(0, 0.08))
    return np.minimum(clean, 1), np.clip(noisy, floor, 1), np.array([*told, floor], np.float32)


def batch(pool: Sequence[NDArray[np.float16]], rng: np.random.Generator) -> list[Tensor]:
    """The clean planes, then the network's four arguments."""
    samples = [sample(pool[index], rng) for index in rng.integers(len(pool), size=BATCH)]
    clean, noisy, told = (torch.from_numpy(np.stack(part)).float() for part in zip(*samples, strict=True))
    planes = [F.pixel_unshuffle(mosaics[:, None], 2) for mosaics in (clean, noisy)]
    return [*planes, *told.T[..., None, None, None].expand(-1, -1, 4, 1, 1)]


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
    partial = path.with_suffix(".partial")
    save_file({name: value.contiguous() for name, value in tensors.items()}, partial)
    partial.replace(path)


def load_checkpoint(path: Path, network: Denoiser, optimisers: Sequence[torch.optim.Optimizer]) -> int:
    """Restore the network and its optimisers; return the number of steps already made."""
    tensors = load_file(path)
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
    pool = [render_scene(photos, np.random.default_rng([seed, 0, index])) for index in range(scene_count)]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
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

    started, losses = time.monotonic(), []
    for step in range(done + 1, steps + 1):
        share = min(1, step / WARM_UP_STEPS, (steps + 1 - step) / (DECAY_SHARE * steps))
        clean, noisy, shot, read, floor = (
            t.to(device) for t in batch(pool, np.random.default_rng([seed, 1, step]))
        )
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
            print(
                f"step {step}: loss {np.mean(losses):.4f}, {time.monotonic() - started:.0f} s",
                file=sys.stderr,
            )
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
