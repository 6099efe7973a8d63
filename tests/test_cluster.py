"""The commands on a real Dask cluster on loopback, which loses a worker, against the local pool."""

import os
import shutil
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import psutil
import pytest

from ispw_tools.benchmark.compare import benchmark_dataset
from ispw_tools.crops.build import build_crops
from ispw_tools.curate.verifying import verify_dataset
from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.errors import IspwError, SourceError, UsageError
from ispw_tools.jobs import Crashed, Workers
from ispw_tools.night.ingest import ingest_night
from ispw_tools.night.marks_file import import_marks
from ispw_tools.night.render import render_night
from ispw_tools.simulate.night import write_night_shoot
from ispw_tools.simulate.rig import write_rig_shoot

distributed = pytest.importorskip("distributed")

SMALL = {"size": 96, "stride": 96, "progress": False}


def local_cluster(**options):
    return distributed.LocalCluster(
        host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=1, silence_logs=50, **options
    )


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(n_workers=2) as started:
        yield started


@contextmanager
def losing_a_worker(cluster, function):
    """Kill a worker's process while it runs `function`. The task must be found to run twice."""

    class Killer(distributed.SchedulerPlugin):
        victim = None
        starts = 0

        def transition(self, key, start, finish, *_, **__):
            task = cluster.scheduler.tasks.get(key)
            if finish != "processing" or task is None:
                return
            if self.victim is None and function in repr(task.run_spec.func):
                self.victim = key
                nannies = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}
                psutil.Process(nannies[task.processing_on.address]).kill()
            self.starts += key == self.victim

    killer = Killer()
    cluster.scheduler.add_plugin(killer, name="killer")
    yield cluster.scheduler_address
    cluster.scheduler.remove_plugin("killer")
    assert killer.starts >= 2


def assert_same(first, second, manifests):
    for name in manifests:
        assert open_dataset(first).rows(name) == open_dataset(second).rows(name)
    assert verify_dataset(second).faults == []


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crops")
    shoot = write_rig_shoot(folder, captures=4, scale=0.15, evs=(0,))
    build_crops(shoot.raw_dir, shoot.dslr_dir, folder / "local", jobs=1, **SMALL)
    return shoot, folder / "local"


def test_build_crops_equals_the_local_pool(cluster, crops, tmp_path):
    shoot, local = crops
    with losing_a_worker(cluster, "build_capture") as address:
        summary = build_crops(shoot.raw_dir, shoot.dslr_dir, tmp_path / "ds", scheduler=address, **SMALL)
    assert summary.captures == {"paired": 4}
    assert_same(local, tmp_path / "ds", ["captures", "crops"])


def test_night_commands_equal_the_local_pool(cluster, tmp_path):
    shoot = write_night_shoot(tmp_path, captures=3, size=(300, 200))
    ingest_night(shoot.raw_dir, tmp_path / "local", jobs=1)
    with losing_a_worker(cluster, "_prepare") as address:
        ingest_night(shoot.raw_dir, tmp_path / "ds", scheduler=address)
    for name in ("local", "ds"):
        import_marks(tmp_path / name, shoot.marks, annotator="a")
    render_night(tmp_path / "local", jobs=1)
    with losing_a_worker(cluster, "_label") as address:
        assert render_night(tmp_path / "ds", scheduler=address).labelled == 3
    assert_same(tmp_path / "local", tmp_path / "ds", ["captures", "frames", "labels"])


def test_benchmark_equals_the_local_pool_with_relative_paths(cluster, crops, tmp_path):
    dataset = open_dataset(shutil.copytree(crops[1], tmp_path / "ds"))
    for row in dataset.rows("crops"):
        if row["kept"]:
            write_png(
                tmp_path / "dim" / Path(row["target_path"]).name,
                read_picture(dataset.file(row["target_path"])) // 2,
            )
    with chdir(tmp_path):
        options = {"predictions": ["dim"], "baseline": True, "split": "train"}
        local = benchmark_dataset("ds", out="local", jobs=1, **options)
        with losing_a_worker(cluster, "score_tasks") as address:
            remote = benchmark_dataset("ds", out="remote", scheduler=address, **options)
    assert remote.faults == []
    assert remote.per_sample.equals(local.per_sample)


def test_an_item_that_always_kills_its_worker_spares_the_others():
    import dask

    def fragile(number):
        return os._exit(1) if number == 2 else -number

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(n_workers=1) as own,
        Workers(scheduler=own.scheduler_address) as workers,
    ):
        assert dict(workers.map(fragile, range(5))) == {0: 0, 1: -1, 2: Crashed(), 3: -3, 4: -4}


def test_errors_and_items_arrive_as_they_were_sent(cluster):
    def refuse(path):
        raise SourceError(path, "is bad")

    with Workers(scheduler=cluster.scheduler_address) as workers:
        looks_like_a_task = (len, "abc")
        assert list(workers.map(type, [looks_like_a_task])) == [(looks_like_a_task, tuple)]
        with pytest.raises(SourceError, match="dng: is bad"):
            list(workers.map(refuse, [Path("a.dng")]))


def test_a_scheduler_that_stops_is_a_clear_error():
    own = local_cluster(n_workers=1)
    with Workers(scheduler=own.scheduler_address) as workers, pytest.raises(IspwError, match="stopped"):
        for done, _ in enumerate(workers.map(time.sleep, [0.05] * 500)):
            if not done:
                own.close()


def test_a_wrong_address_is_a_wrong_call():
    with Workers(scheduler="nonsense://127.0.0.1:1") as workers, pytest.raises(UsageError, match="address"):
        list(workers.map(abs, [1]))
