import io
import struct
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from PIL.ExifTags import Base

from ispw_tools.camera.photo import read_colour_space, read_photo, read_photo_header
from ispw_tools.camera.records import PhotoHeader, Tags
from ispw_tools.errors import SourceError
from ispw_tools.isp import colour
from ispw_tools.isp.orientation import upright
from ispw_tools.simulate.files import write_dng, write_jpeg

RGB = cv2.resize(np.random.default_rng(0).integers(30, 226, (6, 8, 3), dtype=np.uint8), (256, 192))
RGB16 = RGB.astype(np.uint16) * 257 + np.arange(256, dtype=np.uint16)[:, None]
SRGB_CURVE = b"para" + struct.pack(
    ">4xH2x5i", 3, *(round(65536 * v) for v in (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045))
)


def gamma(value):
    return b"curv" + struct.pack(">4xIH2x", 1, round(256 * value))


def icc(primaries_xy, white_xyz, curves):
    """A matrix profile that littleCMS, the reference in these tests, also reads."""

    def xyz(values):
        return b"XYZ " + struct.pack(">4x3i", *(round(65536 * value) for value in values))

    matrix = colour.adapt(white_xyz, colour.D50_XYZ) @ colour.xyz_from_rgb(primaries_xy, white_xyz)
    tags = {b"wtpt": xyz(colour.D50_XYZ)}
    for name, column, curve in zip((b"r", b"g", b"b"), matrix.T, curves, strict=True):
        tags |= {name + b"XYZ": xyz(column), name + b"TRC": curve}
    start, table = 132 + 12 * len(tags), b""
    for name, body in tags.items():
        table += struct.pack(">4s2I", name, start, len(body))
        start += len(body)
    header = struct.pack(">I4xI12s12x4s88xI", start, 0x02100000, b"mntrRGB XYZ ", b"acsp", len(tags))
    return header + table + b"".join(tags.values())


P3_XY = [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)]
TABLE = b"curv" + struct.pack(">4xI", 64) + (65535 * np.linspace(0, 1, 64) ** 2).astype(">u2").tobytes()
PROFILES = {
    "Adobe RGB": icc([(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)], colour.D65_XYZ, [gamma(2.2)] * 3),
    "Display P3": icc(P3_XY, colour.D65_XYZ, [SRGB_CURVE] * 3),
    "ProPhoto": icc([(0.7347, 0.2653), (0.1596, 0.8404), (0.0366, 0.0001)], colour.D50_XYZ, [gamma(1.8)] * 3),
    "a monitor": icc(P3_XY, colour.D65_XYZ, [gamma(2.4), TABLE, SRGB_CURVE]),
}
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def by_littlecms(rgb, profile):
    converted = ImageCms.profileToProfile(
        Image.fromarray(rgb), io.BytesIO(profile), io.BytesIO(SRGB_PROFILE), flags=ImageCms.Flags.NOOPTIMIZE
    )
    return np.array(converted, int)


def problem(path):
    with pytest.raises(SourceError) as caught:
        read_photo(path)
    return caught.value.problem


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_comes_as_stored_with_its_tags(tmp_path, orientation):
    tags = Tags("Café 5", 1_700_000_000.0625 - 0.0005, 1 / 250, 5.6, 200.0, 1 / 3, orientation)
    path = write_jpeg(tmp_path / "café 夜景.JPG", RGB, tags)
    assert read_photo_header(path) == PhotoHeader((256, 192), tags)
    rgb = read_photo(path)
    assert rgb.flags.writeable and rgb.flags.c_contiguous
    np.testing.assert_array_equal(rgb, Image.open(path))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
def test_other_formats_come_as_stored(tmp_path, orientation, name, options):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    Image.fromarray(RGB).save(tmp_path / name, exif=exif, **options)
    assert read_photo_header(tmp_path / name) == PhotoHeader((256, 192), Tags(orientation=orientation))
    np.testing.assert_array_equal(read_photo(tmp_path / name), RGB)


@pytest.mark.parametrize("taken", ["0000:00:00 00:00:00", "    :  :     :  :  ", "1970:01:01 00:00:07", ""])
def test_meaningless_tags_are_null(tmp_path, taken):
    path = write_jpeg(
        tmp_path / "a.jpg", RGB, Tags(None, None, 0, 0, 0), extra_exif={Base.DateTimeOriginal: taken}
    )
    assert read_photo_header(path).tags == Tags()


def test_an_iso_too_high_for_its_tag(tmp_path):
    path = write_jpeg(
        tmp_path / "a.jpg", RGB, Tags(iso=65535), extra_exif={Base.RecommendedExposureIndex: 102400}
    )
    assert read_photo_header(path).tags.iso == 102400


@pytest.mark.parametrize(
    ("min_side_px", "width"), [(1, 32), (32, 32), (33, 64), (128, 128), (129, 256), (999, 256)]
)
def test_a_reduced_picture_is_long_enough(tmp_path, min_side_px, width):
    small = read_photo(write_jpeg(tmp_path / "a.jpg", RGB), min_side_px)
    expected = cv2.resize(RGB, (width, width * 3 // 4), interpolation=cv2.INTER_AREA)
    assert np.abs(small.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("name", PROFILES)
def test_profiles_convert_as_littlecms_does(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / "a.png", icc_profile=PROFILES[name])
    expected = by_littlecms(RGB, PROFILES[name])
    assert np.abs(expected - RGB).max() > 20
    assert np.abs(read_photo(tmp_path / "a.png") - expected).max() <= 1


def test_the_interoperability_index_marks_adobe_rgb_unless_there_is_a_profile(tmp_path):
    plain = read_photo(write_jpeg(tmp_path / "a.jpg", RGB, interop_index="R98"))
    path = write_jpeg(tmp_path / "b.jpg", RGB, interop_index="R03")
    assert np.abs(read_photo(path) - by_littlecms(plain, PROFILES["Adobe RGB"])).max() <= 2
    assert read_colour_space(path) == "Adobe RGB"
    path = write_jpeg(tmp_path / "c.jpg", RGB, interop_index="R03", icc_profile=SRGB_PROFILE)
    np.testing.assert_array_equal(read_photo(path), plain)
    assert read_colour_space(path) == "sRGB"


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bits_are_kept(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_bytes(cv2.imencode(suffix, RGB16[..., ::-1])[1])
    np.testing.assert_array_equal(read_photo(tmp_path / f"a{suffix}"), RGB16, strict=True)


def test_16_bits_are_kept_through_a_conversion(tmp_path):
    greys = np.repeat(np.arange(20000, 21024, dtype=np.uint16), 3).reshape(32, 32, 3)
    tifffile.imwrite(tmp_path / "a.tif", greys, iccprofile=PROFILES["ProPhoto"])
    expected = 1.055 * (greys / 65535) ** (461 / 256 / 2.4) - 0.055
    assert np.abs(read_photo(tmp_path / "a.tif") - 65535 * expected).max() < 1


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *[("a.png", mode, {}) for mode in ("1", "L", "LA", "P", "RGBA")],
        *[("a.tif", mode, {}) for mode in ("L", "LA", "P", "RGBA")],
        *[("a.tif", mode, {"compression": "tiff_lzw"}) for mode in ("L", "P", "RGBA")],
        ("a.tif", "RGB", {"compression": "jpeg"}),
        ("a.jpg", "L", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_grey_palette_and_alpha_become_rgb(tmp_path, name, mode, options):
    image = Image.fromarray(RGB).convert(mode)
    if "A" in mode:
        image.putalpha(200)
    image.save(tmp_path / name, **options)
    rgb = read_photo(tmp_path / name)
    assert rgb.flags.writeable and rgb.flags.c_contiguous
    np.testing.assert_array_equal(rgb, np.array(Image.open(tmp_path / name).convert("RGB")), strict=True)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_is_refused(tmp_path, name):
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / name)
    assert "CMYK" in problem(tmp_path / name)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:100],
        lambda content: content[: len(content) // 2],
        lambda content: content[:-40],
        lambda content: content[: len(content) // 2] + b"\xff\xd9",
        lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
        lambda content: content[:3000] + content[3512:],
    ],
)
def test_a_damaged_jpeg_yields_no_pixels(tmp_path, options, damage):
    path = tmp_path / "a.jpg"
    Image.fromarray(RGB).save(path, quality=95, **options)
    path.write_bytes(damage(path.read_bytes()))
    assert "truncated or damaged" in problem(path)


@pytest.mark.parametrize(
    "oddity",
    [
        lambda content: content + b"a motion photo's video",
        lambda content: content[:-2] + bytes(40) + content[-2:],
        lambda content: content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        lambda content: content.replace(
            b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00"
        ),  # Samsung's scan header
    ],
)
def test_harmless_oddities_change_nothing(tmp_path, oddity):
    clean = write_jpeg(tmp_path / "a.jpg", RGB)
    odd = tmp_path / "b.jpg"
    odd.write_bytes(oddity(clean.read_bytes()))
    assert odd.read_bytes() != clean.read_bytes()
    np.testing.assert_array_equal(read_photo(odd), read_photo(clean))
    odd.write_bytes(oddity(clean.read_bytes()[:5000] + b"\xff\xd9"))
    assert "damaged" in problem(odd)
    odd.write_bytes(oddity(clean.read_bytes()[:3000] + clean.read_bytes()[3512:]))
    assert "damaged" in problem(odd)


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
def test_other_truncated_pictures_are_refused(tmp_path, name, options):
    path = tmp_path / name
    Image.fromarray(RGB).save(path, **options)
    path.write_bytes(path.read_bytes()[:-2000])
    assert "truncated" in problem(path)


@pytest.mark.parametrize("rgb", [RGB, RGB16])
def test_damage_inside_an_lzw_tiff_is_refused(tmp_path, rgb):
    content = bytearray(cv2.imencode(".tif", rgb)[1])
    content[3000:3512] = b"\xff" * 512
    (tmp_path / "a.tif").write_bytes(content)
    assert "damaged" in problem(tmp_path / "a.tif")


def test_a_jpeg_with_an_unusual_chroma_layout(tmp_path):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    (tmp_path / "a.jpg").write_bytes(cv2.imencode(".jpg", RGB, options)[1])
    np.testing.assert_array_equal(read_photo(tmp_path / "a.jpg"), Image.open(tmp_path / "a.jpg"))


def test_a_profile_made_of_tables(tmp_path):
    """This one swaps red and blue: curves, an eight-corner table to XYZ, and curves again."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T[:, ::-1] @ np.linalg.inv(colour.SRGB_FROM_XYZ_D50).T
    curves = np.tile(65535 * colour.srgb_decode(np.linspace(0, 1, 256)), 3)
    table = b"mft2" + struct.pack(">4x3Bx9i2H", 3, 3, 2, *(65536 * np.eye(3, dtype=int).ravel()), 256, 2)
    table += np.rint([*curves, *(32768 * corners).flat, *[0, 65535] * 3]).astype(">u2").tobytes()
    header = struct.pack(">I4xI12s12x4s88xI", 144 + len(table), 0x02100000, b"scnrRGB XYZ ", b"acsp", 1)
    profile = header + struct.pack(">4s2I", b"A2B0", 144, len(table)) + table
    Image.fromarray(RGB).save(tmp_path / "a.png", icc_profile=profile)
    assert cv2.absdiff(read_photo(tmp_path / "a.png"), RGB[..., ::-1]).mean() < 1
    tifffile.imwrite(tmp_path / "a.tif", RGB16, iccprofile=profile)
    assert "profile is not supported" in problem(tmp_path / "a.tif")


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", RGB)
    content = path.read_bytes()
    path.write_bytes(content.replace(struct.pack(">B2H", 8, 192, 256), struct.pack(">B2H", 8, 15000, 16000)))
    assert read_photo_header(path).size == (16000, 15000)
    for side in (16000, 60000):
        path.write_bytes(
            content.replace(struct.pack(">B2H", 8, 192, 256), struct.pack(">B2H", 8, side, side))
        )
        assert "250 megapixels" in problem(path)


def test_mislabelled_files_are_named(tmp_path):
    assert "RAW file under another name" in problem(write_dng(tmp_path / "a.jpg", RGB[..., 0]))
    for content, cause in [(b"", "empty"), (b"<html>", "not a JPEG"), (b"\0\0\0\x14ftypqt  ", "video")]:
        (tmp_path / "a.jpg").write_bytes(content)
        assert cause in problem(tmp_path / "a.jpg")


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_heic_pixels_and_header_agree(tmp_path, orientation):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    path = tmp_path / "a.HEIC"
    heic = pillow_heif.from_bytes("RGB", (256, 192), RGB.tobytes())
    heic.save(path, quality=95, exif=exif.tobytes(), icc_profile=PROFILES["Display P3"])
    header, rgb = read_photo_header(path), read_photo(path)
    assert header.size == rgb.shape[1::-1]
    expected = upright(by_littlecms(RGB, PROFILES["Display P3"]), orientation)
    assert np.abs(upright(rgb, header.tags.orientation) - expected).mean() < 2
    path.write_bytes(path.read_bytes()[:-300])
    assert "truncated" in problem(path)


def test_heic_without_its_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    assert "ispw-tools[heic]" in problem(tmp_path / "a.heic")


@pytest.mark.parametrize("stops", [0, -2])
def test_a_raw_is_developed_to_its_planted_colour_at_its_own_exposure(tmp_path, stops):
    linear, neutral = np.array([0.4, 0.2, 0.1]) * 2**stops, np.array([0.5, 1, 0.625])
    camera_from_srgb = np.diag(neutral) @ [[0.6, 0.3, 0.1], [0.1, 0.7, 0.2], [0.05, 0.35, 0.6]]
    red, green, blue = 64 + (16383 - 64) * camera_from_srgb @ linear / 2
    path = write_dng(
        tmp_path / "a.dng",
        np.tile([[red, green], [green, blue]], (24, 32)),
        white_dn=16383,
        camera_from_xyz=camera_from_srgb @ colour.SRGB_FROM_XYZ,
        gain_maps=np.full((4, 2, 2), 2),
        tags=Tags(orientation=6),
    )
    header = read_photo_header(path)
    assert (header.size, header.tags.orientation) == ((64, 48), 6)
    assert read_photo(path).shape == (48, 64, 3)
    assert np.abs(read_photo(path) - 255 * colour.srgb_encode(linear)).max() < 1
    assert read_photo(path, 32).shape == (24, 32, 3)


def test_real_orientations_show_one_picture(real_data):
    paths = [real_data / f"jpeg/orientation_{code}.jpg" for code in range(1, 9)]
    shown = [upright(read_photo(path), read_photo_header(path).tags.orientation) for path in paths]
    assert all(np.median(cv2.absdiff(picture, shown[0])) < 6 for picture in shown[1:])


def test_real_wide_gamut_files(real_data):
    assert read_colour_space(real_data / "jpeg/adobe_rgb_no_profile.jpg") == "Adobe RGB"
    assert read_colour_space(real_data / "brackets/by_bias/A.jpg") == "sRGB"
    pytest.importorskip("pillow_heif")
    assert read_colour_space(real_data / "jpeg/display_p3.heic") == "Display P3"
