import struct
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import Base

from ispw_tools.camera import libraw
from ispw_tools.camera.exif import raw_exif_fields, tags_from
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import Tags
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import SRGB_FROM_XYZ, SRGB_FROM_XYZ_D50
from ispw_tools.isp.mosaic import PATTERNS, pack, unpack
from ispw_tools.simulate.files import write_dng, write_jpeg

MOSAIC = np.random.default_rng(0).integers(1, 1024, (64, 80), dtype=np.uint16)
TAGS = Tags("Café 5", 1_700_000_000.125, 1 / 30, 1.8, 400.0, -2 / 3, 6)
CFA_PATTERN = 33422


def problem(path):
    with pytest.raises(SourceError) as caught:
        read_raw(path)
    assert caught.value.path == path
    return caught.value.problem


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages.first.tags[name].overwrite(value)
    return path


@pytest.mark.parametrize("cfa", PATTERNS)
def test_reads_what_was_written(tmp_path, cfa):
    path = tmp_path / "café 夜景" / "A.DNG"
    black_dn = (60.5, 61.0, 62.25, 63.75)
    write_dng(
        path,
        MOSAIC,
        cfa=cfa,
        black_dn=black_dn,
        white_dn=1000,
        neutral=(1, 2, 1.5),
        tags=TAGS,
        baseline_ev=1.5,
    )
    raw = read_raw(path)
    np.testing.assert_array_equal(raw.mosaic_dn, MOSAIC)
    assert (raw.cfa, raw.black_dn, raw.white_dn, raw.clip_dn) == (cfa, black_dn, 1000, 1000)
    assert (raw.neutral, raw.baseline_ev, raw.tags) == ((0.5, 1, 0.75), 1.5, TAGS)
    assert raw.shading is None and raw.noise_profile is None


@pytest.mark.parametrize("cfa", PATTERNS)
@pytest.mark.parametrize("area", [(4, 8, 60, 76), (3, 8, 60, 76), (4, 7, 61, 76), (5, 3, 62, 78)])
def test_pattern_black_and_shading_stay_with_their_colour_in_any_active_area(tmp_path, cfa, area):
    top, left, bottom, right = area
    levels = np.reshape([100, 200, 300, 400], (4, 1, 1))
    stored = np.full((64, 80), 7)
    stored[top:bottom, left:right] = unpack(np.tile(levels, (1, 40, 40)), cfa)[: bottom - top, : right - left]
    gain_maps = np.tile(levels / 100, (1, 3, 4))
    raw = read_raw(
        write_dng(
            tmp_path / "a.dng", stored, cfa=cfa, black_dn=(1, 2, 3, 4), active_area=area, gain_maps=gain_maps
        )
    )
    assert (pack(raw.mosaic_dn, raw.cfa) == levels).all()
    assert raw.mosaic_dn.min() == 100
    assert raw.black_dn == (1, 2, 3, 4)
    np.testing.assert_allclose(raw.shading.gains((5, 5)), np.tile(levels / 100, (1, 5, 5)), rtol=1e-6)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("area", [(0, 0, 64, 80), (3, 8, 60, 76), (4, 7, 61, 76), (5, 3, 62, 78)])
@pytest.mark.parametrize(
    ("tags", "by_libraw"),
    [
        ([], False),
        ([(Base.LinearResponseLimit, "2I", 1, (1, 1))], False),
        ([(Base.LinearResponseLimit, "2I", 1, (4, 5))], True),
        ([(Base.LinearizationTable, "H", 1024, tuple(range(1023, -1, -1)))], True),
        ([(Base.CFAPlaneColor, "B", 3, (0, 1, 2))], False),
        ([(Base.CFAPlaneColor, "B", 3, (2, 1, 0))], True),
    ],
)
def test_an_uncompressed_dng_is_read_as_libraw_reads_it(tmp_path, monkeypatch, order, area, tags, by_libraw):
    monkeypatch.setattr(tifffile, "imwrite", partial(tifffile.imwrite, byteorder=order, rowsperstrip=5))
    path = write_dng(
        tmp_path / "a.dng", MOSAIC, cfa="GRBG", black_dn=(1, 2, 3, 4), active_area=area, extra_tags=tags
    )
    monkeypatch.setattr(libraw, "_unpacked", unpacked := Mock(wraps=libraw._unpacked))
    ours = read_raw(path)
    assert unpacked.called == by_libraw
    monkeypatch.setattr(libraw, "_as_stored", lambda _: None)
    np.testing.assert_equal(vars(ours), vars(read_raw(path)))
    assert ours.mosaic_dn.flags.c_contiguous and ours.mosaic_dn.flags.writeable


@pytest.mark.parametrize("tile", [(16, 16), (32, 48), (64, 96), (128, 128)])
def test_an_uncompressed_dng_in_tiles(tmp_path, monkeypatch, tile):
    monkeypatch.setattr(tifffile, "imwrite", partial(tifffile.imwrite, tile=tile, byteorder=">"))
    np.testing.assert_array_equal(read_raw(write_dng(tmp_path / "a.dng", MOSAIC)).mosaic_dn, MOSAIC)


def test_an_uncompressed_dng_whose_strips_are_out_of_order(tmp_path, monkeypatch):
    monkeypatch.setattr(tifffile, "imwrite", partial(tifffile.imwrite, rowsperstrip=len(MOSAIC) // 2))
    path = write_dng(tmp_path / "a.dng", np.roll(MOSAIC, len(MOSAIC) // 2, axis=0))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        offsets = tiff.pages.first.tags["StripOffsets"]
        offsets.overwrite(offsets.value[::-1])
    np.testing.assert_array_equal(read_raw(path).mosaic_dn, MOSAIC)


def test_gain_maps_keep_their_axes(tmp_path):
    gain_maps = np.tile([[1, 1.5, 2], [3, 3.5, 4]], (4, 1, 1))
    gains = read_raw(write_dng(tmp_path / "a.dng", MOSAIC, gain_maps=gain_maps)).shading.gains((40, 32))
    assert gains[0, 10, 30] == pytest.approx(1 + 60.5 / 80 + 2 * 20.5 / 64)


def test_dark_values_stay_16_bit(tmp_path):
    raw = read_raw(write_dng(tmp_path / "a.dng", MOSAIC // 8))
    assert raw.mosaic_dn.dtype == np.uint16
    np.testing.assert_array_equal(raw.mosaic_dn, MOSAIC // 8)


def test_noise_profile_is_spread_over_the_planes(tmp_path):
    red, green, blue = (1e-4, 1e-6), (2e-4, 2e-6), (3e-4, 3e-6)
    for given_pairs, expected in [
        (red, (red,) * 4),
        ([red, green, blue], (red, green, green, blue)),
        ((0, 0), None),
    ]:
        assert (
            read_raw(write_dng(tmp_path / "a.dng", MOSAIC, noise_profile=given_pairs)).noise_profile
            == expected
        )


def test_the_colour_matrix_follows_the_light(tmp_path):
    daylight = np.diag([0.5, 1, 0.7]) @ SRGB_FROM_XYZ
    tungsten = np.array([[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.3, 0.7]]) @ daylight

    def matrix(neutral, **matrices):
        return read_raw(write_dng(tmp_path / "a.dng", MOSAIC, **matrices)).colour.srgb_from_camera(neutral)

    both = {"camera_from_xyz": daylight, "tungsten_camera_from_xyz": tungsten}
    lamp = tungsten @ (1.2, 1, 0.25)
    np.testing.assert_allclose(matrix((0.5, 1, 0.7), **both), np.eye(3), atol=2e-3)
    np.testing.assert_allclose(matrix(lamp, **both), matrix(lamp, camera_from_xyz=tungsten), atol=1e-6)
    forward = np.linalg.inv(SRGB_FROM_XYZ_D50)
    np.testing.assert_allclose(matrix(lamp, **both, xyz_d50_from_balanced=forward), np.eye(3), atol=1e-5)


def test_a_light_given_as_a_chromaticity(tmp_path):
    d65 = [(Base.AsShotWhiteXY, "2I", 2, (3127, 10000, 3290, 10000))]
    matrix = np.diag([0.4, 1, 0.8]) @ SRGB_FROM_XYZ
    path = write_dng(tmp_path / "a.dng", MOSAIC, neutral=None, camera_from_xyz=matrix, extra_tags=d65)
    assert read_raw(path).neutral == pytest.approx((0.4, 1, 0.8), abs=1e-4)


def test_meaningless_tags_are_null(tmp_path):
    nothing = [
        *[
            (code, "2I", 1, (0, 0))
            for code in (Base.ExposureTime, Base.ExposureBiasValue, Base.BaselineExposure)
        ],
        (Base.FNumber, "2I", 1, (0, 1)),
        (Base.ISOSpeedRatings, "H", 1, 0),
        (Base.Orientation, "H", 1, 9),
        (Base.DateTimeOriginal, "s", 0, "0000:00:00 00:00:00"),
    ]
    path = write_dng(
        tmp_path / "a.dng", MOSAIC, neutral=None, camera_from_xyz=np.zeros(9), extra_tags=nothing
    )
    raw = read_raw(path)
    assert (raw.tags, raw.neutral, raw.colour, raw.baseline_ev) == (Tags("Simulated camera"), None, None, 0)


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        ("CR3", lambda tiff: b"\0\0\0\x18ftypcrx CMT1" + tiff + b"CMT2" + tiff),
        (None, lambda tiff: b"IIRO" + tiff[4:]),
        (None, lambda tiff: b"FUJIFILMCCD-RAW \xff\xd8\xff\xe1\0\0Exif\0\0" + tiff),
    ],
)
def test_exif_is_found_in_the_makers_own_containers(tmp_path, kind, wrap):
    tiff = write_dng(tmp_path / "a.dng", MOSAIC, tags=TAGS).read_bytes()
    assert tags_from(raw_exif_fields(wrap(tiff), kind)) == TAGS


@pytest.mark.parametrize(
    ("colours", "name"),
    [
        ("GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG", "X-Trans"),
        ("RRGGRRGGGGBBGGBB", "quad Bayer"),
        ("RGBG", "not Bayer"),
    ],
)
def test_other_patterns_are_refused_by_name(tmp_path, colours, name):
    side = round(len(colours) ** 0.5)
    pattern = [
        (Base.CFARepeatPatternDim, "H", 2, (side, side)),
        (CFA_PATTERN, "B", len(colours), ["RGB".index(colour) for colour in colours]),
    ]
    assert name in problem(write_dng(tmp_path / "a.dng", MOSAIC, extra_tags=pattern))


def test_quad_data_tagged_as_bayer_is_refused(tmp_path):
    quad = np.tile(np.kron([[300, 600], [600, 380]], np.ones((2, 2))), (16, 20)) + MOSAIC // 50
    assert "quad Bayer" in problem(write_dng(tmp_path / "a.dng", quad))


def test_linear_dng_is_refused_by_name(tmp_path):
    version = [(Base.DNGVersion, "B", 4, (1, 4, 0, 0))]
    tifffile.imwrite(tmp_path / "a.dng", np.dstack([MOSAIC] * 3), photometric="rgb", extratags=version)
    assert "Linear DNG" in problem(retag(tmp_path / "a.dng", PhotometricInterpretation=34892))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"Compression": 52546}, "JPEG XL"),
        ({"ImageWidth": 20000, "ImageLength": 13000}, "250 megapixels"),
        ({"WhiteLevel": 60}, "white level"),
    ],
)
def test_refused_from_the_header(tmp_path, values, cause):
    assert cause in problem(retag(write_dng(tmp_path / "a.dng", MOSAIC), **values))


@given(share=st.floats(0.001, 0.9999))
def test_a_file_cut_anywhere_is_called_truncated(tmp_path_factory, share):
    path = write_dng(tmp_path_factory.mktemp("cut") / "a.dng", MOSAIC)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert "truncated" in problem(path)


@given(st.integers(0, 900), st.integers(1, 255))
def test_a_damaged_header_is_read_or_refused_without_a_traceback(tmp_path_factory, offset, flip):
    path = write_dng(
        tmp_path_factory.mktemp("flip") / "a.dng", MOSAIC, gain_maps=np.ones((4, 2, 2)), tags=TAGS
    )
    content = bytearray(path.read_bytes())
    content[offset] ^= flip
    path.write_bytes(content)
    try:
        assert read_raw(path).cfa in PATTERNS
    except SourceError as error:
        assert ";" in error.problem  # a cause, then a remedy


def test_a_copy_that_ends_in_zeros_is_refused(tmp_path):
    path = write_dng(tmp_path / "a.dng", MOSAIC)
    path.write_bytes(path.read_bytes()[:-4000] + bytes(4000))
    assert "cut short" in problem(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"not a picture" * 50, "not a RAW format"),
        (b"\0\0\0\x18ftypmp42" + bytes(99), "video"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\0\0\0\x10ftypcrx \0\0\0\0" + struct.pack(">I4s", 5000, b"mdat") + bytes(99), "truncated"),
    ],
)
def test_other_content_is_named(tmp_path, content, cause):
    (tmp_path / "a.dng").write_bytes(content)
    assert cause in problem(tmp_path / "a.dng")


def test_a_jpeg_and_a_missing_file_are_named(tmp_path):
    assert "JPEG" in problem(write_jpeg(tmp_path / "a.dng", np.zeros((8, 8, 3), np.uint8)))
    assert "No such file" in problem(tmp_path / "b.dng")


@pytest.mark.parametrize(
    ("name", "shape", "cfa", "white_dn", "tags"),
    [
        ("raw/blackmagic_pocket.dng", (1112, 1952), "GBRG", 51080, Tags()),
        ("raw/canon_550d_colorchart.dng", (1156, 1734), "RGGB", 15000, Tags(bias_ev=0)),
        (
            "real-pairs/raw/IMG_5952.CR2",
            (2348, 3522),
            "RGGB",
            4095,
            Tags(None, 1248181400, 1 / 400, 22, 640, 0),
        ),
    ],
)
def test_real_files_whole_and_cut(real_data, tmp_path, name, shape, cfa, white_dn, tags):
    raw = read_raw(real_data / name)
    assert (raw.mosaic_dn.shape, raw.cfa, raw.white_dn) == (shape, cfa, white_dn)
    assert replace(raw.tags, camera=None) == tags
    cut = tmp_path / (real_data / name).name
    cut.write_bytes((real_data / name).read_bytes()[:-20000])
    assert "truncated" in problem(cut)


def test_real_cr2_matrix_is_libraws(real_data):
    import rawpy

    path = real_data / "real-pairs/raw/IMG_5952.CR2"
    raw = read_raw(path)
    with rawpy.imread(str(path)) as theirs:
        options = {"half_size": True, "use_camera_wb": True, "gamma": (1, 1), "no_auto_bright": True}
        camera, srgb = (
            theirs.postprocess(output_color=space, output_bps=16, **options)[::9, ::9].reshape(-1, 3)
            for space in (rawpy.ColorSpace.raw, rawpy.ColorSpace.sRGB)
        )
    ours = np.clip(camera @ raw.colour.srgb_from_camera(raw.neutral).T, 0, 65535)
    assert np.abs(ours - srgb).max() < 65535 / 1000


def test_real_phone_files(real_data):
    raw = read_raw(real_data / "raw/pixel7_small.dng")
    assert (raw.tags.orientation, raw.baseline_ev, len(raw.noise_profile)) == (8, 2.67, 4)
    assert raw.black_dn == pytest.approx((1024.55, 1024.73, 1023.78, 1023.93), abs=0.01)
    assert raw.shading.gains((255, 191)).max() > 1.05
    assert "Linear DNG" in problem(real_data / "raw/lg_g4_linear.dng")
