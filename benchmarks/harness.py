"""What every benchmark uses: tables, timers and memory gauges. Memory is read from /proc, so on Linux only."""

import ctypes
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Table:
    """One table of the figures page. Cells are RST; floats are shown to three significant digits."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    def to_rst(self) -> str:
        """Return the table under its own heading, as text that also reads well in a terminal."""
        cells = [[_format(cell) for cell in row] for row in [self.columns, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rule = "  ".join("=" * width for width in widths)
        head, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        lines = [self.title, "-" * len(self.title), "", rule, head, rule, *body, rule, ""]
        if self.note:
            lines += [textwrap.fill(self.note, 120, break_long_words=False, break_on_hyphens=False), ""]
        return "\n".join(lines)


def _format(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 999.5 else f"{cell:.3g}"
    # An empty first cell would continue the row above.
    return str(cell) or "\\"


def elapsed(function: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best_time(function: Callable[[], object], *, repeat: int = 3, warm_up: bool = True) -> float:
    """Return the seconds of the fastest of ``repeat`` calls, after one that is not timed."""
    if warm_up:
        function()
    return min(elapsed(function) for _ in range(repeat))


def _memory(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def peak_memory(function: Callable[[], object]) -> float:
    """Return how many megabytes one call adds, at its peak, to this process's resident memory."""
    # Freed memory that the allocator still holds would be reused unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _memory("VmRSS")
    function()
    return _memory("VmHWM") - before


@dataclass(frozen=True)
class ColdRun:
    """What a new process took: wall-clock ``seconds``, peak resident ``megabytes``, and what it printed."""

    seconds: float
    megabytes: float
    output: str


# The child reports its own peak, because getrusage would count the parent's memory at the fork.
_REPORT_PEAK = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], end=""))
"""


def cold_run(
    code: str, *, compile_afresh: bool = False, cwd: str | Path | None = None, env: Mapping[str, str] | None = None
) -> ColdRun:
    """Run Python ``code`` in a new process; ``compile_afresh`` gives it an empty Numba cache."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
        if compile_afresh:
            variables["NUMBA_CACHE_DIR"] = cache
        command = [sys.executable, "-c", _REPORT_PEAK + textwrap.dedent(code)]
        start = time.perf_counter()
        printed = subprocess.run(command, cwd=cwd, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout
        seconds = time.perf_counter() - start
    output, _, kibibytes = printed.rpartition("\n")
    return ColdRun(seconds, int(kibibytes) * 1024 / 1e6, output)


def real_data() -> Path:
    """Return the folder of real observations."""
    if "SUNKIT_FIBRIL_DATA" not in os.environ:
        raise SystemExit("This benchmark needs real observations: set SUNKIT_FIBRIL_DATA to their folder.")
    return Path(os.environ["SUNKIT_FIBRIL_DATA"])
