"""Tracing on an NVIDIA GPU, beside the CPU of the same machine."""

from functools import partial

import torch

import sunkit_fibril as sf
from benchmarks.fibril_speed import mosaic
from benchmarks.full_disk import gong_files, gong_map
from benchmarks.harness import Table, best_time


def run() -> list[Table]:
    if not torch.cuda.is_available():
        return []
    cases = {
        "720 x 720, GST": partial(sf.trace_fibrils, mosaic(720)),
        'The same, ``method="fibrilnet"``': partial(sf.trace_fibrils, mosaic(720), method="fibrilnet"),
        "2048 x 2048, GONG": partial(sf.trace_fibrils, gong_map(gong_files()[0])),
    }
    rows = []
    for name, trace in cases.items():
        calls = [partial(trace, device=device) for device in ("cpu", "cuda")]
        cpu, gpu = (call() for call in calls)
        same = (cpu.mask.data & gpu.mask.data).sum() / (cpu.mask.data | gpu.mask.data).sum()
        times = [best_time(call, repeat=2, warm_up=False) for call in calls]
        rows.append([name, *times, f"{len(cpu)}; {len(gpu)}", same])
    return [
        Table(
            "Tracing on a GPU",
            ["image", "CPU, s", "GPU, s", "fibrils on each", "share of the mask in common"],
            rows,
            f"One {torch.cuda.get_device_name()}. Only the networks run on it; the curves are followed on the CPU.",
        )
    ]
