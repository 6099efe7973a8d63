import pytest

from ispw_tools.crops.build import build_crops
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from tests.validate.planting import copied


@pytest.fixture(scope="session")
def rig(tmp_path_factory):

    return write_rig_shoot(tmp_path_factory.mktemp("rig"), sample_photos(), 4, 0.2, evs=(0,))


@pytest.fixture(scope="session")
def sound_crops(rig, tmp_path_factory):
    out = tmp_path_factory.mktemp("crops") / "ds"
    build_crops(rig.raw_dir, rig.dslr_dir, out, size=192, stride=144, jobs=1, progress=False)
    return out


@pytest.fixture(scope="session")
def night_shoot(tmp_path_factory):
    return write_night_shoot(
        tmp_path_factory.mktemp("shoot"), sample_photos(), 4, (540, 360), orientations=(1, 6)
    )


@pytest.fixture(scope="session")
def sound_night(night_shoot, tmp_path_factory):
    out = tmp_path_factory.mktemp("night") / "ds"
    ingest_night(night_shoot.raw_dir, out, denoiser="none", jobs=1)
    import_marks(out, night_shoot.marks, jobs=1)
    render_night(out, jobs=1)
    return out


@pytest.fixture
def crops(sound_crops, tmp_path):
    """A copy to spoil."""
    return copied(sound_crops, tmp_path / "crops")


@pytest.fixture
def night(sound_night, tmp_path):
    return copied(sound_night, tmp_path / "night")
