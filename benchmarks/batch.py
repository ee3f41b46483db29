"""Many frames in one command."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import sunkit_fibril as sf
from benchmarks.harness import ROOT, Table, elapsed

SIDE, SCENES, FRAMES = 720, 5, 200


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

    before = bare_call(scenes)
    seconds, megabytes = watch_command(folder)
    bare = (before + bare_call(scenes)) / 2
    first, *_, last = (round(part.max()) for part in np.array_split(megabytes, 4))
    rows = [
        ["Bare ``trace_fibrils``, seconds a frame", bare],
        ["The command, seconds a frame", seconds / FRAMES],
        ["Ratio", seconds / FRAMES / bare],
        ["Peak MB, first quarter of the run", first],
        ["Peak MB, last quarter", last],
        ["Rerun with all up to date, seconds in all", watch_command(folder)[0]],
        [
            "The same without the imports",
            min(elapsed(lambda: sf.trace_files(folder / "in", folder / "out")) for _ in "12"),
        ],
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
