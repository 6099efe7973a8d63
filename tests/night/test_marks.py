import csv
from dataclasses import replace

import numpy as np
import pytest

from ispw_tools.camera.records import Tags
from ispw_tools.dataset.decisions import StaleDecision
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.errors import UsageError
from ispw_tools.isp.mosaic import unpack
from ispw_tools.isp.orientation import as_stored
from ispw_tools.isp.white_patch import Patch
from ispw_tools.metrics import angular_error
from ispw_tools.night.frames import load_frames
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.lights import assess, combine_marks
from ispw_tools.night.marks import Mark, load_marks, save_mark, save_settlement
from ispw_tools.night.marks_file import export_marks, import_marks
from ispw_tools.simulate.files import write_dng


def frames_of(root):
    return list(load_frames(open_dataset(root)).values())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_card_in_a_shaded_corner_gives_its_light_in_any_orientation(tmp_path, in_process, orientation):
    shown = np.full((48, 48, 3), (0.1, 0.05, 0.2))
    shown[2:12, 30:46] = (0.16, 0.2, 0.08)
    gains = np.ones((4, 2, 2)) * np.array([1.6, 1.2, 1.2, 1])[:, None, None]
    planes = as_stored(shown, orientation).transpose(2, 0, 1)[[0, 1, 1, 2]] / gains[:, :1, :1]
    mosaic = unpack(np.rint(planes * 16000 + 64), "GRBG")
    write_dng(
        tmp_path / "raw/a.dng",
        mosaic,
        cfa="GRBG",
        white_dn=16064,
        gain_maps=gains,
        tags=Tags(orientation=orientation),
    )
    ingest_night(tmp_path / "raw", tmp_path / "night", denoiser="none")
    (frame,) = frames_of(tmp_path / "night")
    save_mark(frame, "ada", Mark(((61, 5, 30, 18),)))
    assert load_marks(frame)["ada"].boxes == ((61, 5, 30, 18),)
    assert assess(frame).illuminant == pytest.approx((0.8, 1, 0.4), abs=0.002)
    np.testing.assert_allclose(
        frame.camera_rgb((62, 6, 27, 15)), np.full((15, 27, 3), shown[2, 30]), atol=1e-3
    )


def test_imported_marks_give_the_true_lights(root, shoot):
    assert import_marks(root, shoot.marks).flags == {}
    errors = angular_error(
        [assess(f).illuminant for f in frames_of(root)], [s.illuminant for s in shoot.shots]
    )
    assert errors.max() < 0.5 and errors.mean() < 0.25


def test_a_table_from_a_spreadsheet_is_read(root, tmp_path):
    table = tmp_path / "marks.csv"
    table.write_bytes(
        b"\xef\xbb\xbfY;Image; X ;WIDTH;Height;note\r\n;;;;;\r\n20,0;night_0001;10;3,00E+01;40;ok\r\n\r\n"
    )
    import_marks(root, table, annotator="ada")
    assert load_marks(frames_of(root)[0]) == {"ada": Mark(((10, 20, 30, 40),))}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("nowhere.dng,1,1,20,20", "nowhere.dng is not in this dataset"),
        ("NIGHT_0002.png,400,10,20,20", "320×480 upright"),
        ("NIGHT_0001.dng,-1,10,20,20", "outside"),
        ("NIGHT_0001.dng,1,10,0,20", "empty"),
        ("NIGHT_0001.dng,1,10,20", "height is empty"),
        ("NIGHT_0001.dng,nan,10,20,20", "x is nan"),
        ("NIGHT_0001.dng,1.020,10,20,20", "thousands"),
    ],
)
def test_a_wrong_row_is_named_and_nothing_is_imported(root, tmp_path, row, cause):
    table = tmp_path / "marks.csv"
    table.write_text(f"image,x,y,width,height\nNIGHT_0001.dng,1,1,20,20\n\n{row}\n")
    with pytest.raises(UsageError, match=f"row 4: .*{cause}"):
        import_marks(root, table)
    assert not open_dataset(root).decisions.latest("mark")


def test_marks_survive_an_export_and_stay_text(root, tmp_path):
    first, second, *_ = frames_of(root)
    marks = {
        (first, "=1+1"): Mark(((1, 2, 30, 40), (50, 60, 20, 20))),
        (second, "Zoë"): Mark(skip='@mixed; "light"'),
    }
    for (frame, name), mark in marks.items():
        save_mark(frame, name, mark)
    assert export_marks(root, tmp_path / "out.csv") == 3
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(file) for cell in row)
    for frame, name in marks:
        save_mark(frame, name, Mark())
    for _ in range(2):
        import_marks(root, tmp_path / "out.csv")
    for (frame, name), mark in marks.items():
        assert load_marks(frame) == {name: mark}
        assert len(frame.dataset.decisions.history("mark", f"{frame.id}/{name}")) == 3


def test_a_later_mark_is_not_overwritten_unseen(root):
    frame = frames_of(root)[0]
    revision = save_mark(frame, "ada", Mark(skip="mixed light"), based_on=0)
    with pytest.raises(StaleDecision):
        save_mark(frame, "ada", Mark(), based_on=0)
    assert load_marks(frame)["ada"].revision == revision


def test_a_dispute_is_recorded_and_can_be_settled(root, shoot):
    frame = frames_of(root)[0]
    save_mark(frame, "ada", Mark((shoot.shots[0].card,)))
    save_mark(frame, "ben", Mark(skip="Mixed light."))
    assert (assess(frame).state, assess(frame).disputed) == ("marked", True)
    save_settlement(frame, "ben", "cy")
    settled = assess(replace(frame))
    assert (settled.state, settled.reason, settled.disputed) == ("skipped", "Mixed light.", False)
    with pytest.raises(UsageError, match="no mark"):
        save_settlement(frame, "cy", "cy")


def test_each_annotator_has_one_voice_and_flagged_patches_none():
    warm, cool, box = (1.0, 1, 0.3), (0.9, 1, 0.3), (0, 0, 9, 9)
    patches = {"ada": [Patch(warm, None)] * 3, "ben": [Patch(cool, None), Patch((0.2, 1, 2), "uneven")]}
    marks = {name: Mark((box,) * len(found)) for name, found in patches.items()}
    both = combine_marks(marks, patches)
    assert both.disputed and both.disagreement_deg == pytest.approx(angular_error(warm, cool))
    assert angular_error(both.illuminant, warm) == pytest.approx(both.disagreement_deg / 2)
    assert len(both.flags()) == 1
    assert combine_marks(marks, patches, "ben").illuminant == pytest.approx(cool)
    assert combine_marks({"ada": Mark((box,))}, {"ada": [Patch(None, "clipped")]}).state == "unusable"


def test_an_export_never_replaces_marks_that_were_not_imported(root, shoot, tmp_path):
    table = tmp_path / "marks.csv"
    table.write_bytes(shoot.marks.read_bytes())
    with pytest.raises(UsageError, match="never imported"):
        export_marks(root, table)
    assert table.read_bytes() == shoot.marks.read_bytes()
    import_marks(root, table)
    assert export_marks(root, table) == 4
    save_mark(frames_of(root)[0], "ada", Mark(skip="mixed light"))
    assert export_marks(root, table) == 5
    with pytest.raises(UsageError, match="is a folder"):
        export_marks(root, tmp_path)
