"""The product as a whole: the demo, the wheel, the public names, the layers and the manual."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer

import ispw_tools
from ispw_tools.cli import app
from ispw_tools.errors import UsageError

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(group=None, words=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def test_the_demo(tmp_path):
    demo = ispw_tools.run_demo(tmp_path / "demo", jobs=2, say=lambda _: None)
    assert demo.crops.captures == {"paired": 6}
    assert demo.error_px < 0.6
    assert demo.verdict.sound
    assert len(ispw_tools.NightDataset(demo.night, split="train")) == 3
    with pytest.raises(UsageError, match="something other than this demo"):
        ispw_tools.run_demo(tmp_path)


def test_a_wheel_built_from_the_sdist_holds_every_file(tmp_path):
    folders = {
        "ispw_tools": "ispw_tools",
        "manifests": "ispw_tools/manifests",
        "annotate": "ispw_tools/web/pages",
    }
    source, expected = tmp_path / "source", set()
    for folder, place in folders.items():
        copy = shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
        expected |= {
            f"{place}/{path.relative_to(copy).as_posix()}" for path in copy.rglob("*") if path.is_file()
        }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


@pytest.mark.parametrize("name", ispw_tools.__all__)
def test_public_names_are_documented(name):
    assert getattr(ispw_tools, name).__doc__
    assert f"`{name}" in (ROOT / "docs" / "python.md").read_text("utf-8")


def test_help_imports_nothing_heavy_and_gives_examples():
    script = "import sys, ispw_tools.cli; print({'numpy', 'torch', 'cv2', 'pyarrow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
    assert [
        words for words, command in commands() if "Example" not in f"{command.help}{command.epilog}"
    ] == []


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    text, known = page.read_text("utf-8"), dict(commands())
    for line in re.findall(r"^ *ispw-tools (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(line, comments=True)
        depth = 2 if words[0] == "night" else 1
        known[tuple(words[:depth])].make_context("ispw-tools", words[depth:])
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
