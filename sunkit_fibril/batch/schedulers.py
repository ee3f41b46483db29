"""Run one task a file: in this process, in several, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import dask
from threadpoolctl import threadpool_limits

from sunkit_fibril._utils.errors import describe
from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.threads import limit_threads, thread_count, thread_map
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.batch.naming import picture_path
from sunkit_fibril.batch.task import Job, Outcome, is_up_to_date, process
from sunkit_fibril.io.atomic import remove_drafts

Workers = int | Literal["auto"]

# A process takes seconds to start, and the largest images need over half of this memory.
_FILES_PER_WORKER = 25
_BYTES_PER_WORKER = 4 * 10**9

# astropy's WCS and matplotlib are not safe across threads, so a worker gives all its threads to one file at a time.
_one_file_at_a_time = threading.Lock()


def run_job(plan: Mapping[Path, Path], job: Job, scheduler: Any, workers: Workers) -> dict[Path, Outcome]:
    """Bring every result of ``plan`` up to date."""
    if workers != "auto" and not (isinstance(workers, int) and workers > 0):
        raise ValueError(f"workers is {workers!r}. Give a whole number above zero, or 'auto'.")
    remove_drafts([*plan.values(), *(picture_path(target, job.product) for target in plan.values())])
    # Results that are up to date need no workers, which take seconds to start.
    kept = thread_map(lambda source: is_up_to_date(source, plan[source], job), plan)
    outcomes = {source: Outcome(kept=True) for source in compress(plan, kept)}
    waiting = {source: target for source, target in plan.items() if source not in outcomes}
    with ExitStack() as stack, progress_bar(len(plan), job.product, unit="file", initial=len(outcomes)) as bar:
        for source, outcome in _work(waiting, job, *_pool(scheduler, _count_workers(workers, len(waiting)), stack)):
            outcomes[source] = outcome
            for message in outcome.warnings:
                warn(f"{source}: {message}")
            bar.update()
    return outcomes


def _count_workers(workers: Workers, files: int) -> int:
    if workers != "auto":
        return min(workers, files)
    count = min(thread_count(), files // _FILES_PER_WORKER)
    if count > 1:
        from distributed.system import MEMORY_LIMIT

        count = min(count, MEMORY_LIMIT // _BYTES_PER_WORKER)
    return count


def _pool(scheduler: Any, count: int, stack: ExitStack) -> tuple[Executor | None, int | None]:
    """Return the workers, if any, which stop with ``stack``, and the threads of each unless Dask has set them."""
    if scheduler is None and dask.config.get("scheduler", None) != "dask.distributed":
        if count <= 1:
            return None, None
        # A fork after PyTorch has started its threads hangs.
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
        stack.callback(pool.shutdown, cancel_futures=True)
        return pool, max(thread_count() // count, 1)
    import distributed

    if isinstance(scheduler, str):
        # A client that meets an unknown protocol holds up the interpreter's exit.
        distributed.comm.registry.get_backend(distributed.comm.parse_address(scheduler)[0])
        scheduler = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
    elif not isinstance(scheduler, distributed.Client | None):
        raise TypeError(f"scheduler is {scheduler!r}. Give a distributed.Client, or an address as 'tcp://host:8786'.")
    pool = distributed.default_client(scheduler).get_executor(pure=False)
    stack.callback(pool.shutdown, wait=False)
    return pool, None


def _work(plan: dict[Path, Path], job: Job, pool: Any, threads: int | None) -> Iterator[tuple[Path, Outcome]]:
    """Yield each input with its outcome, as it is finished."""
    sources = {}
    with suppress(BrokenExecutor):
        for source, target in plan.items() if pool else ():
            sources[pool.submit(_process_in_worker, source, target, job, threads)] = source
    for future in as_completed(sources):
        try:
            outcome = future.result()
        except BrokenExecutor:
            # A process that dies has most likely run out of memory, so the rest is done here, one file at a time.
            continue
        except Exception as error:
            # The file killed several of Dask's workers in a row, or the cluster went away.
            outcome = Outcome(failure=describe(error))
        del plan[sources[future]]
        yield sources[future], outcome
    for source, target in plan.items():
        yield source, process(source, target, job)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent process, and end when it does."""

    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _process_in_worker(source: Path, target: Path, job: Job, threads: int | None) -> Outcome:
    if threads is None:
        from distributed import get_worker

        threads = get_worker().state.nthreads
    with _one_file_at_a_time, ExitStack() as limits:
        if job.uses_torch:
            import torch

            limits.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        with limit_threads(threads), threadpool_limits(threads):
            return process(source, target, job)
