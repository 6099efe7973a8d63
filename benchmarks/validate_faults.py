"""How small a fault `validate` catches, and whether it blames sound captures.

    python benchmarks/validate_faults.py [DS...]

Each fault is planted in a copy of each dataset, in every capture in turn and then in all of them. Where a
crop dataset's DNGs and JPEGs are at hand, faults are also planted in copies of those, and built. With no
datasets it simulates a rig and a night shoot.
"""

import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from ispw_tools.validate.evidence import examine
from ispw_tools.validate.findings import Examined, find_faults
from ispw_tools.validate.selection import select

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.validate import planting as plant

SAMPLES = 120


def ladder(dataset: DatasetFolder) -> list[tuple]:
    """(check, size, plant) for each fault."""
    camera = next(row for row in dataset.rows("captures") if row["white_dn"])
    span = camera["white_dn"] - camera["black_dn"][0]
    light = "illuminant" if dataset.kind == "night" else "neutral"

    def targets(change):
        return plant.pictures("target_path", change)

    return [
        ("swapped_red_blue", "", targets(plant.swapped)),
        (
            "bayer_phase",
            "",
            plant.pictures("raw_path" if light == "neutral" else "denoised_path", plant.moved(1, 0)),
        ),
        ("shuffled_pairs", "", plant.shuffle),
        ("linear_target", "", targets(plant.linear)),
        *(
            ("black_level", f"{off:+.1%}", plant.black_off_by(off * span))
            for off in (-0.03, -0.01, -0.005, 0.01)
        ),
        *(("white_level", f"x{factor}", plant.white_times(factor)) for factor in (0.5, 2, 4)),
        *(("shifted_targets", f"{px} px", targets(plant.moved(px, 0))) for px in (1, 2)),
        *(("stray_exposure", f"{ev:+} EV", targets(plant.exposed(ev))) for ev in (-2, -1, 1, 2)),
        *(("illuminant", f"R x{k}, B /{k}", plant.light_times(light, (k, 1, 1 / k))) for k in (1.15, 1.3)),
    ]


def source_ladder(dataset: DatasetFolder) -> list[tuple]:
    """(check, size, plant) for each fault that building does not mend, as it does a shuffle or a shift."""

    def tags(name, change):
        return lambda copy, row: plant.retag(copy.source("raw", row["raw_source"]), name, change)

    def pixels(change):
        return lambda copy, row: plant.repaint(copy.source("dslr", row["target_source"]), change)

    def frame(rank):
        return lambda copy, row: plant.replace_pixels(
            copy.source("dslr", row["target_source"]), copy.source("dslr", row["bracket_sources"][rank])
        )

    rows = [row for row in dataset.rows("captures") if row["folder"]]
    at_hand = rows and all(dataset.source("raw", row["raw_source"]).is_file() for row in rows)
    if not (at_hand and all(row["raw_source"].endswith(".dng") for row in rows)):
        return []
    return [
        ("swapped_red_blue", "pattern", tags("cfa", plant.other_order)),
        ("bayer_phase", "", tags("cfa", plant.other_phase)),
        ("black_level", "halved", tags("black", lambda levels: [round(level / 2) for level in levels])),
        ("white_level", "x4", tags("white", lambda levels: [4 * level + 3 for level in levels])),
        ("linear_target", "", pixels(plant.linear)),
        ("stray_exposure", "darkest frame", frame(0)),
        ("stray_exposure", "brightest frame", frame(-1)),
        ("stray_exposure", "+1 EV", pixels(plant.exposed(1))),
        ("illuminant", "R x1.3, B /1.3", tags("neutral", lambda rgb: [rgb[0] * 1.3, rgb[1], rgb[2] / 1.3])),
    ]


def spoilt_files(dataset: DatasetFolder) -> Iterator[tuple[tuple, list[Examined]]]:
    for check, size, spoil in ladder(dataset):
        with TemporaryDirectory() as folder:
            copy = plant.copied(dataset.root, Path(folder, "ds"))
            spoil(copy, plant.capture_ids(copy))
            yield (dataset.kind, check, size), examined(copy)


def spoilt_sources(dataset: DatasetFolder) -> Iterator[tuple[tuple, list[Examined]]]:
    settings = {name: dataset.info["settings"].get(name) for name in ("align", "size", "stride", "ev")}
    for check, size, spoil in source_ladder(dataset) if dataset.kind == "crops" else []:
        with TemporaryDirectory() as folder:
            sources = {
                role: shutil.copytree(dataset.info["sources"][role], Path(folder, role))
                for role in ("raw", "dslr")
            }
            for row in dataset.rows("captures"):
                if row["folder"]:
                    spoil(DatasetFolder(dataset.root, {"sources": sources}), row)
            build_crops(*sources.values(), Path(folder, "ds"), **settings, progress=False)
            yield ("sources", check, size), examined(open_dataset(Path(folder, "ds")))


def examined(dataset: DatasetFolder) -> list[Examined]:
    return [(shot, examine(shot, dataset)) for shot in select(dataset, SAMPLES).shots]


def named(shots: list[Examined]) -> dict[str, set[str]]:
    """By their sources' names, since a RAW's id changes with its tags."""
    return {one.check: {case.shot.name for case in one.faults} for one in find_faults(shots) if one.faults}


def simulated(folder: Path) -> list[Path]:
    rig = write_rig_shoot(folder / "rig", sample_photos(), 6, 0.25)
    build_crops(rig.raw_dir, rig.dslr_dir, folder / "crops", stride=240, progress=False)
    shoot = write_night_shoot(folder / "shoot", sample_photos(), 6, (720, 480))
    ingest_night(shoot.raw_dir, folder / "night")
    import_marks(folder / "night", shoot.marks)
    render_night(folder / "night")
    return [folder / "crops", folder / "night"]


def main(paths: list[Path]) -> None:
    counts: dict[tuple, Counter] = defaultdict(Counter)
    for path in paths:
        dataset = open_dataset(path)
        sound = examined(dataset)
        captures = {shot.name for shot, _ in sound}
        print(f"{path.name}: {len(captures)} captures, false alarms: {named(sound) or 'none'}")
        for fault, spoilt in chain(spoilt_files(dataset), spoilt_sources(dataset)):
            check, count = fault[1], counts[fault]
            built = {shot.name for shot, _ in spoilt}  # build-crops may itself have refused some
            count.update(captures=len(built), all=len(named(spoilt).get(check, ())))
            for capture in built:  # a shot's evidence depends on no other shot, so the two can be mixed
                mixed = [one for one in sound if one[0].name != capture]
                mixed += [one for one in spoilt if one[0].name == capture]
                found = named(mixed)
                count["one"] += capture in found.get(check, ())
                count["misnamed"] += bool(found.keys() - {check})
                count["others"] += any(blamed - {capture} for blamed in found.values())
    print(
        "\n| Kind | Fault | Size | Captures | Alone | In all | Misnamed | Others blamed |\n"
        + "|---" * 8
        + "|"
    )
    for key, count in counts.items():
        columns = [*key, *(count[name] for name in ("captures", "one", "all", "misnamed", "others"))]
        print("|", " | ".join(map(str, columns)), "|")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main([Path(name) for name in sys.argv[1:]] or simulated(Path(scratch)))
