"""Small datasets with known truth, servers on loopback, and one Chromium."""

import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from ispw_tools import build_crops
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.night.frames import load_frames
from ispw_tools.night.ingest import ingest_night
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import write_rig_shoot
from ispw_tools.web.annotation import annotation_routes
from ispw_tools.web.applier import Applier
from ispw_tools.web.guard import Access
from ispw_tools.web.reviewing import review_routes
from ispw_tools.web.server import make_app

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def night_shoot(tmp_path_factory):
    """Four frames, in orientations 1, 6, 3 and 8. They exceed the small picture, so zooming needs windows."""
    shoot = write_night_shoot(tmp_path_factory.mktemp("night"), size=(1800, 1100))
    ingest_night(shoot.raw_dir, shoot.raw_dir.parent / "ds", denoiser="none", jobs=1)
    return shoot


@pytest.fixture
def night(night_shoot, tmp_path):
    return open_dataset(shutil.copytree(night_shoot.raw_dir.parent / "ds", tmp_path / "night"))


@pytest.fixture
def frames(night):
    return list(load_frames(night).values())


@pytest.fixture(scope="session")
def built_crops(tmp_path_factory):
    out = tmp_path_factory.mktemp("rig")
    shoot = write_rig_shoot(out, captures=2, scale=0.2, awkward=True)
    build_crops(
        shoot.raw_dir, shoot.dslr_dir, out / "ds", align="flow", size=128, stride=128, jobs=1, progress=False
    )
    return out / "ds"


@pytest.fixture
def crops(built_crops, tmp_path):
    return open_dataset(shutil.copytree(built_crops, tmp_path / "crops"))


@pytest.fixture
def serve():
    """Serves a dataset from a thread, which starts sooner than the command does. Gives a client."""
    with ExitStack() as running:

        def start(dataset, access=Access()):  # noqa: B008
            if dataset.kind == "night":
                app = make_app(dataset, "annotate.html", annotation_routes(dataset), access)
            else:
                applier = running.enter_context(Applier(dataset))
                app = make_app(dataset, "review.html", review_routes(dataset, applier), access)
            listener = running.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return running.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=60))

        yield start


@pytest.fixture
def command():
    """Starts the real command, and gives its process and the address that it printed."""
    with ExitStack() as running:

        def start(name, dataset, port=0):
            call = [sys.executable, "-m", "ispw_tools", name, dataset.root, "--no-open", "--port", str(port)]
            process = running.enter_context(subprocess.Popen(call, stderr=subprocess.PIPE, text=True))
            running.callback(process.kill)
            address = process.stderr.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            return process, address

        yield start


@pytest.fixture(scope="package")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(chromium):
    """Opens an address in a browser profile of its own. A script error fails the test."""
    contexts, errors = [], []

    def open_page(address, annotator=None, **options):
        context = chromium.new_context(viewport={"width": 1280, "height": 680}, **options)
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        contexts.append(context)
        page = context.new_page()
        page.goto(str(address))
        if annotator:
            page.fill("#name", annotator)
            page.keyboard.press("Enter")
            page.wait_for_selector("#picture[data-frame]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors
