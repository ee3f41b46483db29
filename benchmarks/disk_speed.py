"""What the check of a full disk costs."""

import sunkit_fibril as sf
from benchmarks.full_disk import gong_files, gong_map
from benchmarks.harness import Table, best_time


def cost() -> Table:
    smap = gong_map(gong_files()[0])
    check, trace = best_time(lambda: sf.check_disk(smap)), best_time(lambda: sf.trace_fibrils(smap), repeat=2)
    return Table(
        "The cost of the check",
        ["``check_disk``, s", "``trace_fibrils`` with it, s", "check over the rest"],
        [[check, trace, f"{check / (trace - check):.0%}"]],
        "One GONG frame of 2048 by 2048 pixels.",
    )


def run() -> list[Table]:
    return [cost()]
