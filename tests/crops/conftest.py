import shutil

import pytest

from ispw_tools import build_crops, open_dataset
from ispw_tools.simulate.rig import write_rig_shoot

SMALL = {"size": 96, "stride": 96, "jobs": 2, "progress": False}


def build(card, out, **options):
    """Build a card's two folders, and give the summary and the rows of both manifests."""
    summary = build_crops(card / "phone", card / "dslr", out, **SMALL | options)
    dataset = open_dataset(out)
    return summary, dataset.rows("captures"), dataset.rows("crops")


def pairs_of(captures):
    return {row["raw_source"]: row["target_source"] for row in captures if row["status"] == "paired"}


def contents(folder):
    """Every file of a dataset that a user would read."""
    paths = [path for name in ("crops", "manifests", "previews") for path in (folder / name).rglob("*")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture(scope="session")
def shoot(tmp_path_factory):
    """Four small captures of drawn scenes: IMG_0001.dng goes with DSC_0001.JPG to DSC_0003.JPG, and so on."""
    return write_rig_shoot(tmp_path_factory.mktemp("shoot"), captures=4, scale=0.12, seed=3)


@pytest.fixture(scope="session")
def finished(shoot, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "ds"
    build(shoot.raw_dir.parent, out)
    return out


@pytest.fixture
def card(shoot, tmp_path):
    """A copy of the shoot that a test may change."""
    return shutil.copytree(shoot.raw_dir.parent, tmp_path / "card")
