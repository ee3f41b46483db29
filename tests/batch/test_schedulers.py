"""A real cluster of separate processes on loopback. Functions sent to it are local, so that they travel by value."""

import logging
import os
from unittest import mock

import dask
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import sunkit_fibril as sf

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@pytest.fixture(scope="module")
def cluster():
    # Dask sets thread limits in the environment. Raising them shows that the tasks hold their own.
    with (
        mock.patch.dict(os.environ),
        dask.config.set({"distributed.nanny.pre-spawn-environ": dict.fromkeys(THREAD_VARIABLES, "4")}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            memory_limit=0,
        ) as cluster,
    ):
        yield cluster


def test_the_current_client_gives_equal_results_from_one_model_and_one_thread(cluster, write_frame, tmp_path):
    def watch():
        import torch
        from threadpoolctl import threadpool_info

        from sunkit_fibril._threads import thread_count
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
        from sunkit_fibril.fibrils.weights import _load_network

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
        assert_array_equal(there.orientation.data, here.orientation.data)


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
