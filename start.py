"""Set up `.venv` with the pinned versions, if that is not done, and run something in it.

python3 start.py demo           any ispw-tools command
python3 start.py test [...]     the tests; further arguments go to pytest
python3 start.py lint           ruff on all code, and mypy on the source
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command: object, cwd: Path = ROOT) -> None:
    # Ctrl-C reaches the command too. Python would kill it a moment later, before it has saved its work.
    usual = signal.signal(signal.SIGINT, lambda *_: None)
    if status := subprocess.call([str(part) for part in command], cwd=cwd):
        sys.exit(status)
    signal.signal(signal.SIGINT, usual)


def install(extras: str) -> None:
    """Install again only when the pins, the project's requirements or its place have changed."""
    pins = ROOT / "constraints.txt"
    key = hashlib.sha256(pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    done = ENVIRONMENT / f"installed-{extras}-{key[:12]}"
    if not done.exists():
        print(f"Setting up {ENVIRONMENT}. This takes a few minutes, once.", file=sys.stderr)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        options = ["--quiet", "--disable-pip-version-check", "--constraint", pins]
        run(PYTHON, "-m", "pip", "install", *options, "--editable", f".[{extras}]")
        done.touch()


def install_browser() -> None:
    """The page tests drive Chromium: the system's, else Debian's if we may install it, else Playwright's."""
    if shutil.which("chromium"):
        return
    if Path("/etc/debian_version").exists() and os.geteuid() == 0:
        subprocess.call(["apt-get", "-qq", "update"])
        installing = ["apt-get", "-qq", "install", "--no-install-recommends", "chromium"]
        subprocess.call(
            installing, stdout=subprocess.DEVNULL, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        )
    if not shutil.which("chromium"):
        run(PYTHON, "-m", "playwright", "install", "chromium")


def main(command: str = "--help", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ispw-tools needs Python 3.11 or later.")
    install("dev" if command in ("test", "lint") else "heic")
    if command == "test":
        install_browser()
        run(PYTHON, "-m", "pytest", "-q", "-n", "2", "--dist", "loadfile", *arguments)
    elif command == "lint":
        for tool in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]):
            run(PYTHON, "-m", *tool)
    else:
        run(PYTHON, "-m", "ispw_tools", command, *arguments, cwd=Path.cwd())
        if command == "demo":
            print(f"Without installing, write `python3 {sys.argv[0]}` for `ispw-tools`.", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
