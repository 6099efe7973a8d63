"""Every command, and its Python function, on a small shoot and on one of ten times the size.

    python benchmarks/whole_job.py [--captures 4] [--frames 2] [--scale 1] [--photos DIR] [--work DIR]

A command is timed as a whole process, with the peak memory of all its processes. A function is timed in
this process, with its module imported. Shoots in `--work` are kept for the next run. At full size it takes
about half an hour on two cores, and 20 GB of disk.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from measuring import measure, timed

import ispw_tools
from ispw_tools.camera.folders import find_photos, find_raws
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import write_rig_shoot

_STEPS = 50


class Step(NamedTuple):
    label: str
    command: str
    function: str
    arguments: list[Any]
    options: dict[str, Any]

    def words(self) -> list[Any]:
        words = self.command.split()
        for argument in self.arguments:
            words += argument if isinstance(argument, list) else [argument]
        for name, value in self.options.items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return words + ["--yes"] * (self.command == "filter")


def steps(shoot: Path, out: Path) -> list[Step]:
    card, night_raw, ds, night = [shoot / "phone", shoot / "dslr"], shoot / "raw", out / "ds", out / "night"
    raws, run, zrr, training = find_raws(card[0]), out / "run", out / "zrr", {"steps": _STEPS}
    table: list[tuple[str, str, str, list[Any], dict[str, Any]]] = [
        ("inspect", "", "inspect_files", [raws], {}),
        ("build-crops", "", "build_crops", card, {"out": ds}),
        ("build-crops", "again", "build_crops", card, {"out": ds}),
        ("build-crops", "with flow", "build_crops", card, {"out": out / "flow", "align": "flow"}),
        ("filter", "", "filter_crops", [ds], {"max_misalignment": 1}),
        ("split", "", "split_dataset", [ds], {"ratios": "70,15,15"}),
        ("report", "", "report_dataset", [ds], {}),
        ("verify", "", "verify_dataset", [ds], {}),
        ("validate", "", "validate_dataset", [ds], {}),
        ("train", "ispw", "train", [ds], training | {"out": run, "model": "ispw"}),
        ("benchmark", "", "benchmark_dataset", [ds], {"baseline": True, "run": run}),
        ("render", "a quarter", "render_raws", [run, raws[::4]], {"out": out / "rendered"}),
        ("export", "zrr", "export_dataset", [ds], {"format": "zrr", "out": zrr}),
        ("export", "webdataset", "export_dataset", [ds], {"format": "webdataset", "out": out / "tar"}),
        ("export", "hf", "export_dataset", [ds], {"format": "hf", "out": out / "hf"}),
        ("import", "", "import_dataset", ["zrr", zrr], {"out": out / "imported"}),
        ("night ingest", "", "ingest_night", [night_raw], {"out": night}),
        ("night import-marks", "", "import_marks", [night, shoot / "marks.csv"], {}),
        ("night render", "", "render_night", [night], {}),
        ("night to-lightroom", "", "to_lightroom", [night, out / "editor"], {}),
        ("validate", "night", "validate_dataset", [night], {}),
        ("train", "cbunet", "train", [night], training | {"out": out / "cbunet", "model": "cbunet"}),
    ]
    return [Step(f"`{command}` {note}".strip(), command, *rest) for command, note, *rest in table]


def write_shoot(shoot: Path, times: int, options: argparse.Namespace) -> None:
    photos = find_photos(options.photos) if options.photos else []
    write_rig_shoot(shoot, photos, times * options.captures, options.scale, options.seed)
    size = (int(5202 * options.scale) // 2 * 2, int(3464 * options.scale) // 2 * 2)
    write_night_shoot(shoot, photos, times * options.frames, size, options.seed)


def compare(work: Path, options: argparse.Namespace) -> None:
    out, cells = work / "out", defaultdict(list)
    for times in (1, 10):
        if not ((shoot := work / f"shoot-{times}") / "marks.csv").exists():
            write_shoot(shoot, times, options)
        shutil.rmtree(out, ignore_errors=True)
        for step in steps(shoot, out):
            cost = measure("-m", "ispw_tools", *step.words())
            cells[step.label].append(f"{cost.seconds:.1f} s, {cost.total_mb:,.0f} MB")
        shutil.rmtree(out)
        for step in steps(shoot, out):
            call = partial(getattr(ispw_tools, step.function), *step.arguments, **step.options)
            cells[step.label].append(f"{timed(call):.1f} s")
    print("| | Command | Python | Command, 10× | Python, 10× |\n|---|--:|--:|--:|--:|")
    for label, row in cells.items():
        print(f"| {label} | {' | '.join(row)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--captures", type=int, default=4, help="of the small rig shoot")
    parser.add_argument("--frames", type=int, default=2, help="of the small night shoot")
    parser.add_argument("--scale", type=float, default=1, help="of the papers' picture sizes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--photos", type=Path, help="a folder of large photographs")
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(options.work or Path(folder), options)
