"""Training and rendering speed, against the same models in plain eager float32.

    python benchmarks/training.py [--size tiny|paper] [--steps N] [--compile]

With a GPU it runs the paper's sizes, compiled and in mixed precision. Without, it runs the tiny ones, where
ours has the channels-last layout and two lanes, and plain shares each layer between torch's threads. Both
read their batches through the same loader, flow included, and warm-up is not timed.
"""

import argparse
import tempfile
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from measuring import timed

from ispw_tools.camera.records import Raw
from ispw_tools.crops.build import build_crops
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.rendering import render_frame
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import write_rig_shoot
from ispw_tools.training.batches import Batches
from ispw_tools.training.checkpoints import History
from ispw_tools.training.machine import Machine, choose_machine
from ispw_tools.training.recipes import Design, design_of
from ispw_tools.training.runs import Run, open_samples
from ispw_tools.training.steps import Stepper

PHASES = [
    ("ispw", "colour"),
    ("ispw", "isp"),
    ("liteispnet", "isp"),
    ("cbunet", "illuminant"),
    ("cbunet", "brightness"),
]


def write_datasets(root: Path) -> None:
    rig = write_rig_shoot(root / "rig", captures=2, scale=0.3, evs=(0,))
    build_crops(rig.raw_dir, rig.dslr_dir, root / "crops", progress=False)
    shoot = write_night_shoot(root / "shoot", size=(640, 480))
    ingest_night(shoot.raw_dir, root / "night", denoiser="none")
    import_marks(root / "night", shoot.marks)
    render_night(root / "night")


def placed_model(design: Design, machine: Machine) -> torch.nn.Module:
    torch.manual_seed(0)
    model = design.build()
    machine.place(model)
    return model


def samples_a_second(root: Path, design: Design, phase: str, machine: Machine, steps: int) -> float:
    torch.compiler.reset()
    batches = Batches(open_samples(design, root / design.kind, None), design, phase, seed=0)
    warm_up = 5 + 2 * machine.jobs  # until the batches that were made during compilation are used up
    with (
        closing(Stepper(placed_model(design, machine), phase, machine, design.recipe.beta2)) as stepper,
        closing(batches.load(range(warm_up + steps + 1), machine)) as loaded,
    ):

        def learn(count: int) -> None:
            for batch in islice(loaded, count):
                stepper.step(batch, design.recipe.rate / 10)
            if machine.device.type == "cuda":
                torch.cuda.synchronize()

        learn(warm_up)
        return steps * design.recipe.batch / timed(lambda: learn(steps))


def megapixels_a_second(design: Design, machine: Machine, size: tuple[int, int]) -> float:
    history = History(trained=list(design.recipe.phases))
    run = Run(Path(), design, placed_model(design, machine).eval(), history, machine)
    mosaic = np.random.default_rng(0).integers(64, 1023, size[::-1], np.uint16)
    raw = Raw(mosaic, "RGGB", (64,) * 4, 1023, 1023)
    return mosaic.size / 1e6 / timed(lambda: render_frame(run, raw, denoise=False), repeats=2)


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", choices=["tiny", "paper"], default="paper" if gpu else "tiny")
    parser.add_argument("--steps", type=int, default=60 if gpu else 30)
    parser.add_argument("--compile", action="store_true", default=None)
    options = parser.parse_args()
    ours = choose_machine(compile=options.compile)
    plain = replace(ours, half=None, channels_last=False, compile=False, lanes=1)
    torch.backends.cudnn.benchmark = True

    def show(title: str, unit: str, slow: float, fast: float) -> None:
        print(f"{title:<28} plain {slow:8.2f}   ours {fast:8.2f} {unit:<10} {fast / slow:.2f}×", flush=True)

    print(f"{torch.cuda.get_device_name() if gpu else 'CPU'}, size {options.size}, {ours}")
    with tempfile.TemporaryDirectory() as folder:
        write_datasets(Path(folder))
        for model, phase in PHASES:
            design = design_of(model, options.size)
            rates = (
                samples_a_second(Path(folder), design, phase, one, options.steps) for one in (plain, ours)
            )
            show(f"train {model}, {phase}", "samples/s", *rates)
    frame_size = (3648, 2736) if gpu else (1824, 1368)
    for model in dict(PHASES):
        rates = (
            megapixels_a_second(design_of(model, options.size), one, frame_size) for one in (plain, ours)
        )
        show(f"render {model}", "MP/s", *rates)


if __name__ == "__main__":
    main()
