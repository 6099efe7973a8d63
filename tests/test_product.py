"""The product as a whole: the demo, the wheel, its dependencies, the command line and the layers."""

import ast
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from collections import defaultdict
from importlib.metadata import packages_distributions
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.testing import CliRunner

import ispw_tools
from ispw_tools.cli import STAGES, app
from ispw_tools.errors import SourceError, UsageError
from tests.commands import commands

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
SHIPPED = {
    "ispw_tools": "ispw_tools",
    "manifests": "ispw_tools/manifests",
    "annotate": "ispw_tools/web/pages",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return ispw_tools.run_demo(tmp_path_factory.mktemp("café") / "demo", jobs=2, progress=False)


def test_the_demo(demo):
    assert demo.crops.captures == {"paired": 6}
    assert demo.error_px < 0.6
    assert demo.verdict.sound
    assert len(ispw_tools.NightDataset(demo.night, split="train")) == 3
    with pytest.raises(UsageError, match="holds other files"):
        ispw_tools.run_demo(demo.night)


def test_a_damaged_photograph_stops_the_demo_before_it_writes(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"no picture")
    with pytest.raises(SourceError, match=r"a\.jpg"):
        ispw_tools.run_demo(tmp_path / "demo", photos=tmp_path)
    assert not (tmp_path / "demo").exists()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel that was built from the sdist, unpacked as pip would."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    return site


def test_the_wheel_holds_every_file(installed):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("[!.]*.*") if path.suffix != ".pyc"}

    expected = {place / file for folder, place in SHIPPED.items() for file in files(ROOT / folder)}
    assert {file for file in files(installed) if ".dist-info" not in file.parts[0]} == expected


@pytest.mark.parametrize("command", ["annotate", "review"])
def test_the_wheel_serves_its_own_pages(installed, demo, command):
    with (installed / SHIPPED["annotate"] / f"{command}.html").open("ab") as page:
        page.write(b"From the wheel")
    dataset = demo.night if command == "annotate" else demo.crops.path
    words = [sys.executable, "-m", "ispw_tools", command, dataset, "--no-open", "--port", "0"]
    with subprocess.Popen(words, cwd=installed, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            address = next(
                word for line in server.stderr for word in line.split() if word.startswith("http:")
            )
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                html = client.get("/").text
                parts = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', html)
                assert html.endswith("From the wheel")
                assert {client.get(part).status_code for part in parts} == {200}
        finally:
            server.kill()


def test_every_import_is_declared_and_every_dependency_used_and_pinned():
    modules = {"skimage"}  # the demo reads its photographs, and imports nothing of it
    for path in (ROOT / "ispw_tools").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [one.name for one in node.names]
                )
                modules |= {name.partition(".")[0] for name in names}
    homes, extras = packages_distributions(), PROJECT["optional-dependencies"]
    used = {canonicalize_name(homes[name][0]) for name in modules - sys.stdlib_module_names - {"ispw_tools"}}
    declared = [Requirement(line) for line in PROJECT["dependencies"] + extras["cluster"] + extras["heic"]]
    assert used == {requirement.name for requirement in declared}
    pins = dict(re.findall(r"(.+)==(.+)", (ROOT / "constraints.txt").read_text("utf-8")))
    assert [
        one for one in [*declared, *map(Requirement, extras["dev"])] if pins[one.name] not in one.specifier
    ] == []


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one group of processes")
def test_start_lets_a_command_finish_after_ctrl_c():
    slow_to_stop = (
        "import time\ntry: print(flush=True), time.sleep(60)\nexcept BaseException: time.sleep(1), exit(7)"
    )
    words = [sys.executable, "-c", f"import start, sys; start.run(sys.executable, '-c', {slow_to_stop!r})"]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, start_new_session=True) as started:
        started.stdout.readline()
        os.killpg(started.pid, signal.SIGINT)
    assert started.returncode == 7


@pytest.mark.parametrize("name", ispw_tools.__all__)
def test_public_names_are_documented(name):
    assert getattr(ispw_tools, name).__doc__
    assert f"`{name}" in (ROOT / "docs" / "python.md").read_text("utf-8")


def test_help_imports_nothing_heavy():
    script = "import sys, ispw_tools.cli; print({'numpy', 'torch', 'cv2', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"


def test_help_lists_every_command_and_version_gives_the_version():
    listed = re.findall(r"^  ([a-z-]+)  ", CliRunner().invoke(app, "--help").output, re.MULTILINE)
    assert listed[1:] == [name for names in STAGES.values() for name in names]  # after --version
    assert set(listed[1:]) == {words[0] for words, _ in commands()}
    assert CliRunner().invoke(app, "--version").output == f"ispw-tools {PROJECT['version']}\n"


def test_every_command_has_an_example_that_can_be_copied_from_a_narrow_terminal():
    for words, command in commands():
        shown = CliRunner().invoke(app, [*words, "--help"], terminal_width=60).output
        example = re.search(r"Examples?:\n +(ispw-tools .*)", command.help)
        assert example and example[1] in shown, words


def test_an_option_looks_the_same_in_every_command():
    looks = defaultdict(set)
    for words, _ in commands():
        shown = CliRunner().invoke(app, [*words, "--help"]).output
        for names, value in re.findall(r"^  (-[\w-]+(?:, -\S+)?) ([^\s/]\S*)", shown, re.MULTILINE):
            if "|" not in value:  # choices
                looks[names].add(value)
    assert looks.pop("-o, --out") == {"DS", "RUN", "DIR"} and "--out" not in looks
    assert {name: values for name, values in looks.items() if len(values) > 1 or "<" in min(values)} == {}


def test_output_is_utf8_whatever_the_systems_encoding(tmp_path):
    words = [sys.executable, "-m", "ispw_tools", "inspect", tmp_path / "夜景.dng"]
    done = subprocess.run(words, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert ("夜景.dng: cannot be used" in done.stdout.decode(), done.stderr) == (True, b"")


def test_imports_run_one_way():
    table = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    layers = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", table, re.MULTILINE)
    upward = []
    for path in (ROOT / "ispw_tools").rglob("[a-z]*.py"):
        own = layers.index(path.relative_to(ROOT / "ispw_tools").parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_bytes())):
            home = node.module.split(".") if isinstance(node, ast.ImportFrom) and node.module else [""]
            if home[0] == "ispw_tools" and layers.index((home[1:] or [node.names[0].name])[0]) < own:
                upward.append(f"{path.name} imports {node.module}")
    assert upward == []
