"""Run one task a file: in this process, in several, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import dask
from threadpoolctl import threadpool_limits

from sunkit_fibril._utils.errors import describe
from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.threads import limit_threads, spans, thread_count, thread_map
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.batch.naming import picture_path
from sunkit_fibril.batch.task import Job, Outcome, is_up_to_date, process
from sunkit_fibril.io.atomic import remove_drafts

Workers = int | Literal["auto"]
Collector = Callable[[Path, Outcome], None]

# A process takes seconds to start, and the largest images need over half of this memory.
_FILES_PER_WORKER = 25
_BYTES_PER_WORKER = 4 * 10**9

# astropy's WCS and matplotlib are not safe across threads, so a worker gives all its threads to one file at a time.
_one_file_at_a_time = threading.Lock()


def run_job(plan: Mapping[Path, Path], job: Job, scheduler: Any, workers: Workers) -> dict[Path, Outcome]:
    """Bring every result of ``plan`` up to date."""
    if workers != "auto" and not (isinstance(workers, int) and workers > 0):
        raise ValueError(f"workers is {workers!r}. Give a whole number above zero, or 'auto'.")
    outcomes: dict[Path, Outcome] = {}
    remove_drafts([*plan.values(), *(picture_path(target, job.product) for target in plan.values())])
    with _connect(scheduler) as client, progress_bar(len(plan), job.product, unit="file") as bar:

        def collect(source: Path, outcome: Outcome) -> None:
            outcomes[source] = outcome
            for message in outcome.warnings:
                warn(f"{source}: {message}")
            bar.update()

        if client is not None:
            _run_on_cluster(client, plan, job, collect)
            return outcomes
        # Results that are up to date need no workers, which take seconds to start.
        items = list(plan.items())
        for chunk in (items[span] for span in spans(len(items), _FILES_PER_WORKER)):
            for source, _ in compress(chunk, thread_map(lambda item: is_up_to_date(*item, job), chunk)):
                collect(source, Outcome(kept=True))
        plan = {source: target for source, target in plan.items() if source not in outcomes}
        if (count := _count_workers(workers, len(plan))) > 1:
            # A worker that dies has most likely run out of memory, so the rest is done one file at a time.
            with suppress(BrokenExecutor):
                _run_in_processes(count, plan, job, collect)
        for source, target in plan.items():
            if source not in outcomes:
                collect(source, process(source, target, job))
    return outcomes


def _count_workers(workers: Workers, files: int) -> int:
    if workers != "auto":
        return min(workers, files)
    count = min(thread_count(), files // _FILES_PER_WORKER)
    if count > 1:
        from distributed.system import MEMORY_LIMIT

        count = min(count, MEMORY_LIMIT // _BYTES_PER_WORKER)
    return count


def _run_in_processes(count: int, plan: Mapping[Path, Path], job: Job, collect: Collector) -> None:
    task = partial(_process_on_threads, job=job, threads=max(thread_count() // count, 1))
    # A fork after PyTorch has started its threads hangs.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        sources = {pool.submit(task, source, target): source for source, target in plan.items()}
        for future in as_completed(sources):
            collect(sources[future], future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent process, and end when it does."""

    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[multiprocessing.parent_process()], daemon=True).start()


@contextmanager
def _connect(scheduler: Any) -> Iterator[Any]:
    """Yield the client that ``scheduler`` stands for, or None to work locally."""
    if scheduler is None and dask.config.get("scheduler", None) != "dask.distributed":
        yield None
        return

    import distributed

    if scheduler is None:
        yield distributed.default_client()
    elif isinstance(scheduler, distributed.Client):
        yield scheduler
    elif isinstance(scheduler, str):
        # A client that meets an unknown protocol holds up the interpreter's exit.
        distributed.comm.registry.get_backend(distributed.comm.parse_address(scheduler)[0])
        with distributed.Client(scheduler, set_as_default=False) as client:
            yield client
    else:
        raise TypeError(f"scheduler is {scheduler!r}. Give a distributed.Client, or an address as 'tcp://host:8786'.")


def _run_on_cluster(client: Any, plan: Mapping[Path, Path], job: Job, collect: Collector) -> None:
    import distributed

    futures = client.map(_process_on_worker, list(plan), list(plan.values()), job=job, pure=False)
    sources = dict(zip(futures, plan, strict=True))
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                # The file killed several workers in a row, or the cluster went away.
                outcome = Outcome(failure=describe(error))
            collect(sources[future], outcome)
    finally:
        client.cancel(futures)


def _process_on_worker(source: Path, target: Path, *, job: Job) -> Outcome:
    from distributed import get_worker

    with _one_file_at_a_time:
        return _process_on_threads(source, target, job=job, threads=get_worker().state.nthreads)


def _process_on_threads(source: Path, target: Path, *, job: Job, threads: int) -> Outcome:
    with ExitStack() as limits:
        if job.uses_torch:
            import torch

            limits.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        limits.enter_context(limit_threads(threads))
        limits.enter_context(threadpool_limits(threads))
        return process(source, target, job)
