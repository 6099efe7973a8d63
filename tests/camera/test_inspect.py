import json

import numpy as np
import pytest
from PIL.ExifTags import Base

from ispw_tools import inspect_files
from ispw_tools.camera.photo import read_photo_header
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import Tags
from ispw_tools.cli import main
from ispw_tools.simulate.files import write_dng, write_jpeg

MOSAIC = np.full((32, 48), 500, np.uint16)
RGB = np.zeros((16, 24, 3), np.uint8)


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["inspect", *map(str, arguments)])
        return stopped.value.code, capsys.readouterr().out

    return run


def test_every_file_is_shown_and_a_bad_one_sets_the_status(tmp_path, inspect):
    write_dng(tmp_path / "a.dng", MOSAIC, cfa="GBRG", tags=Tags(taken_s=1_700_000_000.25))
    (tmp_path / "b.dng").touch()
    write_jpeg(tmp_path / "c.jpg", RGB, Tags(iso=200), interop_index="R03")
    status, output = inspect(tmp_path, "--json")
    raw, empty, photo = json.loads(output)
    assert status == 1
    assert (raw["usable"], raw["cfa"], raw["width"], raw["taken"]) == (
        True,
        "GBRG",
        48,
        "2023-11-14 22:13:20.250",
    )
    assert not empty["usable"] and "empty" in empty["problem"]
    assert (photo["kind"], photo["iso"], photo["taken"], photo["colour_space"]) == (
        "photo",
        200,
        None,
        "Adobe RGB",
    )
    status, output = inspect(tmp_path / "a.dng", tmp_path / "c.jpg")
    assert status == 0
    assert "a.dng: usable RAW" in output and "GBRG" in output


def test_a_whole_card_keeps_its_order(tmp_path):
    for number in range(12):
        write_jpeg(tmp_path / f"{number:02}.jpg", RGB, Tags(iso=100 + number))
    found = inspect_files(str(tmp_path), jobs=2, progress=False)
    assert [findings["iso"] for findings in found] == list(range(100, 112))


def test_a_bare_mosaic_needs_its_options(tmp_path, inspect):
    path = tmp_path / "a.npy"
    np.save(path, MOSAIC)
    status, output = inspect(path)
    assert status == 1 and "--cfa, --black, --white" in output
    assert inspect(path, "--cfa", "bggr", "--black", 64, "--white", 1023)[0] == 0
    assert inspect(path, "--cfa", "xyz")[0] == 2


def test_nothing_personal_leaves_a_file(tmp_path, inspect):
    codes = (Base.Artist, Base.Copyright, Base.CameraOwnerName, Base.BodySerialNumber, Base.LensSerialNumber)
    dng_tags = [(code, "s", 0, "SECRET") for code in (*codes, Base.CameraSerialNumber)]
    dng = write_dng(tmp_path / "a.dng", MOSAIC, extra_tags=dng_tags)
    jpeg = write_jpeg(tmp_path / "b.jpg", RGB, extra_exif=dict.fromkeys(codes, "SECRET"))
    assert b"SECRET" in dng.read_bytes() and b"SECRET" in jpeg.read_bytes()
    outputs = [inspect(dng, jpeg), inspect(dng, jpeg, "--json"), read_raw(dng), read_photo_header(jpeg)]
    assert "SECRET" not in repr(outputs)
