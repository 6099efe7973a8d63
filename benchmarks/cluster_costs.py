"""What a full-size capture and a task cost on a Dask cluster of one worker, for docs/clusters.md.

python benchmarks/cluster_costs.py [--captures 8]
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np
import psutil
from distributed import LocalCluster
from measuring import timed

from ispw_tools import build_crops, open_dataset
from ispw_tools.align.retrieval import WordIndex
from ispw_tools.jobs import Workers
from ispw_tools.simulate.rig import write_rig_shoot
from ispw_tools.survey.looks import Look


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def peak_bytes(process: psutil.Process, done: Event) -> int:
    peak = 0
    while not done.wait(0.01):
        peak = max(peak, process.memory_info().rss)
    return peak


def main(folder: Path, captures: int) -> None:
    warm = write_rig_shoot(folder / "warm", captures=2, scale=0.2)
    shoot = write_rig_shoot(folder / "shoot", captures=captures, seed=1)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    # As docs/clusters.md advises.
    os.environ |= {"MALLOC_MMAP_THRESHOLD_": str(2**27), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
    with LocalCluster(n_workers=1, **options) as cluster:
        address, worker = cluster.scheduler_address, psutil.Process(cluster.workers[0].pid)

        def spent() -> np.ndarray:
            """CPU seconds of the worker, of the command's thread and of this process, and tasks."""
            own = (time.thread_time(), time.process_time())
            return np.array([sum(worker.cpu_times()[:2]), *own, cluster.scheduler.n_tasks])

        build_crops(warm.raw_dir, warm.dslr_dir, folder / "warm-ds", scheduler=address, progress=False)
        before, done = spent(), Event()
        with ThreadPoolExecutor(1) as watcher:
            peak = watcher.submit(peak_bytes, worker, done)
            try:
                summary = build_crops(
                    shoot.raw_dir, shoot.dslr_dir, folder / "ds", scheduler=address, progress=False
                )
            finally:
                done.set()
        worker_s, own_s, _, tasks = (spent() - before) / captures
        print(f"A capture: {worker_s:.2f} CPU s on a worker, {own_s:.3f} in the command")
        print(f"  {tasks:.1f} tasks, {sum(summary.kept.values()) / captures:.0f} crops kept")
        print(f"  the worker's peak memory: {peak.result() / 1e9:.2f} GB")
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
    query, *others = (Look(path).descriptors() for path in looks)
    index = WordIndex(lambda number: others[number % len(others)], 1000)
    words = index.words_of(query)
    pair_us = timed(lambda: index.likeness(words), 100) * 1e6 / 1000
    print(f"Comparing two captures of {len(words):,} words: {pair_us:.2f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--captures", type=int, default=8)
    with TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().captures)
