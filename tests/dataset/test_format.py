import io
import os
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from ispw_tools.dataset.columns import coded, flags, table_of
from ispw_tools.dataset.decisions import Decisions, StaleDecision
from ispw_tools.dataset.files import atomic_path
from ispw_tools.dataset.folder import building, open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.dataset.png import decode_own_png, encode_png
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.splits import CROP_SHARES, deal_scenes
from ispw_tools.dataset.spreadsheets import read_spreadsheet
from ispw_tools.errors import DatasetError, SourceError, UsageError

sides = st.integers(1, 9) | st.sampled_from([16, 17, 35])
shapes = st.tuples(sides, sides) | st.tuples(sides, sides, st.just(3))


@given(arrays(st.sampled_from([np.uint8, np.uint16]), shapes))
def test_other_decoders_read_our_png_exactly(tmp_path_factory, picture):
    path = tmp_path_factory.getbasetemp() / "夜.png"
    write_png(path, picture[::-1])
    assert read_picture(path).dtype == picture.dtype
    assert np.array_equal(read_picture(path), picture[::-1])
    theirs = cv2.imdecode(np.frombuffer(encode_png(picture), np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(theirs if picture.ndim == 2 else theirs[..., ::-1], picture)
    Image.open(io.BytesIO(encode_png(picture))).verify()
    assert np.array_equal(decode_own_png(encode_png(picture)), picture)


@pytest.mark.parametrize("mode", ["L", "I;16", "RGB", "RGBA", "P"])
def test_other_encoders_png_is_read_exactly(tmp_path, mode):
    y, x = np.mgrid[:20, :30]
    picture = Image.fromarray(np.dstack([x * y, x + y, 7 * x]).astype(np.uint8))
    picture = picture.convert("L").convert(mode) if mode == "I;16" else picture.convert(mode)
    picture.save(tmp_path / "a.png")
    expected = picture if mode in ("L", "I;16") else picture.convert("RGB")
    assert np.array_equal(read_picture(tmp_path / "a.png"), expected)


CELLS = {
    "crop_id": st.text(),
    "kept": st.booleans(),
    "x": st.none() | st.integers(-(2**31), 2**31 - 1),
    "reason": st.none() | st.text(),
    "ncc": st.none() | st.floats(width=32, allow_nan=False),
    "homography": st.none() | st.lists(st.floats(allow_nan=False), max_size=3),
}


@given(st.lists(st.fixed_dictionaries(CELLS), max_size=10))
def test_our_tables_are_arrows_own(rows):
    table = table_of(rows, schema_of("crops"))
    table.validate(full=True)
    assert table.equals(pa.Table.from_pylist(rows, schema_of("crops")))
    assert flags(table["kept"]).tolist() == [row["kept"] for row in rows]
    assert coded(table["reason"]).tally() == Counter(row["reason"] or "" for row in rows)


def test_finding_files_loads_no_arrow():
    script = "import sys, ispw_tools.dataset.folder; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3)])
def test_a_damaged_png_is_refused(tmp_path, shape):
    content = encode_png(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    for damaged in (
        b"",
        content[:45],
        content[:20] + b"\1" + content[21:],
        content[:900],
        content[:900] + bytes(4) + content[904:],
    ):
        (tmp_path / "a.png").write_bytes(damaged)
        with pytest.raises(SourceError, match="damaged"):
            read_picture(tmp_path / "a.png")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_write_waits_for_a_reader_as_windows_demands(tmp_path, monkeypatch):
    attempts, replace = [], os.replace

    def busy_at_first(*paths):
        attempts.append(paths)
        if len(attempts) < 3:
            raise PermissionError
        replace(*paths)

    monkeypatch.setattr(os, "replace", busy_at_first)
    with atomic_path(tmp_path / "file") as partial:
        partial.write_bytes(b"new")
    assert (len(attempts), (tmp_path / "file").read_bytes()) == (3, b"new")


@pytest.mark.parametrize("name", ["../x.png", "/etc/x.png", "a\\..\\..\\x.png", "C:\\x.png"])
def test_a_manifest_cannot_point_outside(tmp_path, name):
    with building(tmp_path / "ds", "crops", {}) as dataset, pytest.raises(DatasetError, match="outside"):
        dataset.file(name)


@pytest.mark.parametrize("entry", ["format_version", "kind", "settings", "sources"])
def test_a_description_that_lacks_an_entry_is_damaged(tmp_path, entry):
    with building(tmp_path / "ds", "crops", {}) as dataset:
        del dataset.info[entry]
        dataset.update()
    with pytest.raises(DatasetError, match=f"lacks {entry}"):
        open_dataset(dataset.root)


def test_decisions_keep_their_history_and_refuse_a_stale_change(tmp_path):
    decisions = Decisions(tmp_path / "decisions.sqlite")
    first = decisions.record("mark", {"a": [1], "b": 2}, "ada")
    decisions.record("mark", {"a": None}, based_on={"a": first["a"]})
    with pytest.raises(StaleDecision):
        decisions.record("mark", {"b": 3, "a": 4}, based_on=first)
    assert decisions.values("mark") == {"b": 2}
    assert decisions.latest_of("mark", ["a", "c"]) == {"a": decisions.history("mark", "a")[-1]}
    assert [(one.value, one.author) for one in decisions.history("mark", "a")] == [([1], "ada"), (None, None)]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30))
def test_no_split_is_empty_that_need_not_be(sizes):
    dealt = deal_scenes(dict(zip(map(str, range(30)), sizes, strict=False)), CROP_SHARES)
    assert set(dealt.values()) == set(list(CROP_SHARES)[: len(sizes)])


def test_single_captures_split_80_10_10_also_when_added_one_by_one():
    counts = Counter()
    for _ in range(200):
        counts[deal_scenes({"new": 1}, CROP_SHARES, counts)["new"]] += 1
    at_once = Counter(deal_scenes(dict.fromkeys(map(str, range(200)), 1), CROP_SHARES).values())
    assert counts == at_once == {"train": 160, "val": 20, "test": 20}


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,é x\n",
        "\ufeffB;A;note\r\n;;\r\né x ;1;\r\n",
        '\n"a"\t"b"\n"1"\t"é x"',
        "a, b,\n1, é x,,\n",
        "sep=;\nShoot 3\na;b\n1;é x\n",
    ],
)
def test_spreadsheets_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert [cells for _, cells in read_spreadsheet(tmp_path / "t.csv", ["a", "b"])] == [
        {"a": "1", "b": "é x"}
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "first row"), (b"a,b\n1,\xe9", "UTF-8"), (b"a,b,a\n", "two columns"), (b"a,b\n1,2,3", "row 2")],
)
def test_an_unclear_spreadsheet_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_spreadsheet(tmp_path / "t.csv", ["a", "b"])
