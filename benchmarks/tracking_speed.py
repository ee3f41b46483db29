"""The time and the memory that tracking takes."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import astropy.units as u

import sunkit_fibril as sf
from benchmarks.harness import Table
from benchmarks.tracking import images_of
from sunkit_fibril import analysis


def run() -> list[Table]:
    images, times = (values[:24] for values in images_of("NVST"))
    # Compile first.
    analysis.track_fibrils(images[:2], times=times[:2])
    start, rows = time.process_time(), []
    tracings = [sf.trace_fibrils(image) for image in images]
    tracing_time = (time.process_time() - start) / len(images)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{index}.fits" for index in range(24)]
        for path, tracing in zip(paths, tracings, strict=True):
            tracing.write(path)
        for count in (12, 24):
            start = time.process_time()
            analysis.track_fibrils(tracings[:count], times=times[:count])
            each = (time.process_time() - start) / count
            rows.append([count, 1000 * each, f"{each / tracing_time:.0%}", ""])
            series = analysis.FrameSeries(paths[:count], cadence=12 * u.s)
            tracemalloc.start()
            analysis.track_fibrils(series)
            rows[-1][-1] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
    table = Table(
        "Cost of tracking",
        ["Frames", "CPU time a frame [ms]", "Share of the tracing", "Peak memory from files [MB]"],
        rows,
        "The middle 290 x 290 pixels of the NVST series. Apart from the tables of the result, only the last few "
        "frames and up to eleven earlier images are in memory.",
    )
    return [table]
