import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ispw_tools import metrics
from ispw_tools.benchmark.compare import PredictionError, benchmark_dataset
from ispw_tools.cli import main
from ispw_tools.curate.importing import import_dataset
from ispw_tools.curate.splitting import split_dataset
from ispw_tools.dataset.folder import building, open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.errors import DatasetError, UsageError
from tests.benchmark.conftest import mosaic_of, scene

pytestmark = pytest.mark.usefixtures("in_process")


def means(results, entry=0):
    return {metric: score.mean for metric, score in results.entries[entry].scores.items()}


def pairs_of(shoot, folder):
    paths = sorted((shoot / folder).iterdir())
    return [(read_picture(path), read_picture(shoot / "source/test/srgb" / path.name)) for path in paths]


def scikit_ssim(pair, sample_covariance):
    return structural_similarity(
        *pair, channel_axis=2, gaussian_weights=True, use_sample_covariance=sample_covariance
    )


def test_the_command_agrees_with_scikit_image_and_needs_no_torch(shoot, tmp_path):
    script = (
        "import sys; sys.modules.update(torch=None, rawpy=None, exifread=None);"
        "from ispw_tools.cli import main; main()"
    )
    arguments = ["benchmark", shoot / "ds", "--predictions", shoot / "noisy", "--json", "-o", tmp_path]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)

    printed, pairs = json.loads(done.stdout), pairs_of(shoot, "noisy")
    assert printed["psnr"] == pytest.approx(np.mean([peak_signal_noise_ratio(*p) for p in pairs]), abs=1e-6)
    assert printed["ssim"] == pytest.approx(np.mean([scikit_ssim(p, False) for p in pairs]), abs=1e-5)
    assert (printed["protocol"], printed["samples"], printed["captures"]) == ("ispw", 6, 3)
    assert printed == json.loads((tmp_path / "results.json").read_text())
    rows = pq.read_table(tmp_path / "scores.parquet").to_pylist()
    assert [row["psnr"] for row in rows] == pytest.approx([peak_signal_noise_ratio(*p) for p in pairs])
    assert (rows[2]["name"], rows[2]["capture_id"], rows[2]["protocol"]) == ("c1_0", "test-c1", "ispw")


def test_alignment_takes_out_the_shift_and_leaves_the_noise(shoot):
    results = benchmark_dataset(shoot / "ds", predictions=[shoot / "perfect", shoot / "noisy"])

    perfect, noisy = means(results, 0), means(results, 1)
    assert perfect["psnr"] < 23
    assert perfect["psnr_aligned"] > 44
    assert perfect["ssim_aligned"] > 0.995
    assert noisy["psnr_aligned"] == pytest.approx(np.mean(20 * np.log10(255 / np.array([4, 7, 10]))), abs=0.3)
    (difference,) = results.differences
    assert (difference.first, difference.second) == ("perfect", "noisy")
    assert difference.scores["psnr"].mean == pytest.approx(perfect["psnr"] - noisy["psnr"])
    assert difference.scores["psnr_aligned"].excludes_zero


def test_the_baseline_recovers_a_linear_camera_without_metadata(shoot):
    assert means(benchmark_dataset(shoot / "ds", baseline=True))["psnr_aligned"] > 33


def test_the_pynet_protocol_keeps_unrounded_values(shoot, tmp_path):
    for path in (shoot / "source/test/srgb").iterdir():
        write_png(tmp_path / path.name, np.maximum(read_picture(path) * np.uint16(257), 100) - 100)

    unrounded = benchmark_dataset(shoot / "ds", predictions=tmp_path, protocol="pynet")
    rounded = benchmark_dataset(shoot / "ds", predictions=tmp_path, protocol="liteispnet")

    assert means(unrounded) == pytest.approx({"psnr": 20 * np.log10(655.35), "ms_ssim": 1}, abs=0.01)
    assert means(rounded)["psnr"] == 100
    assert "counts as 100 dB" in rounded.statement


def test_the_liteispnet_protocol_counts_blackened_pixels(shoot):
    found = means(benchmark_dataset(shoot / "ds", predictions=shoot / "noisy", protocol="liteispnet"))

    expected = []
    for (noisy, _), (perfect, _) in zip(pairs_of(shoot, "noisy"), pairs_of(shoot, "perfect"), strict=True):
        for picture in (noisy, perfect):
            picture[:, :3] = picture[-2:] = 0
        expected.append(peak_signal_noise_ratio(noisy, perfect))
    assert found["psnr_aligned"] == pytest.approx(np.mean(expected), abs=0.15)
    assert found["ssim"] == pytest.approx(np.mean([scikit_ssim(p, True) for p in pairs_of(shoot, "noisy")]))


def test_any_picture_suffix_serves(shoot, tmp_path):
    suffixes = (".PNG", ".tif", ".bmp", ".ppm", ".tiff", ".png")
    for path, suffix in zip(sorted((shoot / "noisy").iterdir()), suffixes, strict=True):
        bgr = cv2.imread(str(path))
        forms = {".tiff": np.float32(bgr / 255), ".png": cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)}
        cv2.imwrite(str(tmp_path / f"{path.stem}{suffix}"), forms.get(suffix, bgr))
    (tmp_path / "c0_0.txt").write_text("not a picture")

    results = benchmark_dataset(
        shoot / "ds", predictions={"a": tmp_path, "b": shoot / "noisy"}, metrics=["psnr"]
    )

    assert means(results, 0) == pytest.approx(means(results, 1))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "c1_1.png is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "c1_1.png: it is damaged"),
        (lambda path: write_png(path, scene(0, 88)), "c1_1.png: is 88×88, and its target is 176×176"),
        (lambda path: write_png(path, scene(0)[..., 0]), "c1_1.png: is grey"),
        (lambda path: shutil.copy(path, path.with_suffix(".jpg")), "c1_1.png predict one target"),
    ],
)
def test_a_bad_prediction_is_named_and_gives_no_mean(shoot, tmp_path, spoil, message):
    spoil(shutil.copytree(shoot / "noisy", tmp_path / "bad") / "c1_1.png")
    with pytest.raises(PredictionError, match=message):
        benchmark_dataset(shoot / "ds", predictions=tmp_path / "bad", metrics=["psnr"])


def test_a_folder_of_other_names_gets_one_message(shoot, tmp_path):
    write_png(tmp_path / "0.png", scene(0))
    with pytest.raises(PredictionError, match=r"All 6 predictions are missing .* as in c0_0.png.$"):
        benchmark_dataset(shoot / "ds", predictions=tmp_path)


def test_sound_entries_are_still_scored(shoot, tmp_path, capsys):
    (shutil.copytree(shoot / "noisy", tmp_path / "bad") / "c1_1.png").write_bytes(b"")
    with pytest.raises(SystemExit, match="1"):
        main(["benchmark", str(shoot / "ds"), "--predictions", str(tmp_path / "bad"), "--baseline", "--json"])
    printed, said = capsys.readouterr()
    assert [entry["name"] for entry in json.loads(printed)["entries"]] == ["baseline"]
    assert "psnr" not in json.loads(printed), "the baseline's score must not pass for the first entry's"
    assert "c1_1.png" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": False}, "nothing to score"),
        ({"split": "val"}, "6 in test, 6 in train"),
        ({"whole": True}, "build-crops --whole"),
        ({"metrics": ["lpips"]}, "no metric lpips"),
        ({"metrics": ["angular_error"]}, "nothing to compare"),
        ({"published": "div2k"}, "No published scores"),
        ({"predictions": "nowhere"}, "not a folder"),
        ({"predictions": "baseline=."}, "Two entries"),
    ],
)
def test_wrong_calls(shoot, options, message):
    with pytest.raises(UsageError, match=message):
        benchmark_dataset(shoot / "ds", **{"baseline": True} | options)


def test_other_files_are_never_overwritten(shoot, tmp_path):
    (tmp_path / "table.tex").write_text("a paper's own")
    with pytest.raises(UsageError, match="not empty"):
        benchmark_dataset(shoot / "ds", baseline=True, out=tmp_path)
    assert (tmp_path / "table.tex").read_text() == "a paper's own"


def test_zrr_has_published_scores_and_no_captures(tmp_path):
    for n in range(3):
        write_png(tmp_path / f"zrr/test/huawei_raw/{n}.png", mosaic_of(scene(n, 64)))
        write_png(tmp_path / f"zrr/test/canon/{n}.png", scene(n, 64))
    import_dataset("zrr", tmp_path / "zrr", tmp_path / "ds")

    results = benchmark_dataset(tmp_path / "ds", baseline=True)

    assert results.captures is None
    assert "resampling crops" in results.statement
    assert "ms_ssim" not in means(results) and "MS-SSIM needs" in results.statement
    assert results.published[0].scores["LiteISPNet"]["psnr_aligned"] == 23.81
    (tmp_path / "zrr").rename(tmp_path / "moved")
    with pytest.raises(DatasetError, match="relink"):
        benchmark_dataset(tmp_path / "ds", baseline=True)


def test_whole_frames_are_scored_under_their_masks(tmp_path):
    seen, mask = scene(0, 200)[:180], np.full((180, 200), 255, np.uint8)
    target, mask[:, 140:] = seen.copy(), 0
    target[:, 150:] = 0
    with building(tmp_path / "ds", "crops", {}) as dataset:
        paths = {f"{role}_path": f"{role}/a.png" for role in ("raw", "target", "mask")}
        for path, picture in zip(paths.values(), (mosaic_of(seen), target, mask), strict=True):
            write_png(dataset.file(path), picture)
        place = {"capture_id": "a", "x": 0, "y": 0, "width": 200, "height": 180, "split": "test"}
        dataset.write_rows("wholes", [{"whole_id": "a", **place, **paths}])
        camera = {"status": "paired", "black_dn": [64] * 4, "white_dn": 1023, "neutral": [0.5, 1, 0.7]}
        dataset.write_rows("captures", [place | camera])
    write_png(tmp_path / "out/a.png", seen ^ 1)

    results = benchmark_dataset(tmp_path / "ds", predictions=tmp_path / "out", baseline=True, whole=True)

    assert means(results)["psnr"] == pytest.approx(20 * np.log10(255))
    assert means(results, 1)["psnr_aligned"] > 33
    assert results.entries[0].scores["psnr"].low is None
    dataset.decisions.record("review", {"a": False})
    with pytest.raises(UsageError, match="nothing in the split"):
        benchmark_dataset(tmp_path / "ds", baseline=True, whole=True)


@pytest.fixture
def cubes(tmp_path):
    """Grey scenes under known lights, with a red cube that must not be seen."""
    lights = {f"00_{n}": (0.4 + n / 10, 1, 0.6) for n in range(4)}
    for name, light in lights.items():
        picture = np.full((200, 500, 3), 2048 + 4000 * np.array(light), np.uint16)
        picture[182:, 473:] = (14000, 2048, 2048)
        write_png(tmp_path / f"cube/test/PNG/{name}.png", picture)
    rows = [f"{name},{r},{g},{b}" for name, (r, g, b) in lights.items()]
    (tmp_path / "cube/test/gt.csv").write_text("\n".join(["image,r,g,b", *rows]))
    import_dataset("cubepp", tmp_path / "cube", tmp_path / "ds")
    return lights


def test_angular_errors(cubes, tmp_path):
    table = tmp_path / "white.csv"
    table.write_text("\n".join(["image,r,g,b", *(f"{name}.PNG,2,2,2" for name in cubes)]))

    results = benchmark_dataset(tmp_path / "ds", predictions=table, baseline=True)

    errors = metrics.angular_error([1, 1, 1], list(cubes.values()))
    assert results.entries[0].angular == pytest.approx(metrics.angular_statistics(errors))
    assert means(results, 1) == pytest.approx({"angular_error": 0}, abs=0.01)
    dataset = open_dataset(tmp_path / "ds")
    *fresh, stale = dataset.rows("labels")
    dataset.write_rows("labels", [*fresh, stale | {"target_stale": True}])
    assert "stale: 1" in benchmark_dataset(tmp_path / "ds", predictions=table).statement
    table.write_text("image,r,g,b\n00_0,1,1,1")
    with pytest.raises(PredictionError, match="no row for 00_2"):
        benchmark_dataset(tmp_path / "ds", predictions=table)


def test_night_frames_are_upright_and_the_baseline_ignores_their_label(tmp_path):
    seen = scene(0, 64)[:48] // 2
    write_png(tmp_path / "n/raw/a.png", mosaic_of(seen))
    write_png(tmp_path / "n/srgb/a.png", seen)
    levels = {"cfa": "RGGB", "black": 64, "white": 1023}
    import_dataset("nr2r", tmp_path / "n", tmp_path / "ds", raw="raw", target="srgb", **levels)
    dataset = open_dataset(tmp_path / "ds")
    turned = {"orientation": 6, "illuminant": [1, 1, 1]}
    dataset.write_rows("labels", [dataset.rows("labels")[0] | turned])
    write_png(tmp_path / "n/srgb/a.png", np.rot90(seen, -1))

    found = means(benchmark_dataset(tmp_path / "ds", baseline=True, split="train"))

    assert found["psnr"] == found["psnr_aligned"] > 28
    assert found["angular_error"] == pytest.approx(metrics.angular_error([0.5, 1, 0.7], [1, 1, 1]), abs=3)


def test_a_run_scores_as_its_saved_pictures_do(shoot, tmp_path):
    from ispw_tools.training.loop import train

    shoot = shutil.copytree(shoot / "ds", tmp_path / "ds").parent
    run = train(shoot / "ds", tmp_path / "run", "liteispnet", steps=2, settings={"batch": 1})

    results = benchmark_dataset(shoot / "ds", run=tmp_path / "run", metrics=["psnr"], out=tmp_path / "out")
    saved = benchmark_dataset(shoot / "ds", predictions=tmp_path / "out/predictions/run", metrics=["psnr"])

    inputs = run.samples(shoot / "ds")
    direct = [metrics.psnr(run.predict(s), s["target"].permute(1, 2, 0).numpy()) for s in inputs]
    assert means(results) == means(saved) == pytest.approx({"psnr": np.mean(direct)}, abs=0.02)
    cost = results.entries[0].cost
    assert cost.parameters == run.parameters
    assert 88 * 88 * 1000 < cost.flops < 2 * 176 * 176 * cost.parameters
    assert "GFLOPs" in (tmp_path / "out/table.md").read_text("utf-8")
    with pytest.raises(UsageError, match="would overwrite"):
        earlier = {"earlier": tmp_path / "out/predictions/run"}
        benchmark_dataset(shoot / "ds", predictions=earlier, run=tmp_path / "run", out=tmp_path / "out")
    assert "too high" not in results.statement
    (tmp_path / "test.txt").write_text("train/c0")
    split_dataset(shoot / "ds", test_list=tmp_path / "test.txt")
    assert "too high" in benchmark_dataset(shoot / "ds", run=tmp_path / "run", metrics=["psnr"]).statement
