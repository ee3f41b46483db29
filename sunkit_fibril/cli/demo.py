"""The demo: each main job on simulated data, so that it needs no network and its answers can be checked."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sunkit_fibril as sf
from sunkit_fibril.io.atomic import atomic_write
from sunkit_fibril.visualization._saving import render_plot


def run(output: Path = Path()) -> Iterator[str]:
    """Write the results and pictures into ``output``, and yield lines that tell what is being done."""
    output.mkdir(parents=True, exist_ok=True)
    names = itertools.chain(["demo"], (f"demo_{number}" for number in itertools.count(2)))
    stem = next(name for name in names if not any(output.glob(f"{name}.*.*")))

    def save(result: Any, product: str) -> str:
        path, picture = (output / f"{stem}.{product}.{suffix}" for suffix in ("fits", "png"))
        result.write(path)
        with atomic_write(picture, overwrite=False) as draft:
            draft.write_bytes(render_plot(result))
        return f"  Wrote {path} and {picture}"

    yield "Tracing a simulated H-alpha image of crowded fibrils. The first run also compiles code, and takes longer."
    tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(512, 512), layout="canopy").image)
    yield f"  Found {len(tracing.catalog)} fibrils, of median length {np.median(tracing.catalog['length']):.1f}"
    yield save(tracing, "fibrils")

    yield "Fitting the line in a simulated scan."
    scan = sf.data.simulate_scan()
    fit = sf.fit_line(scan.cube)
    error = np.nanmedian(abs(fit.velocity.quantity - scan.velocity.quantity))
    yield f"  Fitted {np.count_nonzero(fit.status.data == 0)} spectra; median error of velocity {error:.2f}"
    yield save(fit, "lines")

    yield "Segmenting the same scan."
    segmentation = sf.segment_spectra(scan.cube)
    yield f"  Sorted its spectra into {np.count_nonzero(np.unique(segmentation.labels.data))} classes"
    yield save(segmentation, "classes")

    yield "Now try your own data: sunkit-fibril trace IMAGE --plot"
