import shutil

import pytest

from ispw_tools.jobs import Workers
from ispw_tools.night.ingest import ingest_night
from ispw_tools.simulate.night import write_night_shoot


def _map_here(self, function, items, label=None):
    return ((item, function(item)) for item in list(items))


@pytest.fixture
def in_process(monkeypatch):
    """Starting workers takes longer than the work on frames this small. The command tests use real ones."""
    monkeypatch.setattr(Workers, "map", _map_here)


@pytest.fixture(scope="session")
def shoot(tmp_path_factory):
    return write_night_shoot(tmp_path_factory.mktemp("shoot"), captures=4, size=(480, 320))


@pytest.fixture(scope="session")
def _ingested(shoot, tmp_path_factory):
    root = tmp_path_factory.mktemp("ingested") / "night"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "map", _map_here)
        ingest_night(shoot.raw_dir, root)
    return root


@pytest.fixture
def root(_ingested, tmp_path, in_process):
    """The shoot, ingested and not yet marked, for this test alone."""
    return shutil.copytree(_ingested, tmp_path / "night")
