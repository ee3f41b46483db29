"""The time of finding filaments."""

import sunkit_fibril as sf
from benchmarks.full_disk import gong_files, gong_map
from benchmarks.harness import Table, best_time


def run() -> list[Table]:
    smap = gong_map(gong_files()[0])
    find, trace = best_time(lambda: sf.find_filaments(smap)), best_time(lambda: sf.trace_fibrils(smap), repeat=2)
    columns = ["``find_filaments``, s", "``trace_fibrils``, s", "ratio"]
    return [
        Table(
            "The time of finding filaments",
            columns,
            [[find, trace, find / trace]],
            "One GONG frame of 2048 by 2048 pixels.",
        )
    ]
