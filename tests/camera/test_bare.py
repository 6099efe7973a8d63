import json
import shutil

import cv2
import numpy as np
import pytest
import tifffile

from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Tags
from ispw_tools.errors import SourceError, UsageError

MOSAIC = np.random.default_rng(0).integers(1, 1024, (24, 32), dtype=np.uint16)
PLANES = np.stack([MOSAIC[0::2, 0::2], MOSAIC[0::2, 1::2], MOSAIC[1::2, 0::2], MOSAIC[1::2, 1::2]])
CHANNELS = np.dstack(PLANES)
OPTIONS = MosaicDefaults("grbg", 64, 1023)
SIMPLE = {"cfa_pattern": "GBRG", "black_level": 64, "white_level": 1023}


def save_png(path, values):
    path.write_bytes(cv2.imencode(".png", values if values.ndim == 2 else values[..., [2, 1, 0, 3]])[1])


def described(tmp_path, fields, values=MOSAIC, encoding="utf-8"):
    np.save(tmp_path / "a.npy", values)
    (tmp_path / "a.json").write_text(fields if isinstance(fields, str) else json.dumps(fields), encoding)
    return tmp_path / "a.npy"


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.png", lambda path: save_png(path, MOSAIC)),
        ("a.PNG", lambda path: save_png(path, CHANNELS)),
        ("a.tif", lambda path: tifffile.imwrite(path, MOSAIC, byteorder=">")),
        ("a.tif", lambda path: path.write_bytes(cv2.imencode(".tif", MOSAIC)[1])),
        ("a.tif", lambda path: tifffile.imwrite(path, PLANES, photometric="minisblack")),
        ("a.tif", lambda path: tifffile.imwrite(path, PLANES, photometric="rgb", planarconfig="separate")),
        ("a.tiff", lambda path: tifffile.imwrite(path, CHANNELS, photometric="rgb", compression="zlib")),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(MOSAIC, np.float32))),
        ("a.npy", lambda path: np.save(path, MOSAIC[..., None].astype(">i4"))),
        ("a.npy", lambda path: np.save(path, PLANES[None])),
        ("a.npy", lambda path: np.save(path, CHANNELS)),
    ],
)
def test_every_container_gives_the_same_mosaic(tmp_path, name, save):
    save(tmp_path / name)
    raw = read_raw(tmp_path / name, OPTIONS)
    np.testing.assert_array_equal(raw.mosaic_dn, MOSAIC, strict=True)
    assert (raw.cfa, raw.black_dn, raw.white_dn, raw.tags) == ("GRBG", (64,) * 4, 1023, Tags())


def test_an_8_bit_file_is_widened_not_scaled(tmp_path):
    save_png(tmp_path / "a.png", (MOSAIC // 4).astype(np.uint8))
    np.testing.assert_array_equal(read_raw(tmp_path / "a.png", OPTIONS).mosaic_dn, MOSAIC // 4, strict=True)


def test_planes_in_a_named_order(tmp_path):
    path = described(tmp_path, SIMPLE | {"planes": "RGBG"}, PLANES[[2, 3, 1, 0]])
    np.testing.assert_array_equal(read_raw(path).mosaic_dn, MOSAIC)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_json_outranks_the_options_which_fill_its_gaps(tmp_path, encoding):
    fields = {"cfa_pattern": "gbrg", "black_level": [1, 2, 3, 4], "as_shot_neutral": [1, 2, 1.5], "iso": 0}
    fields |= {"camera_name": "夜", "taken": "1971-01-01T00:00:01.5", "exposure_s": 0.5, "orientation": 8}
    raw = read_raw(described(tmp_path, fields, encoding=encoding), OPTIONS)
    assert (raw.cfa, raw.black_dn, raw.white_dn, raw.neutral) == ("GBRG", (3, 4, 1, 2), 1023, (0.5, 1, 0.75))
    assert raw.tags == Tags("夜", 365 * 86400 + 1.5, 0.5, orientation=8)


def test_the_night_challenges_form_with_fractions(tmp_path):
    def fractions(values):
        return [{"Fraction": [round(100 * value), 100]} for value in np.ravel(values)]

    fields = {"black_level": fractions([20.5] * 4), "white_level": [1500], "cfa_pattern": [1, 2, 0, 1]}
    fields |= {"color_matrix_1": fractions(np.eye(3)), "color_matrix_2": fractions(np.eye(3) / 2)}
    fields |= {"linearization_table": None, "noise_profile": [[7e-5], [2e-7]], "orientation": [3]}
    raw = read_raw(described(tmp_path, fields))
    assert (raw.cfa, raw.black_dn, raw.white_dn, raw.neutral) == ("GBRG", (20.5,) * 4, 1500, None)
    assert (raw.noise_profile, raw.tags.orientation) == (((7e-5, 2e-7),) * 4, 3)
    assert [(c.temperature_k, c.camera_from_xyz[0]) for c in raw.colour.calibrations] == [
        (2850, 1),
        (6500, 0.5),
    ]


def test_only_the_night_challenges_phone_gets_its_matrix(tmp_path):
    fields = {"black_level": [256] * 4, "white_level": 4095, "cfa_pattern": [0, 1, 1, 2]}
    assert read_raw(described(tmp_path, fields)).colour is None
    raw = read_raw(described(tmp_path, fields | {"orientation": "Rotate 90 CW"}))
    assert raw.tags.orientation == 6
    assert raw.colour.calibrations[0].camera_from_xyz[0] == pytest.approx(1.068, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "cfa", "white_dn"),
    [("2022_IMG_2304", "GBRG", 15000), ("2023_test", "GBRG", 12600), ("2024_test_huawei", "RGGB", 4095)],
)
def test_the_night_challenges_own_files(real_data, tmp_path, name, cfa, white_dn):
    shutil.copy(real_data / "night-challenge" / f"{name}.json", tmp_path / "a.json")
    save_png(tmp_path / "a.png", MOSAIC)
    raw = read_raw(tmp_path / "a.png")
    assert (raw.cfa, raw.white_dn) == (cfa, white_dn)
    assert (np.diag(raw.colour.srgb_from_camera(raw.colour.daylight_neutral())) > 1).all()


@pytest.mark.parametrize(
    ("fields", "values", "cause"),
    [
        ({"cfa_pattern": "RGGB"}, MOSAIC, "pass --black, --white"),
        ('{"black_level": 64,}', MOSAIC, "a.json is not valid JSON"),
        ('{"black_level": 64, "black_level": 0}', MOSAIC, "twice"),
        ("[1, 2]", MOSAIC, "one JSON object"),
        (SIMPLE | {"black_level": [1, 2]}, MOSAIC, "black_level in a.json"),
        (SIMPLE | {"black_level": 2000}, MOSAIC, "black level 2000"),
        (SIMPLE | {"cfa_pattern": [0, 0, 1, 1]}, MOSAIC, "not Bayer"),
        (SIMPLE | {"orientation": "sideways"}, MOSAIC, "orientation in a.json"),
        (SIMPLE | {"color_matrix_1": [0] * 9}, MOSAIC, "color_matrix_1 in a.json"),
        (SIMPLE | {"as_shot_neutral": [0.5, 1]}, MOSAIC, "as_shot_neutral in a.json"),
        (SIMPLE, MOSAIC * 64, "far above the white level"),
        (SIMPLE, MOSAIC / 1023, "whole numbers"),
        (SIMPLE, -MOSAIC.astype(int), "whole numbers"),
        (SIMPLE, CHANNELS[..., :3], "colour picture"),
        (SIMPLE, MOSAIC.ravel(), "no mosaic"),
        (SIMPLE, np.array([{}, {}]), "Python objects"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, fields, values, cause):
    with pytest.raises(SourceError, match=cause):
        read_raw(described(tmp_path, fields, values))


@pytest.mark.parametrize(
    ("name", "save"), [("a.png", save_png), ("a.tif", tifffile.imwrite), ("a.npy", np.save)]
)
def test_truncated_mosaics_are_refused(tmp_path, name, save):
    path = tmp_path / name
    save(path, MOSAIC)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(SourceError, match="truncated"):
        read_raw(path, OPTIONS)


@pytest.mark.parametrize("options", [{"cfa": "RGB"}, {"black_dn": -1}, {"black_dn": 64, "white_dn": 64}])
def test_wrong_options_are_a_wrong_call(options):
    with pytest.raises(UsageError):
        MosaicDefaults(**options)
