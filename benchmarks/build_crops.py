"""`build-crops` against the paper's recipe on one simulated shoot: whole-process time, and true alignment.

    python benchmarks/build_crops.py [--photos DIR] [--seed 0] [--awkward] [--captures 6] [--jobs 2]

Without `--photos` the scenes are drawn. It takes about four minutes on two cores.
"""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import measure
from scipy.stats import spearmanr

from ispw_tools.camera.folders import find_photos
from ispw_tools.simulate.rig import write_rig_shoot
from ispw_tools.simulate.scoring import score_crops


def compare(work: Path, options: argparse.Namespace) -> None:
    photos = find_photos(options.photos) if options.photos else []
    shoot = write_rig_shoot(work, photos, options.captures, seed=options.seed, awkward=options.awkward)
    pairs = work / "pairs.json"
    pairs.write_text(json.dumps([[str(capture.raw), str(capture.photos[0])] for capture in shoot.captures]))
    build = ["-m", "ispw_tools", "build-crops", shoot.raw_dir, shoot.dslr_dir]
    commands = {
        "recipe": [Path(__file__).with_name("recipe.py"), pairs],
        "homography": [*build, "-o"],
        "flow": [*build, "--align", "flow", "-o"],
    }
    costs = {
        name: measure(*command, work / name, "--jobs", options.jobs) for name, command in commands.items()
    }
    again = measure(*commands["homography"], work / "homography", "--jobs", options.jobs)
    print("| | seconds | speed | MB a process | kept | good | bad | error, px | tracking | faults |")
    print("|---" * 10 + "|")
    for name, cost in costs.items():
        scores = score_crops(shoot, work / name)
        tracking = (
            ""
            if name == "recipe"
            else f"{spearmanr(scores.stated_px, scores.error_px, nan_policy='omit')[0]:.2f}"
        )
        print(
            f"| {name} | {cost.seconds:.1f} | {costs['recipe'].seconds / cost.seconds:.1f}× "
            f"| {cost.process_mb:.0f} | {len(scores.error_px)} | {scores.good} | {scores.bad} "
            f"| {scores.mean_px:.2f} | {tracking} | {scores.pairing_faults + scores.raw_faults} |"
        )
    print(f"\nA finished run again: {again.seconds:.2f} s, {again.seconds / costs['homography'].seconds:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=Path, help="a folder of large photographs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--awkward", action="store_true")
    parser.add_argument("--captures", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=2)
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), parser.parse_args())
