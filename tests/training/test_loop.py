import json
import math
import subprocess
import sys
from dataclasses import replace
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from filelock import FileLock

from ispw_tools.cli import main
from ispw_tools.errors import IspwError, UsageError
from ispw_tools.isp.colour import gray_world
from ispw_tools.metrics import angular_error, psnr
from ispw_tools.training import loop, steps
from ispw_tools.training.batches import Batches
from ispw_tools.training.checkpoints import read_tensors
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.flow import flow_between
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.loop import train
from ispw_tools.training.recipes import Recipe, design_of
from ispw_tools.training.runs import load_run, open_samples
from tests.training.made import Small, crop_dataset, night_dataset

SMALL = "tests.training.made:Small"
QUICK = {"batch": 2, "joint_batch": 2, "window": 32}


def weights(run):
    return torch.cat([value.flatten() for value in read_tensors(Path(run), "model")[0].values()])


def mean_psnr(run, samples):
    return np.mean([psnr(run.predict(one), one["target"].permute(1, 2, 0).numpy()) for one in samples])


@pytest.mark.parametrize(
    ("model", "floor_db"), [("ispw", 30), ("liteispnet", 24), (SMALL, 24), ("cbunet", 24)]
)
def test_each_model_overfits_a_few_samples(crops, night, tmp_path, model, floor_db):
    dataset = night if model == "cbunet" else crops
    settings = QUICK | ({"overview": 32} if model == "cbunet" else {"align": "none"})
    run = train(dataset, tmp_path / "run", model, settings=settings, steps=150, progress=False)
    samples = run.samples(dataset, "train")
    untrained = replace(run, model=run.design.build().to(run.machine.device))
    assert mean_psnr(run, samples) > max(floor_db, mean_psnr(untrained, samples) + 5)


ISPW_ABLATIONS = [
    *(
        {"mapping": kind, "preprocess": False}
        for kind in ("none", "blur", "linear", "constant", "independent")
    ),
    *({"align": align} for align in ("none", "prediction", "target")),
    *({name: False} for name in ("preprocess", "mask", "reconstruct", "global_context", "map_at_inference")),
    *({name: False} for name in ("processed_raw", "coordinates", "shortcuts")),
    {"flips": "planes"},
]
CBUNET_ABLATIONS = [
    {name: False}
    for name in (
        *("attention", "two_stage", "histogram_branch", "global_branch"),
        *("angular_loss", "histogram_loss", "shortcuts"),
    )
]


@pytest.fixture(scope="module")
def unchanged():
    """Each model's outcome with no ablation, found once."""
    return {}


@pytest.mark.parametrize(
    ("model", "change"),
    [("ispw", one) for one in ISPW_ABLATIONS] + [("cbunet", one) for one in CBUNET_ABLATIONS],
    ids=str,
)
def test_every_ablation_changes_the_result_and_all_its_learners_get_gradients(
    crops, night, unchanged, model, change
):
    def outcome(settings):
        design = design_of(model, settings={"batch": 1, "joint_batch": 1} | settings)
        samples = open_samples(design, night if model == "cbunet" else crops, "train", cache=False)
        torch.manual_seed(0)
        network, values = design.build(), []
        for phase in filter(network.learners, design.recipe.phases):
            batch = Batches(samples, design, phase, seed=1)[0]
            if "consistent" in batch:
                batch["consistent"][..., :8] = 0
            network.zero_grad()
            loss = sum(network.losses(batch, phase, flow_between).values())
            loss.backward()
            assert all(w.grad.isfinite().all() for part in network.learners(phase) for w in part.parameters())
            values.append(loss.item())
        return values, network(batch).sum().item(), sum(w.numel() for w in network.parameters())

    if model not in unchanged:
        unchanged[model] = outcome({})
    assert outcome(change) != unchanged[model]


def test_cbunet_learns_illuminants_better_than_gray_world_and_starts_another_run(night, tmp_path):
    lights = night_dataset(tmp_path / "lights", ["train"] * 60 + ["test"] * 20, targets=False)
    settings = {"overview": 16, "window": 16}
    first = train(lights, tmp_path / "first", "cbunet", settings=settings, steps=250, progress=False)
    errors = [
        angular_error(
            [first.illuminant(one["raw"]), gray_world(one["raw"].permute(1, 2, 0))], one["illuminant"]
        )
        for one in NightDataset(lights, "test")
    ]
    learned, gray = np.mean(errors, 0)
    assert learned < 0.8 * gray
    with pytest.raises(UsageError, match="illuminants alone"):
        first.predict(NightDataset(night)[0])

    settings |= {"phases.illuminant": 0, "phases.joint": 0}
    second = train(night, tmp_path / "second", "cbunet", settings=settings, steps=3, init=first.path)
    torch.testing.assert_close(
        second.model.colour.state_dict(), first.model.colour.state_dict(), atol=0, rtol=0
    )
    assert second.model.brightness.unet.output.weight.any()
    assert second.history.trained == ["illuminant", "brightness"]


def test_a_killed_run_resumes_to_the_very_same_weights(crops, tmp_path, monkeypatch, two_threads):
    options = {
        "settings": QUICK | {"phases.colour": 3, "phases.isp": 12, "phases.joint": 2},
        "progress": False,
    }
    train(crops, tmp_path / "whole", **options)
    real_step, taken = steps.Stepper.step, []

    def dying_step(*arguments):
        taken.append(1)
        if len(taken) == 14:
            raise KeyboardInterrupt
        return real_step(*arguments)

    monkeypatch.setattr(loop, "CHECKPOINT_S", 0)
    monkeypatch.setattr(steps.Stepper, "step", dying_step)
    with pytest.raises(KeyboardInterrupt):
        train(crops, tmp_path / "killed", **options)
    assert (load_run(tmp_path / "killed").history.step, torch.get_num_threads()) == (10, 2)
    for _ in range(2):
        resumed = train(crops, tmp_path / "killed", **options)
        assert len(taken) == 14 + 7
    assert torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "whole"))
    assert resumed.history == load_run(tmp_path / "whole").history
    assert {file.name for file in resumed.path.glob("[!.]*")} == {
        "run.json",
        "weights.safetensors",
        "report.html",
    }


@pytest.mark.parametrize(("model", "phase"), [("ispw", "joint"), ("liteispnet", "isp"), ("cbunet", "joint")])
def test_a_batch_has_the_same_loss_however_it_is_shared_out(crops, night, model, phase):
    design = design_of(model, settings=QUICK)
    samples = open_samples(design, night if model == "cbunet" else crops, "train", cache=False)
    network, batch = design.build(), Batches(samples, design, phase, seed=0)[0]
    if "mask" in batch:
        batch["mask"][0, :, 8:] = 0
    with torch.no_grad():
        whole, first, second = (
            network.losses({name: value[part] for name, value in batch.items()}, phase, flow_between)
            for part in (np.s_[:], np.s_[:1], np.s_[1:])
        )
    torch.testing.assert_close(whole, {name: (first[name] + second[name]) / 2 for name in whole})


def test_two_processes_under_torchrun_learn_what_one_does(crops, tmp_path):
    settings = QUICK | {"align": "none", "phases.colour": 4, "phases.isp": 4, "phases.joint": 2}
    train(crops, tmp_path / "one", settings=settings, progress=False)
    train(crops, tmp_path / "other", settings=settings | {"batch": 1}, progress=False)
    command = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command += ["-m", "ispw_tools", "train", crops, "-o", tmp_path / "two", "--device=cpu"]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Trained ispw") == 1
    one, two, other = (weights(tmp_path / name) for name in ("one", "two", "other"))
    assert (two - one).abs().mean() < 0.02 * (other - one).abs().mean()


def test_the_command_trains_and_reports_without_the_libraries_that_gpu_machines_lack(tmp_path):
    dataset = crop_dataset(tmp_path / "ds", ["train", "test"], side=40)
    absent = dict.fromkeys(["rawpy", "exifread", "simplejpeg", "loky", "fastapi", "tifffile"])
    script = f"import sys; sys.modules.update({absent}); import ispw_tools.training.loop; "
    script += "assert 'pydantic' not in sys.modules; from ispw_tools.cli import main; main()"
    arguments = ["train", dataset, "-o", tmp_path / "run&co", "--steps=2", "--model=liteispnet"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "On training samples" in done.stderr and "PWC-Net" in done.stderr
    page = (tmp_path / "run&co/report.html").read_text("utf-8")
    assert "run&amp;co" in page and "no validation samples" in page
    assert (page.count("<img"), page.count("<svg")) == (3, 2)
    assert load_run(tmp_path / "run&co").design.recipe.window == 38


def test_the_schedule_halves_as_published_and_epochs_become_steps(crops, tmp_path):
    rates = [Recipe({}).rate_at("isp", step, 100) / 2e-4 for step in (0, 49, 50, 75, 90, 95)]
    assert rates == [1, 1, 0.5, 0.25, 0.125, 0.0625]
    run = train(crops, tmp_path, SMALL, "paper", settings={"phases.isp": 10, "window": 16}, progress=False)
    assert run.history.step == math.ceil(10 * 4 / 16)


def test_settings_are_read_from_text_and_from_their_own_record():
    texts = {
        "mask": "False",
        "halvings": "0.5, 0.8",
        "joint_rate": "1e-3",
        "phases.joint": "7",
        "align": "target",
    }
    design = design_of("ispw", "paper", texts)
    assert [design.settings[name] for name in texts] == [False, [0.5, 0.8], 0.001, 7, "target"]
    assert design_of("ispw", "paper", json.loads(json.dumps(design.settings))) == design
    assert design_of("cbunet", settings={"halvings": ""}).recipe.halvings == ()


class Diverging(Small):
    def forward(self, raw):
        return super().forward(raw) / 0


class Greedy(Small):
    def forward(self, raw):
        return torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("network", "message"), [(Diverging, "NaN.*rate=0.0003"), (Greedy, "Memory ran out.*batch")]
)
def test_a_nan_loss_and_a_failed_allocation_are_explained_and_save_nothing(
    crops, tmp_path, monkeypatch, network, message
):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(Net=network))
    with pytest.raises(IspwError, match=message):
        train(crops, tmp_path, "mine:Net", settings=QUICK, steps=20, progress=False)
    assert not (tmp_path / "weights.safetensors").exists()
    assert train(crops, tmp_path, SMALL, steps=1, progress=False).history.finished


def test_a_compiler_that_fails_is_explained(crops, tmp_path, monkeypatch):
    def broken_compiler(graph, inputs):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(Small, "compile", partialmethod(Small.compile, backend=broken_compiler))
    with pytest.raises(IspwError, match="--no-compile"):
        train(crops, tmp_path, SMALL, steps=1, compile=True, progress=False)


def test_a_batch_that_would_exhaust_main_memory_is_refused_first(crops, tmp_path, monkeypatch):
    monkeypatch.setattr(steps.psutil, "virtual_memory", lambda: SimpleNamespace(available=5e6))
    with pytest.raises(IspwError, match=r"A step needs .* GB"):
        train(crops, tmp_path, SMALL, settings={"batch": 64}, steps=1, device="cpu", progress=False)
    assert train(
        crops, tmp_path, SMALL, settings=QUICK, steps=1, device="cpu", progress=False
    ).history.finished


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model=cbunet"], "is a crops dataset, and cbunet needs a night one. Add --model ispw"),
        (["--model=pynet"], "There is no model pynet"),
        (["--model=no.such:Net"], "PYTHONPATH"),
        (["--model=os:getcwd"], "not a subclass of torch.nn.Module"),
        (["--model=torch.nn:Conv2d"], "without arguments"),
        (["--size=huge"], "tiny or paper"),
        (["--set=bach=2"], "no setting bach. Try batch"),
        (["--set=batch"], "has no value"),
        (["--set=batch=0"], "batch=0: it must be a whole number, 1 or more"),
        (["--set=rate=nan"], "rate=nan"),
        (["--set=window=33"], "an even number"),
        (["--set=phases.isp=1.5"], "phases.isp=1.5: it must be a whole number"),
        (["--set=mask=maybe"], "true or false"),
        (["--set=halvings=half"], "such as 0.5,0.75"),
        (["--set=jitter=0.6"], "from 0 to 0.5"),
        (["--set=isp_width=0"], "isp_width"),
        (["--set=heads=3"], "heads"),
        (["--set=mapping=cubic"], "independent, affine"),
        (["--set=phases.colour=0", "--set=phases.isp=0"], "nothing to learn"),
        (["--device=cuda:99"], "no device cuda:99"),
        (["--init=nowhere"], "nowhere is not a run"),
    ],
)
def test_a_wrong_call_is_explained_and_writes_nothing(crops, tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit) as exit:
        main(["train", str(crops), "-o", str(tmp_path / "run"), *arguments])
    assert exit.value.code == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_no_folder_and_no_other_run_is_overwritten(crops, tmp_path):
    def again(dataset=crops, out=tmp_path / "run", **changes):
        return train(dataset, out, SMALL, steps=1, progress=False, **changes)

    before = weights(again().path)
    with pytest.raises(UsageError, match="seed 0, not 1"):
        again(seed=1)
    with pytest.raises(UsageError, match="1 steps, not 2"):
        train(crops, tmp_path / "run", SMALL, steps=2)
    with pytest.raises(UsageError, match="batch 8, not 4"):
        again(settings={"batch": 4})
    with pytest.raises(UsageError, match="other samples"):
        again(CropDataset(crops, None))
    with pytest.raises(UsageError, match="not empty"):
        again(out=crops)
    with pytest.raises(UsageError, match="another network"):
        train(crops, tmp_path / "new", init=tmp_path / "run")
    with FileLock(tmp_path / "run/.lock"), pytest.raises(IspwError, match="Another process"):
        again()
    assert torch.equal(weights(tmp_path / "run"), before)


def test_a_damaged_or_newer_run_is_named(crops, tmp_path):
    train(crops, tmp_path, SMALL, steps=1, progress=False)
    stored = tmp_path / "weights.safetensors"
    stored.write_bytes(stored.read_bytes()[:-10])
    with pytest.raises(IspwError, match=r"weights\.safetensors is damaged"):
        load_run(tmp_path)
    description = json.loads((tmp_path / "run.json").read_bytes())
    (tmp_path / "run.json").write_text(json.dumps(description | {"format_version": 2}))
    with pytest.raises(IspwError, match="Upgrade"):
        load_run(tmp_path)
