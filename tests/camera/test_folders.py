import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ispw_tools.camera.folders import find_photos, find_raws, phone_jpeg, sidecar
from ispw_tools.errors import UsageError

CLUTTER = [
    *("._a.dng", "._a.jpg", ".DS_Store", ".Trashes/a.jpg", ".thumbs/a.dng", "__MACOSX/a.dng", "@eaDir/a.jpg"),
    *("Thumbs.db", "MVI_1.MOV", "MVI_1.THM", "clip.mp4", "IMG_1.xmp", "IMG_1.AAE", "notes.txt"),
    *("out/dataset.json", "out/crops/0.png", "PRIVATE/M4ROOT/THMBNL/C0001T01.JPG"),
]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(folder, paths):
    return [path.relative_to(folder).as_posix() for path in paths]


def test_a_card_gives_each_shot_once(tmp_path):
    shots = ["100CANON/IMG_1.JPG", "101CANON/IMG_1.CR2", "JPG/b.jpg", "café 夜景/a.HeIc", "z.dng"]
    touch(tmp_path, *CLUTTER, *shots, "100CANON/img_1.cr2", "RAW/b.NEF")
    assert names(tmp_path, find_photos(tmp_path)) == sorted(shots, key=os.path.normcase)


def test_a_raw_folder_gives_mosaics_but_no_pictures(tmp_path):
    touch(tmp_path, *CLUTTER, "a.DnG", "a.jpg", "sub/a.dng", "empty.png", "m.npy", "m.json")
    grey, rgb = Image.fromarray(np.zeros((4, 4), np.uint16)), Image.new("RGB", (4, 4))
    for name in ("a.tif", "grey.png", "grey.tif"):
        grey.save(tmp_path / name)
    for name in ("preview.png", "export.tif"):
        rgb.save(tmp_path / name)
    rgb.convert("RGBA").save(tmp_path / "screenshot.png")
    expected = ["a.DnG", "empty.png", "grey.png", "grey.tif", "m.npy", "sub/a.dng"]
    assert names(tmp_path, find_raws(tmp_path)) == expected


def test_a_hidden_folder_that_is_asked_for_is_searched(tmp_path):
    touch(tmp_path, ".cache/a.dng")
    assert find_raws(tmp_path / ".cache") == [tmp_path / ".cache/a.dng"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need special rights")
def test_linked_folders_are_followed_once(tmp_path):
    touch(tmp_path, "card/a.dng", "raws/b.dng")
    (tmp_path / "raws/card").symlink_to(tmp_path / "card")
    (tmp_path / "raws/loop").symlink_to(tmp_path / "raws")
    assert names(tmp_path, find_raws(tmp_path / "raws")) == ["raws/b.dng", "raws/card/a.dng"]


def test_a_missing_folder_is_a_wrong_call(tmp_path):
    with pytest.raises(UsageError, match="missing"):
        find_photos(tmp_path / "missing")


def test_companions_are_found_without_listing_the_folder(tmp_path, monkeypatch):
    touch(tmp_path, "a.1.JPG", "PXL_1.RAW-01.MP.COVER.jpg", "m.JSON", "n.png.json")
    monkeypatch.setattr(os, "scandir", None)
    monkeypatch.setattr(os, "listdir", None)
    assert phone_jpeg(tmp_path / "a.1.dng").samefile(tmp_path / "a.1.JPG")
    assert phone_jpeg(tmp_path / "PXL_1.RAW-02.ORIGINAL.dng").name == "PXL_1.RAW-01.MP.COVER.jpg"
    assert phone_jpeg(tmp_path / "a.2.dng") is None
    assert sidecar(tmp_path / "m.png").samefile(tmp_path / "m.JSON")
    assert sidecar(tmp_path / "n.png").name == "n.png.json"
    assert sidecar(tmp_path / "m.dng") is None


def test_listing_needs_the_standard_library_alone():
    code = "import sys, ispw_tools.camera.folders; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
