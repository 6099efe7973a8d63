"""`filter` on a generated manifest against a pandas script, and what a capture and a Dask task cost.

    python benchmarks/curate.py filter [--captures 10000]
    python benchmarks/curate.py costs [--captures 8]

It needs Linux or macOS, which tell a process's peak memory. `costs` gives the figures in docs/clusters.md.
"""

import argparse
import os
import resource
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from ispw_tools.crops.settings import CropSettings, Limits
from ispw_tools.dataset.folder import building, open_dataset
from ispw_tools.dataset.schemas import schema_of
from ispw_tools.dataset.splits import Place, store_places

CROPS_A_CAPTURE = 300
PANDAS = """
import sys, pandas
path = sys.argv[1] + "/manifests/crops.parquet"
crops = pandas.read_parquet(path)
gone = crops.kept & (crops.misalignment_px > 1)
print(gone.sum(), file=sys.stderr)
crops.loc[gone, ["kept", "reason"]] = False, "misaligned"
crops.to_parquet(path)
"""


def split_of(number: int) -> str:
    return {0: "test", 1: "val"}.get(number // 2 % 10, "train")


def generated_rows(ids: list[str]) -> Iterator[pa.Table]:
    """Rows with the lengths and the entropy of real ones, 27 captures at a time."""
    rng = np.random.default_rng(0)
    for start in range(0, len(ids), 27):
        numbers = np.repeat(np.arange(start, min(start + 27, len(ids))), CROPS_A_CAPTURE).tolist()
        count, captures = len(numbers), [ids[number] for number in numbers]
        y, x = np.multiply(np.divmod(np.arange(count) % CROPS_A_CAPTURE, 20), 160).tolist()
        stems = [f"{capture}_{left}_{top}_320" for capture, left, top in zip(captures, x, y, strict=True)]
        misalignment = rng.lognormal(-0.7, 0.8, count).astype(np.float32)
        columns = {
            "crop_id": [f"{stem}_ev0" for stem in stems],
            "capture_id": captures,
            "x": x,
            "y": y,
            "size": np.full(count, 320),
            "kept": misalignment <= 2,
            "reason": pa.array(["misaligned"] * count, mask=misalignment <= 2),
            "split": [split_of(number) for number in numbers],
            "ncc": rng.uniform(0.5, 1, count),
            "misalignment_px": misalignment,
            **{name: rng.uniform(0, 0.4, count) for name in ("changed_share", "clipped_share", "sharpness")},
            "target_source": [f"IMG_{number}.JPG" for number in numbers],
            "homography": pa.ListArray.from_arrays(np.arange(count + 1) * 9, rng.random(count * 9)),
        }
        for name in ("raw", "target"):
            columns[f"{name}_path"] = [f"crops/{stem[:16]}-01234567/{name}/{stem}.png" for stem in stems]
            columns[f"{name}_sha256"] = np.frombuffer(rng.bytes(32 * count).hex().encode(), "S64")
        schema = schema_of("crops")
        yield pa.table({name: columns.get(name, pa.nulls(count)) for name in schema.names}).cast(schema)


def generate(folder: Path, captures: int) -> None:
    rng = np.random.default_rng(0)
    ids = [rng.bytes(8).hex() for _ in range(captures)]
    places = {key: Place(ids[number // 2 * 2], split_of(number)) for number, key in enumerate(ids)}
    with building(folder, "crops", {}) as dataset:
        dataset.update(settings=vars(CropSettings()) | {"ev": 0, "limits": vars(Limits())})
        store_places(dataset.decisions, places)
        rows = (
            {"capture_id": key, "status": "paired", "raw_source": f"{key}.dng", **place._asdict()}
            | {"raw_iso": 50 * 2 ** rng.integers(6), "brightness": rng.lognormal(-2.3, 0.5)}
            for key, place in places.items()
        )
        dataset.write_rows("captures", rows)
        dataset.write_tables("crops", generated_rows(ids))


def measured(*arguments: object) -> tuple[float, float, float]:
    """The wall seconds, the CPU seconds and the peak gigabytes of a Python process and its workers."""
    start = time.perf_counter()
    process = Popen([sys.executable, *map(str, arguments)], stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_gb(usage)


def peak_gb(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def time_filter(folder: Path, captures: int) -> None:
    ours, theirs, tool = folder / "ours", folder / "theirs", ("-m", "ispw_tools")
    generate(ours, captures)
    shutil.copytree(ours, theirs)
    steps = {
        "filter --dry-run": (*tool, "filter", ours, "--max-misalignment", 1, "--dry-run"),
        "filter, with its report": (*tool, "filter", ours, "--max-misalignment", 1),
        "report": (*tool, "report", ours),
        "pandas, with no report": ("-c", PANDAS, theirs),
    }
    print(f"{captures * CROPS_A_CAPTURE:,} rows, {size_of(ours / 'manifests') / 1e6:,.0f} MB")
    costs = {name: measured(*arguments) for name, arguments in steps.items()}
    for name, cost in costs.items():
        print("{:<26}{:6.1f} s{:6.1f} CPU s{:6.2f} GB".format(name, *cost))
    ratios = np.divide(costs["pandas, with no report"], costs["filter, with its report"])
    print("pandas / filter: {:.2f} in time, {:.2f} in CPU, {:.1f} in memory".format(*ratios))
    assert open_dataset(ours).table("crops", ["kept"]) == open_dataset(theirs).table("crops", ["kept"]).cast(
        pa.schema([schema_of("crops").field("kept")])
    )


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def time_costs(folder: Path, captures: int) -> None:
    """A full-size shoot on a one-worker cluster."""
    import psutil
    from distributed import LocalCluster

    from ispw_tools.crops.build import build_crops
    from ispw_tools.jobs import Workers
    from ispw_tools.simulate.rig import write_rig_shoot

    warm = write_rig_shoot(folder / "warm", captures=2, scale=0.2)
    shoot = write_rig_shoot(folder / "shoot", captures=captures, seed=1)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    os.environ |= {
        "MALLOC_MMAP_THRESHOLD_": str(2**27),
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
    }  # as the docs say
    with LocalCluster(n_workers=1, **options) as cluster:
        address, worker = cluster.scheduler_address, psutil.Process(cluster.workers[0].pid)

        def spent() -> np.ndarray:
            """CPU seconds of the worker, of the command's thread and of this process, and tasks."""
            own = (time.thread_time(), time.process_time())
            return np.array([sum(worker.cpu_times()[:2]), *own, cluster.scheduler.n_tasks])

        build_crops(warm.raw_dir, warm.dslr_dir, folder / "warm-ds", scheduler=address, progress=False)
        before = spent()
        summary = build_crops(shoot.raw_dir, shoot.dslr_dir, folder / "ds", scheduler=address, progress=False)
        worker_s, own_s, _, tasks = (spent() - before) / captures
        print(f"A capture: {worker_s:.2f} CPU s on a worker, {own_s:.3f} in the command")
        print(f"  {tasks:.1f} tasks, {sum(summary.kept.values()) / captures:.0f} crops kept")
        with Workers(scheduler=address) as workers:
            ((_, usage),) = workers.map(resource.getrusage, [resource.RUSAGE_SELF])
        print(f"  the worker's peak memory: {peak_gb(usage):.2f} GB")
        for name in ("shoot/phone", "shoot/dslr", "ds/crops", "ds/cache", "ds/previews", "ds/manifests"):
            print(f"  {name}: {size_of(folder / name) / captures / 1e6:.2f} MB")
        print(f"  files: {sum(path.is_file() for path in (folder / 'ds').rglob('*')) / captures:.0f}")
        item = open_dataset(folder / "ds").rows("captures")[0]
        for count in (1_000, 5_000):
            before = spent()
            with Workers(scheduler=address) as workers:
                assert sum(1 for _ in workers.map(len, [item] * count)) == count
            cost_ms = 1000 * (spent() - before)[2] / count
            print(f"{count:,} empty tasks: {cost_ms:.2f} CPU ms each in the command and the scheduler")
    time_comparison(sorted((folder / "ds/cache/features").iterdir()))


def time_comparison(looks: list[Path]) -> None:
    """Scenes are shortlisted in the command's own process, by comparing each capture with all the others."""
    from ispw_tools.align.retrieval import WordIndex
    from ispw_tools.survey.looks import Look

    query, *others = (Look(path).descriptors() for path in looks)
    index = WordIndex(lambda number: others[number % len(others)], 1000)
    words, start = index.words_of(query), time.process_time()
    for _ in range(100):
        index.likeness(words)
    pair_us = (time.process_time() - start) * 1e6 / (100 * 1000)
    print(f"Comparing two captures of {len(words):,} words: {pair_us:.2f} CPU µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("filter", "costs"))
    parser.add_argument("--captures", type=int)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if arguments.what == "filter":
            time_filter(Path(scratch), arguments.captures or 10_000)
        else:
            time_costs(Path(scratch), arguments.captures or 8)
