"""Runs the examples of README.md, docs/ and each --help as they are written.

Each block starts in an empty folder and is given those of `INPUTS` that it names. So a new example needs no
change here if it uses these names. One that cannot run in a test goes in `NOT_RUN`, with the reason.
"""

import _thread
import ast
import json
import re
import shlex
import shutil
import webbrowser
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from itertools import pairwise, product
from pathlib import Path

import cv2
import httpx
import loky
import numpy as np
import pytest
import torch
from distributed import LocalCluster
from PIL import Image

import ispw_tools
from ispw_tools.cli import main
from ispw_tools.dataset.pictures import write_png
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from tests.commands import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

NOT_RUN = {
    r"start\.py|pip install": "installs packages",
    r"ispw-tools demo": "test_product.py runs the demo, which is slow",
    r"^pytest |benchmarks/\w+\.py": "times things, for minutes or on a GPU",
    r"^dask ": "needs other machines; a cluster inside this process stands in",
    r"SLURMCluster|^sbatch ": "needs SLURM",
    r"torch\.onnx\.export": "needs onnxscript, and the reader's own network",
    r"my_package\.": "needs a package of the reader's; models.md has a network that is run",
    r"-m ispw_tools\.training\.denoiser": "trains for half an hour, on photographs that are not shipped",
}
"""Patterns of a Python block, or of one line of a shell block."""

ADDED = {
    "train": "--size tiny --steps 3",
    "validate": "--training short",
    "annotate": "--host 127.0.0.1 --port 0 --open",
    "review": "--host 127.0.0.1 --port 0 --open",
}
"""These outrank a command's own options, to keep it short and on this machine."""
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def write_card(card):
    write_rig_shoot(card, sample_photos(), captures=6, scale=0.16)
    write_night_shoot(card, captures=4, size=(300, 200)).raw_dir.rename(card / "night")


def write_pictures(folder, pattern, shape, peak, **fields):
    for values in product(*fields.values()):
        picture = np.random.default_rng(0).integers(peak // 4, peak, shape)
        path = folder / pattern.format(**dict(zip(fields, values, strict=True)))
        write_png(path, picture.astype(np.uint8 if peak == 255 else np.uint16))


def write_pairs(folder, raw, target, **fields):
    write_pictures(folder, raw, (64, 64), 1020, **fields)
    write_pictures(folder, target, (64, 64, 3), 255, **fields)


def write_zurich(folder):
    write_pairs(folder, "{s}/huawei_raw/{n}.png", "{s}/canon/{n}.png", s=["train", "test"], n="012")


def write_mine(folder):
    write_pairs(folder, "raw/{c}_{n}.png", "srgb/{c}_{n}.png", c="abc", n="01")
    (folder / "test.txt").write_bytes(b"raw/c_0.png\nraw/c_1.png\n")


def write_nr2r(folder):
    for split in ("train", "test"):
        write_pairs(folder / split, "raw/{n}.png", "srgb/{n}.png", n=[split + "0", split + "1"])
        (folder / split / "lights.csv").write_text(f"image,r,g,b\n{split}0,1,2,1\n{split}1,2,3,1\n", "utf-8")


def write_exports(folder):
    """As an editor would, from what `to-lightroom` gave it."""
    folder.mkdir()
    for path in Path("to-edit").glob("*.png"):
        with Image.open(path) as picture:
            picture.convert("RGB").save(folder / f"{path.stem}.jpg", quality=95)


INPUTS = {
    "card": [write_card],
    "mosaic.png": [lambda path: write_pictures(path.parent, path.name, (64, 64), 1020)],
    "test.txt": [lambda path: path.write_bytes(b"IMG_0001.dng\n")],
    "val.txt": [lambda path: path.write_bytes(b"IMG_0002.dng\n")],
    "ds": ["build-crops card/phone card/dslr -o ds"],
    "run": ["train ds --model ispw -o run"],
    "lite-run": ["train ds --model liteispnet -o lite-run"],
    "public": ["export ds --format hf -o public"],
    "marks.csv": ["inspect card/night", lambda path: shutil.copy("card/marks.csv", path)],
    "night": ["night ingest card/night -o night", "night import-marks night marks.csv", "night render night"],
    "night-run": ["train night --model cbunet -o night-run"],
    "exports": ["night to-lightroom night to-edit", write_exports],
    "Zurich-RAW-to-DSLR-Dataset": [write_zurich],
    "disk/Zurich-RAW-to-DSLR-Dataset": [write_zurich],
    "zrr": ["import zrr Zurich-RAW-to-DSLR-Dataset -o zrr"],
    "results": [lambda folder: write_pictures(folder, "{n}.png", (64, 64, 3), 255, n="012")],
    "mine": [write_mine],
    "NR2R": [write_nr2r],
    "cube": [
        "import nr2r NR2R -o cube --black 0 --white 1023 --cfa RGGB --raw {split}/raw "
        "--illuminants {split}/lights.csv"
    ],
    "cube-run": ["train cube --model cbunet -o cube-run"],
}
"""The manual's names, and the steps that make each: commands, or functions of its path."""


class Reader:
    """Follows examples in the current folder. Inputs are made once, in `stock`, and copied from there."""

    def __init__(self, stock):
        self.stock = stock

    def provide(self, paths, outputs=()):
        for name, steps in INPUTS.items():
            if name in outputs or not any(Path(path).is_relative_to(name) for path in paths):
                continue
            made = self.stock / name
            if not made.exists():
                with chdir(self.stock):
                    for step in steps:
                        step(made) if callable(step) else self.command(step.split())
            if not Path(name).exists():
                (shutil.copytree if made.is_dir() else shutil.copy)(made, name)

    def command(self, words):
        outputs = [value for option, value in pairwise(words) if option in ("-o", "--out")]
        self.provide([word.rpartition("=")[2] for word in words[1:]], outputs)
        words = [*words, *ADDED.get(words[0], "").split()]
        with ExitStack() as stack:
            if any(word.startswith("--scheduler") for word in words):
                cluster = LocalCluster(n_workers=1, processes=False, protocol="tcp://", **LOOPBACK)
                words += ["--scheduler", stack.enter_context(cluster).scheduler_address]
            with pytest.raises(SystemExit) as stopped:
                main(words)
        assert not stopped.value.code, shlex.join(words)

    def shell(self, lines, monkeypatch):
        for line in lines:
            # One process stands for torchrun's; tests/training runs several.
            words = shlex.split(re.sub(r"^torchrun .*-m ispw_tools", "ispw-tools", line), comments=True)
            if words[0] == "PYTHONPATH=.":
                monkeypatch.syspath_prepend(Path.cwd())
                del words[0]
            assert words[0] == "ispw-tools", f"Mark the block as text, or add this to NOT_RUN: {line}"
            self.command(words[1:])

    def python(self, code):
        assert "://" not in code, "A test reaches no other machine. Add this block to NOT_RUN."
        nodes = ast.walk(ast.parse(code))
        paths = [node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is str]
        self.provide(paths, outputs=["run"] if "train(" in code else [])
        exec(code, {"__name__": "__main__", "my_model": lambda planes, *_: planes})


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def shell_lines(code):
    """Where a block shows a prompt, its other lines are output."""
    lines = [" ".join(line.split()) for line in code.replace("\\\n", " ").splitlines()]
    typed = [line[2:] for line in lines if line.startswith("$ ")] or lines
    return tuple(line for line in typed if line and line[0] != "#" and can_run(line))


def can_run(code):
    return not any(re.search(pattern, code) for pattern in NOT_RUN)


def examples():
    """Each distinct example, with the modules that its page tells the reader to save."""
    found, typed = [], set()
    for page in PAGES:
        modules = {}
        for number, (language, code) in enumerate(blocks(page), 1):
            if module := re.match(r"# (\w+\.py)\n", code):
                modules[module[1]] = code
            if language == "python":
                example = can_run(code) and code
            elif example := language not in ("json", "csv", "text") and shell_lines(code):
                typed.update(example)
            if example:
                found.append(pytest.param(example, modules, id=f"{page.name}-{number}"))
    for words, command in commands():
        text = re.split(r"Examples?:", command.help)[1]
        for number, line in enumerate(shell_lines(text), 1):
            if line not in typed:
                found.append(pytest.param((line,), {}, id=f"{'-'.join(words)}--help-{number}"))
    return found


class OneThread(ThreadPoolExecutor):
    """Stands for the pool of processes, whose start would take most of these tests' time."""

    def __init__(self, *_, **__):
        super().__init__(1)

    def shutdown(self, **_):
        super().shutdown()


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    threads = cv2.getNumThreads(), torch.get_num_threads()
    yield Reader(tmp_path_factory.mktemp("stock"))
    cv2.setNumThreads(threads[0])  # workers set these, and here they are threads of the tests' process
    torch.set_num_threads(threads[1])


@pytest.mark.parametrize(("example", "modules"), examples())
def test_example(example, modules, reader, tmp_path, monkeypatch):
    visits, train = [], ispw_tools.train

    def browse(address):
        try:
            visits.append(httpx.get(address, timeout=60, trust_env=False))
        finally:
            _thread.interrupt_main()

    folder = tmp_path / "Zürich 夜"
    folder.mkdir()
    for name, code in modules.items():
        (folder / name).write_text(code, "utf-8")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(loky, "ProcessPoolExecutor", OneThread)
    monkeypatch.setattr(webbrowser, "open", browse)
    monkeypatch.setattr(
        ispw_tools, "train", lambda *given, **options: train(*given, **options | {"steps": 3})
    )

    reader.python(example) if isinstance(example, str) else reader.shell(example, monkeypatch)

    served = [line for line in example if re.match("ispw-tools (annotate|review)", line)]
    assert [(visit.status_code, "<title>" in visit.text) for visit in visits] == [(200, True)] * len(served)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_scripts_exist_and_json_parses(page):
    text = page.read_text("utf-8")
    paths = [page.parent / link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    paths += [ROOT / script for script in re.findall(r"\bbenchmarks/\w+\.py", text)]
    assert [path for path in paths if not path.exists()] == []
    assert all(json.loads(code) for language, code in blocks(page) if language == "json")
