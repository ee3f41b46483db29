"""Real worker processes. Functions sent to them are local, so that they travel by value."""

import logging
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import astropy.units as u
import cloudpickle
import dask
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import sunkit_fibril as sf
from sunkit_fibril._utils.threads import limit_threads, thread_count
from sunkit_fibril.batch.schedulers import _count_workers, run_job
from sunkit_fibril.batch.task import Job

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class ByValue:
    """A local function that survives the standard pickle."""

    def __init__(self, function):
        self.function = function

    def __call__(self, *arguments):
        return self.function(*arguments)

    def __reduce__(self):
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


@pytest.fixture(scope="module")
def start_method():
    """Dask's workers are forked from one server, which imports the package once for all of them."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return "spawn"
    from multiprocessing import forkserver

    modules = ["batch.jobs", "fibrils.trace", "fibrils.network.weights", "spectra.lines.fit", "io.cubes.read"]
    forkserver.set_forkserver_preload(["distributed", *(f"sunkit_fibril.{name}" for name in modules)])
    # Raised limits show that the tasks hold their own.
    with mock.patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, "4")):
        forkserver.ensure_running()
    return "forkserver"


@pytest.fixture(scope="module")
def cluster(start_method):
    with (
        mock.patch.dict(os.environ),
        dask.config.set({"distributed.nanny.pre-spawn-environ": dict.fromkeys(THREAD_VARIABLES, "4")}),
        dask.config.set({"distributed.worker.multiprocessing-method": start_method}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            memory_limit=0,
        ) as cluster,
    ):
        yield cluster
        # On a busy machine a killed worker is still restarting, and Dask's five seconds to close one are too few.
        cluster.wait_for_workers(2, timeout=120)
        for nanny in list(cluster.workers.values()):
            cluster.sync(nanny.close, timeout=120)


def test_the_current_client_gives_equal_results_from_one_model_and_one_thread(cluster, write_frame, tmp_path):
    def watch():
        import torch
        from threadpoolctl import threadpool_info

        from sunkit_fibril.batch import task

        process = task._process
        task.threads_seen = []

        def watched(*arguments):
            outcome = process(*arguments)
            blas = max(pool["num_threads"] for pool in threadpool_info())
            task.threads_seen.append((thread_count(), torch.get_num_threads(), blas))
            return outcome

        task._process = watched

    def findings():
        from sunkit_fibril.batch import task
        from sunkit_fibril.fibrils.network.weights import _load_network

        return task.threads_seen, _load_network.cache_info().misses

    sources = [write_frame(f"in/{number}.fits", seed=number) for number in range(4)]
    local = sf.trace_files(sources, tmp_path / "local", samples=5)
    with Client(cluster) as client:
        client.run(watch)
        report = sf.trace_files(sources, tmp_path / "cluster", samples=5)
        seen = client.run(findings).values()

    assert not report.failures
    assert [threads for files, _ in seen for threads in files] == [(1, 1, 1)] * len(sources)
    assert [loads for files, loads in seen if files] in ([1], [1, 1])
    for source in sources:
        here, there = (sf.FibrilTracing.read(run.results[source]) for run in (local, report))
        assert_array_equal(there.labels.data, here.labels.data)
        # Sums inside the network round differently on another number of threads.
        assert_allclose(there.probability.data, here.probability.data, atol=1e-5)


def test_a_worker_killed_while_writing_loses_nothing(cluster, write_scan, tmp_path):
    witness = tmp_path / "killed"

    def doom():
        import psutil

        from sunkit_fibril.batch import task

        append_stamp = task.append_stamp

        def die_once(*arguments):
            try:
                witness.mkdir()
            except FileExistsError:
                return append_stamp(*arguments)
            psutil.Process().kill()

        task.append_stamp = die_once

    sources = [write_scan(f"in/{number}.fits", seed=number) for number in range(4)]
    expected = [sf.fit_line(sf.read_cube(source)).velocity.data for source in sources]
    with Client(cluster, set_as_default=False) as client:
        client.run(doom)
    report = sf.fit_files(sources, tmp_path / "out", scheduler=cluster.scheduler_address)

    assert witness.exists()
    assert not report.failures
    assert sorted((tmp_path / "out").iterdir()) == list(report.results.values())
    for path, velocity in zip(report.results.values(), expected, strict=True):
        assert_array_equal(sf.LineFit.read(path).velocity.data, velocity)


def test_local_processes_share_the_cores_and_a_death_loses_nothing(write_scan, tmp_path):
    sources = [write_scan(f"{number}.fits", seed=number) for number in range(5)]
    plan = {source: tmp_path / "out" / source.name for source in sources}

    def read(source):
        if multiprocessing.parent_process():
            (tmp_path / f"threads-{thread_count()}").touch()
            if source == sources[3]:
                os._exit(1)
        return sf.read_cube(source)

    with limit_threads(6):
        outcomes = run_job(plan, Job("lines", ByValue(read), sf.fit_line, sf.LineFit.read, "", False, False), None, 2)
    assert [outcomes[source].failure for source in sources] == [None] * len(sources)
    assert [path.name for path in tmp_path.glob("threads-*")] == ["threads-3"]
    assert sorted((tmp_path / "out").iterdir()) == list(plan.values())
    for source, target in plan.items():
        assert_array_equal(sf.LineFit.read(target).velocity.data, sf.fit_line(sf.read_cube(source)).velocity.data)


def test_files_are_taken_in_order(write_scan, tmp_path):
    plan = {write_scan(f"{number}.fits"): tmp_path / f"out{number}.fits" for number in (2, 0, 3, 1)}
    read = mock.Mock(side_effect=sf.read_cube)
    outcomes = run_job(plan, Job("lines", read, sf.fit_line, sf.LineFit.read, "", False, False), None, 1)
    assert [outcome.failure for outcome in outcomes.values()] == [None] * len(plan)
    assert read.call_args_list == [mock.call(source) for source in plan]


def test_a_whole_job_and_its_warnings_can_pass_between_processes(write_scan, tmp_path, monkeypatch):
    class Pool(ThreadPoolExecutor):
        """Pickles each task and its outcome, as a pool of processes does."""

        def submit(self, *call):
            task, *arguments = pickle.loads(pickle.dumps(call))
            return super().submit(lambda: pickle.loads(pickle.dumps(task(*arguments))))

    monkeypatch.setattr("sunkit_fibril.batch.schedulers.ProcessPoolExecutor", lambda *_: Pool(1))
    sources = [write_scan(f"{number}.fits", seed=number) for number in range(2)]
    with pytest.warns(sf.SunkitFibrilWarning, match="air and vacuum") as caught:
        report = sf.fit_files(sources, tmp_path / "out", workers=2, rest_wavelength=6564.6 * u.AA)
    assert list(report.results) == sources
    assert sorted(str(warning.message).partition(": ")[0] for warning in caught) == list(map(str, sources))


@pytest.mark.parametrize(("files", "gigabytes", "expected"), [(30, 64, 1), (100, 64, 4), (999, 64, 8), (999, 8, 2)])
def test_automatic_workers_fit_the_run_and_the_machine(monkeypatch, files, gigabytes, expected):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", gigabytes * 10**9)
    with limit_threads(8):
        assert _count_workers("auto", files) == expected


def test_results_that_are_up_to_date_start_no_workers(tmp_path, write_scan, monkeypatch):
    scans = [write_scan(f"{name}.fits") for name in "abc"]
    sf.fit_files(scans[:2], tmp_path / "out")
    monkeypatch.delattr("sunkit_fibril.batch.schedulers.ProcessPoolExecutor")
    report = sf.fit_files(scans, tmp_path / "out", workers=2)
    assert (report.kept, list(report.results)) == (scans[:2], scans)
