"""Many frames in one command."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import sunkit_fibril as sf
from benchmarks.harness import ROOT, Table, best_time, elapsed

# The command starts one worker for every 25 frames, so these are enough for two cores.
SIDE, SCENES, FRAMES, RERUN_FRAMES = 720, 5, 60, 200


def bare_call(scenes: list[Path]) -> float:
    """Return the mean seconds of a warm ``trace_fibrils`` on Maps in memory."""
    maps = [sf.read_map(path) for path in scenes]
    sf.trace_fibrils(maps[0])
    return elapsed(lambda: [sf.trace_fibrils(smap) for smap in maps]) / len(maps)


def watch_command(folder: Path) -> tuple[float, list[float]]:
    """Return the seconds that the command takes, and the megabytes of all its processes as it goes."""
    start, megabytes = time.perf_counter(), []
    command = psutil.Popen(
        [sys.executable, "-m", "sunkit_fibril", "trace", folder / "in", "-o", folder / "out"], cwd=ROOT
    )
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            megabytes.append(sum(each.memory_info().rss for each in [command, *command.children()]) / 1e6)
        time.sleep(0.05)
    if command.returncode:
        raise SystemExit("The command failed.")
    return time.perf_counter() - start, megabytes


def many_frames(folder: Path) -> Table:
    scenes = [folder / f"scene_{seed}.fits" for seed in range(SCENES)]
    for seed, path in enumerate(scenes):
        sf.data.simulate_fibrils(shape=(SIDE, SIDE), rng=100 + seed).image.save(path)
    (folder / "in").mkdir()
    for number in range(FRAMES):
        (folder / "in" / f"{number:03}.fits").hardlink_to(scenes[number % SCENES])

    bare = bare_call(scenes)
    seconds, megabytes = watch_command(folder)
    first, *_, last = (round(part.max()) for part in np.array_split(megabytes, 4))
    # Equal frames have equal results, so the longer run need not be traced.
    for number in range(FRAMES, RERUN_FRAMES):
        for name in ("in/{:03}.fits", "out/{:03}.fibrils.fits"):
            (folder / name.format(number)).hardlink_to(folder / name.format(number % SCENES))

    def rerun() -> None:
        assert len(sf.trace_files(folder / "in", folder / "out").kept) == RERUN_FRAMES

    rows = [
        ["Bare ``trace_fibrils``, seconds a frame", bare],
        ["The command, seconds a frame", seconds / FRAMES],
        ["Ratio", seconds / FRAMES / bare],
        ["Peak MB, first quarter of the run", first],
        ["Peak MB, last quarter", last],
        [f"Rerun of {RERUN_FRAMES} frames that are up to date, seconds in all", watch_command(folder)[0]],
        ["The same without the imports", best_time(rerun, repeat=1)],
    ]
    return Table(
        f"{FRAMES} frames in one command",
        ["Measure", "Value"],
        rows,
        f"``sunkit-fibril trace`` with its defaults, on simulated {SIDE} x {SIDE} frames. Its time includes imports, "
        "reading, hashing, writing and flushing to disk, and its memory is summed over its processes.",
    )


def run() -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        return [many_frames(Path(folder))]
