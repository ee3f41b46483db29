"""The time of the direction field against tracing, and of alignment against sunkit-image."""

import warnings
from functools import partial

from sunpy.map import MapSequence

import sunkit_fibril as sf
from benchmarks.alignment import magnetogram_near, nvst_frames
from benchmarks.directions import bbso_disks, read_disk
from benchmarks.harness import Table, best_time


def run() -> list[Table]:
    from sunkit_image.coalignment import mapsequence_coalign_by_match_template

    disk, frames = read_disk(bbso_disks()[0]), MapSequence(nvst_frames(20), sortby=None)
    part = disk.submap([700, 900] * disk.dimensions.x.unit, top_right=[999, 1199] * disk.dimensions.x.unit)
    calls = {
        "``orientation_field``, a BBSO disk": partial(sf.orientation_field, disk),
        "``trace_fibrils``, the same disk": partial(sf.trace_fibrils, disk),
        "``align_frames``, 20 NVST frames": partial(sf.align_frames, frames),
        "sunkit-image's template matching, the same frames": partial(mapsequence_coalign_by_match_template, frames),
        "``coalign``, 300 arcsec to a magnetogram": partial(sf.coalign, part, magnetogram_near(bbso_disks()[0])),
    }
    with warnings.catch_warnings(action="ignore"):
        rows = [[name, best_time(call, repeat=1)] for name, call in calls.items()]
    return [Table("Speed of the direction field and of alignment", ["Call", "Seconds"], rows)]
