"""The time and memory of tracing, beside the paper's network in plain PyTorch and OCCULT-2."""

import numpy as np
import torch
from sunkit_image.trace import occult2

import sunkit_fibril as sf
from benchmarks import gst
from benchmarks.full_disk import gong_files, gong_map
from benchmarks.harness import Table, best_time, cold_run, elapsed
from sunkit_fibril.fibrils.network.building import build_network

_COLD = "import sunkit_fibril as sf; sf.trace_fibrils(sf.data.gst_image())"
_GONG = "from benchmarks.full_disk import *; sf.trace_fibrils(gong_map(gong_files()[0]))"
_LARGE = "from benchmarks.fibril_speed import *; sf.trace_fibrils(mosaic(4096))"


def mosaic(side: int):
    """Return a real frame, mirrored to fill a larger image."""
    middle = gst.read("train/image/har000_20170713_202025.png").data[80:640, 80:640]
    return sf.make_map(np.pad(middle, (0, side - len(middle)), "symmetric"), scale=gst.SCALE)


def _peers(image, ours: float) -> Table:
    network, plane = build_network("paper").eval(), torch.from_numpy(image.data[None] / np.float32(255))
    with torch.inference_mode():
        paper = 50 * best_time(lambda: network(plane, plane, torch.Generator()), repeat=2, warm_up=False)
    # The settings of sunkit-image's own example; it traces bright ridges.
    occult = elapsed(lambda: occult2(255.0 - image.data, 3, 30, 25, 1000, 0, 0.0, 3.0))
    times = {
        "``trace_fibrils``, 50 samples": ours,
        "1 sample": best_time(lambda: sf.trace_fibrils(image, samples=1)),
        '``method="fibrilnet"``': best_time(lambda: sf.trace_fibrils(image, method="fibrilnet")),
        '``method="threshold"``': best_time(lambda: sf.trace_fibrils(image, method="threshold")),
        "The paper's network, 50 times one pass": paper,
        "``sunkit_image.trace.occult2``": occult,
    }
    return Table(
        "Tracing speed",
        ["720 x 720, on the CPU", "seconds", "times ours"],
        [[name, seconds, seconds / ours] for name, seconds in times.items()],
        "Our times are for the whole call, from Map to Maps and catalog, after a first call has warmed it up.",
    )


def run() -> list[Table]:
    image, disk, small, large = sf.data.gst_image(), gong_map(gong_files()[0]), mosaic(1024), mosaic(4096)
    ours = best_time(lambda: sf.trace_fibrils(image), repeat=7)
    sizes = [
        ("720 x 720", image, ours, cold_run(_COLD).megabytes),
        ("1024 x 1024", small, best_time(lambda: sf.trace_fibrils(small)), ""),
        ("2048 x 2048, GONG", disk, best_time(lambda: sf.trace_fibrils(disk)), cold_run(_GONG).megabytes),
        ("4096 x 4096", large, elapsed(lambda: sf.trace_fibrils(large)), cold_run(_LARGE).megabytes),
    ]
    rows = [[name, time, time / ours, 1e6 * time / smap.data.size, peak] for name, smap, time, peak in sizes]
    columns = ["image", "seconds", "times 720 x 720", "microseconds a pixel", "peak MB of the process"]
    return [_peers(image, ours), Table("Tracing large images", columns, rows)]
