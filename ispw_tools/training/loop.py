"""`train`: the one loop for every model."""

import math
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from ispw_tools.errors import IspwError
from ispw_tools.models.base import Batch
from ispw_tools.models.rivals import UserModel
from ispw_tools.progress import progress_bar, waiting
from ispw_tools.training.batches import Batches
from ispw_tools.training.cache import PictureCache
from ispw_tools.training.checkpoints import (
    WEIGHTS,
    History,
    load_weights,
    read_description,
    read_tensors,
    save_weights,
    writing_run,
)
from ispw_tools.training.evaluation import evaluate
from ispw_tools.training.machine import choose_machine, memory_explained, process_group
from ispw_tools.training.planning import choose_samples, fitted, plan_steps
from ispw_tools.training.recipes import design_of
from ispw_tools.training.report import write_report
from ispw_tools.training.runs import Run, load_run
from ispw_tools.training.samples import Samples
from ispw_tools.training.steps import MEMORY_REMEDY, Stepper

CHECKPOINT_S = 300
"""The most work that a kill can lose. There is also a checkpoint at each validation."""
_CHECK_STEPS = 10
_CURVE_POINTS = 200
_VALIDATIONS = 20
_LEAST_VALIDATION_STEPS = 500


def train(
    dataset: str | Path | Samples,
    out: str | Path,
    model: str = "ispw",
    size: str = "tiny",
    *,
    settings: Mapping[str, object] | None = None,
    steps: int | None = None,
    seed: int = 0,
    init: str | Path | None = None,
    validation: Samples | None = None,
    device: str | None = None,
    mixed: bool = True,
    compile: bool | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> Run:
    """Train a model into the folder `out`, or go on from its last checkpoint, and return the run.

    A dataset's folder is trained on its train split and scored on its val split. For any other choice of
    samples pass a `CropDataset` or `NightDataset`, and another as `validation`. With no validation
    samples, training ones are scored: the test split is never read.

    `model` is ispw, cbunet, liteispnet or package.module:Class, and `size` tiny or paper. `settings` change
    the network and the recipe (docs/models.md). `steps` stretches or shrinks all phases to that total.
    `init` is a run to take the first weights from. The other options change only the speed: `mixed`
    precision applies on a GPU alone, and `jobs` counts loader processes. Under torchrun every process
    makes the same call, and they share each batch. torch's random generator is seeded.
    """
    out, design = Path(out), design_of(model, size, settings)
    machine = choose_machine(device, mixed, compile, jobs)
    samples, validation = choose_samples(dataset, validation, design)
    design = fitted(design, samples)
    with process_group(machine) as (rank, processes), memory_explained(MEMORY_REMEDY), ExitStack() as held:
        torch.manual_seed(seed)
        network = design.build()
        plan = plan_steps(design, network, samples, steps, processes)
        description = {
            "model": model,
            "size": size,
            "seed": seed,
            "init": init and str(Path(init).resolve()),
            "dataset": str(samples.folder.root),
            "samples": samples.fingerprint(),
            "plan": plan,
            "settings": design.settings,
        }
        history = History()
        if init and not (out / WEIGHTS).exists():
            read_description(Path(init))
            history.trained = load_weights(Path(init), network).trained
        if rank == 0:
            held.enter_context(writing_run(out, description))
        _meet(processes)
        if (out / WEIGHTS).exists():
            history = load_weights(out, network)
        if not history.finished:
            history.scored_on = "validation" if validation else "training"
            if not isinstance(dataset, Samples):
                # In the run's folder, so that all processes share it and a kill leaves nothing elsewhere.
                samples.cache = PictureCache(out / "cache")
                if validation:
                    validation = copy(validation)
                    validation.cache = samples.cache
            machine.place(network)
            run = Run(out, design, network, history, machine)
            _Training(run, description, samples, validation, rank, processes).go(progress and rank == 0)
        _meet(processes)
        if rank == 0:
            shutil.rmtree(out / "cache", ignore_errors=True)
    return load_run(out, device)


def _meet(processes: int) -> None:
    if processes > 1:
        dist.barrier()


@dataclass
class _Training:
    run: Run
    description: dict[str, Any]
    samples: Samples
    validation: Samples | None
    rank: int
    processes: int

    def __post_init__(self) -> None:
        self.total: int = sum(self.description["plan"].values())
        self.point_every = _CHECK_STEPS * math.ceil(self.total / _CURVE_POINTS / _CHECK_STEPS)
        between_scores = max(self.total / _VALIDATIONS, _LEAST_VALIDATION_STEPS)
        self.score_every = self.point_every * math.ceil(between_scores / self.point_every)
        self.saved_at = time.monotonic()
        self.sums: dict[str, Tensor] = {}
        self.summed = 0

    def go(self, progress: bool) -> None:
        with (
            progress_bar(
                "Training", progress, total=self.total, initial=self.run.history.step, unit="step"
            ) as self.bar,
            torch.backends.cudnn.flags(enabled=True, benchmark=True),
        ):
            first = 0
            for phase, steps in self.description["plan"].items():
                if self.run.history.step < first + steps:
                    self._phase(phase, first, steps)
                first += steps

    def _phase(self, phase: str, first: int, steps: int) -> None:
        run, start = self.run, self.run.history.step - first
        self.bar.set_description(f"Training, {phase} phase", refresh=False)
        if phase not in run.history.trained:
            run.history.trained.append(phase)
        # torchrun follows one backward pass.
        machine = replace(run.machine, lanes=1) if self.processes > 1 else run.machine
        batches = Batches(
            self.samples, run.design, phase, self.description["seed"], self.rank, self.processes
        )
        with (
            closing(
                Stepper(run.model.train(), phase, machine, run.design.recipe.beta2, self.processes)
            ) as stepper,
            closing(batches.load(range(start, steps), machine)) as loaded,
            waiting("Reading the first pictures", not self.bar.disable) as reading,
        ):
            if start:
                stepper.restore(read_tensors(run.path, "optimiser")[0])
            for step, batch in enumerate(loaded, start):
                if step == start:
                    reading.close()
                    stepper.check_memory(batch)
                self._step(stepper, batch, run.design.recipe.rate_at(phase, step, steps))
                last, done = step + 1 == steps, run.history.step
                if last or done % _CHECK_STEPS == 0:
                    self._check(phase, record=last or done % self.point_every == 0)
                    if self.rank == 0:
                        self._keep(phase, stepper, score=last or done % self.score_every == 0)

    def _step(self, stepper: Stepper, batch: Batch, rate: float) -> None:
        history = self.run.history
        if isinstance(self.run.model, UserModel):  # its dropout must draw the same after a resume
            seeds = np.random.SeedSequence([self.description["seed"], history.step, self.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        for name, term in stepper.step(batch, rate).items():
            self.sums[name] = self.sums.get(name, 0) + term
        self.summed += 1
        history.step += 1
        self.bar.update()

    def _check(self, phase: str, record: bool) -> None:
        """Look at the mean losses since the last point of the curves, and perhaps make them the next."""
        history, sums = self.run.history, torch.stack(list(self.sums.values()))
        if self.processes > 1:
            dist.all_reduce(sums)
        means = dict(zip(self.sums, (sums / self.summed / self.processes).tolist(), strict=True))
        if broken := [name for name, value in means.items() if not math.isfinite(value)]:
            raise self._diverged(f"The {broken[0]} loss")
        scores = {
            name: value for entry in history.scores[-1:] for name, value in entry.items() if name == "psnr"
        }
        self.bar.set_postfix({"loss": sum(means.values())} | scores, refresh=False)
        if record:
            history.losses.append({"step": history.step, "phase": phase} | means)
            self.sums, self.summed = {}, 0

    def _keep(self, phase: str, stepper: Stepper, score: bool) -> None:
        """Score the model and write its page if asked, and write a checkpoint if one is due."""
        run, history = self.run, self.run.history
        if not score and time.monotonic() - self.saved_at < CHECKPOINT_S:
            return
        if not torch.stack([weight.isfinite().all() for weight in run.model.parameters()]).all():
            raise self._diverged("A weight")
        history.finished = history.step == self.total
        if score:
            run.model.eval()
            with torch.compiler.set_stance("force_eager"):  # other sizes would each be compiled anew
                scores, examples = evaluate(run, self.validation or self.samples, not self.bar.disable)
            run.model.train()
            history.scores.append({"step": history.step, "phase": phase} | scores)
            write_report(run, self.description, examples)
        save_weights(run.path, run.model, history, {} if history.finished else stepper.state())
        self.saved_at = time.monotonic()

    def _diverged(self, what: str) -> IspwError:
        run = self.run
        saved = f" The last sound weights are kept: --init {run.path} with a new -o starts from them."
        return IspwError(
            f"{what} became NaN or infinite by step {run.history.step}. Try a lower rate, such as "
            f"--set rate={run.design.recipe.rate / 10:g}{', or --no-mixed' if run.machine.half else ''}; "
            f"`ispw-tools validate` checks the data.{saved if (run.path / WEIGHTS).exists() else ''}"
        )
