"""How small a fault `validate` catches, and whether it blames sound captures.

    python -m benchmarks.validate_faults [DS...]

Run it from the repository. Each fault is planted in a copy of each dataset, in every capture in turn and
then in all of them. With no datasets it simulates a rig and a night shoot.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from ispw_tools.crops.build import build_crops
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.night.ingest import ingest
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import sample_photos, write_rig_shoot
from ispw_tools.validate.evidence import examine
from ispw_tools.validate.findings import Examined, find_faults
from ispw_tools.validate.selection import select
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


def examined(dataset: DatasetFolder) -> list[Examined]:
    return [(shot, examine(shot)) for shot in select(dataset, SAMPLES).shots]


def named(shots: list[Examined]) -> dict[str, set[str]]:
    return {finding.check: set(finding.captures) for finding in find_faults(shots) if finding.faults}


def simulated(folder: Path) -> list[Path]:
    rig = write_rig_shoot(folder / "rig", sample_photos(), 6, 0.25, evs=(0,))
    build_crops(rig.raw_dir, rig.dslr_dir, folder / "crops", stride=240, progress=False)
    shoot = write_night_shoot(folder / "shoot", sample_photos(), 6, (720, 480))
    ingest(shoot.raw_dir, folder / "night")
    import_marks(folder / "night", shoot.marks)
    render(folder / "night")
    return [folder / "crops", folder / "night"]


def main(paths: list[Path]) -> None:
    counts: dict[tuple, Counter] = defaultdict(Counter)
    for path in paths:
        dataset = open_dataset(path)
        sound = examined(dataset)
        captures = {shot.capture for shot, _ in sound}
        print(f"{path.name}: {len(captures)} captures, false alarms: {named(sound) or 'none'}")
        for check, size, spoil in ladder(dataset):
            with TemporaryDirectory() as folder:
                copy = plant.copied(path, Path(folder, "ds"))
                spoil(copy, captures)
                spoilt = examined(copy)
            count = counts[dataset.kind, check, size]
            count.update(captures=len(captures), all=len(named(spoilt).get(check, ())))
            for capture in captures:  # a shot's evidence depends on no other shot, so the two can be mixed
                mixed = [
                    bad if bad[0].capture == capture else good
                    for good, bad in zip(sound, spoilt, strict=True)
                ]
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
