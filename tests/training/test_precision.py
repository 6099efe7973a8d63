"""Mixed precision and lanes against plain float32. `pytest tests/training -k cuda` runs the GPU's part."""

from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from ispw_tools.metrics import psnr
from ispw_tools.training.batches import Batches
from ispw_tools.training.loop import train
from ispw_tools.training.machine import Machine, choose_machine
from ispw_tools.training.recipes import design_of
from ispw_tools.training.runs import load_run, open_samples
from ispw_tools.training.steps import Stepper

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
MODELS = ["ispw", "liteispnet", "cbunet"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("device", "half"),
    [
        ("cpu", torch.bfloat16),
        pytest.param("cuda", torch.bfloat16, marks=needs_gpu),
        pytest.param("cuda", torch.float16, marks=needs_gpu),
    ],
)
def test_mixed_precision_gives_the_losses_of_float32(crops, night, model, device, half):
    settings = {"batch": 1, "joint_batch": 1, "window": 32, "overview": 16}
    design = design_of(model, settings=settings | ({} if model == "cbunet" else {"align": "prediction"}))
    samples = open_samples(design, night if model == "cbunet" else crops, "train")
    fast = replace(choose_machine(device), half=half)
    for phase in design.recipe.phases:
        losses = []
        for machine in (Machine(fast.device, channels_last=False), fast):
            torch.manual_seed(0)
            network = design.build()
            machine.place(network)
            terms = Stepper(network, phase, machine, 0.99).step(Batches(samples, design, phase, 0)[0], 1e-3)
            losses.append({name: term.item() for name, term in terms.items()})
            assert all(weight.isfinite().all() for weight in network.parameters())
        assert losses[1] == pytest.approx(losses[0], rel=0.05, abs=2e-3)


@pytest.mark.parametrize("batch", [1, 3])
def test_two_lanes_find_the_gradients_of_one(crops, batch):
    design, found = design_of("ispw", settings={"joint_batch": batch, "window": 32, "align": "none"}), []
    batches = Batches(open_samples(design, crops, "train"), design, "joint", 0)
    for machine in (Machine(torch.device("cpu"), lanes=lanes) for lanes in (1, 2)):
        torch.manual_seed(0)
        network = design.build()
        machine.place(network)
        with closing(Stepper(network, "joint", machine, 0.99)) as stepper:
            losses = [stepper.step(one, 0) for one in batches.load(range(4, 6), machine)]
        found.append(
            (losses, {name: one for name, one in stepper.state().items() if name.endswith("exp_avg")})
        )
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_step_leaves_no_tensor_on_the_cpu_and_reads_no_value_back(crops, night, model, monkeypatch):
    """On the meta device either is an error. On a GPU the first is one too, and the second a wait."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it knows no meta device
    design = design_of(model, settings={"joint_batch": 1, "batch": 1, "window": 32, "overview": 16})
    phase, machine, network = list(design.recipe.phases)[-1], Machine(torch.device("meta")), design.build()
    batch = Batches(open_samples(design, night if model == "cbunet" else crops, "train"), design, phase, 0)[0]
    machine.place(network)
    sum(network.losses(machine.moved(batch), phase, None).values()).backward()
    assert all(weight.grad.is_meta for weight in network.parameters())


@needs_gpu
@pytest.mark.parametrize("model", MODELS)
def test_a_run_on_cuda_learns_and_predicts_the_same_on_a_cpu(crops, night, tmp_path, model):
    dataset = night if model == "cbunet" else crops
    run = train(dataset, tmp_path, model, settings={"window": 32}, steps=300, jobs=2, progress=False)
    sample = run.samples(dataset, "train")[0]
    assert run.machine.device.type == "cuda"
    assert psnr(run.predict(sample), sample["target"].permute(1, 2, 0).numpy()) > 24
    assert psnr(run.predict(sample), load_run(tmp_path, "cpu").predict(sample)) > 38


@needs_gpu
@pytest.mark.parametrize("model", MODELS)
def test_the_papers_size_takes_finite_steps_on_cuda(crops, night, tmp_path, model):
    run = train(night if model == "cbunet" else crops, tmp_path, model, "paper", steps=30, progress=False)
    assert np.isfinite(run.history.scores[-1]["psnr"])
