import shutil

import numpy as np
import pytest

from ispw_tools.cli import main
from ispw_tools.crops.build import build_crops
from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import write_png
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot


@pytest.fixture(scope="session")
def shoot(tmp_path_factory):
    """Five captures of four scenes: the first and the last show the same one."""
    return write_rig_shoot(tmp_path_factory.mktemp("Zermatt"), sample_photos()[:4], 5, scale=0.16, evs=(0,))


@pytest.fixture(scope="session")
def build(shoot):
    def run(out, **options):
        options = {"size": 96, "stride": 96, "align": "flow", "whole": True} | options
        build_crops(shoot.raw_dir, shoot.dslr_dir, out, jobs=1, progress=False, **options)
        return open_dataset(out)

    return run


@pytest.fixture(scope="session")
def built(build, tmp_path_factory):
    """With a limit that rejects a good part of the crops before they are ever cut."""
    return build(tmp_path_factory.mktemp("built") / "ds", min_ncc=0.97)


@pytest.fixture
def crops(built, tmp_path):
    return open_dataset(shutil.copytree(built.root, tmp_path / "ds"))


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Zermatt")
    shoot = write_night_shoot(folder, captures=3, size=(300, 200))
    ingest_night(shoot.raw_dir, folder / "ds", denoiser="none", jobs=1)
    import_marks(folder / "ds", shoot.marks, annotator="Annotator-One")
    render_night(folder / "ds", jobs=1)
    return folder / "ds"


@pytest.fixture
def night(rendered, tmp_path):
    return open_dataset(shutil.copytree(rendered, tmp_path / "night"))


@pytest.fixture
def zurich(tmp_path):
    """An import that tells neither captures nor measures."""
    rng, source = np.random.default_rng(0), tmp_path / "download"
    for split, count in (("train", 4), ("test", 2)):
        for number in range(count):
            write_png(source / split / f"huawei_raw/{number}.png", rng.integers(0, 1024, (32, 32), np.uint16))
            write_png(source / split / f"canon/{number}.png", rng.integers(0, 256, (32, 32, 3), np.uint8))
    import_dataset("zrr", source, tmp_path / "zurich")
    return open_dataset(tmp_path / "zurich")


@pytest.fixture
def cubes(tmp_path):
    """Imported night frames: 16-bit camera RGB with a calibration target in the corner, and no targets."""
    rng, source = np.random.default_rng(0), tmp_path / "download"
    for name in "abc":
        write_png(source / f"Zermatt.{name}.png", rng.integers(1, 16000, (20, 30, 3), np.uint16))
    (source / "gt.csv").write_text("image,r,g,b\n" + "".join(f"Zermatt.{name},1,2,1\n" for name in "abc"))
    layout = '{"kind": "night", "raw": "{name}.png", "illuminants": "gt.csv", "hidden_from_xy": [25, 10]}'
    (tmp_path / "mine.json").write_text(layout)
    import_dataset(tmp_path / "mine.json", source, tmp_path / "cubes", black=0, white=16383)
    return open_dataset(tmp_path / "cubes")


@pytest.fixture
def command(capsys):
    """Runs the command line, and gives its exit status and all that it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, "".join(capsys.readouterr())

    return run
