"""Hand one task a file to Dask: its local scheduler, or a cluster."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from threadpoolctl import threadpool_limits

from sunkit_fibril._errors import describe
from sunkit_fibril._threads import limit_threads
from sunkit_fibril.batch.task import Job, Outcome, process

Collector = Callable[[Path, Outcome], None]

# astropy's WCS and pyplot are not safe across threads, so a worker gives all its threads to one file at a time.
_one_file_at_a_time = threading.Lock()


@contextmanager
def connect(scheduler: Any) -> Iterator[Any]:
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
        with distributed.Client(scheduler, set_as_default=False) as client:
            yield client
    else:
        raise TypeError(f"scheduler is {scheduler!r}. Give a distributed.Client, or an address as 'tcp://host:8786'.")


def run_locally(plan: Mapping[Path, Path], job: Job, collect: Collector) -> None:
    """Process the files one after another, each on all threads."""

    @dask.delayed
    def step(source: Path, _previous: None) -> None:
        collect(source, process(source, plan[source], job))

    # Chaining the steps keeps the files in order.
    last = None
    for source in plan:
        last = step(source, last)
    dask.compute(last, scheduler="synchronous", optimize_graph=False)


def run_on_cluster(client: Any, plan: Mapping[Path, Path], job: Job, collect: Collector) -> None:
    """Process the files on the workers, which read and write them through a shared file system."""
    from distributed import as_completed

    futures = client.map(_process_on_worker, list(plan), list(plan.values()), job=job, pure=False)
    sources = dict(zip(futures, plan, strict=True))
    try:
        for future in as_completed(futures, loop=client.loop):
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

    threads = get_worker().state.nthreads
    with _one_file_at_a_time, ExitStack() as limits:
        if job.uses_torch:
            import torch

            limits.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        limits.enter_context(limit_threads(threads))
        limits.enter_context(threadpool_limits(threads))
        if job.plot:
            import matplotlib

            # Tasks run off the main thread, where windows cannot be made.
            matplotlib.use("agg")
        return process(source, target, job)
