import shutil

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ispw_tools.camera.records import Tags
from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.errors import UsageError
from ispw_tools.isp.colour import D65_XYZ, XYZ_FROM_SRGB, srgb_decode, xyz_from_rgb
from ispw_tools.isp.sliders import Sliders, finish
from ispw_tools.night.editor import from_lightroom, to_lightroom
from ispw_tools.night.frames import load_frames
from ispw_tools.night.marks import Mark, save_mark, save_sliders
from ispw_tools.night.render import render_night
from ispw_tools.night.xmp import read_edit
from ispw_tools.simulate.files import write_jpeg


def xmp(attributes="", children=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" {attributes}>{children}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def save_tiff(path, picture, packet):
    tifffile.imwrite(path, picture, extratags=[(700, "B", len(packet), packet)])


@pytest.fixture
def trip(root, shoot, tmp_path):
    """The first frame, marked and sent; its file; that file edited; and a folder for exports."""
    frame = next(iter(load_frames(open_dataset(root)).values()))
    save_mark(frame, "ada", Mark((shoot.shots[0].card,)))
    (sent,) = to_lightroom(root, tmp_path / "sent").written
    (tmp_path / "back").mkdir()
    return frame, sent, finish(read_picture(sent), Sliders(-1, 50, -60, 60)), tmp_path / "back"


def label_of(root):
    return open_dataset(root).rows("labels")[0]


def test_an_export_becomes_the_target_and_outlives_the_pictures(root, trip):
    frame, sent, edited, back = trip
    packet = xmp(
        f'crs:Exposure2012="+0.35" crs:RawFileName="{sent.name}"', "<crs:Shadows2012>-12</crs:Shadows2012>"
    )
    save_tiff(back / "renamed.tif", edited.astype(np.uint16) * 257, packet)
    assert from_lightroom(root, back).imported == [frame.name]
    for folder in (back, root / "toned", root / "targets", root / "receipts"):
        shutil.rmtree(folder)
    render_night(root)
    label = label_of(root)
    assert np.array_equal(read_picture(root / label["target_path"]), edited)
    assert [label[name] for name in ("target_by", "exposure", "shadows", "contrast")] == [
        "editor",
        0.35,
        -12,
        None,
    ]
    save_sliders(frame, Sliders(), "ben")
    render_night(root)
    assert label_of(root)["target_by"] == "sliders" and (root / label["target_path"]).exists()


def test_an_adobe_rgb_export_is_converted(root, trip):
    _, sent, edited, back = trip
    adobe = np.linalg.solve(xyz_from_rgb([(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)], D65_XYZ), XYZ_FROM_SRGB)
    encoded = np.rint(255 * (srgb_decode(edited) @ adobe.T).clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
    export = write_jpeg(back / f"{sent.stem}-Edit.jpg", encoded, Tags(), quality=100, interop_index="R03")
    from_lightroom(root, back)
    ours, unconverted = read_picture(root / label_of(root)["target_path"]), read_picture(export)
    assert (
        np.abs(cv2.blur(ours - 1.0 * edited, (9, 9))).mean()
        < np.abs(cv2.blur(unconverted - 1.0 * edited, (9, 9))).mean() / 3
    )


def test_an_edit_is_stale_while_its_illuminant_is_not_the_frames(root, shoot, trip):
    frame, sent, edited, back = trip
    write_png(back / sent.name, edited)
    save_mark(frame, "ada", Mark())
    render_night(
        root, auto_illuminant=lambda camera_rgb: (0.5, 1, 0.5)
    )  # while the picture is with the editor
    assert "stale" in from_lightroom(root, back).rendered.warnings[frame.name][0]
    stale = label_of(root)
    assert stale["target_stale"] and stale["target_path"] is None and not verify_dataset(root).faults
    assert np.array_equal(read_picture(root / stale["stale_path"]), edited)
    save_mark(frame, "ada", Mark((shoot.shots[0].card,)))
    render_night(root)
    assert not label_of(root)["target_stale"] and label_of(root)["target_path"] == stale["stale_path"]


def test_a_new_export_may_lie_beside_the_one_imported_before(root, trip):
    frame, sent, edited, back = trip
    write_png(back / f"{sent.stem}-2.png", edited)
    from_lightroom(root, back)
    write_png(back / sent.name, edited // 2)
    for _ in range(2):
        assert from_lightroom(root, back).refused == {}
        assert np.array_equal(read_picture(root / label_of(root)["target_path"]), edited // 2)
    save_sliders(frame, Sliders(), "ben")
    (back / sent.name).rename(back / f"{sent.stem}-final.png")
    from_lightroom(root, back)
    assert label_of(root)["target_by"] == "sliders"


def test_a_missing_preview_is_not_blamed_on_the_export(root, trip):
    frame, sent, edited, back = trip
    write_png(back / sent.name, edited)
    frame.preview_path("thumbnail.jpg").unlink()
    assert "thumbnail.jpg" in from_lightroom(root, back).refused[sent.name]
    assert from_lightroom(root, back).imported == [frame.name]


@pytest.mark.parametrize(
    ("spoil", "attributes", "cause"),
    [
        (lambda picture: picture[::2, ::2], "", "resized"),
        (lambda picture: picture, 'crs:HasCrop="True"', "cropped"),
        (lambda picture: picture[::-1, ::-1], "", "does not line up"),
        (lambda picture: cv2.resize(picture[8:, 12:], picture.shape[1::-1]), "", "does not line up"),
        (lambda picture: picture, "crs:Exposure2012=", "damaged XMP"),
    ],
)
def test_an_export_that_no_longer_fits_is_refused_by_name(root, trip, spoil, attributes, cause):
    _, sent, edited, back = trip
    save_tiff(back / f"{sent.stem}.tif", spoil(edited), xmp(attributes))
    assert cause in from_lightroom(root, back).refused[f"{sent.stem}.tif"]
    assert label_of(root)["target_by"] == "automatic"


def test_strangers_twins_and_unedited_pictures_are_refused(root, trip):
    _, sent, edited, back = trip
    for name in ("holiday.png", sent.name, f"{sent.stem}-2.png"):
        write_png(back / name, edited)
    assert len(from_lightroom(root, back).refused) == 3
    assert "unedited" in from_lightroom(root, sent.parent).refused[sent.name]
    assert label_of(root)["target_by"] == "automatic"


def test_sending_again_keeps_what_the_editor_wrote(root, trip):
    _, sent, _, _ = trip
    sent.write_bytes(b"with the editor's settings")
    assert to_lightroom(root, sent.parent).kept == [sent]
    assert sent.read_bytes() == b"with the editor's settings"
    with pytest.raises(UsageError, match="another folder"):
        to_lightroom(root, root / "toned")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".xmp"])
def test_only_the_pictures_own_current_sliders_are_read(tmp_path, suffix):
    look = '<crs:Look><rdf:Description crs:Contrast2012="50"/></crs:Look>'
    packet, image = xmp('crs:Highlights2012="-40" crs:Shadows="5"', look), Image.new("RGB", (8, 8))
    path, text = tmp_path / ("a.png" if suffix == ".png" else "a.jpg"), PngInfo()
    text.add_itxt("XML:com.adobe.xmp", packet.decode())
    image.save(path, pnginfo=text, xmp=packet if suffix == ".jpg" else None)
    if suffix == ".xmp":
        path.with_suffix(suffix).write_bytes(packet)
    assert read_edit(path).sliders == {"exposure": None, "highlights": -40, "shadows": None, "contrast": None}
