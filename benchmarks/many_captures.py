"""How the time and memory of `build-crops` grow with the number of captures, with clocks and without.

    python benchmarks/many_captures.py [--captures 200 2000] [--jobs 2] [--work DIR]

Each capture is small (364×272) and has a scene of its own, so pairing and scenes weigh the most. Shoots
in `--work` are kept for the next run.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from measuring import measure

from ispw_tools import open_dataset
from ispw_tools.simulate.rig import write_rig_shoot


def compare(work: Path, counts: list[int], jobs: int) -> None:
    print("| clocks | captures | right pairs | wrong | scenes | seconds | growth | MB in all | growth |")
    print("|---" * 9 + "|")
    for clocks in (True, False):
        first = None
        for count in counts:
            shoot, out = work / f"{count}-{clocks}", work / "dataset"
            if not shoot.exists():
                write_rig_shoot(shoot, captures=count, scale=0.1, evs=[0], clocks=clocks)
            options = ["-o", out, "--size", 128, "--stride", 128, "--jobs", jobs]
            cost = measure("-m", "ispw_tools", "build-crops", shoot / "phone", shoot / "dslr", *options)
            first = first or cost
            rows = [row for row in open_dataset(out).rows("captures") if row["paired_by"]]
            right = sum(row["raw_source"][4:-4] == row["target_source"][4:-4] for row in rows)
            print(
                f"| {'yes' if clocks else 'no'} | {count} | {right} | {len(rows) - right} "
                f"| {len({row['scene'] for row in rows})} "
                f"| {cost.seconds:.1f} | {cost.seconds / first.seconds:.1f}× "
                f"| {cost.total_mb:.0f} | {cost.total_mb / first.total_mb:.2f}× |",
                flush=True,
            )
            shutil.rmtree(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--captures", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(options.work or Path(folder), options.captures, options.jobs)
